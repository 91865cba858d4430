"""Runs the rules once for all pods of one shape, and keeps their start or end as a template.

A shape is a pod without its own values, such as its name, node and images. The rules are run on a
pod whose own values are placeholders, and those become the template's holes. That is done twice,
with different placeholders. Only if both templates agree does the write depend on nothing else.
"""

import itertools
import re
from typing import NamedTuple

import orjson

from kwokfast._core import StatusTemplate, container_id, join_pod
from kwokfast.config.kinds.behaviour import ImageOverrides
from kwokfast.config.settings import Settings
from kwokfast.errors import MalformedObject
from kwokfast.kube.objects.accessors import MIRROR_ANNOTATION, annotations, by_container
from kwokfast.kube.objects.resources import Load, granted_requests
from kwokfast.kube.objects.schemas import read_pod
from kwokfast.kube.objects.types import Object
from kwokfast.kube.writes import pod_path
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.rules.node.pressure import NO_PRESSURE
from kwokfast.kubelet.rules.node.status import NodeFacts
from kwokfast.kubelet.rules.node_view import DownloadKey, Image, Pull, PullKey
from kwokfast.kubelet.rules.pod.conditions import with_patch
from kwokfast.kubelet.rules.pod.status import plan_pod
from kwokfast.kubelet.rules.server_fields import ServerFields
from kwokfast.kubelet.rules.spec.admission import Rejection
from kwokfast.kubelet.rules.spec.references import ObjectReference
from kwokfast.kubelet.rules.spec.usage import Usage
from kwokfast.kubelet.rules.spec.volumes import Storage
from kwokfast.timestamps import stamp_of

_MAX_SHAPES = 4096
_UNTOUCHED_STATUS = {"phase", "qosClass", "conditions"}
# With one of these, a pod's start depends on more than the placeholder node has.
_SLOW_PATH_FIELDS = {"activeDeadlineSeconds", "volumes", "ephemeralContainers"}
_HOLE = re.compile(rb'"(\w+)":"\x01')
_TIMES_READ = (b"deletionTimestamp", b"startTime", b"startedAt", b"finishedAt")

_Piece = tuple[str, int, str]
_PlainKey = tuple[int, int, bool, bool, str, bool]  # a TemplateKey, which is slower to make


class TemplateKey(NamedTuple):
    """All that a template depends on, besides its shape."""

    host_ips: int
    pod_ips: int
    container_resources: bool
    observed_generation: bool
    server_version: str
    whole: bool  # the write is an update, and no patch


class WriteTemplate(NamedTuple):
    """The write that starts or ends a pod, and the Events that go with it."""

    write: StatusTemplate
    events: list[Event]  # each message is a format, whose fields are the pod's own values
    identity: dict[str, int]  # the positions of its name, namespace and uid among those

    def identity_of(self, own: bytes) -> Object:
        """Return the pod's name, namespace and uid."""
        return self._identity_among(own.decode().split("\n"))

    def events_for(self, own: bytes) -> tuple[Object, list[Event]]:
        """Return the pod's metadata, as far as Events need it, and its Events."""
        values = own.decode().split("\n")
        return self._identity_among(values), [
            Event(kind, reason, message.format(*values), field_path)
            for kind, reason, message, field_path in self.events
        ]

    def _identity_among(self, values: list[str]) -> Object:
        return {field: values[at] for field, at in self.identity.items()}


def given_values(
    now: float,
    seen_at: float,
    metadata: str,
    host_ips: tuple[str, ...],
    pod_ips: list[str],
) -> list[str]:
    return [stamp_of(now), stamp_of(seen_at), metadata, *host_ips, *pod_ips]


class Shape:
    """Pods that differ only in their names, nodes, images and times."""

    __slots__ = ("_settings", "_templates", "is_ending", "needs_address", "requests", "text")

    def __init__(self, text: bytes, model: Object, settings: Settings) -> None:
        self.text, self._settings = text, settings
        self.is_ending = "deletionTimestamp" in model["metadata"]
        self.requests = granted_requests(model)
        self.needs_address = not model["spec"].get("hostNetwork")
        self._templates: dict[_PlainKey, WriteTemplate | None] = {}

    def template(self, key: _PlainKey) -> WriteTemplate | None:
        """Return None unless such a pod runs, or may go, after one write and with no timer."""
        if key not in self._templates:
            one, other = (self._pieces(_PlaceholderNode(n, TemplateKey(*key))) for n in (1, 2))
            self._templates[key] = None
            if one and one == other:
                self._templates[key] = WriteTemplate(StatusTemplate(one[0]), *one[1:])
        return self._templates[key]

    def _pieces(
        self, probe: "_PlaceholderNode"
    ) -> tuple[list[_Piece], list[Event], dict[str, int]] | None:
        own = list(itertools.starmap(probe.placeholder, enumerate(_HOLE.findall(self.text))))
        pod = orjson.loads(join_pod(self.text, "\n".join([*own, ""]).encode()))
        try:
            plan = plan_pod(pod, probe, self._settings, probe.now)
        except MalformedObject:
            return None
        if plan.takes_addresses:
            plan.show_addresses(probe.ips)
        if self.is_ending:
            is_done = plan.delete and plan.has_ended and plan.status and not plan.stopped_downloads
        else:
            is_done = plan.status.get("phase") == "Running"
        if plan.waits or plan.alerts or plan.warnings or plan.granted or not is_done:
            return None
        carried = f"carried-{probe.number}-"
        given = given_values(probe.now, probe.seen_at, carried, probe.facts.host_ips, probe.ips)
        places = {text: ("own", position, "") for position, text in enumerate(own)}
        places |= {text: ("given", position, "") for position, text in enumerate(given)}
        for name, container in by_container(pod["spec"]).items():
            reference, position = container["image"], own.index(container["image"])
            image = probe.image(reference)
            identity = container_id(pod["metadata"]["uid"], name, 0, reference, probe.now)
            places[image.name] = ("image", position, "")
            places[image.id] = ("imageID", position, "")
            places[identity] = "containerID", position, name
        text = _write(pod, plan.status, carried if probe.whole else None)
        parts = re.split(f"({'|'.join(map(re.escape, places))})", text)
        pieces = [places[part] if n % 2 else ("text", 0, part) for n, part in enumerate(parts)]
        events = [event._replace(message=_format_of(event.message, own)) for event in plan.events]
        positions = {
            field: own.index(pod["metadata"][field]) for field in ("name", "namespace", "uid")
        }
        return pieces, events, positions


class Shapes:
    """Recent shapes. One that is seen once gets no template, which would cost more."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._shapes: dict[bytes, Shape | None] = {}  # None for one that needs the rules each time
        self._seen_once: set[int] = set()

    def find(self, text: bytes, own: bytes) -> Shape | None:
        """Return the shape of a pod, unless the rules must look at the pod itself."""
        # That image never ends, even as an init container or in a Job. No placeholder shows that.
        if b"pause" in own and (b'"initContainers"' in text or b'"Job"' in text):
            return None
        if text in self._shapes:
            return self._shapes[text]
        for table in (self._shapes, self._seen_once):
            if len(table) >= _MAX_SHAPES:
                table.clear()
        if hash(text) not in self._seen_once:
            self._seen_once.add(hash(text))
            return None
        model = read_pod(join_pod(text, own))
        shape = self._shapes[text] = (
            Shape(text, model, self._settings) if _is_plain(model) else None
        )
        return shape


def _is_plain(pod: Object) -> bool:
    metadata, status = pod["metadata"], pod.get("status") or {}
    if pod["spec"].keys() & _SLOW_PATH_FIELDS or MIRROR_ANNOTATION in annotations(pod):
        return False
    if "deletionTimestamp" not in metadata:
        return status.keys() <= _UNTOUCHED_STATUS
    # With a finalizer the pod stays, and its last events matter.
    states = [each.get("state") or {} for each in by_container(status, "Statuses").values()]
    is_waiting = any("waiting" in state for state in states)
    return status.get("phase") == "Running" and not (is_waiting or metadata.get("finalizers"))


def _format_of(message: str, placeholders: list[str]) -> str:
    message = message.replace("{", "{{").replace("}", "}}")
    for position, placeholder in enumerate(placeholders):
        message = message.replace(placeholder, f"{{{position}}}")
    return message


def _write(pod: Object, patch: Object, carried: str | None) -> str:
    """Return the path and the body: of an update if there is metadata to carry, else of a patch."""
    metadata, status = pod["metadata"], patch
    names = ["uid", "resourceVersion"]
    if carried:
        names, status = [*names, "name", "namespace"], with_patch(pod.get("status") or {}, patch)
    guard = orjson.dumps({name: metadata[name] for name in names}).decode()[:-1] + (carried or "")
    path = pod_path(metadata["namespace"], metadata["name"])
    return f'{path}/status\n{{"metadata":{guard}}},"status":{orjson.dumps(status).decode()}}}'


class _PlaceholderNode:
    """A node on which everything that a pod gets has a value that is easy to find again."""

    def __init__(self, number: int, key: TemplateKey) -> None:
        self.number, self.whole, self.storage = number, key.whole, Storage()
        self.full_range, self.is_pulling = None, False
        self.notes: dict[str, float] = {}
        self.pressures, self.eviction, self.image_overrides = NO_PRESSURE, "", ImageOverrides(())
        self.server_fields = ServerFields(
            key.container_resources, key.observed_generation, key.server_version
        )
        self.seen_at = 1e9 + number * 1e6
        self.now = self.seen_at + number * 1.5
        hosts = tuple(f"host-{number}-{n}-" for n in range(key.host_ips))
        self.facts = NodeFacts(host_ips=hosts)
        self.ips = [f"address-{number}-{n}-" for n in range(key.pod_ips)]

    def placeholder(self, position: int, field: bytes) -> str:
        """Return a stand-in for one of a pod's own values. Only a time that is read is one."""
        if field in _TIMES_READ:
            return stamp_of(self.seen_at - 100**self.number - position)
        return f"own-{self.number}-{position}-"

    def image(self, reference: str) -> Image:
        return Image(f"name-of-{reference}", f"id-of-{reference}")

    def availability(self, reference: str) -> str:
        return "instant"

    def usage(self, pod: Object, spec: Object, status: Object) -> Usage:
        return Usage()

    def offers(self, reference: ObjectReference, member: str = "") -> bool | None:
        return None

    def rejection(self, pod: Object) -> Rejection | None:
        return None

    def load_of_others(self) -> Load:
        return Load()

    def last_pull(self, pull_key: PullKey) -> Pull | None:
        return None

    def download_end(self, download_key: DownloadKey) -> float | None:
        return None
