"""Parses JSON and YAML as Kubernetes reads them, in one pass and within fixed limits.

No error here quotes a value: kubeconfigs and manifests hold secrets.
"""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import orjson
import yaml

from kwokfast.errors import ConfigError

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000

_TOO_DEEP = f"the file nests deeper than the limit of {MAX_DEPTH} levels"
_TAG = "tag:yaml.org,2002:"
_SCALAR_TAGS = [_TAG + name for name in ("null", "bool", "int", "float", "str")]
_QUOTED = re.compile(r"'[^']{3,}'|\"[^\"]{3,}\"")
_MAX_REMEMBERED = 100_000
_ODD_SPACE = "[\u00a0\u2000-\u200a\u202f\u3000]"
# Slips that the parser reports in its own terms, or takes for part of a word.
_SLIPS = {
    re.compile(rf"^[- ]*(?:[\w./-]+:)?{_ODD_SPACE}|[:,\[{{] *{_ODD_SPACE}"): (
        "it has a no-break space, as text from a web page may; use a plain space"
    ),
    re.compile(r"(?:^|[\s,])(?://|/\*)"): "it has a // or /* comment; only YAML's # is allowed",
    re.compile(r"^[- ]*\t"): "it is indented with a tab; use spaces",
}
_MISREAD = re.compile(rf"(?:-|[\w./-]+:)?{_ODD_SPACE}|//\s")
_COMMA_IN_A_WORD, _COLON = re.compile(r"[^\s\"'\]}],\S"), re.compile(r"\s*:")
_JSON_STRING = r'"(?:[^"\\]++|\\.)*+"'

# Takes an item of a document's `items` as soon as it is whole, and returns what is to be kept.
Shrink = Callable[[Any], Any]


class Repeat(NamedTuple):
    """A key that an object has twice. The later value has replaced `lost`."""

    document: int
    line: int
    key: str
    lost: Any


class ParsedText(NamedTuple):
    documents: list[Any]
    repeats: list[Repeat]


def parse(
    text: str, shrink: Shrink = lambda item: item, text_maps: Collection[str] = ()
) -> ParsedText:
    """The values of a map under one of the keys `text_maps` stay as written: 1.10 is not 1.1."""
    documents = _parse_json(text)
    if documents is not None and not (text_maps and _has_floats_under(text_maps, documents)):
        return ParsedText(documents, list(_repeats_in_json(text, documents)))
    try:
        return _Builder(text, shrink, text_maps).build()
    except ConfigError:
        raise
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in (error.problem or ""):
            raise ConfigError(_TOO_DEEP) from None
        marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
        lines = [mark.line - back for back in (0, 1) for mark in marks]
        _refuse_slips(text, lines)
        where = f"line {lines[0] + 1}: " if lines else ""
        problem = _QUOTED.sub("...", error.problem or "")
        raise ConfigError(f"{where}not valid JSON or YAML: {problem}") from None
    except yaml.YAMLError:
        raise ConfigError("not valid JSON or YAML: it has control characters") from None
    except (ValueError, KeyError, IndexError):
        raise ConfigError("not valid JSON or YAML: a value does not fit its type") from None


def _refuse_slips(text: str, numbers: list[int]) -> None:
    lines = text.split("\n", max(numbers, default=0) + 1)
    for number in numbers:
        unquoted = re.sub(r'"[^"]*"', "x", lines[number][:4096]) if 0 <= number < len(lines) else ""
        for slip, cause in _SLIPS.items():
            if slip.search(unquoted):
                raise ConfigError(f"line {number + 1}: not valid JSON or YAML: {cause}") from None


class _Loader(yaml.CSafeLoader):
    """Timestamps, `1:30` and `=` are strings to Kubernetes."""

    yaml_implicit_resolvers = {
        first: [
            (tag, re.compile(r"(?!.*:)" + rule.pattern, rule.flags))
            for tag, rule in rules
            if tag in _SCALAR_TAGS
        ]
        for first, rules in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }


class _Builder:
    """Builds values straight from the parser's events. PyYAML's own way holds a node for each."""

    def __init__(self, text: str, shrink: Shrink, text_maps: Collection[str]) -> None:
        self._text, self._shrink, self._text_maps = text, shrink, text_maps
        self._loader: Any = _Loader(text)
        self._next: Callable[[], Any] = self._loader.get_event
        self._parsed = ParsedText([], [])
        # Texts recur, and sharing them saves both memory and the work of resolving them.
        self._plain: dict[str, Any] = {}
        self._keys: dict[str, str] = {}
        self._anchors: dict[str, tuple[Any, int, int] | None] = {}  # a value, its size and height
        self._aliased = 0

    def build(self) -> ParsedText:
        while (event := self._next()) is not None:
            if type(event) is yaml.DocumentStartEvent:
                self._anchors = {}
                self._parsed.documents.append(self._value(self._next(), 1))
        return self._parsed

    def _value(self, event: Any, depth: int, key: str | None = None) -> Any:
        kind, anchor = type(event), event.anchor
        if kind is yaml.AliasEvent:
            return self._alias(event, depth)
        if kind is yaml.ScalarEvent:
            value = self._scalar(event)
        else:
            is_map = kind is yaml.MappingStartEvent
            if depth > MAX_DEPTH:
                raise ConfigError(_TOO_DEEP)
            if event.tag not in (None, "!", _TAG + ("map" if is_map else "seq")):
                raise _fault(event, "it has a tag that is not JSON's")
            if anchor:
                self._anchors[anchor] = None
            if is_map:
                value = self._map(depth, keeps_text=key in self._text_maps)
            else:
                value = self._list(depth, self._shrink if (depth, key) == (2, "items") else None)
        if anchor:
            self._anchors[anchor] = value, *_measure(value)
        return value

    def _map(self, depth: int, *, keeps_text: bool) -> dict[str, Any]:
        built: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        next_event, keys, plain = self._next, self._keys, self._plain
        while (first := next_event()).__class__ is not yaml.MappingEndEvent:
            # Known keys and scalars are most of a long file, and take the short way.
            key = keys.get(first.value) if _is_bare(first) else None
            key = key or self._key(first, depth)
            if _is_bare(event := next_event()) and (event.style or event.value in plain):
                value = event.value if event.style else plain[event.value]
            else:
                value = self._value(event, depth + 1, key)
            if keeps_text and value is not None and type(event) is yaml.ScalarEvent:
                value = event.value
            if value is None and built:
                self._refuse_if_split_off(first, next(reversed(built)))
            if key is None:
                sources = value if isinstance(value, list) else [value]
                if not all(isinstance(source, dict) for source in sources):
                    raise _fault(first, "<< needs a mapping, or a list of them")
                for source in reversed(sources):
                    merged |= source
                continue
            if key in built:
                document, line = len(self._parsed.documents), first.start_mark.line + 1
                self._parsed.repeats.append(Repeat(document, line, key, built[key]))
            built[key] = value
        return merged | built if merged else built

    def _list(self, depth: int, shrink: Shrink | None) -> list[Any]:
        built = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            value = self._value(event, depth + 1)
            built.append(shrink(value) if shrink else value)
        return built

    def _key(self, event: Any, depth: int) -> str | None:
        """Keys are always strings. Return None for the one that merges."""
        if type(event) is yaml.AliasEvent and not isinstance(
            value := self._alias(event, depth), dict | list
        ):
            return str(value)
        if type(event) is not yaml.ScalarEvent:
            raise _fault(event, "a key must be plain text; quote a template such as {{ x }}")
        key: str = event.value
        if key == "<<":
            return key if event.style else None
        self._refuse_if_misread(event)
        if event.anchor:
            self._anchors[event.anchor] = key, 1, 0
        if len(self._keys) < _MAX_REMEMBERED:
            self._keys[key] = key
        return key

    def _scalar(self, event: Any) -> Any:
        text, tag = event.value, event.tag
        if tag not in (None, "!"):
            return self._construct(tag, event)
        if event.style and not tag:
            return text
        if text not in self._plain:
            if not text.isascii():
                self._refuse_if_misread(event)
            if len(self._plain) >= _MAX_REMEMBERED:
                self._plain.clear()
            tag = self._loader.resolve(yaml.ScalarNode, text, (True, False))
            self._plain[text] = text if tag == _TAG + "str" else self._construct(tag, event)
        return self._plain[text]

    def _construct(self, tag: str, event: Any) -> Any:
        if tag not in _SCALAR_TAGS:
            raise _fault(event, "it has a tag that is not JSON's")
        return self._loader.yaml_constructors[tag](self._loader, yaml.ScalarNode(tag, event.value))

    def _refuse_if_misread(self, event: Any) -> None:
        """A line that begins with such a slip parses, as a longer word than its writer meant."""
        mark = event.start_mark
        suspect = not event.style and _MISREAD.match(event.value)
        if suspect and not self._text[mark.index - mark.column : mark.index].strip("- "):
            _refuse_slips(self._text, [mark.line])

    def _refuse_if_split_off(self, key: Any, previous: str) -> None:
        """In `{count: 2,500}` YAML sees a count of 2, and a key 500 that has no value."""
        start, end = key.start_mark.index, key.end_mark.index
        if _COMMA_IN_A_WORD.match(self._text, max(start - 2, 0)) and not _COLON.match(
            self._text, end
        ):
            raise ConfigError(
                f"line {key.start_mark.line + 1}: a comma cuts the value of {previous[:64]!r} in "
                "two; write a number like 2500 or 2.5, and put any other text in quotes"
            )

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise _fault(event, "found undefined alias")
        # An alias inside its own anchor would expand for ever.
        value, size, height = self._anchors[event.anchor] or (None, MAX_ALIASED_VALUES + 1, 0)
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise ConfigError(f"its aliases expand past the limit of {MAX_ALIASED_VALUES:,} values")
        if depth + height - 1 > MAX_DEPTH:
            raise ConfigError(_TOO_DEEP)
        return value


def _is_bare(event: Any) -> bool:
    return type(event) is yaml.ScalarEvent and not (event.anchor or event.tag)


def _fault(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def _levels(values: list[Any]) -> Iterator[list[Any]]:
    while values:
        yield values
        values = [
            child
            for parent in values
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]


def _measure(value: Any) -> tuple[int, int]:
    """Return how many values it expands to, with long texts counting for more, and its height."""
    size = height = 0
    for level in _levels([value]):
        size += len(level) + sum(len(each) // 64 for each in level if isinstance(each, str))
        size += sum(1 + len(key) // 64 for each in level if isinstance(each, dict) for key in each)
        height += any(isinstance(each, dict | list) for each in level)
    return size, height


def _has_floats_under(keys: Collection[str], documents: list[Any]) -> bool:
    """The JSON parser does not keep a number's text, so such a file takes the YAML parser."""
    maps = (each for level in _levels(documents) for each in level if type(each) is dict)
    inner = (each[key] for each in maps for key in keys if type(each.get(key)) is dict)
    return any(type(value) is float for each in inner for value in each.values())


def _parse_json(text: str) -> list[Any] | None:
    """Parse one JSON value, or several as `kubectl` and `jq` print them one after another."""
    if not re.match(r"\s*[{\[]", text):
        return None
    for joined in (False, True):
        candidate = re.sub(r"(?<=[}\]])\n+(?=[{\[])", ",", text) if joined else text
        with contextlib.suppress(orjson.JSONDecodeError):
            documents: list[Any] = orjson.loads(f"[{candidate.strip()}]")
            for depth, level in enumerate(_levels(documents)):
                if depth >= MAX_DEPTH and any(isinstance(each, dict | list) for each in level):
                    raise ConfigError(_TOO_DEEP)
            return documents
    return None


def _repeats_in_json(text: str, documents: list[Any]) -> Iterator[Repeat]:
    """Outside strings, each colon stands for a key. Only if some are missing is the text walked."""
    kept = sum(len(each) for level in _levels(documents) for each in level if type(each) is dict)
    if re.sub(_JSON_STRING, "", text).count(":") == kept:
        return
    opened: list[set[str]] = []
    document, line = -1, 1
    for token in re.finditer(rf"({_JSON_STRING})(?=\s*(:)?)|[{{}}\[\]\n]", text):
        if token[0] == "\n":
            line += 1
        elif token[0] in "{[":
            document += not opened
            opened.append(set())
        elif token[0] in "}]":
            opened.pop()
        elif token[2]:
            if (key := orjson.loads(token[1])) in opened[-1]:
                yield Repeat(document, line, key, None)
            opened[-1].add(key)
