"""Runs a command on this host for a session, if `--allow-exec` lists it."""

import asyncio
import contextlib
import fcntl
import os
import shutil
import signal
import struct
import subprocess
import termios
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from kwokfast.config.allowances import ANY
from kwokfast.config.kinds.access import Identity, Local
from kwokfast.config.settings import Settings
from kwokfast.kubelet.server.followers import first_to_end
from kwokfast.kubelet.server.replies import HttpError, quoted
from kwokfast.kubelet.server.sessions.streams import Stream
from kwokfast.leftovers import signal_if_we_die

_CHUNK = 1 << 15
_POLL_SECONDS = 0.02


class Command(NamedTuple):
    arguments: list[str]
    local: Local


class ProcessStreams(NamedTuple):
    """The streams that a process is joined to. It has a terminal if `is_terminal`."""

    stdin: Stream | None = None
    stdout: Stream | None = None
    stderr: Stream | None = None
    resize: Stream | None = None
    is_terminal: bool = False


class _Size(msgspec.Struct, rename="pascal"):
    width: int
    height: int


def permitted(words: Sequence[str], local: Local, settings: Settings, *, is_live: bool) -> Command:
    """Whoever can write a live document is not trusted to widen what the flags allow."""
    texts = (*words, local.work_dir, *(each.value for each in local.envs))
    if not words or any("\0" in text for text in texts):
        raise HttpError(400, "there is no command to run, or it has a zero byte")
    program = shutil.which(words[0]) or words[0]
    if ANY in settings.allow_exec:
        return Command([program, *words[1:]], local)
    # A link in /bin and one in /usr/bin may be the same, where those directories are.
    listed = (each for each in settings.allow_exec if _place(each) == _place(program))
    if not program.startswith("/") or (own := next(listed, None)) is None:
        raise HttpError(403, f"{quoted(words[0])} is not among the programs of --allow-exec")
    if is_live and local.security_context != Identity():
        raise HttpError(403, f"a live document may choose a user only with --allow-exec='{ANY}'")
    for each in local.envs if is_live else ():
        if each.name not in settings.allow_exec_env:
            raise HttpError(403, f"the variable {quoted(each.name)} is not in --allow-exec-env")
    return Command([own, *words[1:]], local)


async def run_process(command: Command, ends: ProcessStreams) -> int:
    """Return its exit code, or raise OSError if it cannot start. No process outlives this."""
    with contextlib.ExitStack() as stack:

        def ours(descriptor: int) -> "_Pipe":
            return stack.enter_context(contextlib.closing(_Pipe(descriptor)))

        with contextlib.ExitStack() as theirs:
            if ends.is_terminal:
                master, slave = os.openpty()
                theirs.callback(os.close, slave)
                feed = ours(master)
                outputs = [(ours(os.dup(master)), ends.stdout)]
                standard = [slave] * 3
            else:
                pipes = [os.pipe() for _ in range(3)]
                standard = [pipes[0][0], pipes[1][1], pipes[2][1]]
                for descriptor in standard:
                    theirs.callback(os.close, descriptor)
                feed = ours(pipes[0][1])
                outputs = [(ours(pipes[1][0]), ends.stdout), (ours(pipes[2][0]), ends.stderr)]
            process = _start(command, standard, ends.is_terminal)
        try:
            with signal_if_we_die("KILL", -process.pid):
                copies = asyncio.gather(*(_copy_out(*each) for each in outputs))
                await first_to_end(_until_exit(process, copies), _feed(feed, ends))
        finally:
            _end_group(process)
            await asyncio.to_thread(process.wait)
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _place(program: str) -> tuple[str, str]:
    directory, name = os.path.split(program)
    return os.path.realpath(directory), name


def _start(command: Command, standard: list[int], is_terminal: bool) -> subprocess.Popen[bytes]:
    local, identity = command.local, command.local.security_context
    # Our own variables may hold credentials.
    inherited = {"PATH": os.environ.get("PATH", os.defpath)} | (
        {"TERM": "xterm"} if is_terminal else {}
    )
    return subprocess.Popen(
        command.arguments,
        stdin=standard[0],
        stdout=standard[1],
        stderr=standard[2],
        cwd=local.work_dir or None,
        env=inherited | {each.name: each.value for each in local.envs},
        user=identity.run_as_user,
        group=identity.run_as_group,
        extra_groups=[] if identity != Identity() and os.geteuid() == 0 else None,
        start_new_session=True,
        preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if is_terminal else None,
    )


async def _until_exit(
    process: subprocess.Popen[bytes], copies: "asyncio.Future[list[None]]"
) -> None:
    """It is not reaped here, so that its id cannot go to another before its group is ended."""

    async def end_its_children() -> None:
        while not _has_exited(process):
            await asyncio.sleep(_POLL_SECONDS)
        _end_group(process)

    await first_to_end(asyncio.gather(end_its_children(), copies))


def _has_exited(process: subprocess.Popen[bytes]) -> bool:
    return bool(os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))


def _end_group(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


async def _feed(end: "_Pipe", ends: ProcessStreams) -> None:
    """This never returns, as a process may go on without input."""

    async def copy_in() -> None:
        with contextlib.suppress(OSError):
            while ends.stdin and (data := await ends.stdin.read()):
                await end.write(data)
        if not ends.is_terminal:
            end.close()
        while ends.stdin and await ends.stdin.read():
            pass

    async def resize(stream: Stream) -> None:
        while data := await stream.read():
            with contextlib.suppress(ValueError, struct.error, OSError):
                size = msgspec.json.decode(data[data.rfind(b"{") :], type=_Size)
                packed = struct.pack("4H", size.height, size.width, 0, 0)
                fcntl.ioctl(end.descriptor, termios.TIOCSWINSZ, packed)

    await asyncio.gather(
        copy_in(), *([resize(ends.resize)] if ends.resize else []), asyncio.Future()
    )


async def _copy_out(end: "_Pipe", stream: Stream | None) -> None:
    while data := await end.read():
        if stream:
            await stream.write(data)


class _Pipe:
    """Our end of a pipe or a terminal."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self._loop = descriptor, asyncio.get_running_loop()
        os.set_blocking(descriptor, False)

    async def read(self) -> bytes:
        await self._until(self._loop.add_reader, self._loop.remove_reader)
        try:
            return os.read(self.descriptor, _CHUNK)
        except BlockingIOError:
            return await self.read()
        except OSError:  # which is how a terminal ends
            return b""

    async def write(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self.descriptor, data) :]
            except BlockingIOError:
                await self._until(self._loop.add_writer, self._loop.remove_writer)

    def close(self) -> None:
        if self.descriptor >= 0:
            self._loop.remove_reader(self.descriptor)
            self._loop.remove_writer(self.descriptor)
            os.close(self.descriptor)
            self.descriptor = -1

    async def _until(self, add: Callable[..., None], remove: Callable[[int], object]) -> None:
        ready = asyncio.Event()
        add(self.descriptor, ready.set)
        try:
            await ready.wait()
        finally:
            if self.descriptor >= 0:
                remove(self.descriptor)
