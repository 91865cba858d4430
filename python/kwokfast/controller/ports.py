"""Opens the health port and the kubelet's, and connects them to the engine."""

import socket
from collections.abc import Coroutine
from typing import Any

from aiohttp import web

from kwokfast.config.errors import ConfigError
from kwokfast.config.load import Config
from kwokfast.controller.metrics import Metrics
from kwokfast.controller.wiring import Engine
from kwokfast.logs import log
from kwokfast.server.listener import bind, serve
from kwokfast.server.lookup import Fleet
from kwokfast.server.replies import explaining
from kwokfast.server.resource_metrics import PROMETHEUS_TEXT
from kwokfast.server.routes import KubeletApi
from kwokfast.server.tls import serving_context
from kwokfast.state.node_table import Node


def open_ports(config: Config, engine: Engine) -> list[Coroutine[Any, Any, None]]:
    """Listen at once, so that a bad address fails before any write. Return the work to run."""
    settings, fleet = config.settings, _fleet(engine)
    health, address = _health_routes(engine, fleet), settings.server_address
    if not settings.serves_kubelet:
        return [serve(_bind(*address, "--server-address"), health, explaining)] if address else []
    tls = serving_context(settings)
    own = _bind(*address, "--server-address") if address else None
    if address in [(host, settings.node_port) for host in ("", "0.0.0.0", "::", settings.node_ip)]:
        shared, own = own, None
    else:
        shared = _bind(settings.node_ip, settings.node_port, "--node-ip and --node-port")
    assert shared
    api = KubeletApi(config, fleet)

    def observe_node(node: Node, *_change: object) -> None:
        if not node.uid:
            api.usage.on_node_gone(node.name)

    engine.pod_observers.append(api.on_pod)
    engine.services.roster.observers.append(observe_node)
    work = [api.usage.run(), serve(shared, [*health, *api.routes], explaining, tls)]
    return [*work, serve(own, health, explaining)] if own else work


def _fleet(engine: Engine) -> Fleet:
    services = engine.services

    def is_up(name: str) -> bool | None:
        node = services.roster.nodes.get(name)
        return node.up if node and node.claimed else None

    return Fleet(services.client, engine.synced, is_up, engine.knows_pod, services.stats.skip)


def _health_routes(engine: Engine, fleet: Fleet) -> list[web.RouteDef]:
    metrics = Metrics(engine)

    async def healthy(_request: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_request: web.Request) -> web.Response:
        fleet.require_synced()
        return web.Response(text="ok")

    async def measured(_request: web.Request) -> web.Response:
        return web.Response(body=metrics.render(), headers={"Content-Type": PROMETHEUS_TEXT})

    routes = {"/healthz": healthy, "/livez": healthy, "/readyz": ready, "/metrics": measured}
    return [web.get(path, handler) for path, handler in routes.items()]


def _bind(host: str, port: int, flag: str) -> socket.socket:
    try:
        listening = bind(host, port)
    except OSError as error:
        cause = (error.strerror or "").partition(" (while")[0]
        raise ConfigError(
            f"{flag}: cannot listen on {host}:{port}: {cause}; "
            "choose a free port on an address of this machine"
        ) from None
    log.info("serving", host=host, port=listening.getsockname()[1])
    return listening
