"""How each container behaves: how long it runs, how it exits, and how it starts and stops.

Later sources beat earlier ones: the default, the catalog, the command, the pod's own annotations,
and the annotation for that container.
"""

import enum
import math
from typing import NamedTuple

from kwokfast.config import values
from kwokfast.config.annotations import CONTAINERS, EXIT_CODE, RUN_TIME, misspelt
from kwokfast.config.files.schema import suggestion
from kwokfast.config.kinds.behaviour import (
    MAX_ANNOTATION,
    ContainerOverride,
    ImageOverrides,
    read_overrides,
)
from kwokfast.config.kinds.downloads import Download
from kwokfast.config.settings import Settings
from kwokfast.config.units import parse_duration
from kwokfast.kube.objects.accessors import annotations, by_container
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.spec.script import Script, script_of

_SIGTERM_EXIT = 143
_exit_code = values.whole_number(0, 255)


class Role(enum.Enum):
    INIT = enum.auto()
    SIDECAR = enum.auto()
    REGULAR = enum.auto()
    EPHEMERAL = enum.auto()


class Behaviour(NamedTuple):
    run_time: float = math.inf
    exit_code: int = 0
    is_oom: bool = False
    is_overridden: bool = False  # its end was asked for, perhaps long after it started
    ready: bool = True
    start_time: float = 0.0  # until it answers its probes
    stop_time: float = 0.0  # from SIGTERM to its exit
    stop_code: int | None = None
    script: Script | None = None
    download: Download | None = None
    download_time: float = 0.0  # infinite until that has ended

    @property
    def code_on_sigterm(self) -> int:
        """Work that is cut short must not count as done."""
        if self.stop_code is not None:
            return self.stop_code
        return self.exit_code or (_SIGTERM_EXIT if 0 < self.run_time < math.inf else 0)

    def after_download(self, role: Role, seconds: float) -> "Behaviour":
        """An init container ends with its download, and any other gets going only then."""
        run_time = max(self.run_time, seconds) if role is Role.INIT else self.run_time + seconds
        crashes_at_once = self.is_overridden and self.exit_code and not self.run_time
        is_cut_short = seconds == math.inf and self.run_time < math.inf and self.stop_code is None
        return self._replace(
            download_time=seconds,
            run_time=0.0 if crashes_at_once else run_time,
            start_time=self.start_time + seconds,
            stop_code=_SIGTERM_EXIT if is_cut_short else self.stop_code,
        )


_LASTING, _BRIEF = Behaviour(), Behaviour(0.0)


class Behaviours:
    """Those of one pod's containers. A bad annotation adds a warning and counts as absent."""

    __slots__ = ("_default", "_of_image", "_of_pod", "_overrides", "_pod", "_reads")

    def __init__(
        self,
        pod: Object,
        settings: Settings,
        catalog: ImageOverrides,
        warnings: list[str],
    ) -> None:
        self._pod, self._reads = pod, settings.read_commands
        self._of_image = catalog.find if catalog else None
        self._default = Behaviour(settings.job_run_time) if is_of_job(pod["metadata"]) else _LASTING
        self._of_pod: dict[str, float] = {}
        self._overrides: dict[str, ContainerOverride] = {}
        if given := annotations(pod):
            self._read(given, catalog, warnings)

    def of(self, role: Role, container: Object, run: int) -> Behaviour:
        own = self._default if role is Role.REGULAR else _BRIEF if role is Role.INIT else _LASTING
        if is_pause := "command" not in container and _is_pause(container["image"]):
            own = _LASTING
        if self._of_image and (override := self._of_image(container["image"])):
            own = _overridden(own, override, run)
        if self._reads:
            own = self._by_command(own, container, is_pause)
        if self._of_pod and role is Role.REGULAR:
            own = own._replace(is_oom=False, **self._of_pod)  # type: ignore[arg-type]
        if self._overrides and (override := self._overrides.get(container["name"])):
            own = _overridden(own, override, run)
        return own

    def _by_command(self, own: Behaviour, container: Object, is_pause: bool) -> Behaviour:
        if (script := script_of(container, ["pause"] if is_pause else None)) is None:
            return own
        own = own._replace(
            run_time=script.seconds, exit_code=script.exit_code, is_oom=False, script=script
        )
        spec = self._pod["spec"]
        if script.handles_sigterm:
            return own._replace(stop_code=0)
        # The kernel gives process 1 no signal that it has no handler for.
        is_first = not (spec.get("shareProcessNamespace") or spec.get("hostPID"))
        stop_time = own.stop_time or (math.inf if is_first else 0.0)
        return own._replace(stop_time=stop_time, stop_code=_SIGTERM_EXIT)

    def _read(self, given: dict[str, str], catalog: ImageOverrides, warnings: list[str]) -> None:
        warnings += misspelt("pod", given)
        parsers = (RUN_TIME, "run_time", parse_duration), (EXIT_CODE, "exit_code", _exit_code)
        for key, field, parse in parsers:
            try:
                if key in given:
                    self._of_pod[field] = parse(given[key][:65])
            except ValueError as error:
                warnings.append(f"{key}: {error}")
        if CONTAINERS in given:
            overrides, problems = read_overrides(given[CONTAINERS][: MAX_ANNOTATION + 1])
            warnings += problems
            for name, override in overrides.items():
                if problem := catalog.unknown_store(override):
                    warnings.append(f"{CONTAINERS}: {name[:64]}: {problem}")
                else:
                    self._overrides[name] = override
            names = by_container(self._pod["spec"])
            for name in self._overrides.keys() - names.keys():
                hint = suggestion(name, names)
                warnings.append(f"{CONTAINERS}: the pod has no container {name[:64]!r}; {hint}")


def is_of_job(metadata: Object) -> bool:
    owners = metadata.get("ownerReferences") or ()
    return any(owner["kind"] == "Job" and owner["apiVersion"] == "batch/v1" for owner in owners)


def _overridden(own: Behaviour, override: ContainerOverride, run: int) -> Behaviour:
    if (ending := override.ending) and (ending.runs is None or run < ending.runs):
        own = own._replace(
            run_time=ending.after,
            exit_code=ending.exit_code,
            is_oom=ending.is_oom,
            is_overridden=True,
            script=None,
        )
    if override.stop_time is not None:
        own = own._replace(stop_time=override.stop_time, stop_code=None)
    return own._replace(
        ready=own.ready if override.ready is None else override.ready,
        start_time=own.start_time if override.start_time is None else override.start_time,
        download=override.download or own.download,
    )


def _is_pause(image: str) -> bool:
    return image.partition("@")[0].rpartition("/")[2].partition(":")[0] == "pause"
