"""Reads a file as text, however it was saved, and writes one whole or not at all."""

import codecs
import contextlib
import os
import stat
from pathlib import Path

from kwokfast.config.files.durable import move
from kwokfast.errors import ConfigError

MAX_FILE_BYTES = 64 << 20
STANDARD_INPUT = Path("/dev/stdin")
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the file: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{path}: the file is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"{path}: line {line} is not {encoding.upper()} text; save the file as UTF-8"
        ) from None
    # Files joined with `cat` have a BOM at the start of each part.
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\n\ufeff", "\n")


def replace_file(path: Path, content: bytes) -> None:
    """Write the whole file or leave the old one. A pipe or device is simply written to."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(content)
            return
        target = path.resolve()
        scratch = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            # A file that only its owner may read stays so, from its first byte.
            scratch.touch(stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o666)
            scratch.write_bytes(content)
            move(scratch, target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"{path}: cannot write the file: {error.strerror}") from None


def refuse_to_replace(path: Path, unless_it_has: str, what: str) -> None:
    """Raise ConfigError if a file that is about to be written holds something of another kind."""
    with contextlib.suppress(ConfigError):
        if not (path.is_file() and path.stat().st_size) or unless_it_has in read_text(path):
            return
    raise ConfigError(f"{path} exists and is not {what}; name another file with --output")


def encoding_of(data: bytes) -> str:
    for bom, encoding in _BOMS:
        if data.startswith(bom):
            return encoding
    # Without a BOM, UTF-16 shows in the zero half of the first character.
    if len(data) > 1 and (data[0] == 0) != (data[1] == 0):
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8"
