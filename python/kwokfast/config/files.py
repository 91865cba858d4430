"""Reads users' JSON and YAML files, however they were saved, within fixed limits.

No error here quotes a file's content: kubeconfigs and manifests hold secrets.
"""

import codecs
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson
import yaml

from kwokfast.config.errors import ConfigError

MAX_FILE_BYTES = 64 << 20
MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000

_TOO_DEEP = f"the file nests deeper than the limit of {MAX_DEPTH} levels"
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_TAG = "tag:yaml.org,2002:"
_QUOTED = re.compile(r"'[^']{3,}'|\"[^\"]{3,}\"")


class _Loader(yaml.CSafeLoader):
    """YAML as Kubernetes reads it: timestamps, `1:30` and `=` are strings, and so are keys."""

    yaml_implicit_resolvers = {
        first: [
            (tag, re.compile(r"(?!.*:)" + rule.pattern, rule.flags))
            for tag, rule in rules
            if tag not in (_TAG + "timestamp", _TAG + "value")
        ]
        for first, rules in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }
    yaml_constructors = {
        tag: constructor
        for tag, constructor in yaml.CSafeLoader.yaml_constructors.items()
        if tag is None
        or tag.removeprefix(_TAG) in ("null", "bool", "int", "float", "str", "seq", "map")
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
                key.tag = _TAG + "str"
        return super().construct_mapping(node, deep)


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


def read_documents(path: Path) -> list[Any]:
    """Return the non-empty documents of a JSON or YAML file."""
    text = read_text(path)
    try:
        documents = _parse_json(text)
        if documents is None:
            _check_limits(text)
            documents = list(yaml.load_all(text, _Loader))
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in (error.problem or ""):
            raise ConfigError(f"{path}: {_TOO_DEEP}") from None
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        problem = _QUOTED.sub("...", error.problem or "")
        raise ConfigError(f"{path}: {line}not valid JSON or YAML: {problem}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{path}: not valid JSON or YAML: it has control characters") from None
    except (ValueError, KeyError):
        raise ConfigError(
            f"{path}: not valid JSON or YAML: a value does not fit its type"
        ) from None
    return [document for document in documents if document is not None]


def read_objects(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield each document, or each item of a List, with the words that locate it in errors."""
    documents = read_documents(path)
    for number, document in enumerate(documents, 1):
        place = f"{path}: document {number}" if len(documents) > 1 else str(path)
        kind = document.get("kind") if isinstance(document, dict) else None
        if not (isinstance(kind, str) and kind.endswith("List")):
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


def _parse_json(text: str) -> list[Any] | None:
    """Parse one JSON value, or several as `kubectl` and `jq` print them one after another."""
    text = text.strip()
    if not text.startswith(("{", "[")):
        return None
    for candidate in (text, re.sub(r"(?<=[}\]])\n+(?=[{\[])", ",", text)):
        try:
            documents: list[Any] = orjson.loads(f"[{candidate}]")
        except orjson.JSONDecodeError:
            continue
        level = documents
        for _ in range(MAX_DEPTH + 1):
            level = [
                child
                for parent in level
                if isinstance(parent, dict | list)
                for child in (parent.values() if isinstance(parent, dict) else parent)
                if isinstance(child, dict | list)
            ]
        if level:
            raise ConfigError(_TOO_DEEP)
        return documents
    return None


def _check_limits(text: str) -> None:
    """Measure depth and alias expansion from the parser's events, before anything is built."""
    anchors: dict[str | None, tuple[int, int]] = {}  # values and height under each anchor
    opened: list[list[Any]] = []  # anchor, values before it and deepest level, per open collection
    values = aliased = 0
    for event in yaml.parse(text, _Loader):
        size, height = 1, 0
        if isinstance(event, yaml.ScalarEvent):
            size += len(event.value) // 64
            anchors[event.anchor] = (size, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            # Until it closes, an alias to it would expand for ever.
            anchors[event.anchor] = (MAX_ALIASED_VALUES + 1, 0)
            opened.append([event.anchor, values, 0])
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, deepest = opened.pop()
            height = deepest - len(opened)
            anchors[anchor] = (values - before, height)
            size = 0
        elif isinstance(event, yaml.AliasEvent):
            size, height = anchors.get(event.anchor, (1, 0))
            aliased += size
        values += size
        if opened:
            opened[-1][2] = max(opened[-1][2], len(opened) + height)
        if len(opened) + height > MAX_DEPTH:
            raise ConfigError(_TOO_DEEP)
        if aliased > MAX_ALIASED_VALUES:
            raise ConfigError(f"its aliases expand past the limit of {MAX_ALIASED_VALUES:,} values")
