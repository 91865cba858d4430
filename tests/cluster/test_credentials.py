"""Each way to reach and log in to the real API server."""

import asyncio
import base64
import contextlib
import json
import socket
import socketserver
import sys
import threading
from urllib.parse import urlsplit

import pytest
import yaml
from aiohttp import web

from kwokfast.kube.auth import client_library
from kwokfast.kube.auth.credentials import find_credentials
from kwokfast.kube.client import Client
from kwokfast.kube.endpoint import Endpoint
from kwokfast.kube.errors import ApiError
from kwokfast.kube.pacing import patiently
from tests.support.proxy import Proxy
from tests.support.waiting import eventually
from tests.support.world import cli, logged

READ = {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list", "watch"]}
WRITE = {"apiGroups": [""], "resources": ["nodes/status"], "verbs": ["patch"]}


def direct(world, **fields):
    return {
        "server": world.api.url,
        "certificate-authority": str(world.api.pki / "ca.crt"),
    } | fields


def admin(world):
    return {
        "client-certificate": str(world.api.pki / "admin.crt"),
        "client-key": str(world.api.pki / "admin.key"),
    }


async def whoami(client):
    path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    review = await client.call("POST", path, "selfsubjectreviews", {})
    return review["status"]["userInfo"]["username"].rpartition(":")[2]


def with_client(kubeconfig, scenario=whoami, environ=None):
    async def main():
        client = Client(await find_credentials(str(kubeconfig), "", "", environ or {}))
        with contextlib.closing(client):
            async with asyncio.timeout(45):
                return await scenario(client)

    return asyncio.run(main())


def plugin(world, **fields):
    """An exec plugin that prints whatever `status.json` holds, and keeps what it was told."""
    script = world.write(
        "plugin.py",
        "import json, os, sys\n"
        "os.chdir(sys.argv[1])\n"
        "open('info.json', 'w').write(os.environ['KUBERNETES_EXEC_INFO'])\n"
        "sys.stderr.write('noise' * 100_000)\n"
        "print(json.dumps({'status': json.load(open(os.environ['STATUS']))}))",
    )
    config = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": [str(script), str(world.folder)],
    }
    return {"exec": config | {"env": [{"name": "STATUS", "value": "status.json"}]} | fields}


def test_a_missing_permission_is_named_with_its_remedy_and_retried(world):
    token = world.token("reader", READ)
    world.add_node()
    world.add_pod()
    controller = world.start(
        "--images-only", kubeconfig=world.kubeconfig(direct(world), {"token": token})
    )
    eventually(
        lambda: any(
            "patch on nodes/status" in each["remedy"]
            for each in logged(controller, "denies permission")
        )
    )
    world.api.merge(
        f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{world.id}-reader",
        {"rules": [READ, WRITE]},
    )
    world.await_tags("r.io/app:1")
    assert token not in json.dumps(controller.logs())


def test_a_token_file_is_read_again_after_a_401(world):
    path = world.write("token", "expired\n")
    kubeconfig = world.kubeconfig(direct(world), {"tokenFile": "token"})
    controller = world.start("--images-only", kubeconfig=kubeconfig, wait=False)
    eventually(lambda: logged(controller, "rejects the credentials"))
    path.write_text(world.token("rotated", READ, WRITE) + "\n")
    world.barrier()


def test_an_exec_plugins_token_is_refreshed_before_it_expires(world):
    world.write(
        "status.json",
        {"token": world.token("first"), "expirationTimestamp": "2020-01-01T00:00:00Z"},
    )

    async def scenario(client):
        assert await whoami(client) == "first"
        world.write("status.json", {"token": world.token("second")})
        while await whoami(client) != "second":
            await asyncio.sleep(0.05)

    with_client(world.kubeconfig(direct(world), plugin(world, provideClusterInfo=True)), scenario)
    told = json.loads((world.folder / "info.json").read_text())["spec"]["cluster"]
    assert told["server"] == world.api.url
    assert (
        base64.b64decode(told["certificate-authority-data"])
        == (world.api.pki / "ca.crt").read_bytes()
    )


def test_an_exec_plugin_may_give_a_certificate(world):
    certificate, key = ((world.api.pki / name).read_text() for name in ("admin.crt", "admin.key"))
    world.write("status.json", {"clientCertificateData": certificate, "clientKeyData": key})
    assert with_client(world.kubeconfig(direct(world), plugin(world))) == "admin"


def test_in_cluster_credentials_rotate(world, monkeypatch):
    monkeypatch.setattr(client_library, "SERVICE_ACCOUNT", world.folder)
    world.write("ca.crt", (world.api.pki / "ca.crt").read_text())
    world.write("token", "expired")
    environ = {
        "KUBECONFIG": "/nonexistent",
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(urlsplit(world.api.url).port),
    }

    async def scenario(client):
        with pytest.raises(ApiError, match="rejects the credentials"):
            await whoami(client)
        world.write("token", world.token("pod"))
        return await patiently(lambda: whoami(client))

    assert with_client("", scenario, environ) == "pod"


def test_tls_server_name_is_what_gets_verified(world):
    assert (
        with_client(
            world.kubeconfig(direct(world, **{"tls-server-name": "localhost"}), admin(world))
        )
        == "admin"
    )
    with pytest.raises(ApiError, match="tls-server-name"):
        with_client(
            world.kubeconfig(direct(world, **{"tls-server-name": "wrong.invalid"}), admin(world))
        )


def test_an_unknown_ca_is_refused_unless_verification_is_off(world):
    with pytest.raises(ApiError, match="certificate-authority"):
        with_client(world.kubeconfig({"server": world.api.url}, admin(world)))
    assert (
        with_client(
            world.kubeconfig(
                {"server": world.api.url, "insecure-skip-tls-verify": True}, admin(world)
            )
        )
        == "admin"
    )


def test_impersonation(world):
    assert with_client(world.kubeconfig(direct(world), admin(world) | {"as": "alice"})) == "alice"


class Tunnel(socketserver.BaseRequestHandler):
    """Speaks CONNECT or SOCKS5, and leads only to the test's API server."""

    def handle(self):
        client, greeting = self.request, self.request.recv(4096)
        if greeting.startswith(b"CONNECT"):
            self.server.seen.append(base64.b64decode(greeting.split(b"Basic ")[1].split()[0]))
            client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            client.sendall(b"\x05\x02")
            self.server.seen.append(client.recv(4096)[2:].replace(b"\x04", b":"))
            client.sendall(b"\x01\x00")
            client.recv(4096)
            client.sendall(b"\x05\x00\x00\x01" + bytes(6))
        with socket.create_connection(("127.0.0.1", self.server.target)) as upstream:
            threading.Thread(target=self.pump, args=(upstream, client), daemon=True).start()
            self.pump(client, upstream)

    @staticmethod
    def pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_proxy_url(world, scheme):
    server = world.cleanup.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel))
    server.seen, server.target, server.daemon_threads = [], urlsplit(world.api.url).port, True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    world.cleanup.callback(server.shutdown)
    proxy = f"{scheme}://me:p%40ss@127.0.0.1:{server.server_address[1]}"
    controller = world.start(
        "--images-only",
        kubeconfig=world.kubeconfig(direct(world, **{"proxy-url": proxy}), admin(world)),
    )
    world.barrier()
    assert set(server.seen) == {b"me:p@ss"}
    assert "p%40ss" not in json.dumps(controller.logs())


def test_a_token_renewed_in_the_kubeconfig_is_used_but_not_another_clusters(world):
    first, second = world.token("first", READ), world.token("second", READ)
    file = world.kubeconfig(direct(world), {"token": first})

    async def scenario(client):
        async def after(text):
            file.write_text(text)
            await client.credentials.load()
            return await whoami(client)

        original = file.read_text()
        moved = original.replace(first, "theirs").replace(world.api.url, "https://127.0.0.1:1")
        return [
            await after(text)
            for text in (original.replace(first, second), moved, "{half", original)
        ]

    assert with_client(file, scenario) == ["second", "second", "second", "first"]


def test_a_running_controller_recovers_with_a_token_renewed_in_its_kubeconfig(world):
    file = world.kubeconfig(direct(world), {"token": "expired"})
    controller = world.start("--images-only", kubeconfig=file, wait=False)
    eventually(lambda: logged(controller, "rejects the credentials"))
    file.write_text(file.read_text().replace("expired", world.token("new", READ, WRITE)))
    world.barrier()


@pytest.mark.parametrize("elsewhere", [False, True], ids=["another path", "another port"])
def test_a_307_is_followed_by_lists_watches_and_writes(world, elsewhere):
    front = Proxy(world.api) if elsewhere else world.proxy
    if elsewhere:
        world.cleanup.callback(front.close)

    async def redirect(call, request, forward):
        if call.path.startswith("/old/"):
            location = world.proxy.url * elsewhere + request.raw_path.removeprefix("/old")
            return web.Response(status=307, headers={"Location": location})
        return None

    front.rule = redirect
    world.start(kubeconfig=world.kubeconfig({"server": f"{front.url}/old"}))
    world.barrier()
    assert any(call.is_watch and call.status == 307 for call in front.calls)


@pytest.mark.parametrize("location", ["http://127.0.0.1:1/", "ftp://127.0.0.1/", "https://[/"])
def test_a_redirect_never_takes_credentials_out_of_tls(location):
    with pytest.raises(ValueError):
        Endpoint.parse("https://127.0.0.1:6443", "", "", {}).follow(location, {})


def test_a_server_without_a_scheme_and_a_user_that_is_not_there(world):
    bare = direct(world, server=world.api.url.removeprefix("https://"))
    assert with_client(world.kubeconfig(bare, admin(world))) == "admin"
    file = world.kubeconfig({"server": world.proxy.url.removeprefix("http://")})
    file.write_text(json.dumps(json.loads(file.read_text()) | {"users": None}))
    assert with_client(file) == "admin"


def test_a_plain_server_is_reached_through_a_proxy_without_connect(world):
    proxy = world.proxy.url.replace("//", "//me:secret@")
    world.start(
        kubeconfig=world.kubeconfig({"server": "http://api.invalid:8080", "proxy-url": proxy})
    )
    world.barrier()
    sent = {
        (call.headers["Host"], call.headers["Proxy-Authorization"]) for call in world.proxy.calls
    }
    assert sent == {("api.invalid:8080", "Basic bWU6c2VjcmV0")}


def test_an_exec_plugin_is_not_run_for_a_user_who_has_a_certificate(world):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never"}
    plugin |= {"command": "touch", "args": [str(marker := world.folder / "ran")]}
    config = yaml.safe_load(world.api.kubeconfig.read_text())
    config["users"][0]["user"]["exec"] = plugin
    result = cli("scale", "nodes", 0, "--kubeconfig", world.write("both", config))
    assert (result.returncode, marker.exists()) == (0, False), result.stderr
