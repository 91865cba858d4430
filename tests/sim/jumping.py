"""Stands in for a cluster's supervisor: it moves the date that kubelets follow."""

from kwokfast.clock import Clock
from kwokfast.followed_clock import ClockPage, FollowedClock
from tests.sim.loop import now


class JumpingClock(FollowedClock):
    def __init__(self):
        self.page = ClockPage()
        self.page.date.due = float("inf")
        super().__init__(Clock(now), 1.0, self.page.date)

    def jump(self, at_most_to):
        """Go to the next timer, and fire it."""
        gap = min(self.page.date.due, at_most_to) - self.now()
        self.page.date.offset += max(gap, 0) + 1e-6
        self.on_move()
