"""A loopback proxy in front of the real API server. It records requests and injects faults."""

import asyncio
import contextlib
import json
import threading
import time
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from tests.support.waiting import eventually


@dataclass
class Call:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes
    at: float = field(default_factory=time.monotonic)
    status: int = 0
    is_at_server: bool = False

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def is_watch(self):
        return "watch" in self.query


class Proxy:
    """`rule(call, request, forward)` may return a response of its own; None lets the call pass."""

    def __init__(self, api):
        self.calls = []
        self.rule = None
        self._api = api
        self._watches = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.url = self._run(self._start())

    def close(self):
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def writes(self, containing="", ok=True):
        """A test can see what a write did before the proxy has its reply, so this waits for that."""
        calls = [it for it in list(self.calls) if it.method != "GET" and containing in it.path]
        for call in calls:
            eventually(lambda call=call: not call.is_at_server)
        return [call for call in calls if not ok or 0 < call.status < 300]

    def cut_watches(self):
        self._loop.call_soon_threadsafe(
            lambda: [transport.abort() for transport in list(self._watches)]
        )

    def hold(self, matches):
        """Keep matching calls from the server until the returned gate is opened."""
        gate = Gate()

        async def rule(call, request, forward):
            if matches(call) and not gate.opened.is_set():
                gate.held.append(call)
                while not gate.opened.is_set():
                    await asyncio.sleep(0.01)

        self.rule = rule
        return gate

    def fail(self, matches, status, times=1 << 30, **response):
        failed = []

        async def rule(call, request, forward):
            if matches(call) and len(failed) < times:
                failed.append(call)
                return web.Response(status=status, **response)
            return None

        self.rule = rule
        return failed

    @contextlib.contextmanager
    def watch_gap(self, resource):
        """Changes made in the block reach the controller only through a relist."""

        def watches(call):
            return call.is_watch and call.path.endswith(resource)

        refused = self.fail(watches, 503)
        while not refused:
            self.cut_watches()
            time.sleep(0.05)
        yield
        expired = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}}
        self.fail(watches, 200, times=1, text=json.dumps(expired) + "\n")

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        connector = aiohttp.TCPConnector(ssl=self._api.tls, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        app = web.Application(client_max_size=8 << 20)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()

    async def _handle(self, request):
        call = Call(
            request.method,
            request.path,
            dict(request.query),
            dict(request.headers),
            await request.read(),
        )
        self.calls.append(call)

        async def forward():
            call.is_at_server = True
            try:
                return await exchange()
            finally:
                call.is_at_server = False

        async def exchange():
            passed = {
                name: value
                for name, value in call.headers.items()
                if name in ("Accept", "Content-Type") or name.startswith("Impersonate")
            }
            async with self._session.request(
                call.method,
                self._api.url + request.rel_url.raw_path_qs,
                data=call.body or None,
                headers=passed,
            ) as upstream:
                headers = {"Content-Type": upstream.headers.get("Content-Type", "")}
                call.status = upstream.status
                if not call.is_watch:
                    return web.Response(
                        status=upstream.status, body=await upstream.read(), headers=headers
                    )
                response = web.StreamResponse(status=upstream.status, headers=headers)
                self._watches.add(request.transport)
                await response.prepare(request)
                async for chunk in upstream.content.iter_any():
                    await response.write(chunk)
                return response

        try:
            own = await self.rule(call, request, forward) if self.rule else None
            if own is None:
                return await forward()
            call.status = own.status
            return own
        except (OSError, aiohttp.ClientError):
            return self.reset(request)

    @staticmethod
    def reset(request):
        if request.transport:
            request.transport.abort()
        return web.Response(status=502)


class Gate:
    def __init__(self):
        self.held = []
        self.opened = threading.Event()
