"""Faults that the real server cannot be made to show, injected in front of it."""

import asyncio
import json
import time

import pytest
from aiohttp import web

from kwokfast._core import Store
from kwokfast.clock import WALL
from kwokfast.config.index import IndexOptions
from kwokfast.config.selectors import Selection
from kwokfast.kube import reflector
from kwokfast.kube.commands import connect
from kwokfast.kubelet.controller.dispatch import StoreSink
from tests.support.waiting import eventually
from tests.support.world import logged


def is_patch(call):
    return call.method == "PATCH"


def watch_nodes_until(world, done):
    """Run a watcher in this process, where its constants can be shrunk."""
    store = Store(IndexOptions(), Selection())

    async def main():
        async with connect(str(world.kubeconfig())) as client, asyncio.timeout(45):
            watcher = reflector.Reflector(
                client, "/api/v1/nodes", StoreSink(store, "nodes", WALL, lambda: None, lambda: None)
            )
            task = asyncio.create_task(watcher.run())
            while not done(watcher, store.counts()["nodes"]):
                await asyncio.sleep(0.01)
            task.cancel()

    asyncio.run(main())


def test_a_relist_drops_what_vanished_and_finds_what_came(world):
    world.add_node()
    gone = world.add_pod("r.io/gone:1")
    world.start("--images-only")
    world.await_tags("r.io/gone:1")
    with world.proxy.watch_gap("pods"):
        world.remove_pod(gone)
        world.add_pod("r.io/came:1")
    world.await_tags("r.io/gone:1", "r.io/came:1")
    world.barrier()
    world.set_images(None)
    world.await_tags("r.io/came:1")


def test_a_node_replaced_during_a_gap_starts_again(world):
    world.add_node()
    world.start("--images-only")
    world.remove_pod(world.add_pod("r.io/old:1"))
    world.await_tags("r.io/old:1")
    world.barrier()
    with world.proxy.watch_gap("nodes"):
        world.api.delete(world.node_path("a"))
        world.add_node()
        world.add_pod("r.io/new:1")
    world.await_tags("r.io/new:1")


def test_lists_are_paged_and_start_over_when_a_token_expires(world, monkeypatch):
    monkeypatch.setattr(reflector, "PAGE_SIZE", 2)
    for number in range(5):
        world.add_node(number)
    world.proxy.fail(lambda call: "continue" in call.query, 410, times=1)
    watch_nodes_until(world, lambda watcher, nodes: watcher.synced.is_set() and nodes == 5)
    pages = ["continue" in call.query for call in world.proxy.calls if not call.is_watch]
    assert pages == [False, True, False, True, True]


def test_a_throttled_page_is_asked_for_again_in_place(world, monkeypatch):
    monkeypatch.setattr(reflector, "PAGE_SIZE", 2)
    for number in range(5):
        world.add_node(number)
    world.proxy.fail(lambda call: "continue" in call.query, 429, times=2)
    watch_nodes_until(world, lambda watcher, nodes: watcher.synced.is_set() and nodes == 5)
    pages = ["continue" in call.query for call in world.proxy.calls if not call.is_watch]
    assert pages == [False, True, True, True, True]


def test_a_silent_watch_is_given_up_and_resumed_without_a_relist(world, monkeypatch):
    assert max(reflector.WATCH_SECONDS) + reflector.SILENCE_GRACE < 45
    monkeypatch.setattr(reflector, "WATCH_SECONDS", (1, 1))
    monkeypatch.setattr(reflector, "SILENCE_GRACE", 0.5)

    async def stall(call, request, forward):
        if call.is_watch:
            world.proxy.rule = None
            await web.StreamResponse().prepare(request)
            world.add_node()
            await asyncio.Event().wait()

    world.proxy.rule = stall
    watch_nodes_until(world, lambda watcher, nodes: nodes == 1)
    assert sum(call.query.get("limit") == "500" for call in world.proxy.calls) == 1


def test_a_watch_resumes_from_a_bookmark_and_notices_a_server_that_went_back_in_time(world):
    bookmark = {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "999999999"}}}

    async def rule(call, request, forward):
        if not call.is_watch:
            return None
        if call.query["resourceVersion"] != "999999999":
            return web.Response(text=json.dumps(bookmark) + "\n")
        world.proxy.rule = None
        return world.proxy.reset(request)

    world.proxy.rule = rule
    watch_nodes_until(
        world, lambda watcher, nodes: watcher.relists == 1 and watcher.version != "999999999"
    )


def test_watches_that_end_at_once_are_not_hammered(world):
    ended = world.proxy.fail(lambda call: call.is_watch, 200)
    watch_nodes_until(world, lambda watcher, nodes: len(ended) >= 5)
    assert ended[4].at - ended[0].at >= 0.7


def test_an_error_inside_a_200_is_reported_and_retried(world):
    error = {
        "type": "ERROR",
        "object": {"kind": "Status", "code": 500, "message": "etcd fell over"},
    }
    world.proxy.fail(lambda call: call.is_watch, 200, times=3, text=json.dumps(error) + "\n")
    controller = world.start("--images-only")
    world.barrier()
    assert "etcd fell over" in logged(controller, "is failing")[0]["cause"]


@pytest.mark.parametrize(
    "matches",
    [is_patch, lambda call: call.is_watch and "pods" in call.path],
    ids=["write", "watch"],
)
def test_a_429_is_retried_no_sooner_than_it_asks(world, matches):
    throttled = world.proxy.fail(
        matches, 429, times=1, text="Too many requests", headers={"Retry-After": "1"}
    )
    world.start("--images-only")
    world.barrier()
    assert [call for call in world.proxy.calls if matches(call)][1].at - throttled[0].at >= 1


def test_a_write_survives_errors_resets_and_a_lost_reply(world):
    faults = ["lost reply", "reset", 503, 500]

    async def rule(call, request, forward):
        if not is_patch(call) or not faults:
            return None
        if isinstance(fault := faults.pop(), int):
            return web.Response(status=fault)
        if fault == "lost reply":
            await forward()
        return world.proxy.reset(request)

    world.add_node()
    world.start("--images-only")
    world.proxy.rule = rule
    world.remove_pod(world.add_pod("r.io/first:1"))
    world.await_tags("r.io/first:1")
    world.add_pod("r.io/second:1")
    world.await_tags("r.io/first:1", "r.io/second:1")
    assert faults == []


def test_retries_are_bounded_however_many_keys_fail(world):
    for number in range(150):
        world.add_node(number, images=[{"sizeBytes": 1}, {"sizeBytes": 2}])
    failed = world.proxy.fail(is_patch, 503)
    controller = world.start("--images-only")
    eventually(lambda: len(failed) >= 300)
    assert len(failed) / (time.monotonic() - failed[0].at) < 300
    assert len(logged(controller, "is failing")) == 1


def test_one_odd_object_is_skipped_and_counted(world):
    async def spoil(call, request, forward):
        if call.path != "/api/v1/pods" or call.is_watch:
            return None
        page = json.loads((await forward()).body)
        page["items"][0]["spec"]["containers"] = "odd"
        page["items"][1]["status"]["podIP"] = "odd"
        return web.json_response(page)

    world.add_node()
    for name in "abc":
        world.add_pod(f"r.io/{name}:1", name=name)
    world.proxy.rule = spoil
    controller = world.start()
    world.await_phase("c")
    assert logged(controller, "synced")[0]["skipped"] == 2


def test_a_server_that_is_not_kubernetes_is_named(world):
    world.proxy.fail(lambda call: True, 200, text="<html>")
    controller = world.start("--images-only", wait=False)
    eventually(lambda: logged(controller, "does not answer like an API server"))
    world.proxy.rule = None
    world.barrier()
