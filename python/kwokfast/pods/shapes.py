"""Plans once for all new pods of one shape, and fills each pod's own values into the bytes.

No rule is written here. A form is made by running the rules on a pod whose own values are
made up, and cutting those out of the patch. That is done twice, with different values. Only if
both forms agree does the patch depend on nothing else, and only then is it used.
"""

import orjson

from kwokfast.config.settings import Settings
from kwokfast.kube.types import Object
from kwokfast.rules.admission import Rejection
from kwokfast.rules.container_id import make_id
from kwokfast.rules.node import NodeFacts
from kwokfast.rules.node_view import Image, Need, NodeView, Pull
from kwokfast.rules.pod import plan_pod
from kwokfast.rules.resources import Load
from kwokfast.rules.times import stamp
from kwokfast.rules.volumes import Storage

_MAX_SHAPES = 1024
_OWN_METADATA = dict.fromkeys(("name", "namespace", "uid", "resourceVersion", "creationTimestamp"))
_CONTAINER_FIELDS = ("initContainers", "containers")
_UNTOUCHED_STATUS = {"phase", "qosClass", "conditions"}


class Shapes:
    """For pods that start in one write. Any with a timer, a pull or an Event gets no patch here."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # None for a shape seen once, and an empty form for one that needs the rules each time.
        self._forms: dict[bytes, str | None] = {}

    @staticmethod
    def can_serve(settings: Settings) -> bool:
        """These features tell pods apart by more than their shape."""
        telling = (settings.enable_events, settings.admit_pods, settings.disregards_any)
        return not any(telling) and not settings.pod_start_delay.high

    def status_patch(self, pod: Object, view: NodeView, now: float) -> bytes | None:
        """Return the status that the rules would write, or None. This may raise RangeFull."""
        spec, facts = pod["spec"], view.facts
        if (
            not (status := pod.get("status") or {}).keys() <= _UNTOUCHED_STATUS
            or status.get("phase", "Pending") != "Pending"
            or "activeDeadlineSeconds" in spec
            or "volumes" in spec
            or "ephemeralContainers" in spec
            or "deletionTimestamp" in pod["metadata"]
            or facts.state
            or not max(facts.ready_at, view.seen_at) <= now
        ):
            return None
        containers = _containers(spec)
        try:
            images = [view.image(each["image"]) for each in containers]
        except ValueError:
            return None
        # The rules too give an address at once to any pod that has come this far.
        addresses = [] if spec.get("hostNetwork") else view.pod_ips()
        shape = _shape(pod, containers, len(facts.host_ips), len(addresses), view.kept)
        if (form := self._forms.get(shape)) is None:
            form = self._learn(shape, pod, view, len(addresses))
        if not form:
            return None
        return form.format(*_own_values(pod, containers, images, view, addresses, now)).encode()

    def _learn(self, shape: bytes, pod: Object, view: NodeView, addresses: int) -> str | None:
        """A pod that is one of a kind is cheaper to plan, so a form waits for the second."""
        if shape not in self._forms:
            if len(self._forms) >= _MAX_SHAPES:
                self._forms.clear()
            self._forms[shape] = None
            return None
        one, other = (self._form(pod, _Probe(n, view, addresses)) for n in (1, 2))
        self._forms[shape] = one if one == other else ""
        return self._forms[shape]

    def _form(self, model: Object, probe: "_Probe") -> str:
        pod = orjson.loads(orjson.dumps(model))
        # Whatever the shape leaves out must differ between the two probes.
        earlier = stamp(probe.seen_at - probe.number * 100)
        pod["metadata"] |= {name: f"made-up-{name}-{probe.number}" for name in _OWN_METADATA}
        pod["metadata"]["creationTimestamp"] = earlier
        pod["spec"]["nodeName"] = f"made-up-node-{probe.number}"
        for condition in (pod.get("status") or {}).get("conditions") or ():
            condition["lastTransitionTime"] = earlier
        containers = _containers(pod["spec"])
        for position, container in enumerate(containers):
            container["image"] = f"made-up-{probe.number}-{position}"
        plan = plan_pod(pod, probe, self._settings, probe.now)
        if plan.waits or plan.events or plan.warnings or plan.granted or not plan.status:
            return ""
        images = [probe.image(each["image"]) for each in containers]
        values = _own_values(pod, containers, images, probe, probe.pod_ips(), probe.now)
        text = orjson.dumps(plan.status).decode().replace("{", "{{").replace("}", "}}")
        for position, value in enumerate(values):
            text = text.replace(f'"{value}"', f'"{{{position}}}"')
        return text


def _containers(spec: Object) -> list[Object]:
    return [each for field in _CONTAINER_FIELDS for each in spec.get(field, ())]


def _shape(pod: Object, containers: list[Object], *counts: object) -> bytes:
    """Everything counts, but for what is known to be the pod's own."""
    spec, status = pod["spec"], pod.get("status") or {}
    conditions = [each | {"lastTransitionTime": None} for each in status.get("conditions") or ()]
    return orjson.dumps(
        (
            pod["metadata"] | _OWN_METADATA,
            spec
            | {"nodeName": None, "containers": len(spec["containers"]), "initContainers": None},
            [each | {"image": None} for each in containers],
            status | {"conditions": conditions},
            counts,
        )
    )


def _own_values(
    pod: Object,
    containers: list[Object],
    images: list[Image],
    view: NodeView,
    addresses: list[str],
    now: float,
) -> list[str]:
    """None of these has a character that JSON would escape."""
    values = [stamp(now), stamp(view.seen_at), *view.facts.host_ips]
    uid = pod["metadata"]["uid"]
    for container, image in zip(containers, images, strict=True):
        values += (*image, make_id(uid, container["name"], 0, container["image"], now))
    return values + addresses


class _Probe:
    """A node on which everything that a pod gets has a value that is easy to find again."""

    def __init__(self, number: int, real: NodeView, addresses: int) -> None:
        self.number, self.kept, self.storage = number, real.kept, Storage()
        self.seen_at = 1e9 + number * 1e6
        self.now = self.seen_at + number * 1.5
        hosts = tuple(f"host-{number}-{n}" for n, _ in enumerate(real.facts.host_ips))
        self.facts = NodeFacts(host_ips=hosts)
        self._addresses = [f"address-{number}-{n}" for n in range(addresses)]

    def pod_ips(self) -> list[str]:
        return self._addresses

    def image(self, reference: str) -> Image:
        return Image(f"name-of-{reference}", f"id-of-{reference}")

    def availability(self, reference: str) -> str:
        return "instant"

    def admit(self, pod: Object) -> Rejection | None:
        return None

    def load_of_others(self) -> Load:
        return Load()

    def last_pull(self, need: Need) -> Pull | None:
        return None

    def start_pull(self, need: Need) -> Pull:
        return Pull()
