"""Fuzzes one of the Python parsers: each may refuse its input in one way only."""

import contextlib
import math
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["kwokfast"]):
    import kwokfast
    from kwokfast.config import units
    from kwokfast.config.kinds import catalog
    from kwokfast.config.selectors import parse_selector

SCRATCH = tempfile.TemporaryDirectory()


def selectors(data: bytes) -> None:
    with contextlib.suppress(ValueError):
        assert all(term.key for term in parse_selector(data.decode()))


def quantities(data: bytes) -> None:
    with contextlib.suppress(ValueError):
        assert 0 <= units.parse_size(data.decode()) < 2**63


def durations(data: bytes) -> None:
    try:
        seconds = units.parse_duration(data.decode())
    except ValueError:
        return
    assert math.isclose(
        units.parse_duration(units.format_duration(seconds)), seconds, abs_tol=0.0011
    )


def catalogs(data: bytes) -> None:
    path = Path(SCRATCH.name, "catalog")
    for head in ("", f"apiVersion: {catalog.API_VERSION}\nkind: ImageCatalog\n"):
        path.write_bytes(head.encode() + data)
        with contextlib.suppress(kwokfast.ConfigError):
            kwokfast.ImageIndex(catalogs=[path])


if __name__ == "__main__":
    targets = {each.__name__: each for each in (selectors, quantities, durations, catalogs)}
    atheris.Setup(sys.argv, targets[sys.argv.pop(1)])
    atheris.Fuzz()
