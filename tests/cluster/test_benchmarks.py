"""Each benchmark at a tiny size. They check their own end states; no timing is asserted."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benches import floor, plot


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="benchmarks read /proc")
@pytest.mark.parametrize(
    "name",
    [
        *(
            "index",
            "images-only",
            "cold-start",
            "idle",
            "churn",
            "events",
            "up",
            "large",
            "study",
        ),
        *("replay", "growth", "shards", "soak", "accuracy", "storm"),
    ],
)
def test_benchmark(name, tmp_path):
    command = [
        sys.executable,
        "-m",
        "benches",
        name,
        "--tiny",
        "--runs=1",
        f"--output={tmp_path / 'out.json'}",
    ]
    env = {key: value for key, value in os.environ.items() if key != "KWOK_BIN"}
    result = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=env, capture_output=True, text=True, timeout=400
    )
    assert result.returncode == 0, result.stderr
    (table,) = json.loads((tmp_path / "out.json").read_text())["results"].values()
    assert table and all(runs[0] for runs in table.values())
    assert ("Running without kwok" in result.stdout) == (
        name in ("cold-start", "idle", "churn", "events")
    )


@pytest.mark.parametrize("size", [1, 7, 40, 4096])
def test_the_floor_sees_each_event_wherever_the_chunks_end(size):
    events = b"".join(
        b'{"type":"ADDED","object":{"metadata":{"name":"pod-%d"}}}\n' % number
        for number in range(5)
    )
    writer = floor._Floor()
    writer.nodes = 1
    watch = floor._PodWatch(writer)
    watch.data_received(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
    for start in range(0, len(events), size):
        chunk = events[start : start + size]
        watch.data_received(b"%x\r\n%s\r\n" % (len(chunk), chunk))
    paths = [request.split()[1].decode() for request in writer.waiting]
    assert paths.pop(1) == "/api/v1/nodes/node-0/status"
    assert paths == [f"/api/v1/namespaces/default/pods/pod-{n}/status" for n in range(5)]


def test_the_floor_goes_on_where_the_server_ended_its_watch():
    events = b"".join(
        b'{"type":"MODIFIED","object":{"metadata":{"resourceVersion":"%d"}}}\n' % version
        for version in (7, 9)
    )
    watch, sent = floor._PodWatch(floor._Floor()), []
    watch.write = sent.append
    watch.data_received(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
    watch.data_received(b"%x\r\n%s\r\n0\r\n\r\n" % (len(events), events))
    (request,) = sent
    assert request.split()[1] == b"/api/v1/namespaces/default/pods?watch=1&resourceVersion=9"
    assert not watch.floor.idle


def test_the_published_plot_is_drawn_from_the_published_results():
    docs = Path(__file__).parents[2] / "docs/internals"
    shares = plot.shares_in(docs / "performance.json")
    assert (docs / "performance.svg").read_text() == plot.draw(shares)
