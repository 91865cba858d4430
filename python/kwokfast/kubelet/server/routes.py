"""All that the kubelet's port serves, besides health."""

import asyncio
from collections.abc import Callable

from kwokfast.config.load import Config
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.server import metrics_api, resource_metrics, summary
from kwokfast.kubelet.server.access import Access
from kwokfast.kubelet.server.auth import Authorizer
from kwokfast.kubelet.server.followers import Followers
from kwokfast.kubelet.server.logs import Logs
from kwokfast.kubelet.server.lookup import ObjectLookup
from kwokfast.kubelet.server.metric_pages import MetricPages
from kwokfast.kubelet.server.sessions.routes import Sessions
from kwokfast.kubelet.server.usage import UsageKeeper
from kwokfast.kubelet.state.node_table import TrackedNode
from kwokfast.kubelet.state.usage_meter import CoresOf
from kwokfast.kubelet.work.retrier import HandlerRetrier


class KubeletApi:
    def __init__(
        self,
        config: Config,
        lookup: ObjectLookup,
        retrier: HandlerRetrier,
        disk_usage: Callable[[str], int | None],
        cores_of: CoresOf | None,
    ) -> None:
        settings = config.settings
        self.usage = usage = UsageKeeper(config, lookup, retrier, cores_of)
        self.authorizer = authorizer = Authorizer(settings, lookup.client)
        self._access = access = Access(config, lookup.client, retrier)
        self._followers = followers = Followers()
        pages = MetricPages(lookup, usage, access)
        self.routes = [
            *resource_metrics.routes(lookup, usage, pages.answer),
            *pages.routes(),
            *summary.routes(lookup, usage, disk_usage, settings.image_disk_capacity),
            *Logs(lookup, followers, access, authorizer, settings.allow_log_files).routes,
            *Sessions(settings, lookup, followers, access, authorizer).routes(),
            *(metrics_api.routes(lookup, usage) if settings.metrics_api else ()),
        ]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self.usage.run())
            group.create_task(self._access.run())

    def on_node(self, node: TrackedNode) -> None:
        if not node.uid:
            self.usage.on_node_gone(node.name)

    def follows_pods(self) -> bool:
        """Until this is true, `on_pod` may be spared any event but a deletion."""
        return self.usage.is_wanted or bool(self._followers)

    def on_pod(self, key: int, pod: Object | None) -> None:
        self._followers.on_pod(key, pod)
        self.usage.on_pod(key, pod)
