"""Who may use the kubelet's port."""

import json
import socket

from cryptography import x509

from kwokfast.cluster.store.pki import write_pki
from kwokfast.kube.auth.certificates import issue, server_extensions
from tests.support.port import GuardedPort, Running, document, tls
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
    # Both call from one host, as an API server does for its aggregator and for its sessions.
    stranger = {"certificate": tmp_path / "other/admin", "source": "127.0.0.2"}
    assert statuses(port, **stranger) == {"usage": 200, "stats": 200, "log": 200, "exec": 401}
    eventually(lambda: logged(port.controller, "counts as anonymous"))
    assert statuses(port, certificate=port.admin, source="127.0.0.2")["exec"] == 400
    assert kubectl(world, "exec", "p", "--", "true") == ""


def test_an_intermediate_ca_vouches_for_its_own_callers_and_for_no_others(world, tmp_path):
    def saved(name, issued, *chain):
        pem = b"".join(each.certificate_pem for each in (issued, *chain))
        (tmp_path / f"{name}.crt").write_bytes(pem)
        (tmp_path / f"{name}.key").write_bytes(issued.key_pem)
        return tmp_path / name

    is_ca = [x509.BasicConstraints(True, None)]
    root = issue("root", None, is_ca)
    ours, sibling = issue("cluster", root, is_ca), issue("sibling", root, is_ca)
    flags = f"--client-ca-file={saved('ca', ours)}.crt", "--allow-exec=true"
    port = GuardedPort(world, *flags, documents=[ANY_EXEC])
    leaf = issue("leaf", ours, [])
    callers = {
        saved("own", leaf): 400,
        saved("own-with-chain", leaf, ours, root): 400,
        saved("of-a-sibling", issue("a", sibling, []), sibling, root): 401,
        saved("of-a-namesake", issue("a", issue("cluster", None, is_ca), [])): 401,
        saved("of-a-leaf", issue("a", leaf, []), leaf): 401,
        saved("for-serving", issue("a", ours, server_extensions("127.0.0.1"))): 401,
    }
    assert {it: statuses(port, certificate=it)["exec"] for it in callers} == callers


def test_a_resumed_session_does_not_make_a_stranger_known(world, tmp_path):
    port = GuardedPort(world, "--allow-exec=true", documents=[ANY_EXEC])
    write_pki(tmp_path / "other")
    context, session = tls(tmp_path / "other/admin"), None
    for _ in range(2):
        plain = socket.create_connection(("127.0.0.1", port.number))
        with context.wrap_socket(plain, session=session) as caller:
            caller.sendall(f"GET {routes(world)['exec']} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
            assert caller.recv(12) == b"HTTP/1.1 401"
            session = caller.session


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


def test_a_closed_port_gives_the_aggregator_metrics_and_nothing_else(world, tmp_path):
    write_pki(proxy := tmp_path / "proxy")
    write_pki(other := tmp_path / "other")
    known = {"requestheader-client-ca-file": (proxy / "ca.crt").read_text()}
    metrics = "/apis/metrics.k8s.io/v1beta1/nodes"
    port = GuardedPort(world, "--anonymous-auth=false", "--metrics-api")

    # As on kubeadm, where the aggregator has a CA of its own.
    text = json.dumps({"data": known | {"requestheader-allowed-names": '["admin"]'}})
    world.proxy.fail(lambda call: "extension-apiserver" in call.path, 200, text=text)
    assert port.get(metrics, certificate=proxy / "admin")[0] == 200
    assert set(statuses(port, certificate=proxy / "admin").values()) == {401}
    assert port.get(metrics)[0] == port.get(metrics, certificate=other / "admin")[0] == 401
    assert port.get(metrics, certificate=proxy / "server")[0] == 401
