"""On which nodes a pod's claims can be had."""

from kwokfast.kube.objects.types import Object
from kwokfast.study.play.fit.needs import PodNeeds

_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")
_NO_PROVISIONER = "kubernetes.io/no-provisioner"

NodeTerms = list[Object]  # a node must meet one of them


class Volumes:
    """The cluster's claims, volumes and storage classes."""

    def __init__(self) -> None:
        self._names: dict[str, tuple[str, str, str]] = {}  # by uid
        self._objects: dict[tuple[str, str, str], Object] = {}  # by kind, namespace and name

    def note(self, uid: str, resource: Object | None) -> None:
        if resource:
            metadata = resource["metadata"]
            name = self._names[uid] = (
                resource["kind"],
                metadata.get("namespace", ""),
                metadata["name"],
            )
            self._objects[name] = resource
        elif uid in self._names:
            self._objects.pop(self._names.pop(uid), None)

    def limits_of(self, pod: PodNeeds) -> list[NodeTerms] | None:
        """Return what its node must meet, or None if no new node would get it its claims."""
        limits: list[NodeTerms] = []
        for name in pod.claims:
            if not (claim := self._objects.get(("PersistentVolumeClaim", pod.namespace, name))):
                return None
            if (own := self._of_claim(claim)) is None:
                return None
            limits += filter(None, own)
        return limits

    def _of_claim(self, claim: Object) -> list[NodeTerms] | None:
        spec = claim["spec"]
        if name := spec.get("volumeName"):
            volume = self._objects.get(("PersistentVolume", "", name))
            if not volume or claim["status"].get("phase") != "Bound":
                return None
            required = (volume["spec"].get("nodeAffinity") or {}).get("required") or {}
            labels = volume["metadata"].get("labels") or {}
            zones = [_within(key, labels[key].split("__")) for key in _ZONE_LABELS if key in labels]
            return [
                required.get("nodeSelectorTerms") or [],
                zones and [{"matchExpressions": zones}],
            ]
        storage = self._objects.get(("StorageClass", "", spec.get("storageClassName") or ""), {})
        is_made_late = storage.get("volumeBindingMode") == "WaitForFirstConsumer"
        if not is_made_late or storage["provisioner"] == _NO_PROVISIONER:
            return None
        allowed = (it["matchLabelExpressions"] for it in storage.get("allowedTopologies") or ())
        return [[{"matchExpressions": [_within(**test) for test in tests]} for tests in allowed]]


def _within(key: str, values: list[str]) -> Object:
    return {"key": key, "operator": "In", "values": values}
