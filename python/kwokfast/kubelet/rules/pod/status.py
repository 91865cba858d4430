"""What a pod's status should be now. The status it has is all the memory there is."""

import math
from typing import NamedTuple

from kwokfast.config.settings import Settings
from kwokfast.kube.objects.accessors import (
    MIRROR_ANNOTATION,
    TERMINAL_PHASES,
    annotations,
    awaits_final_delete,
    by_container,
    conditions_by_type,
)
from kwokfast.kube.objects.resources import wanted_requests
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.container.exits import grace_of
from kwokfast.kubelet.rules.container.lifecycle import ContainerLifecycle
from kwokfast.kubelet.rules.container.prerequisites import has_devices, has_volumes
from kwokfast.kubelet.rules.container.pulls import acquire
from kwokfast.kubelet.rules.context import Context
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.rules.node_view import Image, NodeView, PodPlan, PullKey
from kwokfast.kubelet.rules.pod.conditions import (
    RESIZE_PENDING,
    ConditionValue,
    conditions_patch,
    lifecycle_conditions,
)
from kwokfast.kubelet.rules.pod.resize import pod_resources, resize
from kwokfast.kubelet.rules.pod.restart_all import (
    RESTARTING,
    could_restart_all,
    hold_for_restart,
    restarting_condition,
)
from kwokfast.kubelet.rules.pod.stopping import AT_ONCE, Cause, stop_containers
from kwokfast.kubelet.rules.spec.admission import rejection_under_pressure
from kwokfast.kubelet.rules.spec.behaviour import Behaviours, Role, is_of_job
from kwokfast.kubelet.rules.spec.volumes import image_volumes
from kwokfast.kubelet.rules.sync import Sync, is_worker_busy
from kwokfast.timestamps import parse_stamp, refine_stamp, stamp_of

_STATUS_FIELDS = {
    Role.INIT: "initContainerStatuses",
    Role.SIDECAR: "initContainerStatuses",
    Role.REGULAR: "containerStatuses",
    Role.EPHEMERAL: "ephemeralContainerStatuses",
}
_SHUTDOWN = "Pod was terminated in response to imminent node shutdown."
_DEADLINE = "Pod was active on the node longer than the specified deadline"
_EVICTION_GRACE = 1.0
# Stopping containers takes a moment, in which the node controller closes the node to the pods
# that will replace them. This counts from a stamp that is cut to the second.
_SHUTDOWN_SECONDS = 1.5


class _Verdict(NamedTuple):
    """The kubelet's own decision to fail a pod."""

    cause: Cause
    reason: str
    message: str
    event_type: str = ""  # empty if it has no Event
    is_disruption: bool = False


def plan_pod(pod: Object, view: NodeView, settings: Settings, now: float) -> PodPlan:
    metadata, old = pod["metadata"], pod.get("status") or {}
    if settings.disregards(metadata):
        return PodPlan()
    deleting = "deletionTimestamp" in metadata
    plan = PodPlan(delete=awaits_final_delete(metadata), notes=dict(view.notes))
    if now < (stopped_at := view.facts.shutdown_at + _SHUTDOWN_SECONDS):
        return PodPlan(wake_at=stopped_at, notes=plan.notes)
    is_paced = settings.simulate_sync_loop and not view.facts.shutdown_at
    if is_paced and is_worker_busy(view, plan, now):
        plan.delete = False
        return plan
    if old.get("phase") in TERMINAL_PHASES and not _seems_alive(old):
        return plan
    # Deleting a mirror does not stop the static pod behind it.
    if deleting and MIRROR_ANNOTATION in annotations(pod):
        return plan
    behaviours = Behaviours(pod, settings, view.image_overrides, plan.warnings)
    sync = Sync(plan, now, is_deleted=deleting) if is_paced else None
    events = settings.enable_events
    context = Context(pod, view, now, settings, behaviours, events, plan, sync)
    if sync and sync.is_under_way:
        deleting = plan.delete = False
    if deleting or not _reject(context):
        _plan_status(context, deleting)
    if sync:
        sync.finish()
    return plan


def _plan_status(context: Context, deleting: bool) -> None:
    pod, view, settings, plan = context.pod, context.view, context.settings, context.plan
    metadata, old = pod["metadata"], pod.get("status") or {}
    ended_by_others = old.get("phase") in TERMINAL_PHASES
    containers = _containers(context, old)
    conditions, extra = conditions_by_type(old), {}
    started_at = refine_stamp(old.get("startTime"), view.seen_at)
    status: Object = {"startTime": old.get("startTime") or stamp_of(started_at)}

    verdict = None if ended_by_others else _verdict(context, started_at, deleting)
    sandbox = False
    if not (ended_by_others or verdict or deleting or _is_finished(containers)):
        if pending := resize(context, containers, conditions.get(RESIZE_PENDING, {})):
            extra[RESIZE_PENDING] = pending
        sandbox, shown = _open_sandbox(context, started_at, status), conditions.get(RESTARTING)
        if sandbox and not (shown and hold_for_restart(context, containers, shown)):
            _run(containers, _mount_images(context, containers))
        if sandbox and not plan.shows_addresses:
            # The worker wrote this status before it made the sandbox, and so before any failure.
            # A later kubelet tells of the sandbox before it pulls.
            sandbox = bool(plan.pulls) and view.server_fields.is_from(36)
            for container in containers:
                if not container.run and not container.has_run:
                    container.wait(context.creating)

    phase = live_phase = _live_phase(containers)
    if cause := _cause_to_stop(context, containers, verdict, deleting):
        plan.wake_at, plan.deferred, plan.missing, plan.is_unsure = math.inf, None, [], False
        plan.pulling, plan.pulls, plan.downloads = False, [], {}
        extra.pop(RESIZE_PENDING, None)
        if not stop_containers(context, containers, cause):
            sandbox, plan.delete = not context.sync or _has_sandbox(context), False
            if context.sync and cause.name == "finished":
                phase = old["phase"]
        else:
            plan.has_ended = True
            if plan.delete and settings.skip_terminal_status and not _is_awaited(metadata):
                return
            if verdict:
                phase = "Failed"
                _pass_verdict(context, verdict, status, conditions, extra)
            else:
                # The phase of a pod that has ended never changes.
                phase = old["phase"] if ended_by_others else _last_phase(containers)

    if context.sync and context.sync.is_resumed:
        # The rest only words the status, which this pass does not write.
        return
    status |= _container_statuses(containers)
    status |= {"phase": phase, "observedGeneration": context.generation}
    if (plan.granted or "startTime" not in old) and view.server_fields.is_from(36):
        status |= pod_resources(pod)
    if not old.get("hostIP"):
        status |= _ip_fields("host", list(view.facts.host_ips))
    plan.status = {name: value for name, value in status.items() if old.get(name) != value}
    if context.sync and deleting and not verdict and live_phase == "Pending":
        # A kubelet fails such a pod only after it has last worked out its conditions.
        phase, sandbox = live_phase, sandbox and not plan.has_ended
    if could_restart_all(containers):
        extra[RESTARTING] = restarting_condition(context, containers, phase)
    wanted = lifecycle_conditions(pod, conditions, containers, phase, sandbox) | extra
    if patch := conditions_patch(context, conditions, wanted):
        plan.status["conditions"] = patch


def _verdict(context: Context, started_at: float, deleting: bool) -> _Verdict | None:
    view, spec = context.view, context.pod["spec"]
    if view.facts.shutdown_at:
        return _Verdict(AT_ONCE, "Terminated", _SHUTDOWN, is_disruption=True)
    if context.now >= (deadline := started_at + spec.get("activeDeadlineSeconds", math.inf)):
        cause = Cause("deadline", grace_of(spec), deadline)
        return _Verdict(cause, "DeadlineExceeded", _DEADLINE, "Normal")
    if message := view.eviction:
        return _Verdict(Cause("eviction", _EVICTION_GRACE), "Evicted", message, "Warning", True)
    if not deleting:
        context.plan.wake(deadline)
    return None


def _pass_verdict(
    context: Context,
    verdict: _Verdict,
    status: Object,
    conditions: dict[str, Object],
    extra: dict[str, ConditionValue],
) -> None:
    status |= {"reason": verdict.reason, "message": verdict.message}
    if verdict.event_type:
        context.event(verdict.event_type, verdict.reason, verdict.message)
    if verdict.is_disruption and conditions.get("DisruptionTarget", {}).get("status") != "True":
        extra["DisruptionTarget"] = ConditionValue("True", "TerminationByKubelet", verdict.message)


def _cause_to_stop(
    context: Context,
    containers: list[ContainerLifecycle],
    verdict: _Verdict | None,
    deleting: bool,
) -> Cause | None:
    metadata, spec = context.pod["metadata"], context.pod["spec"]
    if (context.pod.get("status") or {}).get("phase") in TERMINAL_PHASES:
        return AT_ONCE
    if deleting:
        grace = metadata.get("deletionGracePeriodSeconds", 0)
        # The timestamp is when the grace ends.
        own = Cause("deletion", grace, parse_stamp(metadata["deletionTimestamp"]) - grace)
        return verdict.cause if verdict and verdict.cause.grace < grace else own
    if verdict:
        return verdict.cause
    if not _is_finished(containers):
        return None
    ends = (each.status["state"].get("terminated", {}).get("finishedAt") for each in containers)
    return Cause("finished", grace_of(spec), max(map(parse_stamp, ends)))


def is_admitted(pod: Object) -> bool:
    """Whether a kubelet has taken the pod on. A mirror stands for a pod that it already runs."""
    status = pod.get("status") or {}
    started = status.get("startTime") or status.get("phase", "Pending") != "Pending"
    return bool(started) or MIRROR_ANNOTATION in annotations(pod)


def awaits_setup(pod: Object, held_back: tuple[str, ...]) -> bool:
    """A scheduler can bind a pod in the moment before a new node has held its resources back."""
    if is_admitted(pod) or "deletionTimestamp" in pod["metadata"]:
        return False
    return not wanted_requests(pod).amounts.keys().isdisjoint(held_back)


def _is_awaited(metadata: Object) -> bool:
    return bool(metadata.get("finalizers")) or is_of_job(metadata)


def _seems_alive(status: Object) -> bool:
    states = (each.get("state") or {} for each in by_container(status, "Statuses").values())
    ready = conditions_by_type(status).get("Ready", {}).get("status") == "True"
    return ready or any("running" in state for state in states)


def _reject(context: Context) -> bool:
    pod, view, settings = context.pod, context.view, context.settings
    if not (settings.admit_pods or settings.enable_eviction) or is_admitted(pod):
        return False
    if not (rejection := rejection_under_pressure(pod, view.pressures) or view.rejection(pod)):
        context.plan.is_admitted = True
        return False
    context.event("Warning", *rejection)
    context.plan.rejection = rejection
    context.plan.status = {
        "phase": "Failed",
        "reason": rejection.reason,
        "message": f"Pod was rejected: {rejection.message}",
        "startTime": stamp_of(context.now),
        "observedGeneration": pod["metadata"].get("generation"),
    }
    return True


def _containers(context: Context, old: Object) -> list[ContainerLifecycle]:
    spec = context.pod["spec"]
    specs = [
        (Role.SIDECAR if each.get("restartPolicy") == "Always" else Role.INIT, each)
        for each in spec.get("initContainers", ())
    ]
    specs += [(Role.REGULAR, each) for each in spec["containers"]]
    specs += [(Role.EPHEMERAL, each) for each in spec.get("ephemeralContainers", ())]
    statuses = by_container(old, "Statuses")
    return [
        ContainerLifecycle(context, role, each, statuses.get(each["name"])) for role, each in specs
    ]


def _has_sandbox(context: Context) -> bool:
    """A worker shows the node's address for a pod on the host's network even before that."""
    old = context.pod.get("status") or {}
    if context.sync and context.pod["spec"].get("hostNetwork") and old.get("phase") == "Pending":
        return conditions_by_type(old).get("PodReadyToStartContainers", {}).get("status") == "True"
    return bool(old.get("podIP"))


def _open_sandbox(context: Context, started_at: float, status: Object) -> bool:
    """Have the pod take its addresses once nothing delays it. Return whether it has them."""
    pod, view, plan = context.pod, context.view, context.plan
    metadata, settings = pod["metadata"], context.settings
    if _has_sandbox(context):
        return True
    delay = settings.pod_start_delay.draw(
        settings.seed, f"{metadata['namespace']}/{metadata['name']}"
    )
    if context.now < (opens_at := max(started_at, view.facts.ready_at) + delay):
        plan.wake(opens_at)
        return False
    if "volumes" in pod["spec"] and not has_volumes(context):
        return False
    if settings.wait_for_devices and not has_devices(context):
        return False
    if pod["spec"].get("hostNetwork"):
        status |= _ip_fields("pod", list(view.facts.host_ips))
    elif full := view.full_range:
        plan.full = full
        # Recorded even when Events are off: nothing else tells the pod's owner why it waits.
        message = f"Failed to create pod sandbox: no IP addresses available in range {full}"
        plan.events.append(Event("Warning", "FailedCreatePodSandBox", message))
        return False
    else:
        plan.takes_addresses = True
    plan.shows_addresses = not context.sync or context.sync.start("sandbox") is not None
    return True


def _mount_images(context: Context, containers: list[ContainerLifecycle]) -> bool:
    """Pull the pod's image volumes, which come before any container. Return whether they are in."""
    volumes = image_volumes(context.pod) if "volumes" in context.pod["spec"] else ()
    if not volumes or any(each.has_run for each in containers if each.role is not Role.EPHEMERAL):
        return True
    for number, source in enumerate(volumes):
        pull_key = PullKey(f"volume/{number}", source["reference"], 0, "")
        shown = containers[0].status["state"]["waiting"]
        found = acquire(context, pull_key, source.get("pullPolicy"), shown)
        if not isinstance(found, Image):
            containers[0].wait(found.waiting)
            return False
    return True


def _run(containers: list[ContainerLifecycle], mounted: bool) -> None:
    """Init containers go one at a time and hold up the regular ones. Debug ones never wait."""
    blocked = not mounted
    for container in containers:
        has_had_its_turn = container.run or (container.has_run and not container.is_removed)
        if not blocked or has_had_its_turn or container.role is Role.EPHEMERAL:
            container.advance()
        initialising = container.role is Role.INIT or container.role is Role.SIDECAR
        blocked |= container.holds_others or (initialising and not container.lets_others_start)


def _is_finished(containers: list[ContainerLifecycle]) -> bool:
    """Whether only sidecars and debug containers are left to stop."""
    if any(each.role is Role.INIT and each.exit_code and each.is_over for each in containers):
        return True
    return all(each.is_over for each in containers if each.role is Role.REGULAR)


def _live_phase(containers: list[ContainerLifecycle]) -> str:
    began = all(each.has_run for each in containers if each.role is Role.REGULAR)
    return "Running" if began else "Pending"


def _last_phase(containers: list[ContainerLifecycle]) -> str:
    codes = (each.exit_code for each in containers if each.role is Role.REGULAR)
    return "Succeeded" if all(code == 0 for code in codes) else "Failed"


def _container_statuses(containers: list[ContainerLifecycle]) -> Object:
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
