"""Notes every pull and every download, and works out what they cost each pod."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from kwokfast.kube.objects.images import image_key
from kwokfast.kubelet import EndedPull
from kwokfast.study.play.record.phases import Span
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
        missed = {
            pull.image
            for pull in before
            if pull.ended is None
            or pull.ended.outcome != "pulled"
            or pull.has_bytes
            or any(self._shared(pull, pull.ended))
        }
        fetched = [pull.ended.fetched for pull in pulls if pull.ended and pull.has_bytes]
        fetched += [
            self.background_bytes[pull.number]
            for pull in pulls
            if pull.number in self.background_bytes
        ]
        total, from_peers = sum(it[0] for it in fetched), sum(it[1] for it in fetched)
        return PullCost(len(needed), len(needed - missed), total - from_peers, from_peers)

    def spans_of(self, pod_key: int) -> Iterator[Span]:
        """Yield what a pod waited for in its pulls, and then in its downloads."""
        pulls = self._by_pod.get(pod_key, [])
        for pull, following in itertools.zip_longest(pulls, pulls[1:]):
            if pull.ended is None or pull.ended.outcome != "pulled":
                # A failed attempt and its back-off are a wait for the pull that succeeds.
                yield Span("pull_queue", pull.asked, following.asked if following else math.inf)
                continue
            (queued_at, started_at, ended_at), shared = (
                pull.ended.times,
                self._shared(pull, pull.ended),
            )
            yield Span("download", started_at, pull.ended.downloaded_at)
            yield Span("unpack", pull.ended.downloaded_at, ended_at)
            yield Span("download", queued_at, queued_at + shared[0])
            yield Span("unpack", queued_at + shared[0], queued_at + sum(shared))
            yield Span("pull_queue", queued_at, started_at)
        for began, ended, _ in self._downloads.get(pod_key, ()):
            yield Span("fetch", began, ended)

    def downloaded_bytes(self, pod_key: int) -> int:
        return sum(fetched for _, _, fetched in self._downloads.get(pod_key, ()))

    def pulled_images(self) -> set[str]:
        return {pull.image for pulls in self._by_pod.values() for pull in pulls if pull.has_bytes}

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


def _key(reference: str) -> str:
    return image_key(reference) or reference
