"""The supervisor's child processes: it starts them, hears of their ends and leaves none behind."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from kwokfast.cluster.clock.shared_clock import SharedClock
from kwokfast.cluster.components.spec import OTHER_CLUSTERS
from kwokfast.cluster.processes import adopt_orphans, children_of, die_with_parent
from kwokfast.cluster.runtime.programs import Program
from kwokfast.leftovers import signal_if_we_die


class Child:
    """One run of a program. Only `Children` waits for it, so its id is good until `has_ended`."""

    def __init__(self, program: Program, process: subprocess.Popen[bytes]) -> None:
        self.program, self.pid, self._process = program, process.pid, process
        self.has_ended, self._at_end = asyncio.Event(), contextlib.ExitStack()
        if program.is_component:
            # It may be a script, whose children must end with it, and also if we are killed.
            self._at_end.enter_context(signal_if_we_die("KILL", -self.pid))
            self._at_end.callback(_kill_group, self.pid)

    @property
    def exit_code(self) -> int | None:
        return self._process.returncode

    def signal(self, number: int) -> None:
        if not self.has_ended.is_set():
            os.kill(self.pid, number)

    def note_end(self, status: int) -> None:
        self._process.returncode = os.waitstatus_to_exitcode(status)
        self.has_ended.set()
        self._at_end.close()


class Children:
    """It must be made on a running loop, in the main thread, which its children then die with."""

    def __init__(self, log_of: Callable[[str], Path], clock: SharedClock | None) -> None:
        self._log_of, self._clock, self._living = log_of, clock, dict[int, Child]()
        adopt_orphans()
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self.reap)

    def spawn(self, program: Program, more_flags: Sequence[str]) -> Child:
        """Raise OSError if it cannot be run."""
        hidden = OTHER_CLUSTERS if program.is_component else ()
        inherited = {name: value for name, value in os.environ.items() if name not in hidden}
        for leftover in program.leftovers:
            Path(leftover).unlink(missing_ok=True)
        (log := self._log_of(program.name)).parent.mkdir(exist_ok=True)
        traced_by = self._clock if SharedClock.traces(program.name) else None

        def before_exec() -> None:
            die_with_parent()
            if traced_by:
                traced_by.processes.trace_me()  # if that is refused, verification will say so

        with log.open("ab") as output:
            process = subprocess.Popen(
                [*program.command, *more_flags],
                cwd=program.directory if Path(program.directory).is_dir() else None,
                env=inherited | program.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0 if program.is_component else None,
                preexec_fn=before_exec,
            )
        if self._clock:
            self._clock.take_on(program.name, process.pid)
        child = self._living[process.pid] = Child(program, process)
        return child

    async def end(self, children: Iterable[Child], grace: float) -> None:
        ending = list(children)
        for number, patience in ((signal.SIGTERM, grace), (signal.SIGKILL, None)):
            for child in ending:
                child.signal(number)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    for child in ending:
                        await child.has_ended.wait()

    def kill_orphans(self) -> None:
        """End whatever is left, such as a daemon that a component has forked."""
        while left := children_of(os.getpid()):
            for pid in left:
                os.kill(pid, signal.SIGKILL)
            os.waitpid(-1, 0)

    def reap(self) -> None:
        """Take note of every child that has ended or stopped."""
        with contextlib.suppress(ChildProcessError):
            while (news := os.waitpid(-1, os.WNOHANG))[0]:
                self._note(*news)

    def _note(self, pid: int, status: int) -> None:
        """Only a traced process tells of its stops. It may be a child's child."""
        if self._clock:
            if os.WIFSTOPPED(status):
                return self._clock.processes.on_stop(pid, status)
            self._clock.processes.forget(pid)
        if child := self._living.pop(pid, None):
            child.note_end(status)
        return None


def _kill_group(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
