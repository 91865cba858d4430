"""Issues X.509 certificates."""

import datetime
import ipaddress
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# Wide enough for any date that a simulated clock may show.
_VALID_FROM, _VALID_UNTIL = (
    datetime.datetime(it, 1, 1, tzinfo=datetime.UTC) for it in (1999, 2102)
)


class Issued(NamedTuple):
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )


def server_extensions(*addresses: str) -> list[x509.ExtensionType]:
    hosts = [
        x509.DNSName("localhost"),
        *(x509.IPAddress(ipaddress.ip_address(it)) for it in addresses),
    ]
    return [
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        x509.SubjectAlternativeName(hosts),
    ]


def issue(
    common_name: str, issuer: Issued | None, extensions: list[x509.ExtensionType], group: str = ""
) -> Issued:
    """With no `issuer`, the certificate signs itself."""
    key = ec.generate_private_key(ec.SECP256R1())
    parts = {NameOID.ORGANIZATION_NAME: group, NameOID.COMMON_NAME: common_name}
    name = x509.Name([x509.NameAttribute(oid, value) for oid, value in parts.items() if value])
    issuer_name, issuer_key = (issuer.certificate.subject, issuer.key) if issuer else (name, key)
    builder = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(issuer_name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(_VALID_FROM)
        .not_valid_after(_VALID_UNTIL)
    )
    # Python 3.13 refuses a chain without key identifiers.
    identifiers = [
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()),
    ]
    for extension in (*extensions, *identifiers):
        builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
    return Issued(builder.sign(issuer_key, hashes.SHA256()), key)
