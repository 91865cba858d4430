"""Reads WWW-Authenticate, which may list several ways to log in, on one line or on many."""

import re
from collections.abc import Iterable

_PART = re.compile(r'([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')


def bearer_challenge(lines: Iterable[str]) -> dict[str, str] | None:
    """Return the parameters of the first Bearer challenge, wherever it stands."""
    found: dict[str, str] | None = None
    for name, quoted, bare in (part.groups() for line in lines for part in _PART.finditer(line)):
        if quoted is None and bare is None:
            if found is not None:
                break
            found = {} if name.lower() == "bearer" else None
        elif found is not None:
            found[name.lower()] = bare if quoted is None else re.sub(r"\\(.)", r"\1", quoted)
    return found
