"""Every fault in a seeded order, under pod churn, against a leader and its standby.

`make soak` runs more rounds, and adds a stall long enough to be noticed only by its silence.
"""

import asyncio
import contextlib
import datetime
import json
import os
import random
import signal
import time
from pathlib import Path

import pytest
from aiohttp import web

import kwokfast
from tests.support.api import Api, ApiError
from tests.support.waiting import eventually
from tests.support.world import World, condition, entry, kill, logged, tags

ROUNDS, SEED = int(os.environ.get("SOAK_ROUNDS", "1")), int(os.environ.get("SOAK_SEED", "1"))
NODES, RECOVERY_SECONDS = range(8), 20
SEEDED = "r.io/seeded:1"


class Soak:
    def __init__(self, world, cluster):
        self.world, self.cluster, self.proxy = world, cluster, world.proxy
        self.random = random.Random(SEED)
        self.live, self.ever = {}, {node: {SEEDED} for node in NODES}
        self.controllers, self.tokens, self.fault = {}, {}, None
        self.proxy.rule = self._rule
        for node in NODES:
            world.add_node(node, images=[entry(5, SEEDED)])
        for name in ("one", "two"):
            self.start(name)
        self.base_memory = max(map(self.memory, self.controllers.values()))

    async def _rule(self, call, request, forward):
        if (
            call.headers.get("Authorization", "").removeprefix("Bearer ")
            not in self.tokens.values()
        ):
            return web.Response(status=401)
        return await self.fault(call, request, forward) if self.fault else None

    def start(self, name):
        self.rotate(name)
        flags = (
            "--leader-elect",
            f"--leader-elect-resource-namespace={self.world.id}",
            "--node-lease-duration-seconds=8",
            "--cidr=10.9.0.0/26",
        )
        self.controllers[name] = self.world.start(
            *flags, kubeconfig=self.world.kubeconfig(user={"tokenFile": name})
        )

    def rotate(self, name):
        self.tokens[name] = f"{name}-{self.random.random()}"
        self.world.write(name, self.tokens[name])

    @staticmethod
    def writer(call):
        return call.headers["Authorization"].removeprefix("Bearer ").partition("-")[0]

    @staticmethod
    def memory(controller):
        return int(Path(f"/proc/{controller.pid}/statm").read_text().split()[1]) * 4096

    @property
    def leader(self):
        return self.writer(self.proxy.writes(f"{self.world.id}/leases")[-1])

    def churn(self, until):
        """Keep creating and deleting pods, at least a few, until the condition holds."""
        for step in range(10**6):
            if step > 5 and until():
                return
            assert step < 3000
            if len(self.live) > self.random.randint(15, 30):
                name = self.random.choice(list(self.live))
                self.world.api.delete(f"{self.world.pods}/{name}")
                del self.live[name]
            else:
                node, image = self.random.choice(NODES), f"r.io/app:{self.random.randrange(30)}"
                self.ever[node].add(image)
                self.live[self.world.add_pod(image, node=node)] = (node, image)
            time.sleep(0.05)

    def storm(self, answer, calls=40):
        hit = []

        async def fault(call, request, forward):
            hit.append(call)
            return await answer(call, request, forward)

        self.fault = fault
        self.proxy.cut_watches()
        self.churn(lambda: len(hit) >= calls)
        self.fault = None
        assert len(hit) / max(hit[-1].at - hit[0].at, 1) < 400

    def refusing(self, status, **headers):
        async def answer(call, request, forward):
            return web.Response(status=status, headers=headers)

        self.storm(answer)

    def resets(self):
        async def answer(call, request, forward):
            if not call.is_watch and len(self.proxy.calls) % 2:
                await forward()
            return self.proxy.reset(request)

        self.storm(answer)

    def expiry(self):
        async def answer(call, request, forward):
            if call.is_watch:
                return web.Response(text='{"type":"ERROR","object":{"code":410}}\n')
            if "continue" in call.query:
                return web.Response(status=410)
            if call.path == "/api/v1/pods":
                page = json.loads((await forward()).body)
                return web.json_response(
                    {"metadata": page["metadata"] | {"continue": "old"}, "items": page["items"][:1]}
                )
            return None

        self.storm(answer)

    def stall(self, for_good=False):
        """Requests hang. `for_good`, those stay half-open after the network has healed."""

        async def answer(call, request, forward):
            while for_good or self.fault:
                await asyncio.sleep(0.05)

        self.storm(answer, calls=12)
        if for_good:
            watches = sum(call.is_watch for call in self.proxy.calls)
            self.churn(lambda: sum(call.is_watch for call in self.proxy.calls) >= watches + 4)

    def token_rotation(self):
        for name in self.controllers:
            self.rotate(name)
        seen = len(self.proxy.calls)
        self.churn(lambda: any(call.status == 401 for call in self.proxy.calls[seen:]))

    def crash(self, program):
        self.churn(lambda: True)
        pid = self.cluster.pids[program]
        os.kill(pid, signal.SIGKILL)

        def back():
            with contextlib.suppress(OSError, ApiError):
                return self.cluster.pids[program] != pid and self.world.api.items(self.world.pods)

        eventually(back, 120)

    def kill_leader(self):
        name = self.leader
        kill(self.controllers[name])
        self.start(name)
        renewals = len(self.proxy.writes(f"{self.world.id}/leases"))
        self.churn(lambda: len(self.proxy.writes(f"{self.world.id}/leases")) > renewals)

    def freeze_leader(self):
        pid, name = self.controllers[self.leader].pid, self.leader
        os.kill(pid, signal.SIGSTOP)
        try:
            self.churn(lambda: self.leader != name)
        finally:
            os.kill(pid, signal.SIGCONT)

    def lose_standby(self):
        (name,) = set(self.controllers) - {self.leader}
        os.kill(self.controllers[name].pid, signal.SIGSTOP)
        self.churn(lambda: True)
        kill(self.controllers[name])
        self.start(name)

    def converged(self):
        world, now = self.world, datetime.datetime.now(datetime.UTC)
        pods = {pod["metadata"]["name"]: pod for pod in world.api.items(world.pods)}
        assert pods.keys() == self.live.keys()
        assert all(condition(pod, "Ready")["status"] == "True" for pod in pods.values())
        for node in NODES:
            assert (
                now - datetime.datetime.fromisoformat(world.lease(node)["spec"]["renewTime"])
            ).total_seconds() < 4
            needed = {image for at, image in self.live.values() if at == node} | {SEEDED}
            assert needed <= set(tags(world.images(node))) <= self.ever[node]
        return [pod["status"]["podIP"] for pod in pods.values()]

    def check(self):
        addresses = eventually(self.converged, RECOVERY_SECONDS)
        assert len(set(addresses)) == len(addresses)
        # A write that was sent by one process after the other had taken the lease is a second writer.
        holder = None
        for call in self.proxy.writes(ok=False):
            if f"{self.world.id}/leases" not in call.path:
                assert self.writer(call) == holder
            elif call.status < 300 and call.status:
                holder = self.writer(call)
        for controller in self.controllers.values():
            assert self.memory(controller) < self.base_memory + (48 << 20)
            assert not logged(controller, "Traceback")


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc").is_dir(), reason="memory is read from /proc")
def test_everything_recovers_from_every_fault(tmp_path):
    with kwokfast.Cluster(scheduler=False, controller_manager=False) as cluster:
        world = World(Api(cluster.kubeconfig), tmp_path)
        with world.cleanup:
            soak = Soak(world, cluster)
            faults = {
                "429": lambda: soak.refusing(429, **{"Retry-After": "1"}),
                "5xx": lambda: soak.refusing(503),
                "etcd": lambda: soak.crash("etcd"),
                "API server": lambda: soak.crash("kube-apiserver"),
                **({"half-open": lambda: soak.stall(for_good=True)} if ROUNDS > 1 else {}),
            }
            for fault in (
                soak.resets,
                soak.expiry,
                soak.stall,
                soak.token_rotation,
                soak.kill_leader,
                soak.freeze_leader,
                soak.lose_standby,
            ):
                faults[fault.__name__] = fault
            soak.churn(lambda: True)
            soak.check()
            for number in range(ROUNDS):
                for name in random.Random(SEED + number).sample(list(faults), len(faults)):
                    print(f"round {number + 1}: {name}", flush=True)
                    faults[name]()
                    soak.check()
