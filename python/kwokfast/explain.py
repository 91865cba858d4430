"""Says why a pod is not Ready, from the cluster's objects and from its kubelet's own answer."""

import asyncio
import time

from kwokfast.config.annotations import EXPLAIN, STATE
from kwokfast.config.units import format_span
from kwokfast.kube.client import Client, segment
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.accessors import (
    annotations,
    conditions_by_type,
    is_ready,
    is_terminal,
    scheduler_verdict,
)
from kwokfast.kube.objects.notes import QUESTION, Explanation, explanation_of, startup_note
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import patiently
from kwokfast.kube.reflector import list_objects
from kwokfast.kube.writes import pod_path
from kwokfast.timestamps import parse_stamp

_ANSWER_SECONDS, _POLL_SECONDS = 10.0, 0.05


async def explain_pod(client: Client, namespace: str, name: str, now: float) -> list[str]:
    """`now` is the cluster's date."""
    pod = await _get(client, pod_path(namespace, segment(name)), "pods")
    title, status = f"{namespace}/{name}", pod.get("status") or {}
    if is_terminal(pod):
        why = status.get("message") or status.get("reason")
        return [f"{title} has ended as {status['phase']}{f': {why}' if why else '.'}"]
    if ends := pod["metadata"].get("deletionTimestamp"):
        return [f"{title} is being deleted. Its grace ends in {_until(ends, now)}."]
    if is_ready(pod):
        return [f"{title} is Ready."]
    if not (node_name := pod["spec"].get("nodeName")):
        coming = await _coming_nodes(client, pod, now)
        return [f"{title} has no node yet. {_verdict(pod)}", *coming]
    return [f"{title} is not Ready, on {node_name}.", *await _on_its_node(client, pod)]


async def _on_its_node(client: Client, pod: Object) -> list[str]:
    try:
        node = await _get(client, f"/api/v1/nodes/{segment(pod['spec']['nodeName'])}", "nodes")
    except ApiError as error:
        if error.status != 404:
            raise
        return ["That node does not exist."]
    if state := annotations(node).get(STATE):
        return [f"That node is {state}, by its annotation {STATE}."]
    if isinstance(answer := await _ask(client, pod), str):
        return [answer]
    lines = [answer.why, *(f"  in {format_span(at)}: {what}" for at, what in answer.steps)]
    if answer.ready_in is not None:
        left = format_span(answer.ready_in)
        return [*lines, f"It will be Ready in {left}, unless more pulls or downloads begin."]
    if not (pod.get("status") or {}).get("startTime") and (setup := await _setup(client, node)):
        return [*lines, *setup]
    return [*lines, "Nothing that is under way will make it Ready."]


def _verdict(pod: Object) -> str:
    if gates := pod["spec"].get("schedulingGates"):
        return f"It waits at the scheduling gate {', '.join(each['name'] for each in gates)}."
    if message := scheduler_verdict(conditions_by_type(pod["status"]).get("PodScheduled", {})):
        return f"The scheduler says: {message}"
    return f"The scheduler {pod['spec'].get('schedulerName')} has not looked at it."


async def _coming_nodes(client: Client, pod: Object, now: float) -> list[str]:
    """Tell of the nodes that its nodeSelector allows, and that have yet to be of use."""
    selector = ",".join(map("=".join, (pod["spec"].get("nodeSelector") or {}).items()))
    ready_times, setting_up = [], []
    async for node in list_objects(client, "/api/v1/nodes", {"labelSelector": selector}):
        if (note := startup_note(node)) and note.ready_at:
            ready_times.append(note.ready_at)
        elif note and note.waits_for:
            setting_up.append(node)
    lines = []
    if ready_times:
        first, last = _until(min(ready_times), now), _until(max(ready_times), now)
        when = first if first == last else f"{first} to {last}"
        lines.append(f"Nodes that are booting: {len(ready_times):,}, to be Ready in {when}.")
    if setting_up:
        oldest = min(setting_up, key=lambda node: node["metadata"]["creationTimestamp"])
        lines += [
            f"Nodes that are being set up: {len(setting_up):,}.",
            *await _setup(client, oldest),
        ]
    return lines


async def _setup(client: Client, node: Object) -> list[str]:
    name, note, lines = node["metadata"]["name"], startup_note(node), []
    for selector in note.waits_for if note else ():
        query = {"labelSelector": selector, "fieldSelector": f"spec.nodeName={name}"}
        if not (pods := [pod async for pod in list_objects(client, "/api/v1/pods", query)]):
            lines.append(f"{name} waits for a pod with {selector}, and has none.")
            continue
        answer, when = await _ask(client, pods[0]), ""
        if isinstance(answer, Explanation) and answer.ready_in is not None:
            when = f", which will be Ready in {format_span(answer.ready_in)}"
        lines.append("{} waits for {namespace}/{name}{}.".format(name, when, **pods[0]["metadata"]))
    return lines


async def _ask(client: Client, pod: Object) -> Explanation | str:
    """Return the kubelet's answer, or why there is none. The pod is left as it was."""
    path = pod_path(pod["metadata"]["namespace"], pod["metadata"]["name"])

    async def annotate(value: str | None) -> None:
        patch = {"metadata": {"annotations": {EXPLAIN: value}}}
        await patiently(lambda: client.call("PATCH", path, "pods", patch))

    try:
        await annotate(QUESTION)
    except ApiError as error:
        if error.status != 403:
            raise
        return "Its kubelet is asked through an annotation, and you may not patch this pod."
    try:
        deadline = time.monotonic() + _ANSWER_SECONDS
        while time.monotonic() < deadline:
            if answer := explanation_of(await _get(client, path, "pods")):
                return answer
            await asyncio.sleep(_POLL_SECONDS)
    finally:
        await annotate(None)
    return f"No kwokfast answered in {_ANSWER_SECONDS:g} s. Does its built-in kubelet run this pod?"


async def _get(client: Client, path: str, resource: str) -> Object:
    found: Object = await patiently(lambda: client.call("GET", path, resource))
    return found


def _until(stamp: str, now: float) -> str:
    return format_span(max(round(parse_stamp(stamp) - now), 0))
