"""A blocking client. It has an event loop in a thread of its own, as a test may have one too."""

import asyncio
import contextlib
import threading
from collections.abc import Coroutine, Iterator
from pathlib import Path
from typing import Any, TypeVar

from kwokfast.kube.auth.credentials import find_credentials
from kwokfast.kube.client import Client
from kwokfast.kube.discovery import Discovery
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.types import Object

T = TypeVar("T")


class Api:
    """`seen` has each object as it was last read, by its path; None for one that was absent."""

    def __init__(self, kubeconfig: Path) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.client = Client(self.run(find_credentials(str(kubeconfig), "", "", {})))
        self.discovery = Discovery(self.client)
        self.seen: dict[str, Object | None] = {}

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        __tracebackhide__ = True
        try:
            return asyncio.run_coroutine_threadsafe(work, self._loop).result()
        except ApiError as error:
            # A test is the cluster's administrator, so advice about roles would mislead.
            error.problem = ""
            raise error from None

    def call(self, method: str, path: str, body: object = None) -> Object:
        __tracebackhide__ = True
        answer: Object = self.run(self.client.call(method, path, "objects", body))
        return answer

    def find(self, path: str) -> Object | None:
        self.seen[path] = None
        with absent_is_fine():
            self.seen[path] = self.call("GET", path)
        return self.seen[path]

    def close(self) -> None:
        async def disconnect() -> None:
            self.client.close()
            await asyncio.sleep(0)

        self.run(disconnect())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


@contextlib.contextmanager
def absent_is_fine() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != 404:
            raise
