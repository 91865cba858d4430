"""What the kubelet's port is allowed, and how it reads log files."""

import asyncio
import zlib

import pytest

from kwokfast import ConfigError
from kwokfast.config.allowances import destination
from kwokfast.config.kinds.access import find_entry, parse_access
from kwokfast.config.kinds.metrics import parse_metric
from kwokfast.config.load import load_config
from kwokfast.kubelet.server import log_files
from kwokfast.kubelet.server.sessions.spdy import DICTIONARY
from tests.support.port import document


def test_the_spdy_dictionary_has_the_id_that_clients_send():
    assert (len(DICTIONARY), zlib.adler32(DICTIONARY)) == (1423, 0xE3C6A7C2)


@pytest.mark.parametrize(
    ("allowed", "host", "port", "covers"),
    [
        ("127.0.0.1:80", "127.0.0.1", 80, True),
        ("127.0.0.1:80", "127.0.0.1", 81, False),
        ("127.0.0.1:80", "localhost", 80, False),
        ("127.0.0.0/24:80-89", "127.0.0.9", 89, True),
        ("127.0.0.0/24:*", "127.0.1.9", 1, False),
        ("[::1]:*", "::1", 5, True),
        ("db:*", "DB", 5, True),
        ("db:*", "db.example", 5, False),
    ],
)
def test_a_destination_covers_only_what_it_names(allowed, host, port, covers):
    assert destination(allowed).covers(host, port) == covers


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"allow_exec": "sh"}, "needs callers to be known"),
        ({"anonymous_auth": "false"}, "needs callers to be known"),
        ({"allow_exec": "sh", "authentication_token_webhook": "true"}, "needs a --node-port"),
        ({"allow_exec": "no-such-program"}, "not a program on PATH"),
        ({"allow_log_files": "/no/such/directory"}, "not a directory"),
        ({"allow_port_forward": "127.0.0.1"}, "not one like"),
        ({"allow_port_forward": "127.0.0.1:90-80"}, "not one like"),
    ],
)
def test_flags_that_cannot_work_are_refused(given, cause):
    with pytest.raises(ConfigError, match=cause):
        load_config({name: [text] for name, text in given.items()}, {})


def test_a_pods_own_document_and_a_named_container_come_first():
    def logs(kind, name, *files, **more):
        entries = [{"logsFile": file, "containers": names} for file, *names in files]
        return parse_access(document(kind, name, logs=entries, **more), "file")

    rules = [
        logs("ClusterLogs", "some", ("of-ns",), selector={"matchNamespaces": ["ns"]}),
        logs("ClusterLogs", "rest", ("any",), ("of-side", "side")),
        logs("Logs", "own", ("own-app", "app"), namespace="ns"),
    ]
    asked = [("ns", "own", "app"), ("ns", "own", "side"), ("ns", "p", "side"), ("x", "own", "side")]
    found = [find_entry(rules, *each) for each in asked]
    assert [it and it[1].logs_file for it in found] == ["own-app", None, "of-ns", "of-side"]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"path": "/healthz"}, "path"),
        ({"metrics": [{"name": "a b", "kind": "gauge"}]}, "name"),
        ({"metrics": [{"name": "a", "kind": "gauge", "value": "1 +"}]}, r"metrics\[0\].value"),
        (
            {"metrics": [{"name": "a", "kind": it, "value": 1} for it in ("gauge", "counter")]},
            "kind",
        ),
    ],
)
def test_a_bad_metric_names_its_field(spec, cause):
    with pytest.raises(ConfigError, match=cause):
        parse_metric(document("Metric", **{"path": "/metrics/mine"} | spec), "file")


@pytest.mark.parametrize("end", ["", "\n"])
@pytest.mark.parametrize("tail", [0, 1, 2, 12_000, 20_000, 20_001])
def test_a_tail_has_that_many_lines_across_blocks(tmp_path, tail, end):
    lines = [f"line {number}" for number in range(20_000)]
    (path := tmp_path / "log").write_text("\n".join(lines) + end)

    async def read():
        with log_files.opened(str(path), [tmp_path]) as descriptor:
            start = await log_files.start_of_last(descriptor, tail)
            batches = [it async for it in log_files.records(descriptor, start, follow=False)]
        return b"".join(each.text for batch in batches for each in batch).decode()

    assert asyncio.run(read()).splitlines() == (lines[-tail:] if tail else [])
