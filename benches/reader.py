"""Receives all nodes and pods, and drops the bytes: `python -m benches.reader KUBECONFIG URL`.

The server cannot select by shard, so no shard can cost less than this.
"""

import asyncio
import re
import sys

import uvloop

from kwokfast.kube.auth.credentials import find_credentials
from kwokfast.kube.client import Client
from kwokfast.kube.reflector import Reflector


class _Drain:
    def list_page(self, body: bytes) -> tuple[str, str]:
        token = re.search(rb'"continue":"([^"]*)"', body[:1024])
        return "1", token[1].decode() if token else ""

    def feed(self, _chunk: bytes) -> tuple[str, None]:
        return "", None

    def begin_list(self) -> None:
        """Nothing is kept."""

    end_list = begin_watch = begin_list


async def _run(kubeconfig: str, server: str) -> None:
    client = Client(await find_credentials(kubeconfig, "", server, {}))
    kinds = ("nodes", "pods")
    await asyncio.gather(*(Reflector(client, f"/api/v1/{kind}", _Drain()).run() for kind in kinds))


if __name__ == "__main__":
    uvloop.run(_run(*sys.argv[1:]))
