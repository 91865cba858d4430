"""Opens the health port and the kubelet's."""

import functools
import socket
from collections.abc import Coroutine
from typing import Any

from aiohttp import web

from kwokfast.errors import ConfigError
from kwokfast.kubelet.controller.metrics import Metrics
from kwokfast.kubelet.controller.wiring import Parts
from kwokfast.kubelet.server import listener
from kwokfast.kubelet.server.exposition import PROMETHEUS_TEXT
from kwokfast.kubelet.server.lookup import require_synced
from kwokfast.kubelet.server.replies import explaining
from kwokfast.kubelet.server.tls import server_context
from kwokfast.logs import log


def open_ports(parts: Parts) -> list[Coroutine[Any, Any, None]]:
    """Listen at once, so that a bad address fails before any write. Return the work to run."""
    settings, api = parts.shared.settings, parts.server
    health, address = _health_routes(parts), settings.server_address
    explain = explaining(parts.shared.stats)
    serve = functools.partial(listener.serve, middlewares=[explain])
    if api is None:
        return [serve(_bind(*address, "--server-address"), health)] if address else []
    tls = server_context(settings)
    own = _bind(*address, "--server-address") if address else None
    host = settings.address or settings.node_ip
    if address in [(each, settings.node_port) for each in ("", "0.0.0.0", "::", host)]:
        shared, own = own, None
    else:
        flag = "--address" if settings.address else "--node-ip (or --address)"
        shared = _bind(host, settings.node_port, f"{flag} and --node-port")
    assert shared
    work = [
        listener.serve(shared, [*health, *api.routes], [explain, api.authorizer.middleware], tls)
    ]
    return [*work, serve(own, health)] if own else work


def _health_routes(parts: Parts) -> list[web.RouteDef]:
    metrics = Metrics(parts)

    async def healthy(_request: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_request: web.Request) -> web.Response:
        require_synced(parts.shared.synced)
        return web.Response(text="ok")

    async def measured(_request: web.Request) -> web.Response:
        return web.Response(body=metrics.render(), headers={"Content-Type": PROMETHEUS_TEXT})

    routes = {"/healthz": healthy, "/livez": healthy, "/readyz": ready, "/metrics": measured}
    return [web.get(path, handler) for path, handler in routes.items()]


def _bind(host: str, port: int, flag: str) -> socket.socket:
    try:
        listening = listener.bind(host, port)
    except OSError as error:
        cause = (error.strerror or "").partition(" (while")[0]
        raise ConfigError(
            f"{flag}: cannot listen on {host}:{port}: {cause}; "
            "choose a free port on an address of this machine"
        ) from None
    log.info("serving", host=host, port=listening.getsockname()[1])
    return listening
