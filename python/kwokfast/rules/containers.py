"""The life of one container: waiting, running, exiting, backing off and starting again."""

import enum
import math

from kwokfast._core import container_id
from kwokfast.config.units import format_duration
from kwokfast.kube.types import Object
from kwokfast.rules.behaviour import Behaviour
from kwokfast.rules.container_id import image_mark, read_id
from kwokfast.rules.context import Context
from kwokfast.rules.node_view import Image, Need
from kwokfast.rules.pulls import acquire
from kwokfast.rules.schedule import back_off
from kwokfast.rules.times import refine, stamp

_BACKOFF_RESET = 600
_SIGTERM_EXIT, _SIGKILL_EXIT = 143, 137


class Role(enum.Enum):
    INIT = enum.auto()
    SIDECAR = enum.auto()
    REGULAR = enum.auto()
    EPHEMERAL = enum.auto()


_SPEC_FIELDS = {Role.REGULAR: "containers", Role.EPHEMERAL: "ephemeralContainers"}


class Container:
    """A container's spec and status. Methods move `status` on; the old one is never changed."""

    __slots__ = ("context", "name", "pulling", "role", "spec", "status")

    def __init__(self, context: Context, role: Role, spec: Object, old: Object | None) -> None:
        self.context, self.role, self.spec, self.name = context, role, spec, spec["name"]
        self.pulling = False
        if old and old.get("state"):
            self.status = old.copy()
            return
        self.status = {
            "name": self.name,
            "state": {"waiting": context.creating},
            "lastState": {},
            "ready": False,
            "restartCount": 0,
            "image": spec["image"],
            "imageID": "",
            "started": False,
        }

    @property
    def running(self) -> bool:
        return "running" in self.status["state"]

    @property
    def exit_code(self) -> int | None:
        """The exit code, if the container is stopped and not waiting to start again."""
        ended = self.status["state"].get("terminated")
        return ended.get("exitCode", 0) if ended else None

    @property
    def has_run(self) -> bool:
        return "waiting" not in self.status["state"] or bool(self.status.get("lastState"))

    @property
    def wanted_resources(self) -> Object:
        resources = self.spec.get("resources") or {}
        return {part: resources[part] for part in ("limits", "requests") if resources.get(part)}

    def grant_resources(self) -> None:
        if self.role is not Role.EPHEMERAL:
            # The server refuses to resize a container whose status lacks `resources`, even empty.
            resources = self.status["resources"] = self.wanted_resources
            self.status.pop("allocatedResources", None)
            if "requests" in resources:
                self.status["allocatedResources"] = resources["requests"]

    def advance(self) -> None:
        """Take every step that is due."""
        while self._step():
            pass
        self._set_readiness()

    def restart(self, why: str) -> None:
        self._event("Normal", "Killing", f"Container {self.name} {why}")
        self._terminate(0, self.context.now)
        self._wait_again({"reason": "ContainerCreating"})

    def stop(self) -> None:
        """End the container for good, as its pod is ending."""
        state, now = self.status["state"], self.context.now
        if "running" in state:
            self._event("Normal", "Killing", f"Stopping container {self.name}")
            run_time, exit_code = self._behaviour()
            # Work that is cut short must not count as done.
            self._terminate(exit_code or (_SIGTERM_EXIT if 0 < run_time < math.inf else 0), now)
        elif "waiting" in state and self.has_run:
            self.status["state"], self.status["lastState"] = self.status["lastState"], {}
        elif "waiting" in state:
            ended = {
                "exitCode": _SIGKILL_EXIT,
                "reason": "ContainerStatusUnknown",
                "message": "The container could not be located when the pod was terminated",
            }
            self.status["state"] = {"terminated": ended}
        self._set_readiness()

    def _step(self) -> bool:
        state = self.status["state"]
        if "running" in state:
            return self._step_running(state["running"] or {})
        if "terminated" in state:
            if not self._restarts_after(self.exit_code or 0):
                return False
            self._wait_again({"reason": "CrashLoopBackOff"})
            return True
        if state["waiting"].get("reason") == "CrashLoopBackOff" and self._backs_off():
            return False
        return self._start()

    def _step_running(self, running: Object) -> bool:
        context = self.context
        started_at, mark = read_id(self.status.get("containerID", ""), running.get("startedAt"))
        if self.role is not Role.EPHEMERAL and self._image_changed(mark):
            self.restart("definition changed, will be restarted")
            return True
        if "resources" not in self.status and context.view.kept.container_resources:
            self.grant_resources()
        run_time, exit_code = self._behaviour()
        if context.now < started_at + run_time:
            context.plan.wake(started_at + run_time)
            return False
        self._terminate(exit_code, started_at + run_time)
        return True

    def _start(self) -> bool:
        context, status = self.context, self.status
        run = status.get("restartCount", 0) + self.has_run
        need = Need(self.name, self.spec["image"], run, self._field_path())
        image = acquire(context, need, self.spec.get("imagePullPolicy"), status["state"]["waiting"])
        if not isinstance(image, Image):
            self.wait(image.waiting)
            self.pulling = image.pulling
            return False
        status["restartCount"] = run
        if "resources" not in status:
            self.grant_resources()
        uid = context.pod["metadata"]["uid"]
        status["containerID"] = container_id(uid, self.name, run, self.spec["image"], context.now)
        status["image"], status["imageID"] = image
        status["state"] = {"running": {"startedAt": stamp(context.now)}}
        self._event("Normal", "Created", f"Created container: {self.name}")
        self._event("Normal", "Started", f"Started container {self.name}")
        return True

    def _backs_off(self) -> bool:
        """The first restart is at once, the next after 10 s, doubling up to five minutes."""
        context, restarts = self.context, self.status.get("restartCount", 0)
        last = (self.status.get("lastState") or {}).get("terminated") or {}
        started_at, mark = read_id(last.get("containerID", ""), last.get("startedAt"))
        finished_at = refine(last.get("finishedAt"), started_at + self._behaviour().run_time)
        if not restarts or finished_at - started_at > _BACKOFF_RESET or self._image_changed(mark):
            return False
        delay = back_off(restarts)
        if context.now >= finished_at + delay:
            return False
        context.plan.wake(finished_at + delay)
        metadata = context.pod["metadata"]
        pod = f"{metadata['name']}_{metadata['namespace']}({metadata['uid']})"
        span = format_duration(delay)
        message = f"back-off {span} restarting failed container={self.name} pod={pod}"
        if self.wait({"reason": "CrashLoopBackOff", "message": message}):
            self._event(
                "Warning",
                "BackOff",
                f"Back-off restarting failed container {self.name} in pod {pod}",
            )
        return True

    def _image_changed(self, mark: str | None) -> bool:
        reference = self.spec["image"]
        if mark is not None:
            return mark != image_mark(reference)
        # Somebody else started this container, and wrote its image one way or the other.
        if self.status.get("image") == reference:
            return False
        try:
            return self.status.get("image") != self.context.view.image(reference).name
        except ValueError:
            return True

    def _behaviour(self) -> Behaviour:
        if self.role is Role.REGULAR:
            return self.context.behaviour
        return Behaviour(0.0 if self.role is Role.INIT else math.inf)

    def _restarts_after(self, exit_code: int) -> bool:
        if self.role is Role.SIDECAR or self.role is Role.EPHEMERAL:
            return self.role is Role.SIDECAR
        policy = self.context.pod["spec"].get("restartPolicy", "Always")
        return policy != "Never" if exit_code else policy == "Always" and self.role is Role.REGULAR

    def _terminate(self, exit_code: int, at: float) -> None:
        ended = {
            "exitCode": exit_code,
            "reason": "Error" if exit_code else "Completed",
            "startedAt": (self.status["state"]["running"] or {}).get("startedAt"),
            "finishedAt": stamp(at),
        }
        if "containerID" in self.status:
            ended["containerID"] = self.status["containerID"]
        self.status["state"] = {"terminated": ended}

    def _wait_again(self, waiting: Object) -> None:
        self.status["lastState"], self.status["state"] = self.status["state"], {"waiting": waiting}

    def wait(self, waiting: Object) -> bool:
        """Return whether this is news."""
        changed: bool = self.status["state"]["waiting"] != waiting
        self.status["state"] = {"waiting": waiting}
        if not self.has_run:
            self.status["image"] = self.spec["image"]
        return changed

    def _set_readiness(self) -> None:
        self.status["started"] = running = self.running
        if self.role is Role.INIT:
            self.status["ready"] = self.exit_code == 0
        else:
            self.status["ready"] = running and self.role is not Role.EPHEMERAL

    def _field_path(self) -> str:
        return f"spec.{_SPEC_FIELDS.get(self.role, 'initContainers')}{{{self.name}}}"

    def _event(self, kind: str, reason: str, message: str) -> None:
        if self.context.with_events:
            self.context.event(kind, reason, message, self._field_path())
