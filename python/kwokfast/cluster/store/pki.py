"""The embedded cluster's keys and certificates."""

from pathlib import Path

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from kwokfast.cluster.store.directory import AUTHORITY_NAME
from kwokfast.kube.auth.certificates import issue, server_extensions

_SERVICE_IP = "10.96.0.1"  # by which the pods of a real node reach the API server


def write_pki(directory: Path) -> None:
    """Write a CA, a serving pair, an administrator's pair and the service-account key."""
    directory.mkdir(mode=0o700, exist_ok=True)
    usage = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
    authority = issue(AUTHORITY_NAME, None, [x509.BasicConstraints(True, None), usage])
    client = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
    pairs = {
        "ca": authority,
        "server": issue("localhost", authority, server_extensions("127.0.0.1", _SERVICE_IP)),
        "admin": issue("admin", authority, [client], "system:masters"),
        # Last, because its key marks the directory as complete.
        "service-account": issue("service accounts", None, []),
    }
    for name, pair in pairs.items():
        (directory / f"{name}.crt").write_bytes(pair.certificate_pem)
        (key := directory / f"{name}.key").touch(mode=0o600)
        key.write_bytes(pair.key_pem)
