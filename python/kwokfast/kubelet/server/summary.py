"""One node's usage in the form of a kubelet's `/stats/summary`."""

import itertools
from collections.abc import Callable

import orjson
from aiohttp import web

from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.server.lookup import ObjectLookup
from kwokfast.kubelet.server.replies import begin, send
from kwokfast.kubelet.server.usage import UsageKeeper
from kwokfast.kubelet.state.usage_meter import PodReading, Reading
from kwokfast.timestamps import stamp_of

ROUTE = "/stats/nodes/{node}/stats/summary"


def routes(
    lookup: ObjectLookup,
    keeper: UsageKeeper,
    disk_usage: Callable[[str], int | None],
    default_disk: int,
) -> list[web.RouteDef]:
    async def answer(request: web.Request) -> web.StreamResponse:
        name = lookup.node_asked_for(request, ROUTE)
        node = lookup.nodes.nodes[name]
        async with keeper.reading(name):
            reading = await keeper.read_node(request, name)
            now = stamp_of(reading.at)
            own = {
                "nodeName": name,
                "startTime": stamp_of(node.seen_at),
                **_usage(reading.total, now),
            }
            left = max(node.facts.memory - round(reading.total.memory), 0)
            own["memory"]["availableBytes"] = left
            if request.query.get("only_cpu_and_memory") != "true":
                # Images are all that the one disk holds.
                size, used = node.facts.disk or default_disk, disk_usage(name) or 0
                disk = {"time": now, "availableBytes": max(size - used, 0)}
                disk |= {"capacityBytes": size, "usedBytes": used}
                own |= {"fs": disk, "runtime": {"imageFs": disk, "containerFs": disk}}
            pods = (
                (b"," if n else b"") + orjson.dumps(_pod(it, now))
                for n, it in enumerate(reading.pods)
            )
            response = await begin(request, "application/json")
            opening = b'{"node":%b,"pods":[' % orjson.dumps(own)
            await send(request, response, itertools.chain([opening], pods, [b"]}"]))
        return response

    return [web.get(path, answer, allow_head=False) for path in (ROUTE, "/stats/summary")]


def _pod(pod: PodReading, now: str) -> Object:
    containers = [
        {"name": name, "startTime": stamp_of(started_at), **_usage(reading, now)}
        for name, started_at, reading in pod.containers
    ]
    return {
        "podRef": {"name": pod.name, "namespace": pod.namespace, "uid": pod.uid},
        "startTime": stamp_of(min(each.started_at for each in pod.containers)),
        "containers": containers,
        **_usage(pod.total, now),
    }


def _usage(reading: Reading, now: str) -> Object:
    def whole(value: float) -> int:
        return min(round(value), 2**63 - 1)

    cpu = {"usageNanoCores": whole(reading.cpu * 1e9)}
    cpu["usageCoreNanoSeconds"] = whole(reading.cpu_seconds * 1e9)
    memory = dict.fromkeys(("usageBytes", "workingSetBytes", "rssBytes"), whole(reading.memory))
    return {"cpu": {"time": now, **cpu}, "memory": {"time": now, **memory}}
