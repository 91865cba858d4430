"""Reads users' JSON and YAML files, however they were saved, within fixed limits.

No error here quotes a value: kubeconfigs and manifests hold secrets.
"""

import codecs
import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import yaml

from kwokfast.config import syntax
from kwokfast.config.errors import ConfigError
from kwokfast.logs import warn_sparingly

MAX_FILE_BYTES = 64 << 20
STANDARD_INPUT = Path("/dev/stdin")

_MAX_WARNINGS = 10
_OUR_KINDS = ("ImageCatalog", "KwokfastReport", "Study")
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
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"{path}: line {line} is not {encoding.upper()} text; save the file as UTF-8"
        ) from None
    # Files joined with `cat` have a BOM at the start of each part.
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\n\ufeff", "\n")


def read_documents(
    path: Path,
    *,
    strict: bool = False,
    whole_objects: bool = False,
    shrink: syntax.Shrink = lambda item: item,
    text: str | None = None,
    text_maps: Collection[str] = (),
) -> list[Any]:
    """Return the non-empty documents of a JSON or YAML file, whose `text` may have been read.

    A repeated key loses a value. That is an error in our own kinds, and anywhere if `strict`. In
    other projects' kinds it gives a warning, because those projects accept such a file. With
    `whole_objects` it is an error there too if two objects have run into one.
    """
    text = read_text(path) if text is None else text
    try:
        documents, repeats = syntax.parse(text, shrink, text_maps)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    ours = {each.document for each in repeats if each.key == "kind" and each.lost in _OUR_KINDS}
    ours |= {number for number, each in enumerate(documents) if kind_of(each) in _OUR_KINDS}
    problems = []
    for document, line, key, _ in repeats:
        joins_two = key in ("apiVersion", "kind")
        remedy = "put a line of --- between documents" if joins_two else "is a dash missing above?"
        problem = f"{path}: line {line}: the key {key[:64]!r} is there twice; {remedy}"
        if strict or document in ours or (joins_two and whole_objects):
            raise ConfigError(problem)
        problems.append(problem)
    for problem in problems[:_MAX_WARNINGS]:
        warn_sparingly(problem, "only the last value of a repeated key counts", problem=problem)
    if more := problems[_MAX_WARNINGS:]:
        warn_sparingly(more[0], "more keys are repeated", file=path, count=len(more))
    return [document for document in documents if document is not None]


def kind_of(document: object) -> str | None:
    kind = document.get("kind") if isinstance(document, dict) else None
    return kind if isinstance(kind, str) else None


def to_yaml(*documents: object) -> str:
    """Each document starts with `---`, so that files can be joined with `cat`."""
    return yaml.safe_dump_all(documents, sort_keys=False, allow_unicode=True, explicit_start=True)


def read_objects(
    path: Path,
    *,
    strict: bool = False,
    whole_objects: bool = False,
    shrink: syntax.Shrink = lambda item: item,
    text: str | None = None,
) -> Iterator[tuple[str, Any]]:
    """Yield each document, or each item of a List, with the words that locate it in errors."""
    documents = read_documents(
        path, strict=strict, whole_objects=whole_objects, shrink=shrink, text=text
    )
    for number, document in enumerate(documents, 1):
        place = f"{path}: document {number}" if len(documents) > 1 else str(path)
        if not (kind := kind_of(document) or "").endswith("List"):
            yield place, document
            continue
        items = document.get("items") or []
        if not isinstance(items, list):
            raise ConfigError(f"{place}: items: expected a list")
        for position, item in enumerate(items):
            if isinstance(item, dict) and kind != "List":
                # The API leaves these out of the items of a typed list.
                item = {"apiVersion": document.get("apiVersion"), "kind": kind[:-4]} | item
            yield f"{place}: items[{position}]", item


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
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"{path}: cannot write the file: {error.strerror}") from None


def _encoding(data: bytes) -> str:
    for bom, encoding in _BOMS:
        if data.startswith(bom):
            return encoding
    # Without a BOM, UTF-16 shows in the zero half of the first character.
    if len(data) > 1 and (data[0] == 0) != (data[1] == 0):
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8"
