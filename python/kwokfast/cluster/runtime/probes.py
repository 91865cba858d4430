"""Asks whether a program on loopback is up."""

import contextlib
import http.client
import socket
import ssl
from urllib.parse import urlsplit

_SECONDS = 2


def answers(url: str, tls: ssl.SSLContext | None = None, saying: str = "") -> bool:
    """Without `tls`, any certificate will do, as a component may have made its own."""
    parts = urlsplit(url)
    if parts.scheme == "https" and tls is None:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    connection = (
        http.client.HTTPSConnection(parts.netloc, timeout=_SECONDS, context=tls)
        if parts.scheme == "https"
        else http.client.HTTPConnection(parts.netloc, timeout=_SECONDS)
    )
    with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(connection):
        connection.request("GET", parts._replace(scheme="", netloc="").geturl() or "/")
        reply = connection.getresponse()
        return reply.status == 200 and (not saying or saying.encode() in reply.read())
    return False


def listens(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), _SECONDS):
        return True
    return False
