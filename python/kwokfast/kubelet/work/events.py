"""Records Events. They wait behind all other work, are never retried, and are dropped first."""

import itertools
from typing import NamedTuple

import orjson

from kwokfast._core import pod_key
from kwokfast.clock import Alarm, Clocks
from kwokfast.kube.client import JSON, METADATA_ONLY, Client, Request
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import TokenBucket
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.work.pool import WorkerPool
from kwokfast.kubelet.work.stats import Stats
from kwokfast.timestamps import stamp_of

# As many as may come in a burst can wait, within these bounds.
_FEWEST_WAITING, _MOST_WAITING = 4096, 100_000
_MAX_AGE_SECONDS = 60.0
_BURST_SECONDS = 10
# client-go's spam filter: a burst of 25 per object, then one every five minutes.
_OBJECT_RATE, _OBJECT_BURST, _MAX_OBJECTS = 1 / 300, 25, 4096
_CONNECTIONS = 8


class _Recorded(NamedTuple):
    at: float
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str
    host: str
    event: Event


class EventRecorder:
    def __init__(
        self, client: Client, pool: WorkerPool, stats: Stats, clocks: Clocks, qps: float
    ) -> None:
        self._client, self._stats, self._clock = client, stats, clocks.date
        self._waiting: dict[int, _Recorded] = {}
        self._queue = pool.batches(
            pool.queue("events", self._send_one, spare=True),
            self._send,
            self._waiting.__contains__,
            most_runs=_CONNECTIONS,
            spare=True,
        )
        burst = int(_BURST_SECONDS * qps)
        self._overall = TokenBucket(clocks.steady, qps, burst) if qps else None
        self._room = min(max(burst if qps else _MOST_WAITING, _FEWEST_WAITING), _MOST_WAITING)
        self._per_object: dict[int, TokenBucket] = {}  # by the key of the object's uid
        self._expiry = Alarm(self._clock, self._drop_old)
        self._numbers = itertools.count(int(clocks.date.now() * 1e9))

    def record(
        self, api_version: str, kind: str, metadata: Object, host: str, event: Event
    ) -> None:
        uid = metadata["uid"]
        key = pod_key(uid)
        bucket = self._per_object.pop(key, None) or TokenBucket(
            self._clock, _OBJECT_RATE, _OBJECT_BURST
        )
        self._per_object[key] = bucket
        if len(self._per_object) > _MAX_OBJECTS:
            del self._per_object[next(iter(self._per_object))]
        allowed = bucket.try_take() and (self._overall is None or self._overall.try_take())
        if not allowed or len(self._waiting) >= self._room:
            self._stats.dropped_events += 1
            return
        number, now = next(self._numbers), self._clock.now()
        names = metadata.get("namespace", ""), metadata["name"], uid
        self._waiting[number] = _Recorded(now, api_version, kind, *names, host, event)
        self._queue.add(number)
        self._expiry.set(now + _MAX_AGE_SECONDS)

    def forget(self, key: int) -> None:
        """Drop the allowance of a pod that has gone."""
        self._per_object.pop(key, None)

    def record_for_node(self, name: str, event: Event) -> None:
        # A kubelet gives its node's name as the uid, and `kubectl describe` looks for that.
        self.record("v1", "Node", {"name": name, "uid": name}, name, event)

    def _drop_old(self) -> None:
        oldest = self._clock.now() - _MAX_AGE_SECONDS
        waiting = self._waiting
        for number in list(itertools.takewhile(lambda it: waiting[it].at <= oldest, waiting)):
            del waiting[number]
            self._queue.note_unwanted()
            self._stats.dropped_events += 1
        if waiting:
            self._expiry.set(next(iter(waiting.values())).at + _MAX_AGE_SECONDS)

    async def _send_one(self, number: int) -> bool:
        return bool(await self._send([number]))

    async def _send(self, numbers: list[int]) -> int:
        """An Event's name is its own, so one whose fate is unknown may be sent again."""
        taken = {it: self._waiting.pop(it) for it in numbers if it in self._waiting}
        requests = list(itertools.starmap(self._request, taken.items()))
        outcomes = await self._client.send_batch(requests) if requests else []
        sent = 0
        for request, outcome in zip(requests, outcomes, strict=True):
            known = outcome or (await self._client.send_batch([request]))[0]
            if isinstance(known, ApiError):
                known.report("write events")
            elif known:
                sent += known.status < 300 or known.status == 409
        self._stats.dropped_events += len(requests) - sent
        return sent

    def _request(self, number: int, recorded: _Recorded) -> Request:
        at, api_version, kind, namespace, name, uid, host, event = recorded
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
