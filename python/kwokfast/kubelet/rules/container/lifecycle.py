"""The life of one container: waiting, running, exiting, backing off and starting again."""

import math

from kwokfast._core import container_id
from kwokfast.config.units import format_duration
from kwokfast.kube.objects.resources import load_of
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.container.back_off import restart_delay
from kwokfast.kubelet.rules.container.details import mounts_shown, user_of
from kwokfast.kubelet.rules.container.downloads import download_time, note_download
from kwokfast.kubelet.rules.container.exits import (
    OOM_KILLED,
    RESTART_ALL,
    SIGKILL_EXIT,
    End,
    matching_rule,
    restarts_after,
)
from kwokfast.kubelet.rules.container.prerequisites import missing_for_container
from kwokfast.kubelet.rules.container.probes import hook_of
from kwokfast.kubelet.rules.container.pulls import acquire
from kwokfast.kubelet.rules.container.run import ContainerRun
from kwokfast.kubelet.rules.container_id import image_mark, read_id, start_in
from kwokfast.kubelet.rules.context import Context
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.rules.node_view import DownloadKey, Image, PullKey
from kwokfast.kubelet.rules.spec.behaviour import Behaviour, Role
from kwokfast.kubelet.rules.spec.usage import RECHECK_SECONDS
from kwokfast.kubelet.rules.sync import (
    EXIT_NOTICED_SECONDS,
    KILL_SECONDS,
    RETRY_SECONDS,
    at_a_retry,
)
from kwokfast.timestamps import refine_stamp, stamp_of

_CONFIG_ERROR = "CreateContainerConfigError"
_SPEC_FIELDS = {Role.REGULAR: "containers", Role.EPHEMERAL: "ephemeralContainers"}
_UNKNOWN_END = {
    "exitCode": SIGKILL_EXIT,
    "reason": "ContainerStatusUnknown",
    "message": "The container could not be located when the pod was terminated",
}
_REMOVED = {
    "reason": "RestartingAllContainers",
    "message": "The container is removed because RestartAllContainers in place",
}


class ContainerLifecycle:
    """A container's spec and status. Methods move `status` on; the old one is never changed.

    It has a `run` while its process is there. During a postStart hook it still shows as waiting.
    `holds_others` is set while it pulls or is in that hook, as a pod does one such thing at a time.
    """

    __slots__ = (
        "_before_restart",
        "_is_fresh",
        "_mark",
        "context",
        "holds_others",
        "name",
        "role",
        "run",
        "spec",
        "status",
    )

    def __init__(self, context: Context, role: Role, spec: Object, old: Object | None) -> None:
        self.context, self.role, self.spec, self.name = context, role, spec, spec["name"]
        self.holds_others = self._is_fresh = False
        self.run: ContainerRun | None = None
        self._mark: str | None = None  # of the image that it runs
        # Its status, its run and the count of Events, from before a restart that may not show yet.
        self._before_restart: tuple[Object, ContainerRun | None, int] | None = None
        if old and old.get("state"):
            self.status = old.copy()
            self._find_run()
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
        if context.sync and (mounts := mounts_shown(spec)):
            self.status["volumeMounts"] = mounts

    @property
    def running(self) -> bool:
        return "running" in self.status["state"]

    @property
    def exit_code(self) -> int | None:
        """The exit code, if the container is stopped and not waiting to start again."""
        ended = self.status["state"].get("terminated")
        return ended.get("exitCode", 0) if ended else None

    @property
    def is_over(self) -> bool:
        code = self.exit_code
        return code is not None and not (self._restarts_after(code) or self.restarts_all)

    @property
    def restarts_all(self) -> bool:
        """Whether it has ended in a way after which the whole pod begins again."""
        return (code := self.exit_code) is not None and self._restarts_all_after(code)

    @property
    def is_removed(self) -> bool:
        """Whether it waits for its turn in such a new beginning."""
        last = (self.status.get("lastState") or {}).get("terminated") or {}
        is_waiting = "waiting" in self.status["state"] and not self.run
        return is_waiting and last.get("reason") == _REMOVED["reason"]

    @property
    def has_run(self) -> bool:
        return "waiting" not in self.status["state"] or bool(self.status.get("lastState"))

    @property
    def lets_others_start(self) -> bool:
        """For an init container or a sidecar."""
        if self.role is Role.INIT:
            return self.exit_code == 0 and not self.restarts_all
        return bool(self.status.get("started"))

    @property
    def wanted_resources(self) -> Object:
        resources = self.spec.get("resources") or {}
        return {part: resources[part] for part in ("limits", "requests") if resources.get(part)}

    def grant_resources(self) -> None:
        if self.role is not Role.EPHEMERAL or self.context.sync:
            # The server refuses to resize a container whose status lacks `resources`, even empty.
            resources = self.status["resources"] = self.wanted_resources
            self.status.pop("allocatedResources", None)
            if "requests" in resources:
                self.status["allocatedResources"] = resources["requests"]

    def advance(self) -> None:
        """Take every step that is due."""
        while self._step():
            pass
        if self.run and self.run.behaviour.download:
            self._follow_download(self.run)
        self.set_readiness()

    def restart(self, why: str) -> None:
        self._note_restart()
        self._event("Normal", "Killing", f"Container {self.name} {why}")
        self._terminate(End(self.context.now))
        self._wait_again({"reason": "ContainerCreating"})

    def remove(self) -> None:
        """Kill it with no grace, if it runs, and have it wait to start again."""
        if self.run:
            self._terminate(End(self.context.now))
        if self.has_run:
            ended = self.status["state"].get("terminated") or self.status["lastState"]["terminated"]
            self.status["state"] = {"terminated": ended | _REMOVED | {"exitCode": SIGKILL_EXIT}}
            self._wait_again(_REMOVED)
        self.set_readiness()

    def stop(self, end: End | None, *, was_reached: bool) -> None:
        """End the container for good, as its pod is ending. Without an `end`, it goes at once."""
        if self.run:
            if end is None:
                self._event("Normal", "Killing", f"Stopping container {self.name}")
            self._terminate(end or End(self.context.now, self.run.behaviour.code_on_sigterm))
        elif "waiting" in self.status["state"] and self.has_run:
            self.status["state"], self.status["lastState"] = self.status["lastState"], {}
        elif "waiting" in self.status["state"] and was_reached:
            self.status["state"] = {"terminated": _UNKNOWN_END}
        self.set_readiness()

    def stop_events(self, grace: float) -> list[Event]:
        message = f"Stopping container {self.name}"
        return self.run.stop_events(message, self._field_path(), grace) if self.run else []

    def set_readiness(self) -> None:
        status, run, context = self.status, self.run, self.context
        is_started = is_ready = False
        if run and self.running:
            started_at, ready_at, _, _ = run.probing
            is_started, is_ready = started_at <= context.now, ready_at <= context.now
            if not is_ready:
                context.plan.wake(ready_at if is_started else started_at)
            elif not run.behaviour.ready:
                is_ready = False
                if status.get("ready") or self._is_fresh:
                    self._event("Warning", "Unhealthy", "Readiness probe failed: ")
        status["started"] = is_started
        if self.role is Role.EPHEMERAL and context.sync:
            del status["started"]
        if self.role is Role.INIT:
            status["ready"] = self.exit_code == 0
        else:
            status["ready"] = is_ready and self.role is not Role.EPHEMERAL

    def wait(self, waiting: Object) -> bool:
        """Show this waiting state. Return whether that is a change."""
        changed: bool = self.status["state"]["waiting"] != waiting
        self.status["state"] = {"waiting": waiting}
        if not self.has_run and not self.run:
            self.status["image"] = self.spec["image"]
        return changed

    def _find_run(self) -> None:
        state, identity = self.status["state"], self.status.get("containerID", "")
        began: float | None = None
        if "running" in state:
            started_at = (state["running"] or {}).get("startedAt")
            began, self._mark = read_id(identity, started_at)
        elif identity and "waiting" in state and "lifecycle" in self.spec:
            last = (self.status.get("lastState") or {}).get("terminated") or {}
            if identity != last.get("containerID"):
                began, self._mark = start_in(identity)
        if began is not None:
            self.run = ContainerRun(self.context, self.spec, self._behaviour(began), began)

    def _step(self) -> bool:
        if self.run:
            return self._step_running(self.run)
        state = self.status["state"]
        if "terminated" in state:
            if not (self.is_over or self.restarts_all):
                self._note_restart()
                self._wait_again({"reason": "CrashLoopBackOff"})
            return "waiting" in self.status["state"]
        if state["waiting"].get("reason") == "CrashLoopBackOff" and self._backs_off():
            return False
        return self._start()

    def _step_running(self, run: ContainerRun) -> bool:
        context = self.context
        if self.role is not Role.EPHEMERAL and self._image_changed(self._mark):
            self.restart("definition changed, will be restarted")
            return True
        if "resources" not in self.status and context.view.server_fields.container_resources:
            self.grant_resources()
        end, was_killed = run.own_end(), False
        if run.kill or run.probing.failure:
            self._announce_failures(run, end.at)
            run.repeat_failure(self._field_path())
            end, was_killed = min((end, False), (run.killed_end(), True))
        if context.now < end.at and context.settings.enable_eviction and self._is_over_its_limit():
            end, was_killed = End(context.now, SIGKILL_EXIT, OOM_KILLED), False
        # Whatever its code, what the kubelet has killed counts as having failed.
        is_restarted = was_killed and self._restarts_after(end.exit_code or 1)
        is_restarted = is_restarted and not self._restarts_all_after(end.exit_code)
        noticed_at = end.at
        # An end that has only just been decided on would be put off anew at each pass.
        if context.sync and not is_restarted and (was_killed or end.at != context.now):
            noticed_at += KILL_SECONDS if run.probing.kill and was_killed else EXIT_NOTICED_SECONDS
        if context.now < noticed_at:
            context.plan.wake(noticed_at)
            if not self.running:
                self._await_hook(run)
            return False
        if is_restarted:
            self._note_restart()
        if was_killed:
            context.plan.kills += ((self.name, run.kill_cause),)
        self._terminate(end)
        notes, label = context.plan.notes, f"end/{self.name}"
        if end.at != run.began + run.behaviour.run_time and notes.get(label) != end.at:
            notes[f"end before/{self.name}"] = notes.get(label, run.began)
            notes[label] = end.at
        if is_restarted:
            self._wait_again({"reason": "CrashLoopBackOff"})
        return True

    def _announce_failures(self, run: ContainerRun, until: float) -> None:
        for number, (at, events) in enumerate(
            run.timed_events(self._field_path(), self._restarts_after(1))
        ):
            if at < until:
                label = f"events/{self.name}/{number}"
                self.context.events_at(label, at, events, is_fresh=self._is_fresh)

    def _await_hook(self, run: ContainerRun) -> None:
        context = self.context
        if context.now < (hooked := run.began + run.hook.seconds):
            context.plan.wake(hooked)
            self.holds_others = True
        elif run.hook.fails:
            self.wait({"reason": "PostStartHookError", "message": "PostStartHook failed"})
        else:
            self.status["state"] = {"running": {"startedAt": stamp_of(run.began)}}

    def _is_over_its_limit(self) -> bool:
        context, resources = self.context, self.status.get("resources") or {}
        if not (limit := load_of(resources.get("limits")).memory):
            return False
        usage = context.view.usage(context.pod, self.spec, self.status)
        if usage.varies:
            context.plan.wake(context.now + RECHECK_SECONDS)
        return usage.memory > limit

    def _start(self) -> bool:
        context, status = self.context, self.status
        number = status.get("restartCount", 0) + self.has_run
        pull_key = PullKey(self.name, self.spec["image"], number, self._field_path())
        recorded = len(context.plan.events)
        image = acquire(
            context, pull_key, self.spec.get("imagePullPolicy"), status["state"]["waiting"]
        )
        if not isinstance(image, Image):
            self.wait(image.waiting)
            self.holds_others = image.pulling
            if image.pulling:
                self._hide_restart()
            return False
        if context.settings.wait_for_config and (why := missing_for_container(context, self.spec)):
            failed = Event("Warning", "Failed", f"Error: {why}", self._field_path())
            context.repeat(self.name, RETRY_SECONDS, [*context.plan.events[recorded:], failed])
            if self.wait({"reason": _CONFIG_ERROR, "message": why}):
                self._event(*failed[:3])
            return False
        if (began := self._began(number)) is None:
            del context.plan.events[recorded:]
            self._hide_restart()
            return False
        self._show_start(number, image, began)
        return True

    def _began(self, number: int) -> float | None:
        """Return when this run began, unless that is still to show."""
        context = self.context
        if not context.sync:
            return context.now
        context.end_repeats(self.name)
        context.plan.notes.pop(f"start/{self.name}/{number - 1}", None)
        hook, label = (
            hook_of(self.spec, "postStart", context.settings),
            f"start/{self.name}/{number}",
        )
        began = context.sync.start(label, hook.seconds)
        # It downloads from its start, though that may not show until other images are pulled.
        download = context.behaviours.of(self.role, self.spec, number).download
        if download and began is None and label in context.plan.notes:
            context.plan.downloads[DownloadKey(self.name, number)] = download
        return began

    def _show_start(self, number: int, image: Image, began: float) -> None:
        context, status = self.context, self.status
        status["restartCount"] = number
        if "resources" not in status:
            self.grant_resources()
        if context.sync:
            status["user"] = user_of(context.pod["spec"], self.spec)
        uid = context.pod["metadata"]["uid"]
        status["containerID"] = container_id(uid, self.name, number, self.spec["image"], began)
        status["image"], status["imageID"] = image
        status["state"] = {"running": {"startedAt": stamp_of(began)}}
        self._is_fresh, self._before_restart = True, None
        self._find_run()
        if self.run and (self.run.hook.seconds or self.run.hook.fails):
            status["state"] = {"waiting": context.creating}
        if context.view.server_fields.is_from(35):
            self._event("Normal", "Created", "Container created")
            self._event("Normal", "Started", "Container started")
        else:
            self._event("Normal", "Created", f"Created container: {self.name}")
            self._event("Normal", "Started", f"Started container {self.name}")

    def _note_restart(self) -> None:
        if self.context.sync:
            self._before_restart = self.status.copy(), self.run, len(self.context.plan.events)

    def _hide_restart(self) -> None:
        """Until the new run shows, a kubelet shows the old one as it last found it."""
        if self._before_restart:
            self.status, self.run, recorded = self._before_restart
            del self.context.plan.events[recorded:]

    def _backs_off(self) -> bool:
        context, notes = self.context, self.context.plan.notes
        last = (self.status.get("lastState") or {}).get("terminated") or {}
        began, mark = read_id(last.get("containerID", ""), last.get("startedAt"))
        run = ContainerRun(context, self.spec, self._behaviour(began), began)
        exact = notes.get(f"end/{self.name}", began + run.behaviour.run_time)
        finished_at = refine_stamp(last.get("finishedAt"), exact)
        end_before = notes.get(f"end before/{self.name}", began)
        delay = restart_delay(run, self.status.get("restartCount", 0), finished_at, end_before)
        restart_at = finished_at + (at_a_retry(delay) if context.sync else delay)
        if not delay or self._image_changed(mark) or context.now >= restart_at:
            return False
        context.plan.wake(restart_at)
        metadata = context.pod["metadata"]
        pod = f"{metadata['name']}_{metadata['namespace']}({metadata['uid']})"
        message = (
            f"back-off {format_duration(delay)} restarting failed container={self.name} pod={pod}"
        )
        told = f"Back-off restarting failed container {self.name} in pod {pod}"
        context.repeat(
            self.name, RETRY_SECONDS, [Event("Warning", "BackOff", told, self._field_path())]
        )
        if self.wait({"reason": "CrashLoopBackOff", "message": message}):
            self._event("Warning", "BackOff", told)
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

    def _behaviour(self, began: float) -> Behaviour:
        """That of its current run, or else of its last."""
        own = self.context.behaviours.of(self.role, self.spec, self.status.get("restartCount", 0))
        if own.download is None:
            return own
        was_ready = bool(self.status.get("ready")) and not self._is_fresh
        seconds = download_time(self.context, self._download_key, began, was_ready=was_ready)
        return own.after_download(self.role, seconds)

    @property
    def _download_key(self) -> DownloadKey:
        return DownloadKey(self.name, self.status.get("restartCount", 0))

    def _follow_download(self, run: ContainerRun) -> None:
        download, seconds = run.behaviour.download, run.behaviour.download_time
        if download and seconds == math.inf:
            self.context.plan.downloads[self._download_key] = download
        elif self.role is not Role.INIT:  # whose end shows it
            note_download(self.context, self.name, run.began, seconds)

    def _restarts_after(self, exit_code: int) -> bool:
        return restarts_after(exit_code, self.role, self.spec, self.context.pod["spec"])

    def _restarts_all_after(self, exit_code: int) -> bool:
        return (matching_rule(exit_code, self.spec) or {}).get("action") == RESTART_ALL

    def _terminate(self, end: End) -> None:
        assert self.run
        context = self.context
        shown = self.status["state"].get("running") or {}
        ended = {
            "exitCode": end.exit_code,
            "reason": end.reason or ("Error" if end.exit_code else "Completed"),
            **({"message": end.message} if end.message else {}),
            "startedAt": shown.get("startedAt") if self.running else stamp_of(self.run.began),
            "finishedAt": stamp_of(end.at),
        }
        if "containerID" in self.status:
            ended["containerID"] = self.status["containerID"]
        if self.run.behaviour.download:
            context.plan.stopped_downloads.append(self._download_key)
        self.status["state"], self.run = {"terminated": ended}, None

    def _wait_again(self, waiting: Object) -> None:
        self.status["lastState"], self.status["state"] = self.status["state"], {"waiting": waiting}

    def _field_path(self) -> str:
        return f"spec.{_SPEC_FIELDS.get(self.role, 'initContainers')}{{{self.name}}}"

    def _event(self, kind: str, reason: str, message: str) -> None:
        if self.context.with_events:
            self.context.event(kind, reason, message, self._field_path())
