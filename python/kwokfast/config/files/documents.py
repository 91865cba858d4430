"""Reads the documents of a JSON or YAML file.

No error here quotes a value: kubeconfigs and manifests hold secrets.
"""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import yaml

from kwokfast.config.files import syntax
from kwokfast.config.files.text import read_text
from kwokfast.errors import ConfigError
from kwokfast.logs import warn_sparingly

_MAX_WARNINGS = 10
_OUR_KINDS = ("ImageCatalog", "KwokfastReport", "Study")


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
