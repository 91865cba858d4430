"""Sets the real cluster-autoscaler up for a study's groups that grow, through its kwok provider.

It is told to take the cheapest group that fits, and to balance zones. All else is at its defaults.
"""

import re
from pathlib import Path

import orjson

from kwokfast.cluster.components.spec import Component
from kwokfast.cluster.populate.templates import GPU, ObjectTemplate
from kwokfast.config.units import parse_quantity
from kwokfast.errors import ConfigError
from kwokfast.kube.objects.types import Object
from kwokfast.study.design.plan import PlannedNodeGroup

PROGRAM = "cluster-autoscaler"
POOL = "cluster-autoscaler.kwok.nodegroup/name"  # one zone of a group
UNADOPTED = {
    "key": "startup-taint.cluster-autoscaler.kubernetes.io/kwokfast",
    "effect": "NoSchedule",
}
_GPU_LABEL = "kwokfast.io/gpu"
_KUBE_PROXY_MILLICORES = 100  # the provider counts on such a pod, which our nodes do not have
_PROVIDER = {
    "apiVersion": "v1alpha1",
    "readNodesFrom": "configmap",
    "configmap": {"name": "kwok-provider-templates"},
    "nodegroups": {"fromNodeAnnotationKey": POOL},
    "nodes": {
        "skipTaint": True,
        "gpuConfig": {"gpuLabelKey": _GPU_LABEL, "availableGPUTypes": {"any": {}}},
    },
}


def real_autoscaler(groups: list[PlannedNodeGroup], folder: Path, place: str) -> Component:
    by_price = sorted((group for group in groups if group.most), key=lambda it: it.price or 0)
    _check(by_price, place)
    templates = [_template(it, zone) for it in by_price for zone in range(len(it.zones) or 1)]
    ranks = {len(by_price) - at: [f"^{re.escape(it.name)}[.]"] for at, it in enumerate(by_price)}
    maps = {
        "kwok-provider-config": ("config", orjson.dumps(_PROVIDER).decode()),
        "kwok-provider-templates": (
            "templates",
            orjson.dumps({"apiVersion": "v1", "kind": "List", "items": templates}).decode(),
        ),
        "cluster-autoscaler-priority-expander": (
            "priorities",
            "\n".join(f"{rank}: {orjson.dumps(it).decode()}" for rank, it in ranks.items()),
        ),
    }
    head = {"apiVersion": "v1", "kind": "ConfigMap"}
    objects = [
        (
            place,
            head | {"metadata": {"name": name, "namespace": "kube-system"}, "data": {key: text}},
        )
        for name, (key, text) in maps.items()
    ]
    command = [
        PROGRAM,
        "--kubeconfig=$(KUBECONFIG)",
        "--cloud-provider=kwok",
        "--leader-elect=false",
        "--address=127.0.0.1:$(PORT_health)",
        "--expander=priority",
        "--balance-similar-node-groups",
        f"--scale-down-unneeded-time={by_price[0].idle_timeout:f}s",
        f"--scale-down-delay-after-add={by_price[0].delay_after_growth:f}s",
        *(f"--startup-taint={key}" for group in by_price for key in group.startup_taints),
    ]
    return Component(
        name=PROGRAM,
        folder=str(folder),
        objects=objects,
        files={},
        command=command,
        env={"KWOK_PROVIDER_MODE": "local", "POD_NAMESPACE": "kube-system"},
        ready="http://127.0.0.1:$(PORT_health)/health-check",
        services={},
        has_timers=True,
    )


def marks_of(group: PlannedNodeGroup, zone: int) -> Object:
    """Return the metadata by which the real autoscaler knows a node of the group."""
    labels = {_GPU_LABEL: "any"} if GPU in group.template["status"]["allocatable"] else {}
    return {"annotations": {POOL: f"{group.name}.{zone}"}, "labels": labels}


def _check(groups: list[PlannedNodeGroup], place: str) -> None:
    if not groups:
        raise ConfigError(f"{place}: no group has a `max`, so it has nothing to do")
    if len({group.idle_timeout for group in groups}) > 1:
        raise ConfigError(f"{place}: the real one has one idleTimeout, so give all groups the same")
    for group in groups:
        text = orjson.dumps(group.template).replace(b'hostname":"$(NAME)', b"")
        if group.at is not None or re.search(rb"\$\((NAME|INDEX)\)", text):
            raise ConfigError(
                f"{place}: the group {group.name} has an `at`, $(NAME) or $(INDEX), "
                "which the real one cannot follow"
            )


def _template(group: PlannedNodeGroup, zone: int) -> Object:
    node = ObjectTemplate(group.template, group.zones).render(group.name, zone)
    metadata, status, marks = node["metadata"], node["status"], marks_of(group, zone)
    limits = {"min-count": group.count, "desired-count": group.count, "max-count": group.most}
    prefix = POOL.removesuffix("name")
    metadata["annotations"] |= marks["annotations"]
    metadata["annotations"] |= {
        prefix + name: str(group.share_of(it, zone)) for name, it in limits.items()
    }
    metadata["labels"] |= marks["labels"] | {
        "kubernetes.io/os": metadata["labels"].get("kubernetes.io/os", "linux")
    }
    del metadata["labels"]["kubernetes.io/hostname"]  # its kubelet gives each node its own
    node["spec"]["taints"] = [*(node["spec"].get("taints") or ()), UNADOPTED]
    status.pop("images", None)
    for amounts in (status["capacity"], status["allocatable"]):
        amounts["cpu"] = f"{int(parse_quantity(amounts['cpu']) * 1000) + _KUBE_PROXY_MILLICORES}m"
        amounts["pods"] = str(int(parse_quantity(amounts["pods"])) + 1)
    return node
