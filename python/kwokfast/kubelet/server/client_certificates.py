"""TLS that asks each caller for a certificate, and goes on whoever has signed it.

An API server shows one certificate for logs and sessions, and on kubeadm another CA's as the
aggregator of metrics. The standard library ends a handshake at a certificate that it cannot
verify, so this puts pyOpenSSL, which need not, behind the interface that the event loop expects.
"""

import contextlib
import ssl
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from cryptography.x509.oid import NameOID
from OpenSSL import SSL, crypto

_RECORD_BYTES = 1 << 16


class PeerCertificate(NamedTuple):
    """A caller's certificate, whose key it has shown to have. It is the transport's `peercert`."""

    own: x509.Certificate
    chain: list[x509.Certificate]
    error: int  # OpenSSL's, and 0 if one of --client-ca-file's CAs has signed it

    @property
    def common_names(self) -> list[str]:
        return self._values(NameOID.COMMON_NAME)

    @property
    def organizations(self) -> list[str]:
        return self._values(NameOID.ORGANIZATION_NAME)

    def is_signed_by(self, authorities: bytes) -> bool:
        """`authorities` has their certificates as PEM."""
        wrap, store = crypto.X509.from_cryptography, crypto.X509Store()
        store.set_flags(crypto.X509StoreFlags.PARTIAL_CHAIN)
        try:
            for each in x509.load_pem_x509_certificates(authorities):
                store.add_cert(wrap(each))
            chain = list(map(wrap, self.chain))
            crypto.X509StoreContext(store, wrap(self.own), chain).verify_certificate()
        except (ValueError, crypto.X509StoreContextError):
            return False
        return True

    def _values(self, oid: x509.ObjectIdentifier) -> list[str]:
        return [str(each.value) for each in self.own.subject.get_attributes_for_oid(oid)]


class AskingContext(ssl.SSLContext):
    """`pair` has our certificates and our key, as PEM."""

    def __new__(cls, pair: bytes, authorities: list[x509.Certificate]) -> Self:
        return super().__new__(cls, ssl.PROTOCOL_TLS_SERVER)

    def __init__(self, pair: bytes, authorities: list[x509.Certificate]) -> None:
        self._inner = context = SSL.Context(SSL.TLS_SERVER_METHOD)
        context.set_min_proto_version(SSL.TLS1_2_VERSION)
        # A resumed session would skip the check of the caller's certificate.
        context.set_session_cache_mode(SSL.SESS_CACHE_OFF)
        context.set_options(SSL.OP_NO_TICKET | SSL.OP_NO_RENEGOTIATION)
        own, *chain = x509.load_pem_x509_certificates(pair)
        context.use_certificate(own)
        for each in chain:
            context.add_extra_chain_cert(each)
        context.use_privatekey(load_pem_private_key(pair, None))  # type: ignore[arg-type]
        store = context.get_cert_store()
        assert store
        for each in authorities:
            store.add_cert(crypto.X509.from_cryptography(each))
        # As in Go, a CA that is listed is trusted though it is no root.
        store.set_flags(crypto.X509StoreFlags.PARTIAL_CHAIN)

    def wrap_bio(self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, *_: Any, **__: Any) -> Any:
        return _Session(SSL.Connection(self._inner), incoming, outgoing)


class _Session:
    """As much of `ssl.SSLObject` as the event loop uses."""

    def __init__(
        self, inner: SSL.Connection, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO
    ) -> None:
        self._inner, self._incoming, self._outgoing = inner, incoming, outgoing
        # OpenSSL's verdict on each step of the check, where 0 is good. A callback that held this
        # session would keep it alive.
        verdicts = self._verdicts = list[int]()

        def note(_connection: object, _certificate: object, error: int, *_: int) -> bool:
            verdicts.append(error)
            return True

        inner.set_verify(SSL.VERIFY_PEER, note)
        inner.set_accept_state()

    def do_handshake(self) -> None:
        with self._exchanging():
            self._inner.do_handshake()

    def read(self, size: int) -> bytes:
        with self._exchanging(), contextlib.suppress(SSL.ZeroReturnError):
            return self._inner.recv(min(size, _RECORD_BYTES))
        return b""

    def write(self, data: bytes) -> int:
        with self._exchanging():
            self._inner.sendall(bytes(data))
        return len(data)

    def pending(self) -> int:
        """OpenSSL may hold whole records, so the loop must read on until it is told to wait."""
        return 1

    def unwrap(self) -> None:
        with self._exchanging():
            self._inner.shutdown()

    def getpeercert(self) -> PeerCertificate | None:
        certificate = self._inner.get_peer_certificate(as_cryptography=True)
        if certificate is None or not self._verdicts:
            return None
        chain = self._inner.get_peer_cert_chain(as_cryptography=True) or []
        return PeerCertificate(certificate, chain, max(self._verdicts))

    def cipher(self) -> str | None:
        return self._inner.get_cipher_name()

    def compression(self) -> None:
        return None

    @contextlib.contextmanager
    def _exchanging(self) -> Iterator[None]:
        if self._incoming.pending:
            self._inner.bio_write(self._incoming.read())
        try:
            yield
        except SSL.WantReadError:
            raise ssl.SSLWantReadError from None
        except SSL.Error as error:
            raise ssl.SSLError(str(error)) from None
        finally:
            with contextlib.suppress(SSL.WantReadError):
                while True:
                    self._outgoing.write(self._inner.bio_read(_RECORD_BYTES))
