"""All that the kubelet's port serves, besides health."""

from aiohttp import web

from kwokfast.config.load import Config
from kwokfast.kube.types import Object
from kwokfast.server import metrics_api, resource_metrics
from kwokfast.server.logs import Logs
from kwokfast.server.lookup import Lookup
from kwokfast.server.replies import Refusal
from kwokfast.server.usage import UsageKeeper
from kwokfast.state.node_table import Node
from kwokfast.work.intake import Intake

_SESSIONS = {
    "/exec/{namespace}/{pod}/{container}": "there is no container to run a command in",
    "/attach/{namespace}/{pod}/{container}": "there is no process to attach to",
    "/portForward/{namespace}/{pod}": "there is no port to forward",
}


class KubeletApi:
    def __init__(self, config: Config, lookup: Lookup, intake: Intake) -> None:
        self.usage = UsageKeeper(config, lookup, intake)
        self._logs, self._lookup = Logs(lookup), lookup
        self.routes = [*resource_metrics.routes(lookup, self.usage), *self._logs.routes]
        self.routes += [
            route for path, why in _SESSIONS.items() for route in self._refusing(path, why)
        ]
        if config.settings.metrics_api:
            self.routes += metrics_api.routes(lookup, self.usage)

    async def run(self) -> None:
        await self.usage.run()

    def on_node(self, node: Node) -> None:
        if not node.uid:
            self.usage.on_node_gone(node.name)

    def follows_pods(self) -> bool:
        """Until this is true, `on_pod` may be spared any event but a deletion."""
        return self.usage.is_wanted or self._logs.is_followed

    def on_pod(self, key: int, pod: Object | None) -> None:
        self._logs.on_pod(key, pod)
        self.usage.on_pod(key, pod)

    def _refusing(self, path: str, why: str) -> list[web.RouteDef]:
        async def refuse(request: web.Request) -> web.StreamResponse:
            names = request.match_info
            await self._lookup.find_pod(names["namespace"], names["pod"], names.get("container"))
            raise Refusal(400, f"this node is simulated by kwokfast, so {why}")

        return [web.get(path, refuse, allow_head=False), web.post(path, refuse)]
