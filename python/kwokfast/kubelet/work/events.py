"""Records Events as kubelets do: each node at its own pace, and again after a failure."""

import asyncio
import functools
import itertools
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import orjson

from kwokfast._core import pod_key
from kwokfast.clock import Alarm, Clocks
from kwokfast.kube.client import JSON, METADATA_ONLY, BatchOutcome, Client, Request, is_usual
from kwokfast.kube.errors import ApiError
from kwokfast.kube.http import Response
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.work.events_in_doubt import EventsInDoubt, kubelets_part
from kwokfast.kubelet.work.pool import WorkerPool
from kwokfast.kubelet.work.stats import Stats
from kwokfast.logs import log, warn_sparingly
from kwokfast.timestamps import stamp_of

_MOST_WAITING = 250_000
_PATIENCE_SECONDS = 600.0  # with a server that fails
# Those of one round go together. They must not wait for the next: kube-burner stalls on a late one.
_GATHER_SECONDS = 0.01
# A backlog goes in longer batches, which must leave some workers for what is urgent.
_LONGEST_BATCH, _WORKERS_SHARE = 2.0, 0.75
_LAST_BATCHES = 16  # that are out at once during a stop
_NODE_BURST = 100  # a kubelet's
# client-go's spam filter: a burst of 25 of each type for an object, then one every five minutes.
_OBJECT_GAP, _OBJECT_BURST, _MAX_OBJECTS = 300.0, 25, 4096
_MOST_AT_ONCE = 2 * _OBJECT_BURST


class _Subject(NamedTuple):
    """What some Events are about, and when they were recorded."""

    at: float
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str
    host: str


class EventRecorder:
    def __init__(
        self, client: Client, pool: WorkerPool, stats: Stats, clocks: Clocks, qps: float
    ) -> None:
        self._client, self._stats = client, stats
        self._clock, self._steady = clocks.date, clocks.steady
        self.in_doubt = EventsInDoubt(client.fence)
        # By their times in nanoseconds, which all differ.
        self._waiting: dict[int, tuple[_Subject, Event]] = {}
        self._gathered: list[int] = []
        self._gathering = Alarm(self._steady, self._queue_gathered)
        self._retries = pool.queue("events", self._send_alone)
        self._queue = pool.batches(
            self._retries,
            self._send,
            self._waiting.__contains__,
            most_runs=_WORKERS_SHARE * pool.concurrency,
            longest=_LONGEST_BATCH,
        )
        self._gap, self._latest = 1 / qps if qps else 0.0, 0
        self._paid_off_at = OrderedDict[str, float]()  # when each node has its whole burst again
        self._per_object = OrderedDict[int, dict[str, float]]()  # by its uid's key

    def moment(self) -> int:
        """Return the time in nanoseconds for one object's Events, with room for each to differ."""
        self._latest = max(round(self._clock.now() * 1e6) * 1000, self._latest + _MOST_AT_ONCE)
        return self._latest

    def record(
        self,
        api_version: str,
        kind: str,
        metadata: Object,
        host: str,
        *events: Event,
        at: int = 0,
        is_owed: bool = False,
    ) -> None:
        """Have some Events about one object sent.

        `at` is their `moment`, if that is past. `is_owed` says that they come of this process's own
        writes, so that it must send them even if it leads no longer.
        """
        if (fence := self._client.fence).is_standby:
            if not is_owed:
                return  # the leader's timers give the same Events
            fence.replaced.set()
        number = at or self.moment()
        now, waiting, uid = number / 10**9, self._waiting, metadata["uid"]
        namespace, allowances = metadata.get("namespace", ""), self._allowances_of(uid)
        subject = _Subject(now, api_version, kind, namespace, metadata["name"], uid, host)
        for event in events:
            whole_at = max(allowances.get(event.type, now), now) + _OBJECT_GAP
            if whole_at - now > _OBJECT_BURST * _OBJECT_GAP:
                continue
            allowances[event.type] = whole_at
            if len(waiting) >= _MOST_WAITING:
                self._lose(f"{_MOST_WAITING:,} are waiting to be sent already")
                continue
            number += 1
            waiting[number] = subject, event
            if turn := self._later_turn(host):
                self._queue.add_at(number, turn)
            else:
                self._gathered.append(number)
        if (rounds := self._client.rounds) and rounds.is_loaded:
            self._gathering.set(self._steady.now() + _GATHER_SECONDS)
        else:
            self._queue_gathered()

    def doubt_pod(
        self, body: bytes, host: str, events: Sequence[Event], at: int, *, is_gone: bool
    ) -> None:
        """Keep the Events of a pod's status that got no answer. `body` is the pod before it."""
        pod = orjson.loads(body)
        metadata = {field: pod["metadata"][field] for field in ("name", "namespace", "uid")}
        record = functools.partial(self.record, "v1", "Pod", metadata, host, at=at)
        self.in_doubt.keep(key := pod_key(metadata["uid"]), kubelets_part(pod), events, record)
        if is_gone:
            self.in_doubt.release(key)

    def _queue_gathered(self) -> None:
        self._queue.extend(self._gathered)
        self._gathered.clear()

    async def run(self) -> None:
        """Send what a replaced leader still owes, which nobody else knows of. Warn at the exit."""
        replaced = self._client.fence.replaced
        try:
            while await replaced.wait():
                replaced.clear()
                for number in list(self._waiting):
                    await self._send_alone(number, is_last_try=True)
                    self._retries.forget(number)
                    self._queue.note_unwanted()
        finally:
            if unconfirmed := len(self._waiting) + self.in_doubt.count():
                log.warning("stopping before all Events are sent", lost_at_most=unconfirmed)

    async def send_the_rest(self) -> None:
        """Send all that wait, whatever their nodes' pace, for as long as the server takes any."""
        while self._waiting:
            most = _LAST_BATCHES * self._client.pipelining.depth
            numbers = list(itertools.islice(self._waiting, most))
            batches = (numbers[first::_LAST_BATCHES] for first in range(_LAST_BATCHES))
            if not any(await asyncio.gather(*map(self._send, batches))):
                return

    def forget(self, key: int) -> None:
        """Drop all that is kept of a pod that has gone."""
        self.in_doubt.release(key)
        self._per_object.pop(key, None)

    def record_for_node(
        self, name: str, *events: Event, at: int = 0, is_owed: bool = False
    ) -> None:
        # A kubelet gives its node's name as the uid, and `kubectl describe` looks for that.
        self.record(
            "v1", "Node", {"name": name, "uid": name}, name, *events, at=at, is_owed=is_owed
        )

    def _allowances_of(self, uid: str) -> dict[str, float]:
        """Return when the object has its whole burst again, for each type of Event."""
        key, recent = pod_key(uid), self._per_object
        allowances = recent[key] = recent.pop(key, {})
        if len(recent) > _MAX_OBJECTS:
            recent.popitem(last=False)
        return allowances

    def _later_turn(self, host: str) -> float | None:
        """Take the node's next turn, and return when that is unless it is now."""
        if not self._gap:
            return None
        now, paid_off_at = self._steady.now(), self._paid_off_at
        paid_off_at[host] = until = max(paid_off_at.pop(host, now), now) + self._gap
        while paid_off_at[oldest := next(iter(paid_off_at))] < now:
            del paid_off_at[oldest]
        turn = until - _NODE_BURST * self._gap
        return turn if turn > now else None

    async def _send(self, numbers: list[int]) -> int:
        """An Event's name is its own, so one whose fate is unknown may be sent again."""
        numbers = [number for number in numbers if number in self._waiting]
        requests = list(map(self._request, numbers))
        outcomes = await self._client.send_batch(requests) if requests else []
        sent = 0
        for number, outcome in zip(numbers, outcomes, strict=True):
            if _is_settled(outcome):
                self._waiting.pop(number, None)
                sent += 1
            elif number in self._waiting:
                self._retries.add(number)
        return sent

    async def _send_alone(self, number: int, *, is_last_try: bool = False) -> bool:
        if number not in self._waiting:
            return False
        recorded_at = self._waiting[number][0].at
        try:
            request = self._request(number)._replace(fenced=not is_last_try)
            if not _is_settled(response := await self._client.send(request)):
                raise ApiError.from_response(response)
        except ApiError as error:
            is_young = self._clock.now() - recorded_at < _PATIENCE_SECONDS
            if error.is_retryable and error.status != 403 and is_young and not is_last_try:
                raise
            if self._waiting.pop(number, None):
                self._lose(str(error))
            return False
        self._waiting.pop(number, None)
        return True

    def _lose(self, cause: str) -> None:
        self._stats.dropped_events += 1
        lost = self._stats.dropped_events
        warn_sparingly("lost Events", "Events are being lost", so_far=lost, cause=cause)

    def _request(self, number: int) -> Request:
        (at, api_version, kind, namespace, name, uid, host), event = self._waiting[number]
        stamp = stamp_of(at)
        body = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": f"{name[:230].rstrip('.-')}.{number:x}"},
            "involvedObject": {
                "apiVersion": api_version,
                "kind": kind,
                "name": name,
                "uid": uid,
                "namespace": namespace,
                "fieldPath": event.field_path,
            },
            "type": event.type,
            "reason": event.reason,
            "message": event.message[:1024],
            "source": {"component": "kubelet", "host": host},
            "reportingComponent": "kubelet",
            "reportingInstance": host,
            "firstTimestamp": stamp,
            "lastTimestamp": stamp,
            "count": 1,
        }
        path = f"/api/v1/namespaces/{namespace or 'default'}/events"
        return Request("POST", path, "events", orjson.dumps(body), JSON, METADATA_ONLY)


def _is_settled(outcome: BatchOutcome) -> bool:
    """Whether the Event is stored, or its namespace is going or gone, where nobody can read it."""
    return isinstance(outcome, Response) and is_usual(outcome)
