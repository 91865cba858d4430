"""The certificate of the kubelet's port, and the check of its callers' ones."""

import ssl
from pathlib import Path

from kwokfast.clock import STEADY
from kwokfast.config.errors import ConfigError
from kwokfast.config.files import read_text
from kwokfast.config.settings import Settings
from kwokfast.kube.credentials import load_pair
from kwokfast.logs import warn_sparingly

_STRANGER_SECONDS, _MOST_STRANGERS = 3600.0, 1024


class Tls:
    """OpenSSL ends a handshake at a certificate that it cannot verify, where a kubelet would go on.

    An API server that has such a one must keep the open routes, so its host is not asked again.
    """

    def __init__(self, settings: Settings) -> None:
        pair = _own_pair(settings)
        self._asking = self._not_asking = _context(pair)
        self._strangers: dict[str, float] = {}
        if settings.client_ca_file:
            self._asking = _context(pair)
            self._asking.verify_mode = ssl.CERT_OPTIONAL
            authorities = _read("--client-ca-file", settings.client_ca_file)
            try:
                self._asking.load_verify_locations(
                    cadata=authorities.encode("ascii", "ignore").decode()
                )
            except (ssl.SSLError, ValueError):
                raise ConfigError("--client-ca-file: it holds no PEM certificate") from None

    def context_for(self, peer: str) -> ssl.SSLContext:
        return self._not_asking if STEADY.now() < self._strangers.get(peer, 0) else self._asking

    def note_stranger(self, peer: str, why: str, *, is_local: bool) -> None:
        """On our own host one address is every caller's, and none may lock the others out."""
        message = "refused a client certificate; is --client-ca-file its signer's?"
        warn_sparingly("client certificate", message, caller=peer, cause=why)
        if not is_local:
            if len(self._strangers) >= _MOST_STRANGERS:
                del self._strangers[next(iter(self._strangers))]
            self._strangers[peer] = STEADY.now() + _STRANGER_SECONDS


def _own_pair(settings: Settings) -> bytes:
    """With no files given, sign a certificate ourselves, as a kubelet does."""
    if settings.tls_cert_file and settings.tls_private_key_file:
        files = {
            "--tls-cert-file": settings.tls_cert_file,
            "--tls-private-key-file": settings.tls_private_key_file,
        }
        pair = "\n".join(_read(flag, path) for flag, path in files.items()).encode()
    else:
        from kwokfast.kube.certificates import issue, server_extensions

        issued = issue("kwokfast", None, server_extensions(settings.node_ip))
        pair = issued.certificate_pem + issued.key_pem
    return pair


def _context(pair: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        load_pair(context, pair)
    except ssl.SSLError:
        raise ConfigError(
            "--tls-cert-file and --tls-private-key-file are not a matching, unencrypted PEM pair"
        ) from None
    except OSError as error:
        raise ConfigError(
            f"--node-port needs a temporary file for its certificate: {error.strerror}; set TMPDIR"
        ) from None
    return context


def _read(flag: str, path: Path) -> str:
    try:
        return read_text(path)
    except ConfigError as error:
        raise ConfigError(f"{flag}: {error}") from None
