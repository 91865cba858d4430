"""A study's output folder: its three files, and the finished runs from which it can go on."""

import contextlib
import fcntl
import functools
import hashlib
import itertools
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import msgspec

from kwokfast.cluster.names import API_SERVER, CONTROLLER_MANAGER, ETCD, SCHEDULER
from kwokfast.cluster.runtime.binaries import find_binaries
from kwokfast.cluster.runtime.component_programs import find_program
from kwokfast.config.files.text import replace_file
from kwokfast.errors import ConfigError
from kwokfast.study.design.plan import RunPlan
from kwokfast.study.design.settings import is_path
from kwokfast.study.run_record import FORMAT_VERSION, KIND, Run

PAGE, RESULTS, PODS = "index.html", "results.json", "pods.csv"
_RUNS = "runs"


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def logs_of(self, plan: RunPlan) -> Path:
        """A variant's name may be any text, and is quoted."""
        return self.path / "logs" / f"{quote(plan.variant.name, safe='=,+')[:200]}-seed-{plan.seed}"

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        """Keep other studies out, and refuse to replace files that no study wrote."""
        lock = self.path / _RUNS / ".lock"
        for name in () if lock.exists() else (PAGE, RESULTS, PODS):
            if (self.path / name).exists():
                raise ConfigError(f"{self.path} already holds {name}; choose another directory")
        try:
            lock.parent.mkdir(parents=True, exist_ok=True)
            file = lock.open("a")
        except OSError as error:
            raise ConfigError(f"{self.path}: cannot write here: {error.strerror}") from None
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ConfigError(f"{self.path}: another study is writing here") from None
            yield

    def place_of(self, plan: RunPlan) -> Path:
        """The name depends on all that can change the run's outcome."""
        digest = hashlib.sha256(_own_code() + msgspec.json.encode(plan))
        plane, names = plan.variant.control_plane, (ETCD, API_SERVER, SCHEDULER, CONTROLLER_MANAGER)
        binaries = find_binaries(names, plane.kubernetes_version, plane.binaries).values()
        for about in map(os.stat, binaries):
            digest.update(repr((about.st_size, about.st_mtime_ns)).encode())
        for path in _files_named_in(plan):
            with contextlib.suppress(OSError, ValueError):
                for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
                    digest.update(file.read_bytes() if file.is_file() else b"")
        for component in (each for each in plan.variant.programs if each.command):
            program = find_program(component, binaries)
            for word in (program, *component.command[1:]):
                with contextlib.suppress(OSError, ValueError):
                    about = (Path(component.folder) / word.rpartition("=")[2]).stat()
                    is_file = stat.S_ISREG(about.st_mode)
                    digest.update(repr(is_file and (about.st_size, about.st_mtime_ns)).encode())
        return self.path / _RUNS / f"{digest.hexdigest()[:20]}.json"


def _files_named_in(plan: RunPlan) -> Iterator[Path]:
    for setting, texts in plan.variant.settings.items():
        yield from map(Path, texts if is_path(setting) and setting != "report" else ())
    for flag in itertools.chain(*plan.variant.control_plane.flags.values()):
        name, _, value = flag.rpartition("=")
        # A log is written and not read.
        if "log-" not in name and os.path.isfile(value):  # noqa: PTH113 (it takes any text)
            yield Path(value)


@functools.cache
def _own_code() -> bytes:
    """Sum up kwokfast's own code, which can change within one version."""
    digest = hashlib.sha256()
    for file in sorted(Path(__file__).parents[1].rglob("*")):
        digest.update(file.read_bytes() if file.suffix in (".py", ".so") else b"")
    return digest.digest()


def kept_run(file: Path) -> Run | None:
    """A run that was invalid, or whose file is damaged, is made again."""
    try:
        run = msgspec.json.decode(file.read_bytes(), type=Run)
    except (OSError, msgspec.DecodeError):
        return None
    return run if (run.kind, run.version) == (KIND, FORMAT_VERSION) and not run.invalid else None


def keep_run(file: Path, run: Run) -> None:
    replace_file(file, msgspec.json.encode(run) + b"\n")
