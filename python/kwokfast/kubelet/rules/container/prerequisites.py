"""What must exist before a pod gets its sandbox, or a container its process."""

from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.context import Context
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.rules.spec import references
from kwokfast.kubelet.rules.spec.references import Need, ObjectReference
from kwokfast.kubelet.rules.spec.sub_paths import sub_path_problem
from kwokfast.kubelet.rules.spec.volumes import mounts_of

_FIRST_MOUNT_RETRY, _LAST_MOUNT_RETRY = 0.5, 122.0


def has_volumes(context: Context) -> bool:
    """Its Event is recorded even when Events are off: nothing else tells why the pod waits."""
    pod, plan = context.pod, context.plan
    if waiting := [each for each in mounts_of(pod, context.view.storage) if each.problem]:
        plan.unmounted = True
        names = " ".join(each.name for each in waiting)
        message = f"Unable to attach or mount volumes: unmounted volumes=[{names}]"
        plan.events.append(Event("Warning", "FailedMount", f"{message}: {waiting[0].problem}"))
    lacking: dict[str, str] = {}
    for volume, need in references.of_volumes(pod) if context.settings.wait_for_config else ():
        if volume not in lacking and (why := _lack(context, need)):
            lacking[volume] = f'MountVolume.SetUp failed for volume "{volume}" : {why}'
    if lacking:
        events = [Event("Warning", "FailedMount", message) for message in lacking.values()]
        plan.events += events
        # The wait between a kubelet's attempts doubles.
        waited = context.now - context.view.seen_at
        context.repeat("mounts", min(waited + _FIRST_MOUNT_RETRY, _LAST_MOUNT_RETRY), events)
    return not waiting and not plan.missing


def has_devices(context: Context) -> bool:
    for name, claim in references.of_devices(context.pod):
        if claim is None:
            # The pod's status will name it, and that event has the pod looked at again.
            why = f'the ResourceClaim "{name}" has not been created yet'
        elif not _is_there(context, claim, context.pod["metadata"]["uid"]):
            why = f"the ResourceClaim {claim.name} is not reserved for this pod"
        else:
            continue
        message = f"Failed to prepare dynamic resources: {why}"
        context.plan.events.append(Event("Warning", "FailedPrepareDynamicResources", message))
        return False
    return True


def missing_for_container(context: Context, container: Object) -> str:
    """Return what its environment or its mounts lack, if anything."""
    lacks = (_lack(context, need) for need in references.of_environment(context.pod, container))
    return next(filter(None, lacks), "") or sub_path_problem(context.pod, container)


def _lack(context: Context, need: Need) -> str:
    if need.key and not context.settings.wait_for_config_keys:
        return ""
    return (
        ""
        if _is_there(context, need.reference, need.key)
        else need.absence or need.reference.absence
    )


def _is_there(context: Context, reference: ObjectReference, member: str) -> bool:
    found = context.view.offers(reference, member)
    if not found:
        context.plan.missing.append(reference.kind if found is None else reference)
        context.plan.is_unsure |= found is None
    return bool(found)
