"""What a credential source hands over."""

from dataclasses import dataclass, field

REREAD_SECONDS = 60.0


class CredentialError(Exception):
    """Credentials could not be had. The message holds no secret."""


@dataclass(frozen=True)
class Secrets:
    authorization: str = field(default="", repr=False)
    ca: bytes = field(default=b"", repr=False)
    certificate: bytes = field(default=b"", repr=False)
    key: bytes = field(default=b"", repr=False)
    lifetime: float = REREAD_SECONDS
