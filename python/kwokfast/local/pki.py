"""The embedded cluster's keys and certificates."""

import datetime
import ipaddress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_Issuer = tuple[x509.Name, ec.EllipticCurvePrivateKey]


def write_pki(directory: Path) -> None:
    """Write a CA, a serving pair, an administrator's pair and the service-account key."""
    directory.mkdir(mode=0o700, exist_ok=True)
    usage = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
    authority = _issue(
        directory / "ca", "kwokfast", None, [x509.BasicConstraints(True, None), usage]
    )
    hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    serving = [
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        x509.SubjectAlternativeName(hosts),
    ]
    _issue(directory / "server", "localhost", authority, serving)
    client = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
    _issue(directory / "admin", "admin", authority, [client], "system:masters")
    _write_key(directory / "service-account.key")


def _issue(
    stem: Path,
    common_name: str,
    issuer: _Issuer | None,
    extensions: list[x509.ExtensionType],
    group: str = "",
) -> _Issuer:
    key = _write_key(stem.with_suffix(".key"))
    parts = {NameOID.ORGANIZATION_NAME: group, NameOID.COMMON_NAME: common_name}
    name = x509.Name([x509.NameAttribute(oid, value) for oid, value in parts.items() if value])
    issuer_name, issuer_key = issuer or (name, key)
    now = datetime.datetime.now(datetime.UTC)
    builder = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(issuer_name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=3650))
    )
    # Python 3.13 refuses a chain without key identifiers.
    identifiers = [
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()),
    ]
    for extension in (*extensions, *identifiers):
        builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
    certificate = builder.sign(issuer_key, hashes.SHA256())
    stem.with_suffix(".crt").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    return name, key


def _write_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    path.touch(mode=0o600)
    path.write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
    )
    return key
