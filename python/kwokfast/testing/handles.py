"""Handles on a test's objects. Each property asks the cluster anew."""

from collections.abc import Callable
from typing import Any

import orjson

from kwokfast.config.annotations import CONTAINERS, DOWN, PRESSURE, PRESSURE_KINDS, SHUTDOWN, STATE
from kwokfast.config.files.schema import suggestion
from kwokfast.config.kinds.behaviour import parse_entries, read_overrides
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.accessors import annotations, by_container, conditions_by_type
from kwokfast.kube.objects.types import Object
from kwokfast.testing.api import Api, absent_is_fine

Duration = str | float  # such as "2s", or seconds


class Handle:
    """Any object of the cluster."""

    def __init__(self, api: Api, path: str) -> None:
        self._api, self.path, self.name = api, path, path.rpartition("/")[2]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def read(self) -> Object:
        """Return the whole object. If it is gone, raise LookupError, which `wait_for` sits out."""
        if (resource := self._api.find(self.path)) is None:
            raise LookupError(f"{self.path} does not exist")
        return resource

    @property
    def exists(self) -> bool:
        return self._api.find(self.path) is not None

    @property
    def status(self) -> Object:
        return self.read().get("status") or {}

    @property
    def ready(self) -> bool:
        return self.condition("Ready") == "True"

    def condition(self, kind: str) -> str | None:
        """Return "True", "False" or "Unknown", or None if it has no such condition."""
        return conditions_by_type(self.status).get(kind, {}).get("status")

    def patch(self, merge_patch: Object) -> None:
        self._api.call("PATCH", self.path, merge_patch)

    def delete(self, grace: int | None = None) -> None:
        with absent_is_fine():
            self._api.call("DELETE", self.path, {"gracePeriodSeconds": grace})

    def _annotate(self, key: str, value: str | None) -> None:
        self.patch({"metadata": {"annotations": {key: value}}})


class Node(Handle):
    @property
    def taints(self) -> list[str]:
        return [each["key"] for each in self.read()["spec"].get("taints", ())]

    def pressure(self, *kinds: str) -> None:
        """Put it under "disk", "memory" or "pid" pressure. With none of them, lift the pressure."""
        for kind in set(kinds) - set(PRESSURE_KINDS):
            raise ValueError(f"{kind!r} is no pressure; {suggestion(kind, PRESSURE_KINDS)}")
        self._annotate(PRESSURE, ",".join(kinds) or None)

    def down(self) -> None:
        """Have its kubelet fall silent. The node controller notices within about 13 s."""
        self._annotate(STATE, DOWN)

    def shut_down(self) -> None:
        self._annotate(STATE, SHUTDOWN)

    def up(self) -> None:
        self._annotate(STATE, None)


class Pod(Handle):
    @property
    def phase(self) -> str:
        return str(self.status.get("phase"))

    @property
    def node(self) -> Node:
        return Node(self._api, f"/api/v1/nodes/{self.read()['spec']['nodeName']}")

    def container(self, name: str | None = None) -> "Container":
        """Without a name, it is the first that is neither an init container nor a sidecar."""
        spec = self.read()["spec"]
        if name is not None and name not in (names := by_container(spec)):
            raise ValueError(f"{self.name} has no container {name!r}; {suggestion(name, names)}")
        return Container(self, name or spec["containers"][0]["name"])

    def _change_override(self, name: str, change: Callable[[Object, Object], Object]) -> None:
        """`change` takes the container's entry and status, and returns its new entry."""
        while True:
            pod = self.read()
            entries = parse_entries(annotations(pod).get(CONTAINERS, ""))
            status = by_container(pod["status"], "Statuses").get(name, {})
            entries[name] = change(entries.get(name) or {}, status)
            text = orjson.dumps({key: it for key, it in entries.items() if it}).decode()
            for problem in read_overrides(text)[1]:
                raise ValueError(problem)
            version = pod["metadata"]["resourceVersion"]
            try:
                return self.patch(
                    {"metadata": {"resourceVersion": version, "annotations": {CONTAINERS: text}}}
                )
            except ApiError as error:
                if error.status != 409:
                    raise


class Container:
    def __init__(self, pod: Pod, name: str) -> None:
        self._pod, self.name = pod, name

    def __repr__(self) -> str:
        return f"<Container {self.name} of {self._pod.name}>"

    @property
    def status(self) -> Object:
        return by_container(self._pod.status, "Statuses").get(self.name, {})

    @property
    def ready(self) -> bool:
        return bool(self.status.get("ready"))

    @property
    def restarts(self) -> int:
        return int(self.status.get("restartCount", 0))

    @property
    def last_exit(self) -> Object:
        """Return how its latest finished run ended, with `exitCode` and `reason`; or nothing."""
        status = self.status
        states = (status.get(field, {}).get("terminated") for field in ("state", "lastState"))
        return next(filter(None, states), {})

    def crash(self, times: int | None = 1, *, exit_code: int = 1, after: Duration = 0) -> None:
        """End its next runs, this one included, each `after` its start. None means every run."""
        self._end(times, runTime=after, exitCode=exit_code)

    def oom(self, times: int | None = 1, *, after: Duration = 0) -> None:
        self._end(times, runTime=after, oom=True)

    def unready(self) -> None:
        """Have its readiness probe fail, whether or not it has one."""
        self._set(ready=False)

    def slow_start(self, duration: Duration) -> None:
        self._set(startTime=duration)

    def slow_stop(self, duration: Duration) -> None:
        self._set(stopTime=duration)

    def heal(self) -> None:
        """Take back all that it was told."""
        self._pod._change_override(self.name, lambda _entry, _status: {})

    def _set(self, **fields: Any) -> None:
        self._pod._change_override(self.name, lambda entry, _status: entry | fields)

    def _end(self, times: int | None, **fields: Any) -> None:
        def change(entry: Object, status: Object) -> Object:
            kept = {
                key: entry[key] for key in entry.keys() - {"runTime", "exitCode", "oom", "times"}
            }
            # The annotation counts from the container's first run.
            is_between_runs = "waiting" in status.get("state", {}) and bool(status.get("lastState"))
            done = status.get("restartCount", 0) + is_between_runs
            return kept | fields | ({} if times is None else {"times": done + times})

        self._pod._change_override(self.name, change)
