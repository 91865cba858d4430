"""Exec, attach, port-forward and log files, through the real API server and kubectl."""

import asyncio
import fcntl
import json
import os
import random
import socket
import socketserver
import struct
import subprocess
import termios
import threading
from pathlib import Path
from urllib.parse import urlencode

import aiohttp
import pytest

from tests.support.port import KWOK, GuardedPort, Running, document, forward, install_crds, tls
from tests.support.waiting import eventually
from tests.support.world import fetch, kill, kubectl, kubectl_command, logged

ANY_EXEC = document("ClusterExec", execs=[{"local": {}}])
STAMP = "2027-01-01T00:00:0{}.5Z"


def run(world, *arguments, data=None, websockets="true"):
    env = os.environ | {"KUBECTL_REMOTE_COMMAND_WEBSOCKETS": websockets}
    command = kubectl_command(world, *arguments)
    result = subprocess.run(command, input=data or b"", capture_output=True, env=env, timeout=90)
    return result.returncode, result.stdout, result.stderr


def has_ended(command_line):
    try:
        return not command_line.read_bytes()
    except OSError:
        return True


def append(path, text):
    with path.open("a") as file:
        file.write(text)


@pytest.fixture
def echo_port():
    class Echo(socketserver.BaseRequestHandler):
        def handle(self):
            while data := self.request.recv(1 << 16):
                self.request.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def echoed(port, data):
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        threading.Thread(target=connection.sendall, args=(data,), daemon=True).start()
        with connection.makefile("rb") as reader:
            return reader.read(len(data))


def test_documents_do_nothing_until_a_flag_allows_them(world, tmp_path):
    (secret := tmp_path / "secret").write_text("of this host\n")
    documents = [
        ANY_EXEC,
        document("ClusterLogs", logs=[{"logsFile": str(secret)}]),
        document("ClusterAttach", attaches=[{"logsFile": str(secret)}]),
        document("ClusterPortForward", forwards=[{"command": ["cat"]}]),
    ]
    port = GuardedPort(world, documents=documents)
    assert "--allow-exec" in kubectl(world, "exec", "p", "--", "true", fails=True)
    assert "--allow-log-files" in kubectl(world, "attach", "p", fails=True)
    assert "--allow-port-forward" in kubectl(world, "port-forward", "p", ":80", fails=True)
    assert "of this host" not in kubectl(world, "logs", "p")
    assert str(port.controller.logs()).count("--allow-") == 4


def test_exec_has_the_streams_the_exit_code_and_only_the_documents_variables(world, tmp_path):
    local = {"workDir": str(tmp_path), "envs": [{"name": "GREETING", "value": "a b; $c"}]}
    own = document("Exec", "p", world.id, execs=[{"containers": ["c0"], "local": local}])
    port = GuardedPort(world, "--allow-exec=sh,cat,env", documents=[ANY_EXEC, own])
    data = random.Random(1).randbytes(3 << 20)
    for websockets in ("true", "false"):
        script = 'echo "$GREETING"; pwd >&2; exit 7'
        code, out, errors = run(world, "exec", "p", "--", "sh", "-c", script, websockets=websockets)
        assert (code, out) == (7, b"a b; $c\n") and errors.startswith(f"{tmp_path}\n".encode())
        assert (
            run(world, "exec", "-i", "p", "--", "cat", data=data, websockets=websockets)[1] == data
        )
    names = {
        line.partition("=")[0] for line in kubectl(world, "exec", "p", "--", "env").splitlines()
    }
    assert names == {"PATH", "GREETING"}
    (tmp_path / "sh").symlink_to("/bin/ls")
    for program in ("ls", tmp_path / "sh", "./sh"):
        assert "not among the programs" in kubectl(world, "exec", "p", "--", program, fails=True)
    assert {each["user"] for each in logged(port.controller, "a session")} == {"admin"}


def test_exec_with_a_terminal_has_its_size(world):
    GuardedPort(world, "--allow-exec=sh", documents=[ANY_EXEC])
    ours, theirs = os.openpty()
    for descriptor in (ours, theirs):
        world.cleanup.callback(os.close, descriptor)
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 33, 111, 0, 0))
    script = 'until [ "$(stty size)" = "33 111" ]; do :; done; read word; exit "$word"'
    command = kubectl_command(world, "exec", "-it", "p", "--", "sh", "-c", script)
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        world.cleanup.callback(process.kill)
        eventually(lambda: not termios.tcgetattr(theirs)[3] & termios.ICANON)
        os.write(ours, b"5\n")
        assert process.wait(45) == 5


@pytest.mark.parametrize("ending", ["kubectl", "pod", "kwokfast", "kill -9"])
def test_no_process_outlives_its_session(world, ending):
    port = GuardedPort(world, "--allow-exec=sh", documents=[ANY_EXEC])
    session = Running(world, "exec", "p", "--", "sh", "-c", "sleep 600 & echo $! started; wait")
    child = Path("/proc", session.await_text("started").split()[0], "cmdline")
    assert child.exists()
    {
        "kubectl": session.process.kill,
        "pod": lambda: world.remove_pod("p"),
        "kwokfast": port.controller.__exit__,
        "kill -9": lambda: kill(port.controller),
    }[ending]()
    eventually(lambda: has_ended(child))
    session.process.wait(45)


def test_a_session_that_stalls_either_way_is_dropped_with_its_command(world, tmp_path):
    port = GuardedPort(world, "--allow-exec=sh", documents=[ANY_EXEC])

    def script(name, command):
        return f"echo $$ > {tmp_path}/{name}; exec {command}"

    def command_of(name):
        pid = eventually(lambda: (tmp_path / name).exists() and (tmp_path / name).read_text())
        return Path("/proc", pid.strip(), "cmdline")

    # Over SPDY, kubectl never has its output read, or floods a command that takes no input.
    Running(world, "exec", "p", "--", "sh", "-c", script("loud", "yes"))
    with Path("/dev/zero").open() as zeros:
        Running(
            world, "exec", "-i", "p", "--", "sh", "-c", script("deaf", "sleep 600"), stdin=zeros
        )
    words = [("command", each) for each in ("sh", "-c", script("websocket", "yes"))]
    request = (
        f"GET /exec/{world.id}/p/c0?output=1&{urlencode(words)} HTTP/1.1\r\nHost: a\r\n"
        "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    )
    with tls(port.admin).wrap_socket(
        socket.create_connection(("127.0.0.1", port.number))
    ) as caller:
        caller.sendall(request.encode())
        commands = list(map(command_of, ("loud", "deaf", "websocket")))
        eventually(lambda: all(map(has_ended, commands)))


def test_a_client_of_websockets_can_exec_and_forward(world, echo_port):
    target = {"address": "127.0.0.1", "port": echo_port}
    documents = [ANY_EXEC, document("ClusterPortForward", forwards=[{"target": target}])]
    GuardedPort(world, "--allow-exec=sh", "--allow-port-forward=127.0.0.1:*", documents=documents)

    async def talk(path, first, frames):
        url = f"{world.api.url}{world.pods}/p/{path}"
        async with (
            aiohttp.ClientSession() as client,
            client.ws_connect(url, protocols=["v4.channel.k8s.io"], ssl=world.api.tls) as link,
        ):
            await link.send_bytes(first)
            return [await link.receive_bytes(timeout=30) for _ in range(frames)]

    command = "command=sh&command=-c&command=read a; echo $a$a; exit 3".replace(";", "%3B")
    *output, end = asyncio.run(talk(f"exec?stdin=1&stdout=1&{command}", b"\0hi\n", 3))
    assert output == [b"\1", b"\1hihi\n"]
    assert json.loads(end[1:])["details"]["causes"] == [{"reason": "ExitCode", "message": "3"}]
    frames = asyncio.run(talk("portforward?ports=80", b"\0ping", 3))
    assert frames == [b"\0P\0", b"\1P\0", b"\0ping"]


def test_a_log_file_is_served_with_kubectls_options_and_followed(world, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    lines = ["stdout F one", "stderr P tw", "stderr F o", "stdout F three"]
    now, old = logs / "now.log", logs / "old.log"
    now.write_text("".join(f"{STAMP.format(n)} {line}\n" for n, line in enumerate(lines)))
    old.write_text(json.dumps({"log": "before\n", "stream": "stdout", "time": STAMP.format(0)}))
    entry = {"logsFile": str(now), "previousLogsFile": str(old)}
    documents = [document("ClusterLogs", selector={"matchNames": ["p"]}, logs=[entry])]
    port = GuardedPort(world, f"--allow-log-files={logs}", documents=documents)
    for options, expected in {
        (): "one\ntwo\nthree\n",
        ("--tail=1", "--timestamps"): f"{STAMP.format(3)} three\n",
        (f"--since-time={STAMP.format(3).replace('.5', '')}",): "three\n",
        ("--limit-bytes=5",): "one\nt",
        ("--previous",): "before\n",
    }.items():
        assert kubectl(world, "logs", "p", *options) == expected
    assert port.get(f"/containerLogs/{world.id}/p/c0")[0] == 401
    world.await_phase(world.add_pod(name="other"))
    assert "Started container c0" in kubectl(world, "logs", "other")

    following = Running(world, "logs", "-f", "--tail=1", "p")
    following.await_text("three\n")
    append(now, "plain text\n")
    assert following.await_text("plain") == "three\nplain text\n"
    world.remove_pod("p")
    assert following.process.wait(45) == 0


def test_attach_shows_what_is_added_to_the_file(world, tmp_path):
    (log := tmp_path / "attach.log").write_text("earlier\n")
    documents = [document("Attach", "p", world.id, attaches=[{"logsFile": str(log)}])]
    GuardedPort(world, f"--allow-log-files={tmp_path}", documents=documents)
    attached = Running(world, "attach", "-q", "p")
    eventually(lambda: append(log, f"{STAMP.format(0)} stdout F tick\n") or attached.output())
    append(log, f"{STAMP.format(1)} stderr F last\n")
    assert set(attached.await_text("last\n").split()) == {"tick", "last"}


def test_port_forward_reaches_a_listed_target_or_command_and_no_other(world, echo_port):
    def to(port, number):
        return {"ports": [port], "target": {"address": "127.0.0.1", "port": number}}

    with socket.create_server(("127.0.0.1", 0)) as unlisted:
        forwards = [to(80, echo_port), to(81, unlisted.getsockname()[1]), {"command": ["cat"]}]
        flags = (f"--allow-port-forward=127.0.0.1:{echo_port}", "--allow-exec=cat")
        GuardedPort(world, *flags, documents=[document("ClusterPortForward", forwards=forwards)])
        for port in (80, 82):
            _, local = forward(world, "p", port)
            for size in (5, 2 << 20):
                data = random.Random(size).randbytes(size)
                assert echoed(local, data) == data
        refused, local = forward(world, "p", 81)
        assert fetch(f"http://127.0.0.1:{local}")[0] == 0
        refused.await_text("outside --allow-port-forward")
        unlisted.setblocking(False)
        with pytest.raises(BlockingIOError):
            unlisted.accept()


def test_live_documents_stay_within_the_flags(world, tmp_path):
    install_crds(world)
    (logs := tmp_path / "logs").mkdir()
    (secret := tmp_path / "secret").write_text("of this host\n")
    (logs / "link").symlink_to(secret)
    (logs / "own").write_text("allowed\n")
    os.mkfifo(logs / "pipe")
    flags = ("--allow-exec=env", "--allow-exec-env=MINE", f"--allow-log-files={logs}")
    port = GuardedPort(world, "--enable-crds=Logs,ClusterExec", *flags)

    def answers(path, spec, arguments, text):
        world.api.merge(path, {"spec": spec})
        eventually(lambda: text.encode() in b"".join(run(world, *arguments)[1:]))

    own = f"{KWOK}/namespaces/{world.id}/logs"
    world.api.create(own, document("Logs", "p", world.id))
    for file, text in (
        (logs / "link", "outside --allow-log-files"),
        (logs / "own", "allowed"),
        (logs / "../secret", "outside --allow-log-files"),
        (logs / "pipe", "not a regular file"),
    ):
        answers(f"{own}/p", {"logs": [{"logsFile": str(file)}]}, ["logs", "p"], text)
    world.api.delete(f"{own}/p")
    eventually(lambda: b"Started container" in run(world, "logs", "p")[1])

    world.api.create(execs := f"{KWOK}/clusterexecs", document("ClusterExec"))
    for local, text in (
        ({"envs": [{"name": "MINE", "value": "1"}]}, "MINE=1"),
        ({"envs": [{"name": "OTHER", "value": "1"}]}, "not in --allow-exec-env"),
        ({"securityContext": {"runAsUser": 12345}}, "may choose a user only"),
    ):
        answers(f"{execs}/all", {"execs": [{"local": local}]}, ["exec", "p", "--", "env"], text)
    world.api.merge(f"{execs}/all", {"spec": {"exces": []}})
    eventually(lambda: "exces" in str(port.controller.logs()))
