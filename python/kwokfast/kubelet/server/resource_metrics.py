"""One node's usage in the form of a kubelet's `/metrics/resource`."""

from collections.abc import Awaitable, Callable, Iterator

from aiohttp import web

from kwokfast.kubelet.rules.node.registration import METRICS_ROUTE
from kwokfast.kubelet.server.exposition import PROMETHEUS_TEXT, head, label_set
from kwokfast.kubelet.server.lookup import ObjectLookup
from kwokfast.kubelet.server.replies import begin, send
from kwokfast.kubelet.server.usage import NodeReading, UsageKeeper
from kwokfast.kubelet.state.usage_meter import Reading

# metrics-server takes a zero for a failed scrape, and drops the whole node or pod.
_LEAST_SECONDS, _LEAST_BYTES = 1e-6, 1


def routes(
    lookup: ObjectLookup,
    keeper: UsageKeeper,
    by_document: Callable[[web.Request], Awaitable[web.StreamResponse | None]],
) -> list[web.RouteDef]:
    """`by_document` answers in our place, if a Metric document has the same path."""

    async def answer(request: web.Request) -> web.StreamResponse:
        if (response := await by_document(request)) is not None:
            return response
        node = lookup.node_asked_for(request, METRICS_ROUTE)
        async with keeper.reading(node):
            reading = await keeper.read_node(request, node)
            response = await begin(request, PROMETHEUS_TEXT)
            await send(request, response, (line.encode() for line in render(reading)))
        return response

    return [
        web.get(path, answer, allow_head=False) for path in (METRICS_ROUTE, "/metrics/resource")
    ]


def render(node: NodeReading) -> Iterator[str]:
    at = int(node.at * 1000)

    def containers() -> Iterator[tuple[str, Reading, float]]:
        for pod in node.pods:
            for name, started_at, reading in pod.containers:
                labels = label_set(container=name, namespace=pod.namespace, pod=pod.name)
                yield labels, reading, started_at

    def pods() -> Iterator[tuple[str, Reading, float]]:
        for pod in node.pods:
            yield label_set(namespace=pod.namespace, pod=pod.name), pod.total, 0.0

    scopes = {"container": containers, "node": lambda: iter([("", node.total, 0.0)]), "pod": pods}
    for scope, members in scopes.items():
        yield head(name := f"{scope}_cpu_usage_seconds_total", "counter", "CPU time used")
        for labels, reading, _ in members():
            yield f"{name}{labels} {max(reading.cpu_seconds, _LEAST_SECONDS)!r} {at}\n"
        yield head(name := f"{scope}_memory_working_set_bytes", "gauge", "Memory in use")
        for labels, reading, _ in members():
            yield f"{name}{labels} {max(round(reading.memory), _LEAST_BYTES)} {at}\n"
    yield head(name := "container_start_time_seconds", "gauge", "Start, since the Unix epoch")
    for labels, _, started_at in containers():
        yield f"{name}{labels} {started_at!r} {at}\n"
    yield head(name := "resource_scrape_error", "gauge", "Whether usage could not be read")
    yield f"{name} 0\n"
