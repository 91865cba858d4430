"""The embedded cluster's keys and certificates."""

from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID

from kwokfast.cluster.store.directory import AUTHORITY_NAME
from kwokfast.kube.auth.certificates import Issued, issue, server_extensions

_SERVICE_IP = "10.96.0.1"  # by which the pods of a real node reach the API server
_CLIENT = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])


def write_pki(directory: Path) -> None:
    """Write a CA, a serving pair, an administrator's pair and the service-account key."""
    directory.mkdir(mode=0o700, exist_ok=True)
    usage = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
    authority = issue(AUTHORITY_NAME, None, [x509.BasicConstraints(True, None), usage])
    pairs = {
        "ca": authority,
        "server": issue("localhost", authority, server_extensions("127.0.0.1", _SERVICE_IP)),
        "admin": issue("admin", authority, [_CLIENT], "system:masters"),
        # Last, because its key marks the directory as complete.
        "service-account": issue("service accounts", None, []),
    }
    for name, pair in pairs.items():
        (directory / f"{name}.crt").write_bytes(pair.certificate_pem)
        (key := directory / f"{name}.key").touch(mode=0o600)
        key.write_bytes(pair.key_pem)


def issue_client(directory: Path, user: str, group: str) -> tuple[bytes, bytes]:
    """Return a certificate and its key, from the CA in the directory."""
    key = load_pem_private_key((directory / "ca.key").read_bytes(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    authority = Issued(x509.load_pem_x509_certificate((directory / "ca.crt").read_bytes()), key)
    pair = issue(user, authority, [_CLIENT], group)
    return pair.certificate_pem, pair.key_pem
