"""The ConfigMaps, Secrets and device claims without which a pod or a container cannot start."""

from collections.abc import Iterator
from typing import NamedTuple

from kwokfast.kube.objects.types import Object

CONFIG_MAP, SECRET, RESOURCE_CLAIM = "configmap", "secret", "resourceclaim"


class ObjectReference(NamedTuple):
    kind: str
    namespace: str
    name: str

    @property
    def absence(self) -> str:
        return f'{self.kind} "{self.name}" not found'


def of_volumes(pod: Object) -> Iterator[tuple[str, ObjectReference]]:
    """Yield each with its volume's name."""
    namespace = pod["metadata"]["namespace"]
    for volume in pod["spec"].get("volumes", ()):
        for source in (volume, *volume.get("projected", {}).get("sources", ())):
            for each in _needed(namespace, source.get("configMap"), source.get("secret")):
                yield volume["name"], each


def of_environment(pod: Object, container: Object) -> Iterator[ObjectReference]:
    namespace = pod["metadata"]["namespace"]
    for source in container.get("envFrom", ()):
        yield from _needed(namespace, source.get("configMapRef"), source.get("secretRef"))
    for variable in container.get("env", ()):
        source = variable.get("valueFrom", {})
        yield from _needed(namespace, source.get("configMapKeyRef"), source.get("secretKeyRef"))


def of_devices(pod: Object) -> Iterator[tuple[str, ObjectReference | None]]:
    """Yield each under the pod's name for it. One that has yet to be made is None."""
    statuses = (pod.get("status") or {}).get("resourceClaimStatuses", ())
    made = {each["name"]: each.get("resourceClaimName") for each in statuses}
    for claim in pod["spec"].get("resourceClaims", ()):
        if name := claim.get("resourceClaimName") or made.get(claim["name"]):
            yield claim["name"], ObjectReference(RESOURCE_CLAIM, pod["metadata"]["namespace"], name)
        elif claim["name"] not in made:
            yield claim["name"], None


def _needed(
    namespace: str, config_map: Object | None, secret: Object | None
) -> Iterator[ObjectReference]:
    for kind, source in ((CONFIG_MAP, config_map), (SECRET, secret)):
        if source and not source.get("optional"):
            yield ObjectReference(
                kind, namespace, source.get("name") or source.get("secretName", "")
            )
