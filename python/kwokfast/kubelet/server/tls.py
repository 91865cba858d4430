"""The TLS settings of the kubelet's port."""

import ssl
from pathlib import Path

from kwokfast.config.files.text import read_text
from kwokfast.config.settings import Settings
from kwokfast.errors import ConfigError
from kwokfast.kube.auth.credentials import load_pair


def server_context(settings: Settings) -> ssl.SSLContext:
    pair = _own_pair(settings)
    plain = _context(pair)
    if not settings.client_ca_file:
        return plain

    from cryptography import x509

    from kwokfast.kubelet.server.client_certificates import AskingContext

    text = _read("--client-ca-file", settings.client_ca_file)
    try:
        authorities = x509.load_pem_x509_certificates(text.encode())
    except ValueError:
        raise ConfigError("--client-ca-file: it holds no PEM certificate") from None
    return AskingContext(pair, authorities)


def _own_pair(settings: Settings) -> bytes:
    """With no files given, sign a certificate ourselves, as a kubelet does."""
    if settings.tls_cert_file and settings.tls_private_key_file:
        files = {
            "--tls-cert-file": settings.tls_cert_file,
            "--tls-private-key-file": settings.tls_private_key_file,
        }
        pair = "\n".join(_read(flag, path) for flag, path in files.items()).encode()
    else:
        from kwokfast.kube.auth.certificates import issue, server_extensions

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
