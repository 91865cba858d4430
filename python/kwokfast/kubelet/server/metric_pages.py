"""Serves kwok's Metric documents, and tells Prometheus where all pages are."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence

import orjson
from aiohttp import web

from kwokfast._core import Subject
from kwokfast.config.kinds.metrics import NODE_NAME, Dimension, MetricPage, Series
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.node.registration import METRICS_ROUTE
from kwokfast.kubelet.server.access import Access
from kwokfast.kubelet.server.exposition import PROMETHEUS_TEXT, head, label_set
from kwokfast.kubelet.server.listener import take_turn
from kwokfast.kubelet.server.lookup import ObjectLookup
from kwokfast.kubelet.server.replies import begin, send
from kwokfast.kubelet.server.usage import NodeReading, UsageKeeper
from kwokfast.kubelet.state.usage_meter import Reading
from kwokfast.logs import warn_sparingly

# Where the core's CEL functions find their figures, on a pod or a node.
_FIGURES = "@figures"
_BUILT_IN = METRICS_ROUTE.format(node=NODE_NAME)


class MetricPages:
    def __init__(self, lookup: ObjectLookup, keeper: UsageKeeper, access: Access) -> None:
        self._lookup, self._keeper, self._access = lookup, keeper, access

    def routes(self) -> list[web.RouteDef]:
        async def any_page(request: web.Request) -> web.StreamResponse:
            if (response := await self.answer(request)) is None:
                raise web.HTTPNotFound
            return response

        return [
            web.get("/metrics/{rest:.+}", any_page, allow_head=False),
            web.get("/discovery/prometheus", self._discovery, allow_head=False),
        ]

    async def answer(self, request: web.Request) -> web.StreamResponse | None:
        """Return None if no document has the request's path."""
        for page in reversed(self._access.pages):
            if (name := page.node_at(request.path)) is not None:
                break
        else:
            return None
        if NODE_NAME in page.path:
            self._lookup.require_node(name)
        async with self._keeper.reading(name):
            samples: dict[str, dict[str, str]] = {each.name: {} for each in page.series}
            for dimension, subject in await self._subjects(request, page, name):
                own = [each for each in page.series if each.dimension == dimension]
                _evaluate(page, own, subject, self._lookup.clock.now(), samples)
                await take_turn(request)
            response = await begin(request, PROMETHEUS_TEXT)
            await send(request, response, (line.encode() for line in _render(page, samples)))
        return response

    async def _subjects(
        self, request: web.Request, page: MetricPage, name: str
    ) -> Iterator[tuple[Dimension, Object]]:
        if not self._lookup.is_up(name):
            return iter([("node", {"node": {}})])
        node = await self._lookup.find_node(name)
        reading = await self._keeper.read_node(request, name)
        dimensions = {each.dimension for each in page.series}
        pods = await self._lookup.pods_on(name) if dimensions - {"node"} else []
        return (each for each in _subjects(node, pods, reading) if each[0] in dimensions)

    async def _discovery(self, request: web.Request) -> web.StreamResponse:
        self._lookup.require_synced()
        paths = {_BUILT_IN: "metrics-resource"} | {it.path: it.name for it in self._access.pages}
        nodes = [name for name, node in self._lookup.nodes.nodes.items() if node.up]

        def targets() -> Iterator[bytes]:
            for path, name in paths.items():
                for node in nodes if NODE_NAME in path else [""]:
                    labels = {"metrics_name": name, "__scheme__": request.scheme}
                    # All nodes share an address, so their series would otherwise be one.
                    labels |= {"instance": node} if node else {}
                    labels["__metrics_path__"] = path.replace(NODE_NAME, node)
                    yield orjson.dumps({"targets": [request.host], "labels": labels})

        response = await begin(request, "application/json")
        listed = (b"," + each if number else each for number, each in enumerate(targets()))
        await send(request, response, itertools.chain([b"["], listed, [b"]"]))
        return response


def _subjects(
    node: Object, pods: list[Object], reading: NodeReading
) -> Iterator[tuple[Dimension, Object]]:
    figures = _figures(reading.total) | {"StartedContainersTotal": float(reading.started)}
    node = _with_figures(node, figures)
    yield "node", {"node": node}
    by_uid = {each.uid: each for each in reading.pods}
    for pod in pods:
        own = by_uid.get(pod["metadata"]["uid"])
        readings = {each["name"]: Reading() for each in pod["spec"]["containers"]}
        readings |= {each.name: each.reading for each in own.containers} if own else {}
        figures = _figures(own.total if own else Reading())
        for name, each in readings.items():
            figures |= _figures(each, f" {name}")
        shared = {"node": node, "pod": _with_figures(pod, figures)}
        yield "pod", shared
        for container in pod["spec"]["containers"]:
            yield "container", shared | {"container": container}


def _figures(reading: Reading, suffix: str = "") -> dict[str, float]:
    """Each key is a function's name and its arguments."""
    names = ("Usage cpu", "Usage memory", "CumulativeUsage cpu")
    return {name + suffix: float(value) for name, value in zip(names, reading, strict=True)}


def _with_figures(resource: Object, figures: dict[str, float]) -> Object:
    return resource | {"metadata": resource["metadata"] | {"managedFields": []}, _FIGURES: figures}


def _evaluate(
    page: MetricPage,
    series: list[Series],
    subject: Object,
    now: float,
    samples: dict[str, dict[str, str]],
) -> None:
    expressions = [expression for each in series for expression in each.expressions]
    results = iter(
        Subject(orjson.dumps(subject)).evaluate(expressions, now, random.getrandbits(48))
    )
    for each in series:
        own = list(itertools.islice(results, len(each.expressions)))
        texts, values = own[: len(each.labels)], own[len(each.labels) :]
        problems = [problem for _, problem in own if problem]
        problems += ["a label is not a string" for it, _ in texts if not isinstance(it, str)]
        problems += ["a value is not a number" for it, _ in values if not isinstance(it, float)]
        if problems:
            message = "a Metric's expression failed, so its sample is left out"
            warn_sparingly((page.name, each.name), message, metric=each.name, cause=problems[0])
            continue
        labels = {name: str(text) for name, (text, _) in zip(each.labels, texts, strict=True)}
        numbers = [value for value, _ in values if isinstance(value, float)]
        samples[each.name][label_set(**labels)] = _lines(each, labels, numbers)


def _lines(series: Series, labels: dict[str, str], values: Sequence[float]) -> str:
    name, own = series.name, label_set(**labels)
    if series.kind != "histogram":
        return f"{name}{own} {values[0]!r}\n"
    # A bucket's value is its own count, and every observation in it counts as its bound.
    lines, count, total = [], 0, 0.0
    for (bound, is_hidden), value in zip(series.buckets, values, strict=True):
        counted = int(value) if 0 < value < math.inf else 0
        count, total = count + counted, total + (bound * counted if counted else 0)
        if not is_hidden and bound < math.inf:
            lines.append(f"{name}_bucket{label_set(**labels | {'le': f'{bound:.15g}'})} {count}\n")
    lines.append(f"{name}_bucket{label_set(**labels | {'le': '+Inf'})} {count}\n")
    return "".join([*lines, f"{name}_sum{own} {total!r}\n{name}_count{own} {count}\n"])


def _render(page: MetricPage, samples: dict[str, dict[str, str]]) -> Iterator[str]:
    for name, series in {each.name: each for each in page.series}.items():
        if samples[name]:
            yield head(name, series.kind, series.help)
            yield from samples[name].values()
