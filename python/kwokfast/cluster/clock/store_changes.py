"""Tells from etcd whether a cluster has changed, whatever the kind of the object.

Much is written that is no change: leases, Events, and the heartbeats of nodes and of components.
A heartbeat is known by leaving its object at nearly the same size.
"""

import base64
import contextlib
import re
import socket
from pathlib import Path

import orjson

from kwokfast.cluster.store import etcd
from kwokfast.unix_sockets import connect_to

_NO_CHANGE = re.compile(rb"/(events|leases|masterleases)/")
_HEARTBEAT_CHARACTERS = 40  # of base64
_ALL_KEYS = {"key": "AA==", "range_end": "AA=="}
_OPENING_SECONDS = 30.0


class StoreChanges:
    """`folder` has etcd's socket, and `prefix` is what the API server's keys begin with."""

    def __init__(self, folder: Path, prefix: str) -> None:
        self._folder, self._prefix = folder, prefix.rstrip("/").encode()
        self._watch: socket.socket | None = None
        self._unread = b""
        self._sizes: dict[str, int] = {}
        self.has_cron_jobs = False

    def take(self) -> bool:
        """Whether anything has changed since the last call. While etcd is away, all may have."""
        try:
            if self._watch:
                return self._read(self._watch)
            self._open()
        except OSError:
            self.close()
        return True

    def close(self) -> None:
        if self._watch:
            self._watch.close()
        self._watch, self._unread = None, b""

    def _open(self) -> None:
        body = orjson.dumps({"create_request": _ALL_KEYS})
        self._watch = watch = connect_to(self._folder / etcd.SOCKET)
        watch.settimeout(_OPENING_SECONDS)
        # In this version of HTTP, the answer's lines come as they are.
        watch.sendall(
            b"POST /v3/watch HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
        )
        with watch.makefile("rb", buffering=0) as lines:
            if not any(b'"created"' in line for line in lines):
                raise ConnectionError
        watch.setblocking(False)
        self._count_cron_jobs()

    def _read(self, watch: socket.socket) -> bool:
        chunks = [self._unread]
        with contextlib.suppress(BlockingIOError):
            while chunk := watch.recv(1 << 18):
                chunks.append(chunk)
            raise ConnectionError
        *lines, self._unread = b"".join(chunks).split(b"\n")
        changes = [
            self._is_change(event["kv"]["key"], len(event["kv"].get("value", "")))
            for line in filter(None, lines)
            for event in orjson.loads(line).get("result", {}).get("events", ())
        ]
        return any(changes)

    def _is_change(self, key: str, size: int) -> bool:
        """A deleted key has no size."""
        path = base64.b64decode(key).removeprefix(self._prefix)
        if _NO_CHANGE.match(path):
            return False
        before = self._sizes.pop(key, 0)
        if size:
            self._sizes[key] = size
        if not (before and size) and path.startswith(b"/cronjobs/"):
            self._count_cron_jobs()
        return not size or abs(size - before) > _HEARTBEAT_CHARACTERS

    def _count_cron_jobs(self) -> None:
        ends = {"key": b"/cronjobs/", "range_end": b"/cronjobs0"}
        query = {name: base64.b64encode(self._prefix + end).decode() for name, end in ends.items()}
        answer = etcd.call_etcd(self._folder, "kv/range", query | {"count_only": True})
        self.has_cron_jobs = bool(int(answer.get("count", 0)))
