"""How long a container that has ended waits for its restart."""

from kwokfast.kubelet.rules.container.run import ContainerRun
from kwokfast.kubelet.rules.schedule import back_off

_RESET_SECONDS = 600


def restart_delay(
    last: ContainerRun, restarts: int, finished_at: float, end_before: float
) -> float:
    """The first restart is at once, the next after 10 s, doubling up to the longest period.

    `end_before` is when the run before the `last` one ended.
    """
    is_killed = last.is_killed_by_a_probe
    # A kubelet decides on the restart before its own kill has shown. So it is one run behind, and
    # counts from the end of the run before.
    if is_killed:
        restarts -= 1
    if restarts < 1 or finished_at - last.began > _RESET_SECONDS:
        return 0.0
    delay = min(back_off(restarts), last.context.settings.max_container_restart_period)
    return 0.0 if is_killed and finished_at - end_before >= delay else delay
