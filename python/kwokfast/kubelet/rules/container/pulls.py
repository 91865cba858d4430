"""Whether a container has its image: pull policies, waiting, failures and their back-off."""

from msgspec import Struct

from kwokfast.config.units import format_duration
from kwokfast.kube.objects.accessors import by_container
from kwokfast.kube.objects.images import image_key
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.container_id import image_mark, mark_in
from kwokfast.kubelet.rules.context import Context
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.rules.node_view import Image, Pull, PullKey
from kwokfast.kubelet.rules.schedule import back_off
from kwokfast.kubelet.rules.spec.volumes import image_volumes
from kwokfast.kubelet.rules.sync import RETRY_SECONDS, at_a_retry

# A kubelet shows ErrImagePull until its next look at the pod, and ImagePullBackOff after that.
_ERROR_SHOWN_SECONDS = 2.0
_NEVER_RECHECK_SECONDS = 10.0
_OVER_OWN_QUOTA = "pull QPS exceeded"  # the kubelet then never asks the runtime
_FAILED_REASONS = ("ErrImagePull", "ImagePullBackOff")


class Wait(Struct, frozen=True):
    waiting: Object  # the container's state
    pulling: bool = False  # a pod pulls one image at a time, so later containers wait too


def acquire(context: Context, pull_key: PullKey, policy: str | None, shown: Object) -> Image | Wait:
    """`shown` is the waiting state that the container has now."""
    view, reference = context.view, pull_key.reference
    try:
        image = view.image(reference)
    except ValueError as error:
        message = (
            f'Failed to apply default image tag "{reference}": '
            f'couldn\'t parse image name "{reference}": {error}'
        )
        return _blocked(context, pull_key, shown, "InvalidImageName", "InspectFailed", message)
    availability = view.availability(reference)
    pull = None if availability == "instant" else view.last_pull(pull_key)
    if pull and not pull.error:
        return image if pull.ended_at is not None else _pulling(context, pull, shown)
    if availability == "instant" or (availability == "present" and policy != "Always"):
        message = f'Container image "{reference}" already present on machine'
        if view.server_fields.is_from(35):
            message += " and can be accessed by the pod"
        context.event("Normal", "Pulled", message, pull_key.field_path)
        return image
    if policy == "Never":
        context.plan.wake(context.now + _NEVER_RECHECK_SECONDS)
        message = f'Container image "{reference}" is not present with pull policy of Never'
        return _blocked(context, pull_key, shown, "ErrImageNeverPull", "ErrImageNeverPull", message)
    if pull and (wait := _backing_off(context, pull_key, pull, shown)):
        return wait
    if pull and pull.failures == 1 and context.sync:
        # The sync that tries again first shows what the one before it found.
        shown = _back_off_state(pull_key, pull)
    context.plan.pulls.append(pull_key)
    return _pulling(context, pull or Pull(), shown)


def images_in_place(pod: Object) -> list[str]:
    """Return the images that the pod's status shows its node to have."""
    status = pod.get("status") or {}
    statuses = by_container(status, "Statuses")
    if not (started := [name for name, each in statuses.items() if _has_started(each)]):
        return []
    specs = by_container(pod["spec"])
    ran = [name for name in started if name in specs]
    images = [specs[it]["image"] for it in ran if _ran_from(specs[it]["image"], statuses[it])]
    # Volumes come before any container but a debug one.
    if set(ran) - {each["name"] for each in pod["spec"].get("ephemeralContainers", ())}:
        images += [source["reference"] for source in image_volumes(pod)]
    return images


def _has_started(status: Object) -> bool:
    state = status.get("state") or {}
    return "running" in state or bool(state.get("terminated", {}).get("startedAt"))


def _ran_from(reference: str, status: Object) -> bool:
    """Whether the container that a status shows is of this image, and not of an earlier one."""
    if mark_in(status.get("containerID", "")) == image_mark(reference):
        return True
    # Somebody else started it, and named its image as written or in full.
    shown, key = (status.get("image", ""), status.get("imageID", "")), image_key(reference)
    return key is not None and key in map(image_key, shown)


def pulling_event(pull_key: PullKey) -> Event:
    return Event("Normal", "Pulling", f'Pulling image "{pull_key.reference}"', pull_key.field_path)


def ended_events(
    pull_key: PullKey, times: tuple[float, float, float], size: int, error: str
) -> list[Event]:
    queued_at, started_at, ended_at = times
    if error:
        messages = (f'Failed to pull image "{pull_key.reference}": {error}', "Error: ErrImagePull")
        return [Event("Warning", "Failed", message, pull_key.field_path) for message in messages]
    message = (
        f'Successfully pulled image "{pull_key.reference}" '
        f"in {format_duration(ended_at - started_at)} "
        f"({format_duration(ended_at - queued_at)} including waiting). Image size: {size} bytes."
    )
    return [Event("Normal", "Pulled", message, pull_key.field_path)]


def _pulling(context: Context, pull: Pull, shown: Object) -> Wait:
    context.plan.pulling = True
    retrying = pull.failures and shown.get("reason") in _FAILED_REASONS
    return Wait(shown if retrying else context.creating, pulling=True)


def _backing_off(context: Context, pull_key: PullKey, pull: Pull, shown: Object) -> Wait | None:
    failed_at, now = pull.ended_at or 0.0, context.now
    delay, error_from, error_until = float(back_off(pull.failures)), 0.0, _ERROR_SHOWN_SECONDS
    if context.sync:
        # The reason lags one sync behind, and only a new sandbox brings the next sync at once.
        delay, error_from = at_a_retry(delay), 0.0 if pull.failures == 1 else RETRY_SECONDS
        error_until = error_from + RETRY_SECONDS
    if now >= failed_at + delay:
        return None
    changes = (failed_at + seconds for seconds in (error_from, error_until, delay))
    context.plan.wake(min(at for at in changes if at > now))
    is_recent = failed_at + error_from <= now < failed_at + error_until
    message = f'Back-off pulling image "{pull_key.reference}"'
    events = [
        Event("Normal", "BackOff", message, pull_key.field_path),
        Event("Warning", "Failed", "Error: ImagePullBackOff", pull_key.field_path),
    ]
    is_first_shown = shown.get("reason") not in _FAILED_REASONS
    if is_recent or is_first_shown:
        if is_first_shown and context.sync and context.with_events:
            context.plan.events += events  # the sync that shows the error finds the back-off
        return Wait({"reason": "ErrImagePull", "message": _error_of(pull_key, pull)})
    _tell(context, pull_key, events, is_new=shown.get("reason") != "ImagePullBackOff")
    return Wait(_back_off_state(pull_key, pull))


def _back_off_state(pull_key: PullKey, pull: Pull) -> Object:
    cause = f"ErrImagePull: {_error_of(pull_key, pull)}"
    message = f'Back-off pulling image "{pull_key.reference}": {cause}'
    return {"reason": "ImagePullBackOff", "message": message}


def _error_of(pull_key: PullKey, pull: Pull) -> str:
    by_runtime = f'failed to pull and unpack image "{pull_key.reference}": {pull.error}'
    return pull.error if pull.error == _OVER_OWN_QUOTA else by_runtime


def _blocked(
    context: Context, pull_key: PullKey, shown: Object, reason: str, event: str, message: str
) -> Wait:
    waiting = {"reason": reason, "message": message}
    events = [
        Event("Warning", event, message, pull_key.field_path),
        Event("Warning", "Failed", f"Error: {reason}", pull_key.field_path),
    ]
    _tell(context, pull_key, events, is_new=shown != waiting)
    return Wait(waiting)


def _tell(context: Context, pull_key: PullKey, events: list[Event], *, is_new: bool) -> None:
    if is_new and context.with_events:
        context.plan.events += events
    context.repeat(pull_key.owner, RETRY_SECONDS, events)
