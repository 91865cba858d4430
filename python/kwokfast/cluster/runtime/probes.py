"""Asks whether a program on loopback is up."""

import contextlib
import http.client
import socket
import ssl
from urllib.parse import urlsplit

_SECONDS = 2


class Probe:
    """Keeps its connection, as handshakes would take the CPU from the program that is starting.

    Without `tls`, any certificate will do, as a component may have made its own.
    """

    def __init__(self, url: str, tls: ssl.SSLContext | None = None, saying: str = "") -> None:
        parts = urlsplit(url)
        if parts.scheme == "https" and tls is None:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        self._connection = (
            http.client.HTTPSConnection(parts.netloc, timeout=_SECONDS, context=tls)
            if parts.scheme == "https"
            else http.client.HTTPConnection(parts.netloc, timeout=_SECONDS)
        )
        self._path, self._saying = parts._replace(scheme="", netloc="").geturl() or "/", saying

    def answers(self) -> bool:
        try:
            self._connection.request("GET", self._path)
            reply = self._connection.getresponse()
            if reply.status == 200 and not self._saying:
                self.close()  # a component's page may never end
                return True
            return self._saying.encode() in reply.read() and reply.status == 200
        except (OSError, http.client.HTTPException):
            self.close()
            return False

    def close(self) -> None:
        self._connection.close()


def answers(url: str) -> bool:
    with contextlib.closing(Probe(url)) as probe:
        return probe.answers()


def listens(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), _SECONDS):
        return True
    return False
