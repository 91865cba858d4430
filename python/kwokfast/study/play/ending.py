"""Decides how long a run goes on."""

from collections.abc import Callable

from kwokfast.clock import Clock
from kwokfast.kubelet import Kubelet
from kwokfast.study.design.plan import RunPlan
from kwokfast.study.play.changes import Changes
from kwokfast.study.play.record.ledger import Ledger
from kwokfast.study.play.record.pods import LONGEST_RUN
from kwokfast.study.play.record.remarks import rounded_span

DEFAULT_TIMEOUT = 3600.0  # after the last thing that the study does
_EXTENSION = 1800.0
# A controller may be waiting for its client's rate, or gathering changes, when all seems over.
_CONFIRMATION_SECONDS = 2.0
_SCALE_DOWN_SECONDS = 3600.0  # for which a component gets to remove the next of its nodes


class RunEnding:
    """`has_idle_nodes` says whether the model of an autoscaler has yet to remove any."""

    def __init__(
        self,
        plan: RunPlan,
        clock: Clock,
        changes: Changes,
        ledger: Ledger,
        kubelet: Kubelet,
        has_idle_nodes: Callable[[], bool],
    ) -> None:
        self._plan, self._variant, self._clock = plan, plan.variant, clock
        self._changes, self._ledger = changes, ledger
        self._kubelet, self._has_idle_nodes = kubelet, has_idle_nodes

    async def play(self, last_step: float) -> float:
        """Return the date of the run's end, once that has come."""
        start, horizon, timeout = (
            self._ledger.submissions.start,
            self._plan.horizon,
            self._variant.timeout,
        )
        if horizon:
            await self._until(self._is_the_rest_idle, start + horizon)
            return start + horizon
        deadline = start + (timeout or last_step + DEFAULT_TIMEOUT)
        last = deadline if timeout or self._variant.open_ended else deadline + LONGEST_RUN
        while (end := await self._until(self._is_over, deadline)) is None:
            if deadline >= last or not self._may_move_on():
                return deadline
            deadline = min(deadline + _EXTENSION, last)
        return end

    async def let_idle_nodes_go(self) -> None:
        """Without a horizon, costs are counted until the end of the longest run of any variant."""
        nodes, wait_until = self._ledger.nodes.present, self._changes.wait_until
        if self._plan.horizon:
            return
        await wait_until(lambda: not self._has_idle_nodes(), self._clock.now() + LONGEST_RUN)
        own = sum(group.count for group in self._variant.nodes)
        while self._variant.programs and not self._plan.real_time and (left := len(nodes)) > own:
            deadline = self._clock.now() + _SCALE_DOWN_SECONDS
            if not await wait_until(lambda: len(nodes) < left, deadline):
                return

    def notes(self, end: float) -> list[str]:
        variant, sent = self._variant, self._ledger.submissions
        if self._plan.horizon:
            late = (
                f"Pods that were due after the horizon, and are left out: {sent.unsent.total():,}."
            )
            return [late] if sent.unsent.total() else []
        if self._ledger.are_waits_over() and not variant.open_ended:
            return []
        which = "Its timeout" if variant.timeout else "The default timeout"
        when = rounded_span(end - sent.start)
        return [f"{which} ended a run of {variant.name} after {when}. What came later is missing."]

    async def _until(self, is_over: Callable[[], bool], deadline: float) -> float | None:
        """Return since when it has held, or None at the deadline."""
        while await self._changes.wait_until(is_over, deadline):
            since = self._clock.now()
            confirmed = min(since + _CONFIRMATION_SECONDS, deadline)
            if not await self._changes.wait_until(lambda: not is_over(), confirmed):
                return since
        return None

    def _is_over(self) -> bool:
        """More pods can come of a CronJob and the like at any time."""
        plan, ledger = self._plan, self._ledger
        is_played_out = plan.is_played_out or not plan.real_time
        if self._variant.open_ended or (is_played_out and ledger.has_ends_to_come()):
            return False
        return ledger.are_waits_over() and not (self._variant.events and self._has_unready_pods())

    def _has_unready_pods(self) -> bool:
        """Those of a node that has come back are Ready again only a little after it."""
        pods = self._ledger.pods.pods.values()
        return any(pod.leaving_since is None and len(pod.serving) % 2 == 0 for pod in pods)

    def _is_the_rest_idle(self) -> bool:
        """Real time is not spent on a stretch in which nothing can happen."""
        may_stop = self._plan.real_time and not self._variant.programs
        return may_stop and self._is_over() and not self._has_idle_nodes()

    def _may_move_on(self) -> bool:
        """Whether a pod, a pull or a download has yet to end, or a pod has lately got further."""
        lately, pods = self._clock.now() - _EXTENSION, self._ledger.pods.pods.values()
        return (
            self._ledger.has_ends_to_come()
            or self._kubelet.has_transfers
            or any(max(pod.ready or 0, pod.scheduled or 0, pod.ended or 0) > lately for pod in pods)
        )
