"""Who may use the kubelet's port."""

import socket

import pytest

from kwokfast.embedded.pki import write_pki
from tests.support.port import GuardedPort, Running, document
from tests.support.waiting import eventually
from tests.support.world import fetch, kubectl, logged

ANY_EXEC = document("ClusterExec", execs=[{"local": {}}])
TOKENS = "--authentication-token-webhook"


def may(verb, subresource):
    return {"apiGroups": [""], "resources": [f"nodes/{subresource}"], "verbs": [verb]}


def routes(world):
    return {
        "usage": f"/metrics/nodes/{world.name('a')}/metrics/resource",
        "stats": f"/stats/nodes/{world.name('a')}/stats/summary",
        "log": f"/containerLogs/{world.id}/p/c0",
        "exec": f"/exec/{world.id}/p/c0?command=true&output=1",
    }


def statuses(port, **caller):
    return {name: port.get(path, **caller)[0] for name, path in routes(port.world).items()}


def test_open_routes_stay_open_and_a_session_needs_a_known_caller(world):
    port = GuardedPort(world, "--allow-exec=true", documents=[ANY_EXEC])
    assert statuses(port) == {"usage": 200, "stats": 200, "log": 200, "exec": 401}
    assert fetch(f"http://127.0.0.1:{port.number}{routes(world)['exec']}")[0] == 401
    # Past the guard, a request that is no upgrade is a bad one.
    assert statuses(port, certificate=port.admin)["exec"] == 400
    assert statuses(port, token=world.token("all", may("*", "*")))["exec"] == 401


def test_tokens_are_reviewed_and_rbac_says_what_each_may_do(world):
    flags = (TOKENS, "--anonymous-auth=false", "--allow-exec=true")
    port = GuardedPort(world, *flags, documents=[ANY_EXEC])
    tokens = {
        "scraper": world.token("scraper", may("get", "metrics")),
        "reader": world.token("reader", may("get", "proxy"), may("get", "stats")),
        "runner": world.token("runner", may("create", "proxy")),
    }
    for name in tokens:
        who = f"--as=system:serviceaccount:{world.id}:{name}"
        eventually(lambda who=who: "nodes/" in kubectl(world, "auth", "can-i", "--list", who))
    assert {name: list(statuses(port, token=it).values()) for name, it in tokens.items()} == {
        "scraper": [200, 403, 403, 403],
        "reader": [403, 200, 200, 403],
        "runner": [403, 403, 403, 400],
    }
    assert set(statuses(port).values()) == set(statuses(port, token="made-up").values()) == {401}
    assert port.get("/healthz")[0] == 200 and port.get("/metrics")[0] == 401
    assert "Started container c0" in kubectl(world, "logs", "p")

    def reviews():
        return sum(call.path.endswith("reviews") for call in world.proxy.calls)

    before = reviews()
    assert port.get(routes(world)["usage"], token=tokens["scraper"])[0] == 200
    assert reviews() == before
    assert not any(token in str(port.controller.logs()) for token in tokens.values())


def test_a_token_counts_only_over_tls(world):
    port = GuardedPort(world, TOKENS, "--authorization-mode=AlwaysAllow", "--anonymous-auth=false")
    token, path = world.token("any", may("get", "log")), routes(world)["log"]
    assert port.get(path, token=token)[0] == 200
    assert port.get(path, token=token, is_plain=True)[0] == 401


def test_a_certificate_of_another_ca_gets_nothing_but_the_open_routes(world, tmp_path):
    port = GuardedPort(world, "--allow-exec=true", documents=[ANY_EXEC])
    write_pki(tmp_path / "other")
    stranger = {"certificate": tmp_path / "other/admin", "source": "127.0.0.2"}
    with pytest.raises(OSError):
        port.get("/healthz", **stranger)
    eventually(lambda: logged(port.controller, "refused a client certificate"))
    assert statuses(port, **stranger) == {"usage": 200, "stats": 200, "log": 200, "exec": 401}
    assert kubectl(world, "exec", "p", "--", "true") == ""


def test_anonymous_followers_cannot_shut_an_administrator_out(world):
    port = GuardedPort(world, "--allow-exec=true", documents=[ANY_EXEC])

    def follow():
        caller = world.cleanup.enter_context(socket.create_connection(("127.0.0.1", port.number)))
        caller.sendall(
            f"GET {routes(world)['log']}?follow=true HTTP/1.1\r\nHost: a\r\n\r\n".encode()
        )
        return int(caller.recv(12).split()[1])

    assert [follow() for _ in range(129)] == [200] * 128 + [429]
    assert kubectl(world, "exec", "p", "--", "true") == ""
    Running(world, "logs", "-f", "p").await_text("Started container c0")
