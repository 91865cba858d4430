"""One node's usage in the form of a kubelet's `/metrics/resource`."""

from collections.abc import Iterator

from aiohttp import web

from kwokfast.rules.registration import METRICS_ROUTE
from kwokfast.server.lookup import Lookup
from kwokfast.server.replies import Refusal, begin, send
from kwokfast.server.usage import NodeReading, UsageKeeper
from kwokfast.state.usage_meter import Reading

PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
# metrics-server takes a zero for a failed scrape, and drops the whole node or pod.
_LEAST_SECONDS, _LEAST_BYTES = 1e-6, 1
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


def routes(lookup: Lookup, keeper: UsageKeeper) -> list[web.RouteDef]:
    async def answer(request: web.Request, node: str) -> web.StreamResponse:
        lookup.require_node(node)
        async with keeper.reading(node):
            reading = await keeper.read_node(request, node)
            response = await begin(request, PROMETHEUS_TEXT)
            await send(request, response, (line.encode() for line in render(reading)))
        return response

    async def by_path(request: web.Request) -> web.StreamResponse:
        return await answer(request, request.match_info["node"])

    async def by_host(request: web.Request) -> web.StreamResponse:
        lookup.require_synced()
        if lookup.is_up(node := request.host.partition(":")[0]) is None:
            route = METRICS_ROUTE.format(node="NAME")
            raise Refusal(404, f"this port serves many nodes; ask for {route}")
        return await answer(request, node)

    return [
        web.get(METRICS_ROUTE, by_path, allow_head=False),
        web.get("/metrics/resource", by_host, allow_head=False),
    ]


def render(node: NodeReading) -> Iterator[str]:
    at = int(node.at * 1000)

    def containers() -> Iterator[tuple[str, Reading, float]]:
        for pod in node.pods:
            for name, started_at, reading in pod.containers:
                labels = _labels(container=name, namespace=pod.namespace, pod=pod.name)
                yield labels, reading, started_at

    def pods() -> Iterator[tuple[str, Reading, float]]:
        for pod in node.pods:
            yield _labels(namespace=pod.namespace, pod=pod.name), pod.total, 0.0

    scopes = {"container": containers, "node": lambda: iter([("", node.total, 0.0)]), "pod": pods}
    for scope, members in scopes.items():
        yield _head(name := f"{scope}_cpu_usage_seconds_total", "counter", "CPU time used")
        for labels, reading, _ in members():
            yield f"{name}{labels} {max(reading.cpu_seconds, _LEAST_SECONDS)!r} {at}\n"
        yield _head(name := f"{scope}_memory_working_set_bytes", "gauge", "Memory in use")
        for labels, reading, _ in members():
            yield f"{name}{labels} {max(round(reading.memory), _LEAST_BYTES)} {at}\n"
    yield _head(name := "container_start_time_seconds", "gauge", "Start, since the Unix epoch")
    for labels, _, started_at in containers():
        yield f"{name}{labels} {started_at!r} {at}\n"
    yield _head(name := "resource_scrape_error", "gauge", "Whether usage could not be read")
    yield f"{name} 0\n"


def _head(name: str, kind: str, meaning: str) -> str:
    return f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n"


def _labels(**labels: str) -> str:
    pairs = (f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels.items())
    return f"{{{','.join(pairs)}}}"
