"""A cluster's directory: its credentials, data and logs, and the lock that shows it is running."""

import base64
import contextlib
import fcntl
import os
import shutil
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from kwokfast.cluster.names import API_SERVER
from kwokfast.cluster.state import FORMAT_VERSION, KIND, ClusterState
from kwokfast.config.files import durable
from kwokfast.config.files.documents import to_yaml
from kwokfast.errors import ConfigError, StartupError
from kwokfast.leftovers import locked
from kwokfast.logs import log

AUTHORITY_NAME = "kwokfast"
_STATE, _SCRATCH = "cluster.json", "cluster.json.new"
_WORK = "snapshot.work"
# Earlier releases went on with the restored data and left this, so it is never put back unasked.
_OLD_DATA = "etcd.old"
STOP_SECONDS = 30.0


@dataclass(frozen=True)
class ClusterDirectory:
    path: Path

    @property
    def kubeconfig(self) -> Path:
        return self.path / "kubeconfig"

    @property
    def pki(self) -> Path:
        return self.path / "pki"

    @property
    def lock(self) -> Path:
        """Held by the supervisor for as long as it lives, so a stale pid is never signalled."""
        return self.path / "lock"

    @property
    def data(self) -> Path:
        return self.path / "etcd"

    @property
    def earlier_data(self) -> Path:
        """Where a restore keeps the data that it replaces, until the cluster is up on the new."""
        return self.path / "etcd.before-restore"

    @property
    def run(self) -> Path:
        """For what matters only while the cluster runs."""
        return self.path / "run"

    @property
    def control(self) -> Path:
        """The supervisor's socket."""
        return self.run / "control"

    def log(self, program: str) -> Path:
        return self.path / "logs" / f"{program}.log"

    def read_state(self) -> ClusterState | None:
        """Return None if the directory is absent or empty. Anything but a cluster is refused.

        A damaged description counts as a blank one: the data is elsewhere, and ports can change.
        """
        if not self.path.exists() or (self.path.is_dir() and not any(self.path.iterdir())):
            return None
        file, fields = self.path / _STATE, dict[str, Any]()
        with contextlib.suppress(OSError, ValueError):
            fields = msgspec.json.decode(file.read_bytes(), type=dict[str, Any])
        if fields.get("kind") != KIND and not self._is_ours_by_its_files(fields):
            raise ConfigError(
                f"{self.path} holds something other than a kwokfast cluster; "
                "choose a new or empty directory"
            )
        if (version := fields.get("version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise ConfigError(
                f"{file}: version {version} is from a later release; upgrade kwokfast"
            )
        with contextlib.suppress(msgspec.ValidationError):
            return msgspec.convert(fields, ClusterState)
        return ClusterState()

    @property
    def state(self) -> ClusterState:
        return self.read_state() or ClusterState()

    def write_state(self, **fields: object) -> None:
        """Raise OSError, and keep the old description, if the new one cannot be written."""
        state, scratch = msgspec.structs.replace(self.state, **fields), self.path / _SCRATCH
        try:
            scratch.write_bytes(msgspec.json.format(msgspec.json.encode(state)))
            durable.move(scratch, self.path / _STATE)
        finally:
            scratch.unlink(missing_ok=True)

    def _is_ours_by_its_files(self, fields: dict[str, Any]) -> bool:
        """For a description that is damaged, or from before it had a kind."""
        if not self.path.is_dir():
            return False
        names, ports = {each.name for each in self.path.iterdir()}, fields.get("ports")
        if names == {_SCRATCH}:
            return True
        if names <= {_STATE, self.lock.name}:
            return isinstance(ports, dict) and API_SERVER in ports
        from cryptography import x509

        with contextlib.suppress(OSError, ValueError):
            authority = x509.load_pem_x509_certificate((self.pki / "ca.crt").read_bytes())
            return authority.subject.rfc4514_string() == f"CN={AUTHORITY_NAME}"
        return False

    def write_kubeconfig(self, server: str) -> None:
        """Write the administrator's."""
        pair = ((self.pki / f"admin.{part}").read_bytes() for part in ("crt", "key"))
        self.write_kubeconfig_of("admin", self.kubeconfig, server, *pair)

    def write_kubeconfig_of(
        self, user: str, file: Path, server: str, certificate: bytes, key: bytes
    ) -> None:
        def inline(content: bytes) -> str:
            return base64.b64encode(content).decode()

        authority = inline((self.pki / "ca.crt").read_bytes())
        cluster = {"server": server, "certificate-authority-data": authority}
        pair = {"client-certificate-data": inline(certificate), "client-key-data": inline(key)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "kwokfast",
            "contexts": [{"name": "kwokfast", "context": {"cluster": "kwokfast", "user": user}}],
            "clusters": [{"name": "kwokfast", "cluster": cluster}],
            "users": [{"name": user, "user": pair}],
        }
        file.touch(mode=0o600)
        file.write_text(to_yaml(config))

    def running(self) -> bool:
        try:
            with self.lock.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except (FileNotFoundError, NotADirectoryError):
            pass
        return False

    def stop(self) -> None:
        """End the supervisor, which ends everything else, and wait for it."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            deadline = time.monotonic() + STOP_SECONDS
            if self.running() and (pid := self.lock.read_text()).isdigit():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), number)
            while self.running() and time.monotonic() < deadline:
                time.sleep(0.02)
        if self.running():
            raise StartupError(f"the cluster still runs; end the process that has {self.lock} open")

    @contextlib.contextmanager
    def data_locked(self) -> Iterator[None]:
        """Keep snapshots and other starts off the data, and first mend what killed ones left."""
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(locked(self.path))
            except BlockingIOError:
                raise StartupError(
                    f"another command is starting, saving or restoring the cluster in {self.path}"
                ) from None
            shutil.rmtree(self.path / _WORK, ignore_errors=True)
            if self.earlier_data.exists():
                # Any cluster that still runs is the killed restore's, and is on its way down.
                self.stop()
                self.undo_restore()
                log.warning(
                    "a restore was interrupted, so the cluster has its earlier objects again"
                )
            if (kept := self.path / _OLD_DATA).exists():
                log.warning(
                    "an interrupted restore left the cluster's earlier objects aside; "
                    "delete them, or stop the cluster and rename them to etcd",
                    directory=kept,
                )
            yield

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield an empty directory beside the data, for whoever has that locked."""
        (path := self.path / _WORK).mkdir()
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)

    def undo_restore(self) -> None:
        if self.earlier_data.exists():
            shutil.rmtree(self.data, ignore_errors=True)
            durable.move(self.earlier_data, self.data)

    def keep(self) -> None:
        """Have a stopped cluster outlast a crash of the machine, even if its etcd did not sync."""
        if self.data.exists():
            durable.sync_tree(self.data)
        for folder in (self.path, *self.path.parents):
            with contextlib.suppress(PermissionError):
                durable.sync(folder)

    def remove(self) -> None:
        """Delete what we made. A file that the user has put here stays, with the directory."""
        self.read_state()
        for name in (
            "etcd",
            self.earlier_data.name,
            _OLD_DATA,
            _WORK,
            "pki",
            "pki.new",
            "logs",
            "run",
        ):
            shutil.rmtree(self.path / name, ignore_errors=True)
        for name in ("kubeconfig", "lock", _SCRATCH, _STATE):
            (self.path / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.path.rmdir()


def named_directory(name: str) -> ClusterDirectory:
    return ClusterDirectory(_home() / name)


def named_directories() -> list[ClusterDirectory]:
    return [ClusterDirectory(each.parent) for each in sorted(_home().glob(f"*/{_STATE}"))]


def _home() -> Path:
    state_home = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    return state_home.absolute() / "kwokfast" / "clusters"
