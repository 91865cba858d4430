"""`metrics.k8s.io`, for `kubectl top` and autoscalers on a cluster with no metrics-server.

The API server does the selecting: we list the same objects' metadata, and add their usage.
"""

import functools
import itertools

import orjson
from aiohttp import web

from kwokfast.kube.client import METADATA_LIST
from kwokfast.kube.objects.types import Object
from kwokfast.kube.reflector import list_objects
from kwokfast.kubelet.server.listener import take_turn
from kwokfast.kubelet.server.lookup import ObjectLookup, checked
from kwokfast.kubelet.server.replies import HttpError, begin, json_reply, quoted, send
from kwokfast.kubelet.server.usage import UsageKeeper
from kwokfast.kubelet.state.usage_meter import Reading
from kwokfast.timestamps import stamp_of

_VERSION = "metrics.k8s.io/v1beta1"
_KINDS = {"nodes": "NodeMetrics", "pods": "PodMetrics"}
# Usage is exact. An autoscaler passes over a pod that has been ready for less than this.
_WINDOW = "1s"
_OBJECTS_PER_TURN = 32


def routes(lookup: ObjectLookup, keeper: UsageKeeper) -> list[web.RouteDef]:
    paths = {
        "nodes": ["nodes", "nodes/{name}"],
        "pods": ["pods", "namespaces/{namespace}/pods", "namespaces/{namespace}/pods/{name}"],
    }
    return [web.get(f"/apis/{_VERSION}", _discovery)] + [
        web.get(
            f"/apis/{_VERSION}/{path}",
            functools.partial(_answer, lookup, keeper, resource),
            allow_head=False,
        )
        for resource in paths
        for path in paths[resource]
    ]


async def _discovery(_request: web.Request) -> web.Response:
    resources = [
        {"name": name, "singularName": "", "namespaced": name == "pods", "kind": kind}
        | {"verbs": ["get", "list"]}
        for name, kind in _KINDS.items()
    ]
    head = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": _VERSION}
    return json_reply(head | {"resources": resources})


async def _answer(
    lookup: ObjectLookup, keeper: UsageKeeper, resource: str, request: web.Request
) -> web.StreamResponse:
    if request.query.get("watch", "false").lower() not in ("false", "0"):
        raise HttpError(405, "usage cannot be watched; list it again")
    namespace, name = request.match_info.get("namespace"), request.match_info.get("name")
    scope = f"namespaces/{checked('namespace', namespace)}/" if namespace else ""
    query = {part: request.query.get(part, "") for part in ("labelSelector", "fieldSelector")}
    if name:
        query = {"fieldSelector": f"metadata.name={checked(resource[:-1], name)}"}
    async with keeper.reading():
        items, nodes, seen = list[bytes](), dict[str, Object](), itertools.count(1)
        path = f"/api/v1/{scope}{resource}"
        async for each in list_objects(lookup.client, path, query, accept=METADATA_LIST):
            metadata, usage = each["metadata"], dict[str, object]()
            if resource == "pods" and (pod := await keeper.read_pod(metadata["uid"], nodes)):
                usage["containers"] = [
                    {"name": it.name, "usage": _quantities(it.reading)} for it in pod.containers
                ]
            elif resource == "nodes" and lookup.is_up(metadata["name"]):
                usage["usage"] = _quantities(
                    (await keeper.read_node(request, metadata["name"])).total
                )
            if usage:
                described = _described(resource, metadata, stamp_of(lookup.clock.now()))
                items.append(orjson.dumps(described | usage))
            if not next(seen) % _OBJECTS_PER_TURN:
                await take_turn(request)
        if name and not items:
            raise HttpError(
                404, f"no running {resource[:-1]} named {quoted(name)} is simulated here"
            )
        response = await begin(request, "application/json")
        head = f'{{"kind":"{_KINDS[resource]}List","apiVersion":"{_VERSION}","metadata":{{}},'
        listed = itertools.chain(
            [head.encode(), b'"items":[', *items[:1]], (b"," + each for each in items[1:]), [b"]}"]
        )
        await send(request, response, items if name else listed)
    return response


def _described(resource: str, metadata: Object, now: str) -> Object:
    kept = {part: metadata[part] for part in ("name", "namespace", "labels") if part in metadata}
    return {
        "kind": _KINDS[resource],
        "apiVersion": _VERSION,
        "metadata": kept | {"creationTimestamp": now},
        "timestamp": now,
        "window": _WINDOW,
    }


def _quantities(reading: Reading) -> dict[str, str]:
    kibibytes, odd = divmod(memory := round(reading.memory), 1024)
    return {
        "cpu": f"{round(reading.cpu * 1e9)}n",
        "memory": str(memory) if odd else f"{kibibytes}Ki",
    }
