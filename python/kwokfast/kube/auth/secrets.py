"""What a credential source hands over."""

from dataclasses import dataclass, field
from pathlib import Path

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


def read_secret_file(path: Path, what: str) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(4 << 20)
    except OSError as error:
        raise CredentialError(f"{what}: cannot read {path}: {error.strerror}") from None
