"""What must exist before a pod gets its sandbox, or a container its process."""

from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.context import Context
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.rules.spec import references
from kwokfast.kubelet.rules.spec.references import ObjectReference
from kwokfast.kubelet.rules.spec.volumes import mounts_of


def has_volumes(context: Context) -> bool:
    """Its Event is recorded even when Events are off: nothing else tells why the pod waits."""
    pod, plan = context.pod, context.plan
    if waiting := [each for each in mounts_of(pod, context.view.storage) if each.problem]:
        plan.unmounted = True
        names = " ".join(each.name for each in waiting)
        message = f"Unable to attach or mount volumes: unmounted volumes=[{names}]"
        plan.events.append(Event("Warning", "FailedMount", f"{message}: {waiting[0].problem}"))
    for volume, each in references.of_volumes(pod) if context.settings.wait_for_config else ():
        if not _is_there(context, each):
            message = f'MountVolume.SetUp failed for volume "{volume}" : {each.absence}'
            plan.events.append(Event("Warning", "FailedMount", message))
    return not waiting and not plan.missing


def has_devices(context: Context) -> bool:
    for name, claim in references.of_devices(context.pod):
        if claim is None:
            # The pod's status will name it, and that event has the pod looked at again.
            why = f'the ResourceClaim "{name}" has not been created yet'
        elif not _is_there(context, claim):
            why = f"the ResourceClaim {claim.name} is not reserved for this pod"
        else:
            continue
        message = f"Failed to prepare dynamic resources: {why}"
        context.plan.events.append(Event("Warning", "FailedPrepareDynamicResources", message))
        return False
    return True


def missing_for_container(context: Context, container: Object) -> str:
    """Return what its environment lacks, if anything."""
    needed = references.of_environment(context.pod, container)
    return next((each.absence for each in needed if not _is_there(context, each)), "")


def _is_there(context: Context, reference: ObjectReference) -> bool:
    found = context.view.offers(reference, context.pod["metadata"]["uid"])
    if not found:
        context.plan.missing.append(reference.kind if found is None else reference)
        context.plan.is_unsure |= found is None
    return bool(found)
