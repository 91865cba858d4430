"""Puts into a sentence what a pod that is not Ready waits for at this moment."""

from kwokfast.config.units import format_size
from kwokfast.kube.objects.accessors import by_container, conditions_by_type
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.pods.node_view import PodDependencies
from kwokfast.kubelet.rules.node_view import PodPlan
from kwokfast.kubelet.state.node_table import TrackedNode

_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")
_MOST_NAMED = 3


def cause_of(
    pod: Object, key: int, node: TrackedNode, plan: PodPlan, dependencies: PodDependencies
) -> str:
    if transfer := _pull(key, node, dependencies) or _download(plan):
        slowdown = dependencies.images.slowdown(node.name)
        return transfer + (
            f" Its node is a straggler, {slowdown:.1f} times as slow." * (slowdown > 1)
        )
    return _lack(plan) or _container(pod) or _gate(pod) or "Its containers are about to start."


def _pull(key: int, node: TrackedNode, dependencies: PodDependencies) -> str:
    ahead, pulls = list[str](), dependencies.pulls
    for number, image, pod_key, has_started in dependencies.images.pulls_on(node.name):
        if pod_key != key:
            title = pulls.pod_title(number) if pulls else ""
            ahead.append(f"{image} for {title}" if title else image)
        elif has_started:
            return f"It is pulling {image}."
        else:
            more = f", and {len(ahead) - _MOST_NAMED} more" * (len(ahead) > _MOST_NAMED)
            return f"Its pull of {image} is queued behind {', '.join(ahead[:_MOST_NAMED])}{more}."
    return ""


def _download(plan: PodPlan) -> str:
    for key, it in plan.downloads.items():
        what = f"{it.name} ({format_size(it.size)})" if it.name else format_size(it.size)
        source = f" from {it.store}" if it.store else ""
        return f"Its container {key.container} is downloading {what}{source}."
    return ""


def _lack(plan: PodPlan) -> str:
    if plan.full:
        return f"No pod IP is free in {plan.full}."
    if plan.unmounted:
        return "It waits for its volumes, as a claim is missing or not bound."
    for each in plan.missing:
        if not isinstance(each, str):
            return f"It waits for the {each.kind} {each.name}."
    return ""


def _container(pod: Object) -> str:
    statuses = by_container(pod.get("status"), "Statuses")
    for name, status in statuses.items():
        waiting = status["state"].get("waiting") or {}
        if (reason := waiting.get("reason")) and reason not in _ORDINARY_WAITS:
            return f"Its container {name} is in {reason}: {waiting.get('message', '')}"[:400]
    first = {it["name"]: it.get("restartPolicy") for it in pod["spec"].get("initContainers", ())}
    for name in (*first, *(each["name"] for each in pod["spec"]["containers"])):
        status = statuses.get(name, {})
        if status.get("ready") or not (state := status.get("state")) or "waiting" in state:
            continue
        if "terminated" in state:
            return f"Its container {name} has exited with code {state['terminated']['exitCode']}."
        if name in first and first[name] != "Always":
            return f"Its init container {name} is still running."
        how = "not ready" if status.get("started") else "still starting up"
        return f"Its container {name} runs, and is {how}."
    return ""


def _gate(pod: Object) -> str:
    conditions = conditions_by_type(pod.get("status") or {})
    if conditions.get("ContainersReady", {}).get("status") == "True":
        for gate in pod["spec"].get("readinessGates") or ():
            if conditions.get(kind := gate["conditionType"], {}).get("status") != "True":
                return (
                    f"Its readiness gate {kind} is not True, which is for another program to set."
                )
    return ""
