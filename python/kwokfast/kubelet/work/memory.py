"""Keeps what a burst takes small, and gives it back, which a dict never does by itself."""

import zlib
from typing import Any

# No header, and a window of 4 KiB: only so much of the first text's end is compared with.
_WINDOW = -12


def shrink_if_empty(table: dict[Any, Any]) -> None:
    if not table:
        table.clear()


class PackedTable:
    """Texts that are much alike, by name. Each is kept as its difference from the first."""

    def __init__(self) -> None:
        self._packed: dict[str, bytes] = {}
        self._model = b""

    def put(self, name: str, text: bytes) -> None:
        if not self._packed:
            self._model = text
        packer = zlib.compressobj(1, wbits=_WINDOW, memLevel=4, zdict=self._model)
        self._packed[name] = packer.compress(text) + packer.flush()

    def get(self, name: str) -> bytes:
        """Return no bytes for a name that it lacks."""
        packed = self._packed.get(name)
        return zlib.decompressobj(_WINDOW, zdict=self._model).decompress(packed) if packed else b""

    def discard(self, name: str) -> None:
        if self._packed.pop(name, None):
            shrink_if_empty(self._packed)
