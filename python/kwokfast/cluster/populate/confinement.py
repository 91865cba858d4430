"""Keeps made-up pods away from what is real, on a cluster that may have real work."""

from kwokfast._core import selects
from kwokfast.cluster.populate.templates import FAKE_LABEL, GROUP_LABEL, ObjectTemplate
from kwokfast.config.selectors import Requirement
from kwokfast.config.settings import FAKE_NODE_ANNOTATION
from kwokfast.errors import ConfigError
from kwokfast.kube.client import Client, segment
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.accessors import annotations
from kwokfast.kube.objects.types import Object
from kwokfast.kube.reflector import list_objects

_NODES = "/api/v1/nodes"
# Each would send a made-up pod traffic, or count it in place of a real one.
_SELECTING = {
    "Service": ("/api/v1", "services"),
    "ReplicationController": ("/api/v1", "replicationcontrollers"),
    "ReplicaSet": ("/apis/apps/v1", "replicasets"),
    "StatefulSet": ("/apis/apps/v1", "statefulsets"),
    "DaemonSet": ("/apis/apps/v1", "daemonsets"),
    "Job": ("/apis/batch/v1", "jobs"),
    "PodDisruptionBudget": ("/apis/policy/v1", "poddisruptionbudgets"),
}
_OPERATORS = {"In": "in", "NotIn": "notin", "Exists": "exists", "DoesNotExist": "!"}


async def has_real_nodes(client: Client) -> bool:
    nodes = list_objects(client, _NODES, {"labelSelector": f"!{GROUP_LABEL}"})
    return any([not _is_fake(node) async for node in nodes])


async def confined(
    client: Client, template: ObjectTemplate, group: str, count: int
) -> ObjectTemplate:
    """Return a template whose pods can land only on fake nodes."""
    spec = template.resource["spec"]
    if spec.get("nodeName"):
        fake = {it["metadata"]["name"] async for it in list_objects(client, _NODES) if _is_fake(it)}
        for index in range(count if "$(" in spec["nodeName"] else 1):
            if (name := template.render(group, index)["spec"]["nodeName"]) not in fake:
                raise ConfigError(
                    f"--template: its nodeName {name[:253]!r} is not a fake node; remove that field"
                )
        return template
    selector = spec.get("nodeSelector") or {}
    for key, value in FAKE_LABEL.items():
        if selector.get(key, value) != value:
            raise ConfigError(
                f"--template: its nodeSelector has {key}={selector[key][:63]}, but only "
                f"{key}={value} keeps pods off real nodes; remove that entry"
            )
    return ObjectTemplate(
        template.resource | {"spec": spec | {"nodeSelector": selector | FAKE_LABEL}}
    )


async def refuse_selected_labels(
    client: Client, namespace: str, labels: list[dict[str, str]], asked_for: dict[str, str]
) -> None:
    """Refuse if anything would take the pods for its own by labels that only the template gave.

    `labels` has those of each pod, and `asked_for` those that the user gave on purpose.
    """
    remedy = "choose another --namespace, or give those labels with --label if you mean it"
    for kind, (base, plural) in _SELECTING.items() if labels[0].keys() - asked_for.keys() else ():
        try:
            path = f"{base}/namespaces/{segment(namespace)}/{plural}"
            found = [each async for each in list_objects(client, path)]
        except ApiError as error:
            if error.status != 403:
                raise
            raise ConfigError(
                f"--template: you may not list {plural}, so nothing shows that its labels are "
                "safe; give them with --label if they are"
            ) from None
        for each in found:
            terms = _terms_of(each["spec"].get("selector") or {}, is_plain=base == "/api/v1")
            if not selects(terms, asked_for) and any(selects(terms, it) for it in labels):
                raise ConfigError(
                    f"--template: the {kind} {namespace}/{each['metadata']['name']} would take "
                    f"these pods for its own, by their labels; {remedy}"
                )


def _terms_of(selector: Object, *, is_plain: bool) -> list[Requirement]:
    labels = selector if is_plain else selector.get("matchLabels") or {}
    expressions = () if is_plain else selector.get("matchExpressions") or ()
    return [Requirement(key, "in", (value,)) for key, value in labels.items()] + [
        Requirement(it["key"], _OPERATORS[it["operator"]], tuple(it.get("values") or ()))
        for it in expressions
    ]


def _is_fake(node: Object) -> bool:
    is_ours = node["status"].get("nodeInfo", {}).get("osImage", "").startswith("kwokfast")
    return is_ours or annotations(node).get(FAKE_NODE_ANNOTATION) == "fake"
