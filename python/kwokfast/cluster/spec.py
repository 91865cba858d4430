"""How a local cluster is to be set up, checked and resolved once before anything starts."""

import contextlib
import math
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from kwokfast import _core
from kwokfast.cluster.components.spec import Component, ComponentList, components_of
from kwokfast.cluster.kubelet_traits import KubeletTraits, traits_of
from kwokfast.cluster.names import API_SERVER, CONTROLLER_MANAGER, ETCD, KUBELET, SCHEDULER
from kwokfast.config import values
from kwokfast.config.files.documents import read_documents
from kwokfast.config.files.schema import suggestion
from kwokfast.errors import ClockUnavailable, ConfigError

CLIENT_RATES = ("raised", "default")
CLOCKS = ("real", "simulated")
# Kubernetes' own, as requests a second and a burst.
DEFAULT_RATES = {SCHEDULER: (50, 100), CONTROLLER_MANAGER: (20, 30)}
_RAISED_RATE = 5000, 5000
_OLDEST_MINOR = 29


class ClockSpec(Struct, frozen=True, kw_only=True):
    """A simulated clock."""

    # For a study: the date at which it begins. It then moves on whenever all are at rest.
    study_from: float | None = None
    heap_bytes: int = 0  # that is plenty for the scheduler or the controllers, if that is known
    is_optional: bool = False  # a program that cannot have it fails an advance, and not the start
    alternative: str = "use the real clock"  # what the user can do if it cannot be had

    def check_the_system(self) -> None:
        if not hasattr(_core, "ClockedProcesses"):
            raise ClockUnavailable(
                "simulated time needs Linux on x86-64 or arm64; "
                f"use a Linux container, or {self.alternative}"
            )


class ClusterSpec(Struct, frozen=True, kw_only=True):
    flags: dict[str, list[str]]  # the user's, for each of our own programs that runs
    folder: str  # where relative paths in them begin
    kubelet: KubeletTraits | None
    scheduler_config: dict[str, Any]
    kubernetes_version: str | None
    binaries: dict[str, str] = {}  # the user's own builds, by program
    client_rates: str
    components: list[Component]
    # Whether etcd waits for the disk. It need not for data that is thrown away or synced later.
    is_durable: bool = True
    boots_nodes: bool = False  # its kubelet, wherever that runs, gives new nodes a boot or a set-up
    clock: ClockSpec | None = None

    @property
    def guards_boots(self) -> bool:
        return self.boots_nodes and self.runs(CONTROLLER_MANAGER)

    def runs(self, program: str) -> bool:
        return program in self.flags

    def rate_of(self, program: str) -> tuple[int, int]:
        """Return the requests a second and the burst that it has unless the user gives others."""
        return DEFAULT_RATES[program] if self.client_rates == "default" else _RAISED_RATE

    @property
    def shortest_refill(self) -> float:
        """In how many seconds the scheduler or a controller earns its whole burst of requests."""
        connection = self.scheduler_config.get("clientConnection") or {}
        given = {
            SCHEDULER: [connection.get(name) for name in ("qps", "burst")],
            CONTROLLER_MANAGER: [
                self.flag(CONTROLLER_MANAGER, f"--kube-api-{name}") for name in ("qps", "burst")
            ],
        }
        refills = [math.inf]
        for program, (qps, burst) in given.items():
            usual_qps, usual_burst = self.rate_of(program)
            # The program refuses what is not a number, in its own words.
            with contextlib.suppress(ValueError, TypeError, ZeroDivisionError):
                refills.append(float(burst or usual_burst) / float(qps or usual_qps))
        return min(seconds for seconds in refills if seconds > 0)

    def flag(self, program: str, name: str) -> str | None:
        """Return the value that the user has given one of a program's flags."""
        line = "\n".join(self.flags.get(program, ()))
        found = re.findall(rf"^{name}[=\n](.*)", line, re.MULTILINE)
        return found[-1] if found else None


def resolve_spec(
    *,
    scheduler: bool = True,
    controller_manager: bool = True,
    kubelet: bool = False,
    scheduler_config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    flags: Mapping[str, Sequence[str]] | None = None,
    kubernetes_version: str | None = None,
    binaries: Mapping[str, str | os.PathLike[str]] | None = None,
    client_rates: str = CLIENT_RATES[0],
    components: ComponentList = (),
    clock: str = CLOCKS[0],
) -> ClusterSpec:
    """The arguments are those of `Cluster`. Relative paths begin in the current directory."""
    try:
        version = parse_version(kubernetes_version) if kubernetes_version else None
        values.one_of(*CLIENT_RATES)(client_rates)
        values.one_of(*CLOCKS)(clock)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    optional = {SCHEDULER: scheduler, CONTROLLER_MANAGER: controller_manager, KUBELET: kubelet}
    names = [ETCD, API_SERVER, *filter(optional.get, optional)]
    by_program: dict[str, list[str]] = {name: [] for name in names}
    for name, given in (flags or {}).items():
        if name not in names:
            raise ConfigError(f"flags for {name!r}, which does not run; {suggestion(name, names)}")
        by_program[name] = [given] if isinstance(given, str) else list(map(os.fspath, given))
    if scheduler_config and not scheduler:
        raise ConfigError("a scheduler configuration was given, but the scheduler is left out")
    if scheduler_config and not isinstance(scheduler_config, Mapping):
        scheduler_config = read_scheduler_config(Path(scheduler_config))
    traits = traits_of(by_program[KUBELET], os.environ) if kubelet else None
    return ClusterSpec(
        flags=by_program,
        folder=str(Path.cwd()),
        kubelet=traits,
        boots_nodes=bool(traits and traits.boots_nodes),
        scheduler_config=dict(scheduler_config) if isinstance(scheduler_config, Mapping) else {},
        kubernetes_version=version,
        binaries=own_binaries(binaries or {}, [it for it in names if it != KUBELET], Path.cwd()),
        client_rates=client_rates,
        components=components_of(components),
        clock=ClockSpec() if clock == "simulated" else None,
    )


def own_binaries(
    given: Mapping[str, str | os.PathLike[str]], programs: Sequence[str], folder: Path
) -> dict[str, str]:
    found = {name: str(folder / Path(path).expanduser()) for name, path in given.items()}
    for name, path in found.items():
        if name not in programs:
            hint = suggestion(name, programs)
            raise ConfigError(f"a binary for {name[:64]!r}, which does not run; {hint}")
        if not shutil.which(path):
            raise ConfigError(f"the binary for {name}: {path} is not a program that can be run")
    return found


def parse_version(text: str) -> str:
    if not (match := re.fullmatch(r"v?(1\.([0-9]{1,3})(\.[0-9]{1,3})?)", text)):
        raise ValueError(f"{text!r} is not a version of Kubernetes, such as 1.33 or 1.33.4")
    if int(match[2]) < _OLDEST_MINOR:
        raise ValueError(f"{text} is too old; the oldest that works is 1.{_OLDEST_MINOR}")
    return match[1]


def read_scheduler_config(path: Path) -> dict[str, Any]:
    documents = read_documents(path)
    config = documents[0] if len(documents) == 1 else None
    if not isinstance(config, dict) or config.get("kind") != "KubeSchedulerConfiguration":
        raise ConfigError(f"{path}: expected one document of kind KubeSchedulerConfiguration")
    if not isinstance(config.get("clientConnection") or {}, dict):
        raise ConfigError(f"{path}: clientConnection: expected an object")
    return config
