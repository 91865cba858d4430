"""kwok's Logs, Attach, Exec and PortForward documents, and their Cluster… forms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from kwokfast.config.files.schema import Model, NamespacedMetadata, convert
from kwokfast.config.kinds.stages import API_VERSION
from kwokfast.errors import ConfigError

LOGS, ATTACH, EXEC, PORT_FORWARD = "Logs", "Attach", "Exec", "PortForward"
# The setting that allows each.
ALLOWED_BY = {
    LOGS: "allow_log_files",
    ATTACH: "allow_log_files",
    EXEC: "allow_exec",
    PORT_FORWARD: "allow_port_forward",
}
ACCESS_KINDS = tuple(prefix + family for family in ALLOWED_BY for prefix in ("", "Cluster"))
_PLURALS = {LOGS: "logs", ATTACH: "attaches", EXEC: "execs", PORT_FORWARD: "portforwards"}

_Port = Annotated[int, msgspec.Meta(ge=1, le=65535)]
_Id = Annotated[int, msgspec.Meta(ge=0, lt=2**32 - 1)]


class AttachEntry(Model, frozen=True):
    containers: list[str] = []
    logs_file: str = ""


class LogEntry(AttachEntry, frozen=True):
    previous_logs_file: str = ""
    follow: bool = False  # as in kwok, the caller decides


class Variable(Model, frozen=True):
    name: Annotated[str, msgspec.Meta(pattern=r"\A[^=\x00]+\Z")]
    value: str = ""


class Identity(Model, frozen=True):
    run_as_user: _Id | None = None
    run_as_group: _Id | None = None


class Local(Model, frozen=True):
    work_dir: str = ""
    envs: list[Variable] = []
    security_context: Identity = Identity()


class ExecEntry(Model, frozen=True):
    containers: list[str] = []
    local: Local | None = None


class ForwardTarget(Model, frozen=True):
    port: _Port
    address: str


class ForwardEntry(Model, frozen=True):
    ports: list[_Port] = []
    target: ForwardTarget | None = None
    command: list[str] = []


class _AccessSelector(Model, frozen=True):
    match_namespaces: list[str] = []
    match_names: list[str] = []


class _AccessSpec(Model, frozen=True):
    selector: _AccessSelector | None = None


def _spec_with(field: str, entry: type) -> type:
    fields: Any = [("entries", list[entry], msgspec.field(default=[], name=field))]  # type: ignore[valid-type]
    return msgspec.defstruct("Spec", fields, bases=(_AccessSpec,), frozen=True)


class _AccessDocument(Model, frozen=True):
    api_version: str
    kind: str
    metadata: NamespacedMetadata
    spec: dict[str, Any] = {}
    status: dict[str, Any] = {}


_SPECS = {
    LOGS: _spec_with("logs", LogEntry),
    ATTACH: _spec_with("attaches", AttachEntry),
    EXEC: _spec_with("execs", ExecEntry),
    PORT_FORWARD: _spec_with("forwards", ForwardEntry),
}


@dataclass(frozen=True)
class AccessRule:
    family: str
    name: str
    namespace: str  # empty for a Cluster… one
    selector: _AccessSelector
    entries: Sequence[Any]
    is_live: bool

    def entry_for(self, wanted: str | int) -> Any:
        """Return the one that names this container or port, else the first that names none."""
        named = [
            (it.ports if self.family == PORT_FORWARD else it.containers, it) for it in self.entries
        ]
        own = (entry for names, entry in named if wanted in names)
        return next(own, None) or next((entry for names, entry in named if not names), None)


def family_of(kind: str) -> str:
    return kind.removeprefix("Cluster")


def plural_of(kind: str) -> str:
    return ("cluster" if kind.startswith("Cluster") else "") + _PLURALS[family_of(kind)]


def parse_access(document: dict[str, Any], place: str, *, is_live: bool = False) -> AccessRule:
    if document.get("apiVersion") != API_VERSION:
        raise ConfigError(f"{place}: apiVersion: expected {API_VERSION}")
    checked = convert(document, _AccessDocument, place)
    family, metadata = family_of(checked.kind), checked.metadata
    place = f"{place}: {checked.kind} {metadata.name!r}: spec"
    spec: Any = convert(checked.spec, _SPECS[family], place)
    if (of_one_pod := family == checked.kind) and spec.selector:
        raise ConfigError(f"{place}: selector: only a Cluster{family} has one")
    namespace = metadata.namespace if of_one_pod else ""
    selector = spec.selector or _AccessSelector()
    return AccessRule(family, metadata.name, namespace, selector, spec.entries, is_live)


def find_entry(
    rules: Iterable[AccessRule], namespace: str, pod: str, wanted: str | int
) -> tuple[AccessRule, Any] | None:
    """A pod that has a document of its own is not covered by any for the cluster."""
    listed = list(rules)
    own = [rule for rule in listed if (rule.namespace, rule.name) == (namespace, pod)]
    for rule in own[:1] or (each for each in listed if not each.namespace):
        selector = rule.selector
        is_chosen = namespace in (selector.match_namespaces or [namespace])
        if is_chosen and pod in (selector.match_names or [pod]) and (it := rule.entry_for(wanted)):
            return rule, it
    return None
