"""The certificate of the kubelet's port."""

import ssl
from pathlib import Path

from kwokfast.config.errors import ConfigError
from kwokfast.config.files import read_text
from kwokfast.config.settings import Settings
from kwokfast.kube.credentials import load_pair


def serving_context(settings: Settings) -> ssl.SSLContext:
    """With no files given, sign a certificate ourselves, as a kubelet does."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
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
