"""Reads the objects in a dump of a cluster, without holding a large one in memory."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import ijson  # type: ignore[import-untyped]

from kwokfast.config.files.documents import read_objects
from kwokfast.config.files.text import encoding_of
from kwokfast.errors import ConfigError

_SMALL_CHARACTERS, _PIECE = 4 << 20, 1 << 20
_MAX_OBJECT = 16 << 20
# `kubectl cluster-info dump` prints every container's log between its lists.
_LOG_BEGINS, _LOG_ENDS = "==== START logs for container ", "==== END logs for container "


def read_dump(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield each object with the words that locate it. A directory is read to any depth."""
    if path.is_dir():
        files = (it for it in sorted(path.rglob("*")) if it.suffix in (".json", ".yaml", ".yml"))
        yield from itertools.chain.from_iterable(map(read_dump, filter(Path.is_file, files)))
        return
    try:
        with path.open("rb") as file:
            yield from _objects(
                path, _without_logs(io.TextIOWrapper(file, encoding_of(file.peek(4))))
            )
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the file: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{path}: it is not text; save the file as UTF-8") from None


def _without_logs(file: io.TextIOWrapper) -> Iterator[str]:
    # A log can hold any bytes.
    file.reconfigure(errors="replace")
    is_log = False
    while line := file.readline(_PIECE):
        if is_log:
            is_log = _LOG_ENDS not in line
        elif not (is_log := line.startswith(_LOG_BEGINS)):
            yield line.removeprefix("\ufeff")


def _objects(path: Path, lines: Iterator[str]) -> Iterator[tuple[str, Any]]:
    head, size = [], 0
    for line in lines:
        head.append(line)
        if (size := size + len(line)) > _SMALL_CHARACTERS:
            break
    else:
        yield from read_objects(path, text="".join(head))
        return
    text, lines = "".join(head), itertools.chain(head, lines)
    if not text.lstrip().startswith("{"):
        yield from _of_yaml(path, lines)
        return
    is_list = re.search(r'"items"\s*:', text[:1000])
    found = ijson.items(
        _Bytes(lines), "items.item" if is_list else "", multiple_values=True, use_float=True
    )
    try:
        yield from ((f"{path}: object {number}", it) for number, it in enumerate(found, 1))
    except ijson.JSONError:
        # The parser's own message would quote the file.
        raise ConfigError(f"{path}: it is not valid JSON; was it cut short?") from None


def _of_yaml(path: Path, lines: Iterable[str]) -> Iterator[tuple[str, Any]]:
    """As kubectl prints a list, each item begins with a dash in the first column."""
    part: list[str] = []
    size, first, is_item = 0, 1, False
    for number, line in enumerate(itertools.chain(lines, ["---"]), 1):
        if line.startswith(("---", "- ")) or (is_item and line[0] not in " \n#"):
            place = f"{path}: from line {first}"
            for _, found in read_objects(Path(place), text="".join(part)):
                yield place, found[0] if is_item else found
            part, size, first, is_item = [], 0, number, line.startswith("- ")
        part.append(line)
        if (size := size + len(line)) > _MAX_OBJECT:
            raise ConfigError(f"{path}: line {first}: an object is over {_MAX_OBJECT >> 20} MiB")


class _Bytes:
    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines

    def read(self, size: int = -1) -> bytes:
        """It may give more than `size`, which ijson takes."""
        return "".join(itertools.islice(self._lines, 16 if size else 0)).encode()
