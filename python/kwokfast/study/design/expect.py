"""Expectations: comparisons of figures, such as `a.web.p99 < 0.5 * b.web.p99 + 10s`."""

import ast
import operator
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from kwokfast.config.files.schema import suggestion
from kwokfast.config.units import parse_duration, parse_quantity

# A variant, a workload and a figure. A cluster's figure has no workload, and a goal's no variant.
Reference = tuple[str, ...]

_MAX_LENGTH = 400
_SIGN = re.compile(r"<=|>=|==|!=|[-+*/<>()]")
_NUMBER = re.compile(r"\.?[0-9][0-9A-Za-z.%]*")
_OPERATIONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_OLD_FIGURES = {
    "creation": ["creation"],
    "scheduling": ["queue", "boot", "nodeSetup"],
    "pullQueue": ["pull.queue"],
    "download": ["pull.download"],
    "unpack": ["pull.unpack"],
    "start": ["fetch", "warmUp", "other"],
}
_FORM = "write a comparison, such as VARIANT.WORKLOAD.lastReady < 2m"


@dataclass(frozen=True)
class Expectation:
    text: str
    references: list[Reference]
    tree: ast.Compare

    @property
    def limit(self) -> float | None:
        """The number, if all that it says is that one figure stays below a number."""
        left, signs, (right, *more) = self.tree.left, self.tree.ops, self.tree.comparators
        if isinstance(signs[0], ast.Gt | ast.GtE):
            left, right = right, left
        elif not isinstance(signs[0], ast.Lt | ast.LtE):
            return None
        if more or not isinstance(left, ast.Name) or not isinstance(right, ast.Constant):
            return None
        return float(_value(right, []))

    def holds(self, means: Mapping[Reference, float | None]) -> bool:
        """A figure that is null meets no expectation."""
        known = [mean for each in self.references if (mean := means[each]) is not None]
        if len(known) < len(self.references):
            return False
        try:
            sides = [_value(side, known) for side in (self.tree.left, *self.tree.comparators)]
        except ZeroDivisionError:
            return False
        steps = zip(self.tree.ops, sides, sides[1:], strict=False)
        return all(_COMPARISONS[type(sign)](left, right) for sign, left, right in steps)


def parse_expectation(text: str, known: Collection[Reference]) -> Expectation:
    """Raise ValueError with the remedy. Only our own tokens reach Python's parser."""
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"it is longer than the limit of {_MAX_LENGTH} characters")
    names = {".".join(each): each for each in known}
    form = _FORM if any(len(each) > 2 for each in known) else _FORM.replace("VARIANT.", "")
    tokens: list[str] = []
    references: list[Reference] = []
    rest = renamed_figures(text, names).strip()
    while rest:
        fitting = (it for it in names if rest.startswith(it) and not rest[len(it) :][:1].isalnum())
        if token := max(fitting, key=len, default=""):
            tokens.append(f"figure_{len(references)}")
            references.append(names[token])
        elif match := _SIGN.match(rest):
            tokens.append(token := match[0])
        elif match := _NUMBER.match(rest):
            tokens.append(repr(_number(token := match[0])))
        else:
            word = re.split(r"[\s<>]", rest)[0]
            like = [it for it in names if it.startswith(f"{word.partition('.')[0]}.")]
            example = suggestion(word, like or [it for it in names if "+" not in it])
            raise ValueError(f"{word!r} is no figure; {example if len(example) < 300 else form}")
        rest = rest[len(token) :].lstrip()
    try:
        tree = ast.parse(" ".join(tokens), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(form) from None
    if not isinstance(tree, ast.Compare) or not references:
        raise ValueError(form)
    if not all(map(_is_arithmetic, (tree.left, *tree.comparators))):
        raise ValueError(form)
    return Expectation(text, references, tree)


def renamed_figures(text: str, known: Collection[str] = ()) -> str:
    """Put the phases in place of the figures that split a wait in version 1 of the results."""

    def renamed(found: re.Match[str]) -> str:
        owner, phases = found[1], _OLD_FIGURES[found[2]]
        if owner.endswith(("phases", "phases.pull")) or found[0] in known:
            return found[0]
        names = [f"{owner}.phases.{phase}" for phase in phases]
        return f"({' + '.join(names)})" if names[1:] else names[0]

    return re.sub(rf"([^\s<>*/()]+?)\.({'|'.join(_OLD_FIGURES)})(?![\w.-])", renamed, text)


def _number(text: str) -> float:
    """`5m` is minutes here, and never thousandths."""
    try:
        if text.endswith("%"):
            return float(text[:-1]) / 100
        is_duration = text.endswith(("s", "m", "h"))
        return parse_duration(text) if is_duration else float(parse_quantity(text))
    except (ValueError, OverflowError):
        raise ValueError(f"{text[:64]!r} is not a number like 0.5, 90s, 2m, 10Gi or 95%") from None


def _is_arithmetic(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return type(node.op) in _OPERATIONS and all(map(_is_arithmetic, (node.left, node.right)))
    return isinstance(node, ast.Constant) or (isinstance(node, ast.Name) and "_" in node.id)


def _value(node: ast.expr, figures: list[float]) -> Any:
    if isinstance(node, ast.BinOp):
        return _OPERATIONS[type(node.op)](_value(node.left, figures), _value(node.right, figures))
    if isinstance(node, ast.Name):
        return figures[int(node.id.partition("_")[2])]
    return ast.literal_eval(node)
