"""Notes every pull and every download, and works out what they cost each pod."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from kwokfast.kube.objects.images import image_key
from kwokfast.kubelet import EndedPull
from kwokfast.study.run_record import PullCost


@dataclass(slots=True)
class _Pull:
    number: int
    node: str
    image: str
    asked: float
    ended: EndedPull | None = None

    @property
    def has_bytes(self) -> bool:
        return bool(self.ended and self.ended.outcome == "pulled" and self.ended.fetched[0])


class PullLog:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._under_way: dict[int, _Pull] = {}
        self._by_pod: defaultdict[int, list[_Pull]] = defaultdict(list)
        self._fetches: defaultdict[tuple[str, str], list[EndedPull]] = defaultdict(list)
        self._downloads: defaultdict[int, list[tuple[float, float, int]]] = defaultdict(list)
        # What lazy pulls fetch after their ends, by number: in all, and from peers.
        self.background_bytes: dict[int, tuple[int, int]] = {}

    def on_pull(self, number: int, pod_key: int, node_name: str, reference: str) -> None:
        pull = self._under_way[number] = _Pull(number, node_name, _key(reference), self._now())
        self._by_pod[pod_key].append(pull)

    def on_ended(self, ended: EndedPull) -> None:
        if pull := self._under_way.pop(ended.number, None):
            pull.ended = ended
            if pull.has_bytes:
                self._fetches[pull.node, pull.image].append(ended)

    def on_download(self, pod_key: int, began: float, ended: float, fetched: int) -> None:
        self._downloads[pod_key].append((began, ended, fetched))

    def is_pulling(self, pod_key: int) -> bool:
        return any(pull.ended is None for pull in self._by_pod.get(pod_key, ()))

    def cost(self, pod_key: int, images: Iterable[str], ready_at: float | None) -> PullCost:
        """A hit is an image whose bytes the pod did not wait for."""
        pulls = self._by_pod.get(pod_key, [])
        before = [pull for pull in pulls if ready_at is None or pull.asked <= ready_at]
        needed = {pull.image for pull in before} if ready_at is None else set(map(_key, images))
        missed, queue, download, unpack = set(), 0.0, 0.0, 0.0
        for pull, following in itertools.zip_longest(before, before[1:]):
            if pull.ended is None or pull.ended.outcome != "pulled":
                missed.add(pull.image)
                # A failed attempt and its back-off are a wait for the pull that succeeds.
                queue += following.asked - pull.asked if following else 0.0
                continue
            phases, shared = pull.ended.phases, self._shared(pull, pull.ended)
            if pull.has_bytes or any(shared):
                missed.add(pull.image)
            queue += max(phases["queue"] - sum(shared), 0.0)
            download += phases["download"] + shared[0]
            unpack += phases["unpack"] + shared[1]
        fetched = [pull.ended.fetched for pull in pulls if pull.ended and pull.has_bytes]
        fetched += [
            self.background_bytes[pull.number]
            for pull in pulls
            if pull.number in self.background_bytes
        ]
        total, from_peers = sum(it[0] for it in fetched), sum(it[1] for it in fetched)
        hits = len(needed - missed)
        return PullCost(len(needed), hits, queue, download, unpack, total - from_peers, from_peers)

    def downloads_of(self, pod_key: int, ready_at: float) -> tuple[float, float, int]:
        """Return how long a pod waited for downloads alone, the end of the last, and all bytes."""
        every = self._downloads.get(pod_key, [])
        spans = [(began, ended) for began, ended, _ in every if ended <= ready_at]
        pulls = [
            (pull.asked, min(pull.ended.times[2], ready_at))
            for pull in self._by_pod.get(pod_key, ())
            if spans and pull.ended and pull.asked <= ready_at
        ]
        last = max((ended for _, ended in spans), default=0.0)
        return _covered(spans + pulls) - _covered(pulls), last, sum(it[2] for it in every)

    def _shared(self, pull: _Pull, ended: EndedPull) -> tuple[float, float]:
        """A pod that queues behind a pull of its own image waits for that download and unpacking.

        Calling it a queue would promise a gain from parallel pulls that there is not.
        """
        queued_at, started_at, _ = ended.times

        def overlap(begin: float, end: float) -> float:
            return max(min(end, started_at) - max(begin, queued_at), 0.0)

        others = [it for it in self._fetches.get((pull.node, pull.image), ()) if it is not ended]
        download = sum(overlap(each.times[1], each.downloaded_at) for each in others)
        return download, sum(overlap(each.downloaded_at, each.times[2]) for each in others)


def _covered(spans: list[tuple[float, float]]) -> float:
    """Return for how long at least one of them lasts."""
    total = reached = 0.0
    for began, ended in sorted(spans):
        total, reached = total + max(ended - max(began, reached), 0.0), max(reached, ended)
    return total


def _key(reference: str) -> str:
    return image_key(reference) or reference
