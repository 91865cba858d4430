"""The ConfigMaps, Secrets and device claims without which a pod or a container cannot start."""

from collections.abc import Iterator
from typing import NamedTuple

from kwokfast.kube.objects.accessors import by_container
from kwokfast.kube.objects.types import Object

CONFIG_MAP, SECRET, RESOURCE_CLAIM = "configmap", "secret", "resourceclaim"
_KINDS = {CONFIG_MAP: "ConfigMap", SECRET: "Secret"}
_NO_ITEM = {
    CONFIG_MAP: "configmap references non-existent config key",
    SECRET: "references non-existent secret key",
}


class ObjectReference(NamedTuple):
    kind: str
    namespace: str
    name: str

    @property
    def absence(self) -> str:
        return f'{self.kind} "{self.name}" not found'


class Need(NamedTuple):
    """An object, and one key that it must have, with the kubelet's words for that key's absence."""

    reference: ObjectReference
    key: str = ""
    absence: str = ""


def of_volumes(pod: Object) -> Iterator[tuple[str, Need]]:
    """Yield each with its volume's name. A kubelet sets up no volume that nothing mounts."""
    namespace, containers = pod["metadata"]["namespace"], by_container(pod["spec"]).values()
    mounted = {it["name"] for each in containers for it in each.get("volumeMounts", ())}
    for volume in (each for each in pod["spec"].get("volumes", ()) if each["name"] in mounted):
        for source in (volume, *volume.get("projected", {}).get("sources", ())):
            for reference, given in _needed(
                namespace, source.get("configMap"), source.get("secret")
            ):
                yield volume["name"], Need(reference)
                for key in (item["key"] for item in given.get("items", ())):
                    yield volume["name"], Need(reference, key, f"{_NO_ITEM[reference.kind]}: {key}")


def of_environment(pod: Object, container: Object) -> Iterator[Need]:
    namespace = pod["metadata"]["namespace"]
    for source in container.get("envFrom", ()):
        for reference, _ in _needed(namespace, source.get("configMapRef"), source.get("secretRef")):
            yield Need(reference)
    for variable in container.get("env", ()):
        source = variable.get("valueFrom", {})
        for reference, given in _needed(
            namespace, source.get("configMapKeyRef"), source.get("secretKeyRef")
        ):
            key, title = (
                given.get("key", ""),
                f"{_KINDS[reference.kind]} {namespace}/{reference.name}",
            )
            yield Need(reference)
            yield Need(reference, key, f"couldn't find key {key} in {title}")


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
) -> Iterator[tuple[ObjectReference, Object]]:
    for kind, source in ((CONFIG_MAP, config_map), (SECRET, secret)):
        if source and not source.get("optional"):
            name = source.get("name") or source.get("secretName", "")
            yield ObjectReference(kind, namespace, name), source
