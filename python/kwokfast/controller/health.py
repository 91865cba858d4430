"""Serves /healthz, /readyz and /metrics."""

import contextlib
from collections.abc import AsyncIterator

from aiohttp import web

from kwokfast.config.errors import ConfigError
from kwokfast.controller.engine import Engine
from kwokfast.controller.metrics import Metrics
from kwokfast.logs import log


@contextlib.asynccontextmanager
async def serving(engine: Engine, addresses: dict[tuple[str, int], str]) -> AsyncIterator[None]:
    """Listen on each address. Its value is the flag to blame if that fails."""
    metrics = Metrics(engine)

    async def healthy(_request: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_request: web.Request) -> web.Response:
        if engine.synced.is_set():
            return web.Response(text="ok")
        return web.Response(status=503, text="nodes and pods have not synced yet")

    async def measured(_request: web.Request) -> web.Response:
        content_type = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body=metrics.render(), headers={"Content-Type": content_type})

    app = web.Application()
    routes = {"/healthz": healthy, "/livez": healthy, "/readyz": ready, "/metrics": measured}
    app.add_routes(web.get(path, handler) for path, handler in routes.items())
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        for (host, port), flag in addresses.items():
            try:
                await web.TCPSite(runner, host or None, port).start()
            except OSError as error:
                raise ConfigError(
                    f"{flag}: cannot listen on {host}:{port}: {error.strerror}; "
                    "choose a free port on an address of this machine"
                ) from None
            log.info("serving", host=host, port=runner.addresses[-1][1])
        yield
    finally:
        await runner.cleanup()
