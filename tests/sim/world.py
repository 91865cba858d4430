"""Whole controllers on the in-memory server, and a user's actions on its objects."""

import asyncio
import contextlib
import functools
import inspect
import itertools
import json
import random
from unittest import mock

from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from kwokfast.config.load import load_config
from kwokfast.kube.client import Client
from kwokfast.kube.rounds import RoundedClock, Rounds
from kwokfast.kubelet.controller.start import run_parts
from kwokfast.kubelet.controller.wiring import wire
from kwokfast.kubelet.server.listener import _TURNS
from tests.sim.jumping import JumpingClock
from tests.sim.loop import clocks, run_paused, until
from tests.sim.server import Access, LinkMuffler, Server

FAKE = {"kwok.x-k8s.io/node": "fake"}
NAMESPACE = "default"


def simulated(test):
    """Run an async test on a paused clock. It is given a World, and then its other arguments."""

    def run(tmp_path, **arguments):
        async def scenario():
            random.seed(arguments.get("seed", 0))
            world = World(tmp_path)
            try:
                with mock.patch("kwokfast.kube.http.Muffler", LinkMuffler):
                    await test(world, **arguments)
            finally:
                await world.close()

        run_paused(scenario())

    signature = inspect.signature(test)
    first, *others = signature.parameters.values()
    functools.update_wrapper(run, test)
    run.__signature__ = signature.replace(parameters=[first.replace(name="tmp_path"), *others])
    return run


class Process:
    def __init__(self, server, name, flags, skew, skipping, in_rounds):
        self.flags, self.skew, self.access = flags, skew, Access(server, name)
        given = {}
        for flag in flags:
            setting, _, value = flag.removeprefix("--").partition("=")
            given.setdefault(setting.replace("-", "_"), []).append(value or "true")
        config, own = load_config(given, {}), clocks(skew)
        settings, own = config.settings, own._replace(date=skipping or own.date)
        client = Client(
            self.access, settings.kube_api_qps, settings.kube_api_burst, steady=own.steady
        )
        if in_rounds:
            own = own._replace(date=RoundedClock(own.date, lambda: client.rounds))
        self.parts = wire(config, client, own, name, heartbeats=skipping is None)
        if in_rounds:
            pool, is_paced = self.parts.shared.status_pool, settings.simulate_sync_loop
            client.rounds = Rounds(own.steady, lambda: pool.is_full, is_patient=is_paced)
        self.task = asyncio.create_task(run_parts(self.parts))

    async def get(self, path):
        """Return the answer of the kubelet's port, with no socket."""
        app, writer = (
            web.Application(),
            mock.Mock(write=mock.AsyncMock(), write_headers=mock.AsyncMock()),
        )
        app[_TURNS] = asyncio.Lock()
        app.add_routes(self.parts.server.routes)
        found = await app.router.resolve(make_mocked_request("GET", path))
        request = make_mocked_request("GET", path, match_info=found, writer=writer, app=app)
        await found.handler(request)
        return b"".join(call.args[0] for call in writer.write.call_args_list).decode()

    async def stop(self, *, kill=False):
        if kill:
            self.access.disconnect()
        self.task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self.task
        self.access.disconnect()


class World:
    def __init__(self, folder):
        self.folder, self.server, self.processes = folder, Server(), []
        self.objects = self.server.objects
        self._numbers = itertools.count()
        self.skipping, self.in_rounds = None, False

    def skip_time(self):
        """Give all later processes one simulated clock that can jump, and return it."""
        self.skipping = JumpingClock()
        return self.skipping

    def launch(self, *flags, skew=0.0):
        name = f"process-{next(self._numbers)}"
        self.processes.append(
            Process(self.server, name, flags, skew, self.skipping, self.in_rounds)
        )
        return self.processes[-1]

    async def start(self, *flags, skew=0.0):
        process = self.launch(*flags, skew=skew)
        await until(lambda: process.parts.shared.synced.is_set() or process.task.done(), step=0.01)
        return process

    async def stop(self, process, *, kill=False):
        self.processes.remove(process)
        await process.stop(kill=kill)

    async def close(self):
        for process in list(self.processes):
            await self.stop(process, kill=True)

    def write(self, name, *documents):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n---\n".join(map(json.dumps, documents)))
        return path

    def add_node(self, name="a", annotations=FAKE, spec=None, **status):
        metadata = {"name": name, "annotations": annotations}
        status = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]} | status
        self.objects.create(
            "nodes", "", {"metadata": metadata, "spec": spec or {}, "status": status}
        )

    def node(self, name="a"):
        return self.objects.stored["nodes"]["", name]

    def annotate(self, annotations, name="a"):
        self.objects.patch("nodes", ("", name), {"metadata": {"annotations": annotations}})

    def add_pod(self, *images, name=None, node="a", metadata=None, **spec):
        name = name or f"pod-{next(self._numbers)}"
        containers = [
            {"name": f"c{n}", "image": each} for n, each in enumerate(images or ["r.io/app:1"])
        ]
        spec = {"nodeName": node, "containers": containers, "restartPolicy": "Always"} | spec
        self.objects.create(
            "pods", NAMESPACE, {"metadata": {"name": name} | (metadata or {}), "spec": spec}
        )
        return name

    def pod(self, name):
        return self.objects.stored["pods"][NAMESPACE, name]

    def phase(self, name):
        return self.pod(name)["status"]["phase"]

    def patch_pod(self, name, patch):
        self.objects.patch("pods", (NAMESPACE, name), patch)

    def delete_pod(self, name, grace=0, *, halfway=False):
        self.objects.delete("pods", (NAMESPACE, name), grace, halfway=halfway)

    def add_claim(self, name, owner=None, annotations=None):
        owners = (
            [{"apiVersion": "v1", "kind": "Pod", "uid": owner, "controller": True}] if owner else []
        )
        spec = {
            "storageClassName": "fake",
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
        }
        metadata = {"name": name, "ownerReferences": owners, "annotations": annotations}
        self.objects.create(
            "persistentvolumeclaims", NAMESPACE, {"metadata": metadata, "spec": spec}
        )

    def bind_claim(self, name, volume=None):
        """With no `volume`, one is made."""
        if volume is None:
            spec = {"csi": {"driver": "disks.example", "volumeHandle": (volume := name)}}
            self.objects.create(
                "persistentvolumes", "", {"metadata": {"name": volume}, "spec": spec}
            )
        patch = {"spec": {"volumeName": volume}, "status": {"phase": "Bound"}}
        self.objects.patch("persistentvolumeclaims", (NAMESPACE, name), patch)

    async def await_phase(self, *names, phase="Running", seconds=60.0):
        await until(lambda: all(self.phase(name) == phase for name in names), seconds, 0.01)
