import asyncio
import contextlib
import http.server
import json
import os
import ssl
import threading
import time
from urllib.parse import unquote

import pytest

import kwokfast
from kwokfast.catalog.registry.credentials import Keychain, Login, docker_config
from kwokfast.catalog.registry.platforms import parse_platform, preference


def login(registry, host=None):
    return {"auths": {host or registry.host: {"auth": registry.auth}}}


@contextlib.contextmanager
def scripted(answer, pki=None):
    """For what the real registry cannot be made to do. `answer` returns status, headers and body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            self.at = time.monotonic()
            server.seen.append(self)
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in headers.items() if isinstance(headers, dict) else headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.host = [], f"127.0.0.1:{server.server_port}"
        server.handle_error = lambda *arguments: None
        if pki:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(pki / "server.crt", pki / "server.key")
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def relay(registry, request):
    response = registry.send(
        "GET", request.path.partition("?")[0], Accept=request.headers["Accept"]
    )
    return response.status, {}, response.data


def test_sizes_layers_and_a_catalog_that_the_index_reads(registry, resolve, tmp_path):
    image = f"{registry.host}/team/app:v1"
    assert resolve(image, "-o", "out.yaml", config=login(registry)).returncode == 0
    index = kwokfast.ImageIndex(catalogs=[tmp_path / "out.yaml"])
    index.set_node("n")
    index.set_pod("p", "n", [image])
    names = [f"{registry.host}/team/app@{registry.app['digest']}", image]
    assert index.images("n") == [{"names": names, "sizeBytes": 1000 + 3 + 2 + registry.app["size"]}]
    assert [
        layer["sizeBytes"]
        for layer in resolve(names[0], config=login(registry)).images[0]["layers"]
    ] == [1000, 3]


def test_a_multi_platform_index_gives_its_own_digest_and_one_platforms_size(registry, resolve):
    manifests = [
        registry.push_image("multi", architecture.encode() * size)
        | {"platform": {"os": "linux", "architecture": architecture}}
        for architecture, size in (("arm64", 1), ("amd64", 2))
    ]
    media_type = "application/vnd.oci.image.index.v1+json"
    index = registry.push(
        "multi",
        media_type,
        json.dumps({"schemaVersion": 2, "mediaType": media_type, "manifests": manifests}).encode(),
        "latest",
    )
    for flags, size in (((), 10), (("--platform=linux/arm64",), 5)):
        (image,) = resolve(f"{registry.host}/multi", *flags, config=login(registry)).images
        assert (image["names"][0].partition("@")[2], image["layers"][0]["sizeBytes"]) == (
            index["digest"],
            size,
        )
        assert image["sizeBytes"] == index["size"] + manifests[not flags]["size"] + 2 + size
    assert (
        "linux/amd64, linux/arm64"
        in resolve(
            f"{registry.host}/multi", "--platform=linux/s390x", config=login(registry)
        ).stderr
    )


def test_what_cannot_be_resolved_is_named_and_the_rest_written(registry, resolve, tmp_path):
    containers = [{"image": f"{registry.host}/team/app:{tag}"} for tag in ("v1", "gone")]
    spec = {
        "containers": containers,
        "initContainers": [{"image": "BAD"}],
        "volumes": [{"image": {"reference": "127.0.0.1:1/x"}}],
    }
    (tmp_path / "job.yaml").write_text(
        json.dumps(
            {"kind": "CronJob", "spec": {"jobTemplate": {"spec": {"template": {"spec": spec}}}}}
        )
    )
    result = resolve("-f", "job.yaml", config=login(registry))
    assert (result.returncode, len(result.images)) == (1, 1)
    for line, cause in zip(
        result.stderr.splitlines(),
        ("404: not found", "lowercase", "cannot reach 127.0.0.1:1"),
        strict=True,
    ):
        assert cause in line


def test_each_source_of_credentials(registry, resolve, tmp_path):
    image = f"{registry.host}/team/app:v1"
    wrong = {"auths": {registry.host: {"username": "me", "password": "s3cr3t-wrong"}}}
    for name, script in {
        "good": f"read host; echo \"$1 $host\" >> asked; echo '{json.dumps({'Username': 'me', 'Secret': registry.password})}'",
        "empty": "echo credentials not found; exit 1",
        "broken": "echo s3cr3t; exit 3",
    }.items():
        (tmp_path / f"docker-credential-{name}").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / f"docker-credential-{name}").chmod(0o755)
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert "docker login" in resolve(image, config=wrong).stderr
    assert resolve(image, config=login(registry, f"https://{registry.host}/v1/")).returncode == 0
    assert resolve(image, f"{image}x", config=wrong | {"credsStore": "good"}, **path).images
    assert (tmp_path / "asked").read_text() == f"get {registry.host}\n"
    assert (
        resolve(
            image, config={"credsStore": "broken", "credHelpers": {registry.host: "good"}}, **path
        ).returncode
        == 0
    )
    assert (
        "docker-credential-broken exited 3"
        in resolve(image, config={"credsStore": "broken"}, **path).stderr
    )
    assert "401" in resolve(image, config={"credsStore": "empty"}, **path).stderr
    (tmp_path / ".dockercfg").write_text(json.dumps(login(registry)["auths"]))
    assert resolve(image).returncode == 0


@pytest.mark.parametrize("identity", [False, True])
def test_token_auth_over_tls(registry, resolve, pki, identity):
    def answer(request):
        if request.path.startswith("/token"):
            proven = (
                "refresh_token=s3cr3t-id" in request.body
                if identity
                else request.headers["Authorization"] == f"Basic {registry.auth}"
            )
            return (
                (200, {}, b'{"access_token": "s3cr3t-token"}')
                if proven and "team/app:pull" in unquote(request.path + request.body)
                else (401, {}, b"")
            )
        if request.headers["Authorization"] == "Bearer s3cr3t-token":
            return relay(registry, request)
        return (
            401,
            {"WWW-Authenticate": f'Bearer realm="https://{front.host}/token",service="test"'},
            b"",
        )

    with scripted(answer, pki) as front:
        config = (
            {"auths": {front.host: {"identitytoken": "s3cr3t-id"}}}
            if identity
            else login(registry, front.host)
        )
        assert "--ca-file" in resolve(f"{front.host}/team/app:v1", config=config).stderr
        assert (
            resolve(
                f"{front.host}/team/app:v1", "--ca-file", pki / "ca.crt", config=config
            ).returncode
            == 0
        )


def test_a_redirect_gets_no_credentials_and_a_429_its_wait(registry, resolve, pki):
    def answer(request):
        if not request.headers["Authorization"]:
            return 401, {"WWW-Authenticate": "Basic"}, b""
        if len(front.seen) == 2:
            return 429, {"Retry-After": "1"}, b""
        return 307, {"Location": f"https://{elsewhere.host}{request.path}?signature=s3cr3t"}, b""

    with (
        scripted(lambda request: relay(registry, request), pki) as elsewhere,
        scripted(answer, pki) as front,
    ):
        assert (
            resolve(
                f"{front.host}/team/app:v1",
                "--ca-file",
                pki / "ca.crt",
                config=login(registry, front.host),
            ).returncode
            == 0
        )
    assert [request.headers["Authorization"] for request in elsewhere.seen] == [None]
    assert front.seen[2].at - front.seen[1].at >= 1


@pytest.mark.parametrize(
    ("reference", "body", "message"),
    [
        (f"@sha256:{'a' * 64}", b"{}", "does not match its digest"),
        (":1", b"<html>", "not valid"),
        (":1", b" " * (5 << 20), "limit of 4 MiB"),
    ],
    ids=["digest", "junk", "huge"],
)
def test_a_bad_manifest_is_refused_and_no_helper_runs_unasked(
    resolve, pki, reference, body, message
):
    with scripted(lambda request: (200, {}, body), pki) as server:
        assert (
            message
            in resolve(
                f"{server.host}/x{reference}",
                "--ca-file",
                pki / "ca.crt",
                config={"credsStore": "absent"},
            ).stderr
        )


@pytest.mark.parametrize(
    ("node", "offered", "chosen"),
    [
        ("linux/arm64/v8", "linux/amd64 linux/arm64", "linux/arm64"),
        ("linux/arm64", "linux/arm64/v9 linux/arm/v7 linux/aarch64/v8", "linux/aarch64/v8"),
        ("linux/arm64/v9", "linux/arm64/v8.6 linux/arm64/v8.5 linux/arm64", "linux/arm64/v8.5"),
        ("linux/arm64", "linux/arm/v6 linux/arm/v7", "linux/arm/v7"),
        ("linux/amd64", "linux/amd64/v3 linux/386 linux/amd64/v1", "linux/amd64/v1"),
        ("linux/amd64/v3", "linux/amd64 linux/amd64/v4 linux/amd64/v2", "linux/amd64/v2"),
        ("linux/arm", "linux/arm/v5 linux/arm/v8 linux/arm/v7", "linux/arm/v7"),
        ("linux/arm/v6", "linux/arm linux/arm/v5", "linux/arm/v5"),
        ("linux/ppc64le", "linux/ppc64le/power9 windows/ppc64le linux/amd64", None),
    ],
)
def test_the_platform_that_containerd_would_pull(node, offered, chosen):
    ranks = {
        each: preference(parse_platform(node), parse_platform(each)) for each in offered.split()
    }
    assert max(filter(ranks.get, ranks), key=ranks.get, default=None) == chosen


@pytest.mark.parametrize("lines", [1, 2])
def test_an_anonymous_token_for_a_mirror_with_its_own_scope_that_lists_bearer_second(
    registry, resolve, lines
):
    def answer(request):
        if request.path.startswith("/token"):
            right = "scope=repository:mirrored/team/app:pull" in unquote(request.path)
            return (200, {}, b'{"token": "anonymous"}') if right else (403, {}, b"")
        if request.headers["Authorization"] == "Bearer anonymous":
            return relay(registry, request)
        ways = [
            'Basic realm="a, Bearer b"',
            f'Bearer realm="http://{mirror.host}/token", scope="repository:mirrored/team/app:pull"',
        ]
        return (
            401,
            [("WWW-Authenticate", each) for each in (ways if lines == 2 else [", ".join(ways)])],
            b"",
        )

    def redirect(request):
        return 307, {"Location": f"http://{mirror.host}{request.path}"}, b""

    with scripted(answer) as mirror, scripted(redirect) as front:
        result = resolve(f"{front.host}/team/app:v1", config=login(registry, front.host))
    assert result.returncode == 0, result.stderr
    assert {each.headers["Authorization"] for each in (*front.seen, *mirror.seen)} == {
        None,
        "Bearer anonymous",
    }


def test_a_plain_host_without_a_port_is_tried_at_80(registry, resolve):
    """Through a proxy, because a test may not listen at port 80."""

    def forward(request):
        assert request.path.startswith("http://plain.invalid/v2/")
        request.path = request.path.removeprefix("http://plain.invalid")
        return relay(registry, request)

    with scripted(forward) as proxy:
        proxies = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://{proxy.host}") | {
            "NO_PROXY": "",
            "no_proxy": "",
        }
        assert "cannot reach" in resolve("plain.invalid/team/app:v1", **proxies).stderr
        assert resolve("plain.invalid/team/app:v1", "--plain-http=plain.invalid", **proxies).images


def test_docker_hubs_key_and_the_timed_cache(tmp_path):
    def save(password):
        (tmp_path / "config.json").write_text(
            json.dumps(
                {"auths": {"https://index.docker.io/v1/": {"username": "u", "password": password}}}
            )
        )

    async def main():
        keychain = Keychain([docker_config(tmp_path / "config.json")], lambda: now)
        now = 0
        save("old")
        assert (await keychain.login("docker.io"), await keychain.login("other.invalid")) == (
            Login("u", "old"),
            None,
        )
        save("new")
        now = 299
        assert (await keychain.login("docker.io")).password == "old"
        now = 300
        assert (await keychain.login("docker.io")).password == "new"

    asyncio.run(main())
