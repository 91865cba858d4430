"""kwok's Stage API, checked and compiled. Every error names the Stage and the field."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

from kwokfast._core import Expression, Template
from kwokfast.config.files.schema import Model, convert
from kwokfast.errors import ConfigError

API_VERSION = "kwok.x-k8s.io/v1alpha1"

T = TypeVar("T")
_Operator = Literal["In", "NotIn", "Exists", "DoesNotExist"]


class _ValueSource(Model, frozen=True):
    expression: str = ""


class _From(Model, frozen=True):
    cel: _ValueSource | None = None
    jq: _ValueSource | None = None
    expression_from: str = ""


class _Jq(Model, frozen=True):
    key: str = ""
    operator: _Operator | None = None
    values: list[str] = []


class _Match(_Jq, frozen=True):
    cel: _ValueSource | None = None
    jq: _Jq | None = None


class _StageSelector(Model, frozen=True):
    match_labels: dict[str, str] = {}
    match_annotations: dict[str, str] = {}
    match_expressions: list[_Match] = []


class _Delay(Model, frozen=True):
    duration_milliseconds: int = 0
    duration_from: _From | None = None
    jitter_duration_milliseconds: int | None = None
    jitter_duration_from: _From | None = None


class _Impersonation(Model, frozen=True):
    username: str


class _Apply(Model, frozen=True):
    template: str = ""
    subresource: str = ""
    type: Literal["merge", "strategic", "apply", ""] = ""
    impersonation: _Impersonation | None = None


class _Patch(Model, frozen=True):
    template: str = ""
    subresource: str = ""
    root: str = ""
    type: Literal["json", "merge", "strategic", ""] = ""
    impersonation: _Impersonation | None = None


class _Finalizer(Model, frozen=True):
    value: str = ""


class Finalizers(Model, frozen=True):
    add: list[_Finalizer] = []
    remove: list[_Finalizer] = []
    empty: bool = False


class RecordEvent(Model, frozen=True):
    type: str = "Normal"
    reason: str = ""
    message: str = ""


class _Actions(Model, frozen=True):
    event: RecordEvent | None = None
    finalizers: Finalizers | None = None
    delete: bool = False


class _StageStep(_Actions, frozen=True):
    patch: _Patch | None = None
    apply: _Apply | None = None


class _Next(_Actions, frozen=True):
    patches: list[_Patch] = []
    status_template: str = ""
    status_subresource: str = "status"
    status_patch_as: _Impersonation | None = None


class _ResourceRef(Model, frozen=True):
    kind: str
    api_group: str = "v1"


class _StageSpec(Model, frozen=True):
    resource_ref: _ResourceRef
    selector: _StageSelector | None = None
    weight: int = 0
    weight_from: _From | None = None
    delay: _Delay | None = None
    next: _Next = _Next()
    steps: list[_StageStep] = []
    immediate_next_stage: bool = False


class _Stage(Model, frozen=True):
    api_version: str
    kind: str
    spec: _StageSpec
    metadata: dict[str, Any] = {}
    status: dict[str, Any] = {}


class ObjectKind(NamedTuple):
    api_version: str
    name: str


NODE, POD = ObjectKind("v1", "Node"), ObjectKind("v1", "Pod")


class Condition(NamedTuple):
    field: str
    expression: Expression
    operator: str
    values: list[str]


class Source(NamedTuple):
    field: str = ""
    expression: Expression | None = None
    fallback: float | None = None


class Rule(NamedTuple):
    """What the Rust matcher reads."""

    labels: dict[str, str]
    annotations: dict[str, str]
    conditions: list[Condition]
    weight: Source
    duration: Source
    jitter: Source


class Delete(NamedTuple):
    pass


class Write(NamedTuple):
    """A patch of the object itself, or with `is_apply` a write of the object that it renders."""

    field: str
    template: Template
    is_apply: bool
    patch_type: str
    subresource: str
    root: str
    username: str


Step = RecordEvent | Finalizers | Delete | Write


@dataclass(frozen=True, eq=False)
class Stage:
    name: str
    place: str  # the file and the Stage, for messages
    kind: ObjectKind
    rule: Rule | None  # without a selector, a Stage matches nothing
    steps: tuple[Step, ...]
    immediate: bool

    @property
    def may_write_any_object(self) -> bool:
        """As opposed to only the core objects, such as nodes and pods, that it selects."""
        applies = any(isinstance(step, Write) and step.is_apply for step in self.steps)
        return applies or self.kind.api_version != "v1"

    @property
    def reads_managed_fields(self) -> bool:
        rule, writes = self.rule, [step for step in self.steps if isinstance(step, Write)]
        parts: list[Condition | Source] = (
            [*rule.conditions, rule.weight, rule.duration, rule.jitter] if rule else []
        )
        in_rule = any(it.expression and it.expression.reads_managed_fields for it in parts)
        # A json patch can test or copy any field.
        return in_rule or any(
            write.template.reads_managed_fields or (write.patch_type == "json" and not write.root)
            for write in writes
        )


def parse_stage(document: dict[str, Any], place: str) -> Stage:
    metadata = document.get("metadata")
    name = str(metadata.get("name") or "") if isinstance(metadata, dict) else ""
    place = f"{place}: Stage {name!r}"
    if document.get("apiVersion") != API_VERSION:
        raise ConfigError(f"{place}: apiVersion: expected {API_VERSION}")
    spec = convert(document, _Stage, place).spec
    compiler = _Compiler(
        place, ObjectKind(spec.resource_ref.api_group or "v1", spec.resource_ref.kind)
    )
    rule = compiler.rule(spec, spec.selector) if spec.selector else None
    return Stage(
        name, place, compiler.kind, rule, tuple(compiler.steps(spec)), spec.immediate_next_stage
    )


@dataclass(frozen=True)
class _Compiler:
    place: str
    kind: ObjectKind

    def rule(self, spec: _StageSpec, selector: _StageSelector) -> Rule:
        matches = enumerate(selector.match_expressions)
        conditions = [
            self._condition(match, f"spec.selector.matchExpressions[{n}]") for n, match in matches
        ]
        weight = self._source(spec.weight_from, "spec.weightFrom", spec.weight, 1)
        duration = jitter = Source()
        if delay := spec.delay:
            duration = self._source(
                delay.duration_from, "spec.delay.durationFrom", delay.duration_milliseconds, 1000
            )
            jitter = self._source(
                delay.jitter_duration_from,
                "spec.delay.jitterDurationFrom",
                delay.jitter_duration_milliseconds,
                1000,
            )
        return Rule(
            selector.match_labels, selector.match_annotations, conditions, weight, duration, jitter
        )

    def steps(self, spec: _StageSpec) -> list[Step]:
        """Flatten into kwok's order. `steps` wins over `next`, and only Events follow a delete."""
        found: list[Step | None] = []
        for number, step in enumerate(spec.steps):
            field = f"spec.steps[{number}]"
            found += [step.event, step.finalizers, Delete() if step.delete else None]
            found.append(self._write(step.patch, f"{field}.patch.template") if step.patch else None)
            found.append(self._write(step.apply, f"{field}.apply.template") if step.apply else None)
        if not spec.steps:
            then = spec.next
            found += [then.event, then.finalizers]
            found += [
                self._write(each, f"spec.next.patches[{n}].template")
                for n, each in enumerate(then.patches)
            ]
            if then.status_template and not then.patches:
                patch = _Patch(
                    template=then.status_template,
                    subresource=then.status_subresource,
                    root="status",
                    impersonation=then.status_patch_as,
                )
                found.append(self._write(patch, "spec.next.statusTemplate"))
            found.append(Delete() if then.delete else None)
        steps = [step for step in found if step is not None]
        end = next((n + 1 for n, step in enumerate(steps) if isinstance(step, Delete)), len(steps))
        return steps[:end] + [step for step in steps[end:] if isinstance(step, RecordEvent)]

    def _write(self, spec: _Patch | _Apply, field: str) -> Write:
        template = self._compiled(
            field,
            lambda: Template(spec.template, self.kind.name if self.kind in (NODE, POD) else ""),
        )
        username = spec.impersonation.username if spec.impersonation else ""
        if not username.isprintable():
            raise ConfigError(
                f"{self.place}: {field}: the username to impersonate has a control character"
            )
        if isinstance(spec, _Apply):
            return Write(
                field, template, True, spec.type or "apply", spec.subresource, "", username
            )
        default = "strategic" if self.kind in (NODE, POD) else "merge"
        return Write(
            field, template, False, spec.type or default, spec.subresource, spec.root, username
        )

    def _condition(self, match: _Match, field: str) -> Condition:
        jq, field = (match.jq, f"{field}.jq") if match.jq else (match, field)
        if match.cel and not jq.key:
            return Condition(f"{field}.cel", self._cel(match.cel, f"{field}.cel"), "IsTrue", [])
        if not jq.key or not jq.operator:
            raise ConfigError(f"{self.place}: {field}: give cel, or a jq key and an operator")
        if bool(jq.values) != (jq.operator in ("In", "NotIn")):
            raise ConfigError(
                f"{self.place}: {field}.values: In and NotIn need values; "
                "Exists and DoesNotExist take none"
            )
        expression = self._compiled(f"{field}.key", lambda: Expression.jq(jq.key))
        return Condition(f"{field}.key", expression, jq.operator, jq.values)

    def _source(self, spec: _From | None, field: str, fixed: int | None, per_unit: int) -> Source:
        if fixed is not None and abs(fixed) >= 2**63:
            raise ConfigError(
                f"{self.place}: {field.removesuffix('From')}: the number is too large"
            )
        fallback = None if fixed is None else fixed / per_unit
        if spec and spec.cel:
            return Source(field, self._cel(spec.cel, f"{field}.cel"), fallback)
        if spec and (text := spec.jq.expression if spec.jq else spec.expression_from):
            return Source(field, self._compiled(field, lambda: Expression.jq(text)), fallback)
        return Source(field, None, fallback)

    def _cel(self, source: _ValueSource, field: str) -> Expression:
        return self._compiled(
            field, lambda: Expression.cel(source.expression, self.kind in (NODE, POD))
        )

    def _compiled(self, field: str, compile_it: Callable[[], T]) -> T:
        try:
            return compile_it()
        except ValueError as error:
            raise ConfigError(f"{self.place}: {field}: {error}") from None
