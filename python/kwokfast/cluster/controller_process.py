"""The controller as a child process, so that it shares no interpreter with a benchmark."""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import IO, Any, Self

import orjson

from kwokfast.cluster.processes import die_with_parent, end_all
from kwokfast.errors import ConfigError, StartupError


class Controller:
    """Runs `kwokfast --kubeconfig KUBECONFIG FLAGS...` for the length of a `with` block.

    The block begins once nodes and pods have synced, or at once if `wait` is false. Bad flags
    raise ConfigError; any other failure, or `timeout` seconds without a sync, StartupError.
    """

    def __init__(
        self,
        kubeconfig: str | os.PathLike[str],
        *flags: str,
        wait: bool = True,
        timeout: float = 120.0,
    ) -> None:
        self._command = [sys.executable, "-P", "-m", "kwokfast", f"--kubeconfig={Path(kubeconfig)}"]
        self._command += [*flags, "--log-format=json"]
        self._wait, self._timeout = wait, timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None
        self._records: list[dict[str, Any]] = []
        self._offset = 0

    @property
    def pid(self) -> int:
        """The process id, for measuring it."""
        if self._process is None:
            raise StartupError("the controller has not started; use it in a `with` block")
        return self._process.pid

    def logs(self) -> list[dict[str, Any]]:
        """Return the log records so far. Each has `time`, `level` and `msg`."""
        while self._log and (chunk := os.pread(self._log.fileno(), 1 << 20, self._offset)):
            if not (end := chunk.rfind(b"\n") + 1):
                break
            self._offset += end
            self._records += map(_record, chunk[:end].splitlines())
        return list(self._records)

    def __enter__(self) -> Self:
        if self._log:
            raise StartupError("this controller is already running")
        self._records, self._offset = [], 0
        self._log = tempfile.TemporaryFile("ab+")
        # The kernel ties a child to the thread that started it, and only the main one lasts.
        in_main_thread = threading.current_thread() is threading.main_thread()
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
            preexec_fn=die_with_parent if in_main_thread else None,
        )
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.__exit__)
            if self._wait:
                self._await_sync(self._process)
            on_failure.pop_all()
        return self

    def __exit__(self, *_exception: object) -> None:
        if self._process and self._log:
            end_all([self._process], grace=10)
            self.logs()
            self._log.close()
            self._log = None

    def _await_sync(self, process: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + self._timeout
        while not any(record["msg"] == "synced" for record in self.logs()):
            code = process.poll()
            if code is None and time.monotonic() < deadline:
                time.sleep(0.02)
                continue
            last = " ".join(
                str(value)
                for record in self.logs()[-3:]
                for key, value in record.items()
                if key not in ("time", "level")
            )
            if code == 2:
                raise ConfigError(last)
            outcome = f"has not synced in {self._timeout:g} s" if code is None else f"exited {code}"
            raise StartupError(f"the controller {outcome}: {last}")


def _record(line: bytes) -> dict[str, Any]:
    with contextlib.suppress(orjson.JSONDecodeError):
        if isinstance(record := orjson.loads(line), dict):
            return record
    return {"time": "", "level": "error", "msg": line.decode(errors="replace")}
