"""A cluster's etcd: its command line, and the JSON form of its API on its private socket."""

import contextlib
import http.client
from pathlib import Path
from typing import Any

import orjson

from kwokfast.unix_sockets import connect_to

# etcd takes a socket's file name for a host and port, and finds it in its working directory. No
# other user of the machine can reach it there.
SOCKET = "etcd:0"
CLIENT_URL, _PEER_URL = f"unix://{SOCKET}", "unix://etcd-peers:0"


def etcd_command(binary: str, data: Path) -> list[str]:
    return [
        binary,
        f"--data-dir={data}",
        f"--listen-client-urls={CLIENT_URL}",
        f"--advertise-client-urls={CLIENT_URL}",
        f"--listen-peer-urls={_PEER_URL}",
        f"--initial-advertise-peer-urls={_PEER_URL}",
        f"--initial-cluster=default={_PEER_URL}",
        f"--quota-backend-bytes={8 << 30}",
    ]


def call_etcd(folder: Path, path: str, body: object) -> Any:
    """Return the answer, which may be an error. Raise OSError if there is none."""
    with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = connect_to(folder / SOCKET)
        connection.sock.settimeout(600)
        try:
            connection.request("POST", f"/v3/{path}", orjson.dumps(body))
            return orjson.loads(connection.getresponse().read())
        except (http.client.HTTPException, orjson.JSONDecodeError) as error:
            raise ConnectionError(str(error)) from None
