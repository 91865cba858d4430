"""The Logs, Attach, Exec, PortForward and Metric documents that are in force."""

import asyncio
import functools
from typing import Any

from kwokfast.config.kinds.access import (
    ALLOWED_BY,
    AccessRule,
    family_of,
    find_entry,
    parse_access,
    plural_of,
)
from kwokfast.config.kinds.metrics import METRIC, MetricPage, parse_metric
from kwokfast.config.kinds.stages import API_VERSION
from kwokfast.config.load import Config
from kwokfast.kube.client import Client
from kwokfast.kube.documents import LiveDocuments
from kwokfast.kube.informer import watch_named
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.work.retrier import HandlerRetrier


class Access:
    """A family of documents that no flag allows has none here."""

    def __init__(self, config: Config, client: Client, retrier: HandlerRetrier) -> None:
        self._kinds, self._client, self._retrier = config.live_port_kinds, client, retrier
        parse = functools.partial(parse_access, is_live=True)
        self._rules = {
            family: LiveDocuments(
                family, [it for it in config.access if it.family == family], parse
            )
            for family in ALLOWED_BY
        }
        self._pages = LiveDocuments(METRIC, config.metric_pages, parse_metric)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for kind in self._kinds:
                is_page = kind == METRIC
                documents = self._pages if is_page else self._rules[family_of(kind)]
                path = f"/apis/{API_VERSION}/{'metrics' if is_page else plural_of(kind)}"
                handle = self._retrier.guard(f"a {kind}", documents.on_object)
                header = {"apiVersion": API_VERSION, "kind": kind}
                reflector = watch_named(self._client, path, handle, self._retrier.skip, header)
                group.create_task(reflector.run())

    @property
    def pages(self) -> list[MetricPage]:
        return self._pages.in_force(first_match_wins=False)

    def find(self, family: str, pod: Object, wanted: str | int) -> tuple[AccessRule, Any] | None:
        """`wanted` is a container's name, or a port."""
        rules, metadata = self._rules[family].in_force(first_match_wins=True), pod["metadata"]
        return find_entry(rules, metadata["namespace"], metadata["name"], wanted)
