"""Decides how long a run goes on: until no pod waits, then until pods end and idle nodes leave."""

from collections.abc import Callable

from kwokfast.clock import Clock
from kwokfast.kubelet import Kubelet
from kwokfast.study.design.plan import RunPlan
from kwokfast.study.play.driver import Driver
from kwokfast.study.play.observer import Observer
from kwokfast.study.play.pacer import Pacer

_DEFAULT_TIMEOUT = 3600.0  # after the last thing that the study does
_EXTENSION, LONGEST_RUN = 1800.0, 90 * 86400.0


class RunEnding:
    def __init__(
        self,
        plan: RunPlan,
        clock: Clock,
        pacer: Pacer,
        observer: Observer,
        driver: Driver,
        kubelet: Kubelet,
    ) -> None:
        self._plan, self._variant, self._clock, self._pacer = plan, plan.variant, clock, pacer
        self._observer, self._driver, self._kubelet = observer, driver, kubelet
        self.skips = not plan.real_time and not plan.variant.wall_timers

    def are_waits_over(self) -> bool:
        """More pods can come of a CronJob and the like at any time, until the timeout."""
        observer = self._observer
        if not self._driver.is_done or observer.pods.waiting or self._variant.open_ended:
            return False
        if any(self._driver.quota.held.values()) or self.has_queued_jobs():
            return False
        return len(observer.nodes.ready) == len(observer.nodes.present) and not any(
            observer.owners.uncreated()
        )

    def has_queued_jobs(self) -> bool:
        observer = self._observer
        childless = self._driver.awaiting_pods.keys() - observer.lineage.with_children
        return bool(observer.owners.suspended or childless)

    async def play_the_waits(self) -> None:
        first = self._driver.last_step + _DEFAULT_TIMEOUT
        is_fixed = self._variant.timeout or self._variant.open_ended
        deadline = self._driver.start + (self._variant.timeout or first)
        await self._play(self.are_waits_over, deadline, deadline + LONGEST_RUN * (not is_fixed))

    async def play_the_pods_out(self, keys: set[int] | None) -> None:
        """Go on until these pods have ended, if they do. With None, new pods are waited for too.

        Where time cannot be skipped, that is done only if the study has asked for it.
        """
        ending, plan, start = self._observer.pods.ending, self._plan, self._driver.start

        def have_ended() -> bool:
            return not ending and self.are_waits_over() if keys is None else keys.isdisjoint(ending)

        if self._variant.timeout or self._variant.open_ended:
            last = start + max(self._variant.timeout or 0.0, plan.horizon or 0.0)
        elif self.skips:
            last = start + LONGEST_RUN
        else:
            last = start + (plan.horizon or LONGEST_RUN * plan.is_played_out)
        if not have_ended():
            await self._play(have_ended, min(self._clock.now() + _EXTENSION, last), last)

    async def play_until_the_horizon(self, may_change: Callable[[], bool]) -> None:
        # A component's own timers may yet fire, and real time gives them their chance.
        if self._plan.horizon and self._variant.components and not self.skips:
            await self._pacer.run_until(
                lambda: False, self._driver.start + self._plan.horizon, False
            )
        elif may_change():
            last = self._driver.start + (self._plan.horizon or LONGEST_RUN)
            await self._pacer.run_until(lambda: not may_change(), last, self.skips)

    def timeout_note(self) -> str:
        variant, seconds = self._variant, self._clock.now() - self._driver.start
        which = "Its timeout" if variant.timeout else "The default timeout"
        when = f"{round(seconds / 60):,} min" if seconds >= 600 else f"{seconds:.0f} s"
        return f"{which} ended a run of {variant.name} after {when}. What came later is missing."

    async def _play(self, is_over: Callable[[], bool], deadline: float, last: float) -> None:
        """The deadline moves on, as far as `last`, for as long as things happen."""
        await self._pacer.run_until(is_over, deadline, self.skips)
        while not is_over() and deadline < last and self._may_move_on():
            deadline = min(deadline + _EXTENSION, last)
            await self._pacer.run_until(is_over, deadline, self.skips)

    def _may_move_on(self) -> bool:
        """Whether a pod, a pull or a download has yet to end, or a pod has lately got further."""
        lately, pods = self._clock.now() - _EXTENSION, self._observer.pods
        return (
            bool(pods.ending)
            or self._kubelet.has_transfers
            or any(max(pod.ready or 0, pod.scheduled or 0) > lately for pod in pods.pods.values())
        )
