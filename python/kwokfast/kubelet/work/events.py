"""Records Events. They wait behind all other work, are never retried, and are dropped first."""

import itertools

import orjson

from kwokfast._core import pod_key
from kwokfast.clock import Alarm, Clocks
from kwokfast.kube.client import METADATA_ONLY, Client, Request
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import TokenBucket
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.work.pool import WorkerPool
from kwokfast.kubelet.work.stats import Stats

MAX_WAITING = 4096
_MAX_AGE_SECONDS = 60.0
# client-go's spam filter: a burst of 25 per object, then one every five minutes.
_OBJECT_RATE, _OBJECT_BURST, _MAX_OBJECTS = 1 / 300, 25, 4096


class EventRecorder:
    def __init__(
        self, client: Client, pool: WorkerPool, stats: Stats, clocks: Clocks, qps: float
    ) -> None:
        self._client, self._stats, self._clock = client, stats, clocks.simulated
        self._queue = pool.queue("events", self._send, spare=True)
        self._overall = TokenBucket(clocks.steady, qps, int(10 * qps)) if qps else None
        self._per_object: dict[int, TokenBucket] = {}  # by the key of the object's uid
        self._waiting: dict[int, tuple[float, Object, str, Event]] = {}
        self._expiry = Alarm(self._clock, self._drop_old)
        self._numbers = itertools.count(int(clocks.wall.now() * 1e9))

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
        if not allowed or len(self._waiting) >= MAX_WAITING:
            self._stats.dropped_events += 1
            return
        subject = {"apiVersion": api_version, "kind": kind, "name": metadata["name"], "uid": uid}
        subject |= {"namespace": metadata.get("namespace", ""), "fieldPath": event.field_path}
        number, now = next(self._numbers), self._clock.now()
        self._waiting[number] = (now, subject, host, event)
        self._queue.add(number)
        self._expiry.set(now + _MAX_AGE_SECONDS)

    def forget(self, key: int) -> None:
        """Drop the allowance of a pod that has gone."""
        self._per_object.pop(key, None)

    def record_for_node(self, name: str, event: Event) -> None:
        # A kubelet gives its node's name as the uid, and `kubectl describe` looks for that.
        self.record("v1", "Node", {"name": name, "uid": name}, name, event)

    def _drop_old(self) -> None:
        for number, (at, *_) in list(self._waiting.items()):
            if self._clock.now() < at + _MAX_AGE_SECONDS:
                self._expiry.set(at + _MAX_AGE_SECONDS)
                return
            del self._waiting[number]
            self._queue.forget(number)
            self._stats.dropped_events += 1

    async def _send(self, number: int) -> bool:
        if number not in self._waiting:
            return False
        at, subject, host, event = self._waiting.pop(number)
        body = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": f"{subject['name'][:230].rstrip('.-')}.{number:x}"},
            "involvedObject": subject,
            "type": event.type,
            "reason": event.reason,
            "message": event.message[:1024],
            "source": {"component": "kubelet", "host": host},
            "reportingComponent": "kubelet",
            "reportingInstance": host,
            "firstTimestamp": self._clock.calendar.stamp(at),
            "lastTimestamp": self._clock.calendar.stamp(at),
            "count": 1,
        }
        path = f"/api/v1/namespaces/{subject['namespace'] or 'default'}/events"
        request = Request("POST", path, "events", orjson.dumps(body), accept=METADATA_ONLY)
        try:
            sent = (await self._client.send(request)).status < 300
        except ApiError as error:
            error.report("write events")
            sent = False
        self._stats.dropped_events += not sent
        return sent
