"""Plans once for all new pods of one shape. The core fills each pod's own values into the bytes.

No rule is written here. A form is made by running the rules on a pod whose own values are
made up, and cutting those out of the write. That is done twice, with different values. Only if
both forms agree does the write depend on nothing else, and only then is it used.
"""

import re
from typing import NamedTuple

import orjson

from kwokfast._core import Form, container_id, join_pod
from kwokfast.config.kinds.behaviour import ImageOrders
from kwokfast.config.settings import Settings
from kwokfast.errors import OddObject
from kwokfast.kube.objects.accessors import MIRROR_ANNOTATION, annotations, by_container
from kwokfast.kube.objects.resources import Load, granted_requests
from kwokfast.kube.objects.schemas import read_pod
from kwokfast.kube.objects.types import Object
from kwokfast.kube.writes import pod_path
from kwokfast.kubelet.rules.node.pressure import NO_PRESSURE
from kwokfast.kubelet.rules.node.status import NodeFacts
from kwokfast.kubelet.rules.node_view import Image, Need, Pull
from kwokfast.kubelet.rules.pod.conditions import with_patch
from kwokfast.kubelet.rules.pod.status import plan_pod
from kwokfast.kubelet.rules.server_fields import ServerFields
from kwokfast.kubelet.rules.spec.admission import Rejection
from kwokfast.kubelet.rules.spec.references import Reference
from kwokfast.kubelet.rules.spec.usage import Usage
from kwokfast.kubelet.rules.spec.volumes import Storage
from kwokfast.timestamps import stamp

_MAX_SHAPES = 4096
_UNTOUCHED_STATUS = {"phase", "qosClass", "conditions"}
# These bring in what a made-up node cannot show.
_TELLING_FIELDS = {"activeDeadlineSeconds", "volumes", "ephemeralContainers"}

_Piece = tuple[str, int, str]


class Setting(NamedTuple):
    """All that a form depends on, besides its shape."""

    host_ips: int
    pod_ips: int
    container_resources: bool
    observed_generation: bool
    whole: bool  # the write is an update, and no patch


def given_values(
    now: float, seen_at: float, metadata: str, host_ips: tuple[str, ...], pod_ips: list[str]
) -> list[str]:
    return [stamp(now), stamp(seen_at), metadata, *host_ips, *pod_ips]


class Shape:
    """Pods that differ only in their names, nodes, images and times."""

    __slots__ = ("_forms", "_settings", "needs_address", "requests", "text")

    def __init__(self, text: bytes, model: Object, settings: Settings) -> None:
        self.text, self._settings = text, settings
        self.requests = granted_requests(model)
        self.needs_address = not model["spec"].get("hostNetwork")
        self._forms: dict[tuple[int, int, bool, bool, bool], Form | None] = {}

    def form(self, setting: tuple[int, int, bool, bool, bool]) -> Form | None:
        """Return None unless such a pod runs after one write, with no timer and no Event."""
        if setting not in self._forms:
            one, other = (self._pieces(_Probe(n, Setting(*setting))) for n in (1, 2))
            self._forms[setting] = Form(one) if one and one == other else None
        return self._forms[setting]

    def _pieces(self, probe: "_Probe") -> list[_Piece]:
        own = [f"own-{probe.number}-{position}-" for position in range(self.text.count(1))]
        pod = orjson.loads(join_pod(self.text, "\n".join([*own, ""]).encode()))
        try:
            plan = plan_pod(pod, probe, self._settings, probe.now)
        except OddObject:
            return []
        runs = plan.status.get("phase") == "Running"
        if plan.waits or plan.events or plan.warnings or plan.granted or not runs:
            return []
        carried = f"carried-{probe.number}-"
        given = given_values(probe.now, probe.seen_at, carried, probe.facts.host_ips, probe.ips)
        places = {text: ("own", position, "") for position, text in enumerate(own)}
        places |= {text: ("given", position, "") for position, text in enumerate(given)}
        for name, container in by_container(pod["spec"]).items():
            reference, position = container["image"], own.index(container["image"])
            image = probe.image(reference)
            identity = container_id(pod["metadata"]["uid"], name, 0, reference, probe.now)
            places[image.name], places[image.id] = (
                ("image", position, ""),
                ("imageID", position, ""),
            )
            places[identity] = "containerID", position, name
        text = _write(pod, plan.status, carried if probe.whole else None)
        parts = re.split(f"({'|'.join(map(re.escape, places))})", text)
        return [places[part] if n % 2 else ("text", 0, part) for n, part in enumerate(parts)]


class Shapes:
    """The shapes seen of late. One that is seen once has no forms: planning is cheaper then."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._shapes: dict[bytes, Shape | None] = {}  # None for one that needs the rules each time
        self._seen_once: set[int] = set()

    @staticmethod
    def can_serve(settings: Settings) -> bool:
        """These features tell pods apart by more than their shape."""
        telling = (settings.enable_events, settings.admit_pods, settings.disregards_any)
        return not any(telling) and not settings.pod_start_delay.high and not settings.dry_run

    def find(self, text: bytes, own: bytes) -> Shape | None:
        """Return the shape of a new pod, unless the rules must look at the pod itself."""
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
    return (
        (pod.get("status") or {}).keys() <= _UNTOUCHED_STATUS
        and not pod["spec"].keys() & _TELLING_FIELDS
        and "deletionTimestamp" not in pod["metadata"]
        and MIRROR_ANNOTATION not in annotations(pod)
    )


def _write(pod: Object, patch: Object, carried: str | None) -> str:
    """Return the path and the body: of an update if there is metadata to carry, else of a patch."""
    metadata, status = pod["metadata"], patch
    names = ["uid", "resourceVersion"]
    if carried:
        names, status = [*names, "name", "namespace"], with_patch(pod.get("status") or {}, patch)
    guard = orjson.dumps({name: metadata[name] for name in names}).decode()[:-1] + (carried or "")
    path = pod_path(metadata["namespace"], metadata["name"])
    return f'{path}/status\n{{"metadata":{guard}}},"status":{orjson.dumps(status).decode()}}}'


class _Probe:
    """A node on which everything that a pod gets has a value that is easy to find again."""

    def __init__(self, number: int, setting: Setting) -> None:
        self.number, self.whole, self.storage = number, setting.whole, Storage()
        self.notes: dict[str, float] = {}
        self.pressures, self.eviction, self.image_orders = NO_PRESSURE, "", ImageOrders(())
        self.kept = ServerFields(setting.container_resources, setting.observed_generation)
        self.seen_at = 1e9 + number * 1e6
        self.now = self.seen_at + number * 1.5
        hosts = tuple(f"host-{number}-{n}-" for n in range(setting.host_ips))
        self.facts = NodeFacts(host_ips=hosts)
        self.ips = [f"address-{number}-{n}-" for n in range(setting.pod_ips)]

    def pod_ips(self) -> list[str]:
        return self.ips

    def image(self, reference: str) -> Image:
        return Image(f"name-of-{reference}", f"id-of-{reference}")

    def availability(self, reference: str) -> str:
        return "instant"

    def usage(self, pod: Object, spec: Object, status: Object) -> Usage:
        return Usage()

    def offers(self, reference: Reference, pod_uid: str) -> bool | None:
        return None

    def admit(self, pod: Object) -> Rejection | None:
        return None

    def load_of_others(self) -> Load:
        return Load()

    def last_pull(self, need: Need) -> Pull | None:
        return None

    def start_pull(self, need: Need) -> Pull:
        return Pull()
