"""One run's nodes, from time 0 to a horizon."""

import itertools

from kwokfast.study.figures.stretches import stretches
from kwokfast.study.run_record import NodeRecord, PodRecord, Run


class ClusterRun:
    """`price` is that of an hour besides the nodes, or None if the study prices nothing."""

    def __init__(self, run: Run, horizon: float, price: float | None) -> None:
        self._run, self._horizon, self._price = run, horizon, price
        self._hours = [(node, hours_paid(node, horizon)) for node in run.nodes]
        # What is paid for depends on when the work ends.
        self._is_known = not any(pod.is_of_unknown_length for pod in run.pods)

    @property
    def node_hours(self) -> float | None:
        return sum(hours for _, hours in self._hours) if self._is_known else None

    @property
    def cost(self) -> float | None:
        if self._price is None or not self._is_known:
            return None
        of_nodes = sum((node.price or 0) * hours for node, hours in self._hours)
        return of_nodes + self._price * self._horizon / 3600

    @property
    def most_nodes(self) -> int:
        nodes = [node for node in self._run.nodes if node.created <= self._horizon]
        changes = [(node.created, 1) for node in nodes]
        changes += [(node.deleted, -1) for node in nodes if node.deleted is not None]
        return max(itertools.accumulate(change for _, change in sorted(changes)), default=0)

    @property
    def drain_time(self) -> float | None:
        """That of its longest drain, if all have ended."""
        drains = [event for event in self._run.events if event.action == "drain"]
        times = [event.ended - event.at for event in drains if event.ended is not None]
        return max(times) if times and len(times) == len(drains) else None

    @property
    def gpu_utilisation(self) -> float | None:
        paid = sum(node.gpus * hours for node, hours in self._hours)
        spans = ((pod.gpus, *span) for pod in self._run.pods for span in served(pod, self._horizon))
        used = sum(gpus * (end - begin) for gpus, begin, end in spans)
        return min(used / 3600 / paid, 1) if paid and self._is_known else None


def hours_paid(node: NodeRecord, horizon: float) -> float:
    until = horizon if node.deleted is None else min(node.deleted, horizon)
    return max(until - node.created, 0) / 3600


def served(pod: PodRecord, horizon: float) -> list[tuple[float, float]]:
    """Return the stretches before the horizon in which it was Ready."""
    spans = stretches(pod.serving)
    return [(begin, min(end, horizon)) for begin, end in spans if begin < horizon]
