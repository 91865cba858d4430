"""What a pod's status should be now. The status it has is all the memory there is."""

import math

from kwokfast.config.settings import Settings
from kwokfast.kube.types import Object
from kwokfast.rules.behaviour import behaviour_of, is_of_job
from kwokfast.rules.conditions import RESIZE_PENDING, Says, conditions_patch, lifecycle_conditions
from kwokfast.rules.containers import Container, Role
from kwokfast.rules.context import Context
from kwokfast.rules.node_view import Image, Need, NodeView, PodPlan, RangeFull
from kwokfast.rules.objects import (
    TERMINAL_PHASES,
    Event,
    annotations,
    by_container,
    conditions_by_type,
    is_disregarded,
)
from kwokfast.rules.pulls import acquire
from kwokfast.rules.resize import resize
from kwokfast.rules.times import parse_stamp, refine, stamp
from kwokfast.rules.volumes import image_volumes, mounts_of

MIRROR_ANNOTATION = "kubernetes.io/config.mirror"

_STATUS_FIELDS = {
    Role.INIT: "initContainerStatuses",
    Role.SIDECAR: "initContainerStatuses",
    Role.REGULAR: "containerStatuses",
    Role.EPHEMERAL: "ephemeralContainerStatuses",
}
_SHUTDOWN = "Pod was terminated in response to imminent node shutdown."
_DEADLINE = "Pod was active on the node longer than the specified deadline"


def plan_pod(pod: Object, view: NodeView, settings: Settings, now: float) -> PodPlan:
    metadata, old = pod["metadata"], pod.get("status") or {}
    if settings.disregards_any and is_disregarded(metadata, settings):
        return PodPlan()
    deleting = "deletionTimestamp" in metadata
    # At grace 0 only finalizers hold the pod, and those are their owners' to remove.
    plan = PodPlan(delete=deleting and metadata.get("deletionGracePeriodSeconds") != 0)
    ended_by_others = old.get("phase") in TERMINAL_PHASES
    if ended_by_others and not _seems_alive(old):
        return plan
    # Deleting a mirror does not stop the static pod behind it.
    if deleting and MIRROR_ANNOTATION in annotations(pod):
        return plan
    if plan.delete and settings.skip_terminal_status and not _is_awaited(metadata):
        return plan
    behaviour = behaviour_of(pod, settings.job_run_time, plan.warnings)
    context = Context(pod, view, now, behaviour, settings.enable_events, plan)
    if settings.admit_pods and not deleting and _reject(context):
        return plan
    containers = _containers(context, old)
    conditions, extra = conditions_by_type(old), {}
    started_at = refine(old.get("startTime"), view.seen_at)
    deadline = started_at + pod["spec"].get("activeDeadlineSeconds", math.inf)
    status: Object = {"startTime": old.get("startTime") or stamp(started_at)}

    sandbox = False
    if ended_by_others:
        pass
    elif view.facts.shutdown_at:
        status |= {"reason": "Terminated", "message": _SHUTDOWN}
        if conditions.get("DisruptionTarget", {}).get("status") != "True":
            extra["DisruptionTarget"] = Says("True", "TerminationByKubelet", _SHUTDOWN)
    elif now >= deadline:
        status |= {"reason": "DeadlineExceeded", "message": _DEADLINE}
        context.event("Normal", "DeadlineExceeded", _DEADLINE)
    elif not deleting:
        plan.wake(deadline)
        if pending := resize(context, containers, conditions.get(RESIZE_PENDING, {})):
            extra[RESIZE_PENDING] = pending
        if sandbox := _open_sandbox(context, settings, started_at, status):
            _run(containers, _mount_images(context, containers))

    phase = _phase(containers)
    if ended_by_others or deleting or "reason" in status or phase in TERMINAL_PHASES:
        for container in containers:
            container.stop()
        phase = "Failed" if "reason" in status else _phase(containers)
        # The phase of a pod that has ended never changes.
        phase = old["phase"] if ended_by_others else phase
        plan.wake_at, plan.deferred, plan.pulling = math.inf, None, False
        extra.pop(RESIZE_PENDING, None)

    status |= _container_statuses(containers)
    status |= {"phase": phase, "observedGeneration": context.generation}
    if not old.get("hostIP"):
        status |= _ip_fields("host", list(view.facts.host_ips))
    plan.status = {name: value for name, value in status.items() if old.get(name) != value}
    wanted = lifecycle_conditions(pod, conditions, containers, phase, sandbox) | extra
    if patch := conditions_patch(context, conditions, wanted):
        plan.status["conditions"] = patch
    return plan


def is_admitted(pod: Object) -> bool:
    """Whether a kubelet has taken the pod on. A mirror stands for a pod that it already runs."""
    status = pod.get("status") or {}
    started = status.get("startTime") or status.get("phase", "Pending") != "Pending"
    return bool(started) or MIRROR_ANNOTATION in annotations(pod)


def _is_awaited(metadata: Object) -> bool:
    return bool(metadata.get("finalizers")) or is_of_job(metadata)


def _seems_alive(status: Object) -> bool:
    states = (each.get("state") or {} for each in by_container(status, "Statuses").values())
    ready = conditions_by_type(status).get("Ready", {}).get("status") == "True"
    return ready or any("running" in state for state in states)


def _reject(context: Context) -> bool:
    pod = context.pod
    if is_admitted(pod) or not (rejection := context.view.admit(pod)):
        return False
    context.event("Warning", *rejection)
    context.plan.status = {
        "phase": "Failed",
        "reason": rejection.reason,
        "message": f"Pod was rejected: {rejection.message}",
        "startTime": stamp(context.now),
        "observedGeneration": pod["metadata"].get("generation"),
    }
    return True


def _containers(context: Context, old: Object) -> list[Container]:
    spec = context.pod["spec"]
    specs = [
        (Role.SIDECAR if each.get("restartPolicy") == "Always" else Role.INIT, each)
        for each in spec.get("initContainers", ())
    ]
    specs += [(Role.REGULAR, each) for each in spec["containers"]]
    specs += [(Role.EPHEMERAL, each) for each in spec.get("ephemeralContainers", ())]
    statuses = by_container(old, "Statuses")
    return [Container(context, role, each, statuses.get(each["name"])) for role, each in specs]


def _open_sandbox(context: Context, settings: Settings, started_at: float, status: Object) -> bool:
    """Give the pod its addresses once nothing delays it. Return whether it has them."""
    pod, view, plan = context.pod, context.view, context.plan
    metadata, old = pod["metadata"], pod.get("status") or {}
    if old.get("podIP"):
        return True
    delay = settings.pod_start_delay.draw(
        settings.seed, f"{metadata['namespace']}/{metadata['name']}"
    )
    if context.now < (opens_at := max(started_at, view.facts.ready_at) + delay):
        plan.wake(opens_at)
        return False
    if "volumes" in pod["spec"] and not _mount_claims(context):
        return False
    try:
        addresses = list(view.facts.host_ips) if pod["spec"].get("hostNetwork") else view.pod_ips()
    except RangeFull as full:
        plan.full = full.with_traceback(None)
        # Recorded even when Events are off: nothing else tells the pod's owner why it waits.
        message = f"Failed to create pod sandbox: no IP addresses available in range {full}"
        plan.events.append(Event("Warning", "FailedCreatePodSandBox", message))
        return False
    status |= _ip_fields("pod", addresses)
    return True


def _mount_claims(context: Context) -> bool:
    waiting = [each for each in mounts_of(context.pod, context.view.storage) if each.problem]
    if waiting:
        context.plan.unmounted = True
        names = " ".join(each.name for each in waiting)
        message = f"Unable to attach or mount volumes: unmounted volumes=[{names}]"
        # Recorded even when Events are off, as for a full range.
        context.plan.events.append(
            Event("Warning", "FailedMount", f"{message}: {waiting[0].problem}")
        )
    return not waiting


def _mount_images(context: Context, containers: list[Container]) -> bool:
    """Pull the pod's image volumes, which come before any container. Return whether they are in."""
    volumes = image_volumes(context.pod) if "volumes" in context.pod["spec"] else ()
    if not volumes or any(each.has_run for each in containers if each.role is not Role.EPHEMERAL):
        return True
    for number, source in enumerate(volumes):
        need = Need(f"volume/{number}", source["reference"], 0, "")
        shown = containers[0].status["state"]["waiting"]
        found = acquire(context, need, source.get("pullPolicy"), shown)
        if not isinstance(found, Image):
            containers[0].wait(found.waiting)
            return False
    return True


def _run(containers: list[Container], mounted: bool) -> None:
    """Init containers go one at a time and hold up the regular ones. Debug ones never wait."""
    blocked = not mounted
    for container in containers:
        if not blocked or container.has_run or container.role is Role.EPHEMERAL:
            container.advance()
        initialising = container.role is Role.INIT or container.role is Role.SIDECAR
        blocked = blocked or container.pulling or (initialising and not container.status["ready"])


def _phase(containers: list[Container]) -> str:
    if any(each.role is Role.INIT and each.exit_code for each in containers):
        return "Failed"
    regular = [each for each in containers if each.role is Role.REGULAR]
    if not all(each.has_run for each in regular):
        return "Pending"
    exit_codes = [each.exit_code for each in regular]
    if None in exit_codes:
        return "Running"
    return "Failed" if any(exit_codes) else "Succeeded"


def _container_statuses(containers: list[Container]) -> Object:
    """Init containers keep the spec's order; the others are sorted by name."""
    fields: Object = {}
    for container in containers:
        fields.setdefault(_STATUS_FIELDS[container.role], []).append(container.status)
    for field, statuses in fields.items():
        if field != "initContainerStatuses":
            statuses.sort(key=lambda status: status["name"])
    return fields


def _ip_fields(owner: str, addresses: list[str]) -> Object:
    return {f"{owner}IP": addresses[0], f"{owner}IPs": [{"ip": each} for each in addresses]}


def predates_shutdown(pod: Object, shutdown_at: float) -> bool:
    """A node that has shut down fails the pods it had, and never hears of later ones."""
    return parse_stamp(pod["metadata"].get("creationTimestamp")) <= shutdown_at
