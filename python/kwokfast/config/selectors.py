"""Kubernetes selector syntax. The Rust core does the matching."""

import re
from dataclasses import dataclass

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){_DNS_LABEL}(?:\.{_DNS_LABEL})*/)?{_NAME}")
_VALUE = re.compile(rf"(?:{_NAME})?")
_WORD = r"[^\s,()!=<>]"
_TERM = re.compile(
    rf"""\s*+(?:
        !\s*+(?P<absent>{_WORD}++)
      | (?P<key>{_WORD}++)(?:
            \s*+(?P<sign>==|!=|=|<|>)\s*+(?P<value>{_WORD}*+)
          | \s++(?P<set>in|notin)\s*+\((?P<values>[^()]*+)\)
        )?
    )\s*+(?P<end>,|\Z)""",
    re.VERBOSE,
)
_OPERATORS = {"=": "in", "==": "in", "!=": "notin"}


@dataclass(frozen=True)
class Requirement:
    key: str
    operator: str  # in, notin, exists, !, < or >
    values: tuple[str, ...] = ()


@dataclass(frozen=True)
class Selection:
    """Objects that match every part. The empty selection matches all."""

    labels: tuple[Requirement, ...] = ()
    annotations: tuple[Requirement, ...] = ()
    name: str | None = None

    @property
    def fingerprint(self) -> str:
        """The same text for the same terms, in any order."""
        parts = (
            sorted((t.key, t.operator, *sorted(t.values)) for t in terms)
            for terms in (self.labels, self.annotations)
        )
        return repr([*parts, self.name])


def parse_selector(text: str) -> tuple[Requirement, ...]:
    """Parse a selector such as `a=b,c notin (d,e),!f`. Bad text raises ValueError."""
    terms = []
    position, more = 0, bool(text.strip())
    while more:
        match = _TERM.match(text, position)
        if not match:
            raise ValueError(
                f"cannot read {text!r} from position {position + 1}; "
                "write terms like key=value, key!=value, key in (a,b), key or !key"
            )
        terms.append(_term(match))
        position, more = match.end(), bool(match["end"])
    return tuple(terms)


def check_label(key: str, value: str = "") -> None:
    """Raise ValueError unless the API server would accept this label."""
    if not _KEY.fullmatch(key):
        raise ValueError(f"{key!r} is not a valid key; write one like tier or example.com/tier")
    if not _VALUE.fullmatch(value):
        raise ValueError(
            f"{value!r} is not a valid value; use up to 63 letters, digits, '-', '_' and '.'"
        )


def _term(match: re.Match[str]) -> Requirement:
    if match["absent"]:
        term = Requirement(match["absent"], "!")
    elif match["set"]:
        values = tuple(value.strip() for value in match["values"].split(","))
        term = Requirement(match["key"], match["set"], values)
    elif match["sign"]:
        term = Requirement(
            match["key"], _OPERATORS.get(match["sign"], match["sign"]), (match["value"],)
        )
    else:
        term = Requirement(match["key"], "exists")
    for value in term.values or ("",):
        check_label(term.key, value)
    if term.operator in ("<", ">") and not re.fullmatch(r"[0-9]{1,18}", term.values[0]):
        raise ValueError(f"{term.operator} needs a whole number, not {term.values[0]!r}")
    return term
