"""Looks into a workload's objects: for their pods, their claims and their queues."""

from collections.abc import Iterator

from kwokfast.kube.objects.types import Object

# With one of these, more pods can come at any time.
OPEN_ENDED = ("CronJob", "HorizontalPodAutoscaler", "Node")
_QUEUE_KEYS = (
    "kueue.x-k8s.io/queue-name",
    "scheduling.volcano.sh/queue-name",
    "kai.scheduler/queue",
)


def has_claims(resource: Object) -> bool:
    return resource.get("kind") == "PersistentVolumeClaim" or any(
        "volumeClaimTemplates" in each or "volumeClaimTemplate" in each for each in _maps(resource)
    )


def allow_pulls(resource: Object) -> None:
    """Turn each pull policy of Never into IfNotPresent."""
    for each in _maps(resource):
        for field in ("imagePullPolicy", "pullPolicy"):
            if each.get(field) == "Never":
                each[field] = "IfNotPresent"


def pod_specs(value: object) -> Iterator[Object]:
    """Yield the spec of each pod in an object of any kind. A CRD only describes such a spec."""
    return (each for each in _maps(value) if isinstance(each.get("containers"), list))


def images_in(value: object) -> Iterator[str]:
    """Yield those of all pods in objects of any kind."""
    for spec in pod_specs(value):
        for part in _maps(
            [spec.get(field) for field in ("initContainers", "containers", "volumes")]
        ):
            image = part.get("image")
            if isinstance(
                image := image.get("reference") if isinstance(image, dict) else image, str
            ):
                yield image


def queue_of(resource: Object) -> str:
    """Return the queue that an object names, as Kueue, Volcano and KAI have it."""
    for each in _maps(resource):
        if found := next((each[key] for key in _QUEUE_KEYS if isinstance(each.get(key), str)), ""):
            return str(found)
    spec = resource.get("spec") or {}
    return spec["queue"] if isinstance(spec.get("queue"), str) else ""


def _maps(value: object) -> Iterator[Object]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _maps(each)
