"""Prints a write in place of sending it, and answers as if it had changed nothing."""

import os
import signal
import sys

import orjson

from kwokfast.kube.http import Response
from kwokfast.logs import log


def print_write(method: str, path: str, resource: str, data: bytes) -> Response:
    body = orjson.loads(data) if data else None
    if resource.startswith("secrets"):
        body = "(hidden)"
    line = orjson.dumps({"method": method, "path": path, "body": body})
    try:
        sys.stdout.buffer.write(line + b"\n")
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        signal.raise_signal(signal.SIGTERM)
    except OSError as error:
        log.error("cannot print the dry run's writes", cause=error.strerror)
        os._exit(1)
    return Response(200, b"{}")
