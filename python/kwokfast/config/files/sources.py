"""Turns what `--config` names into files: a file, standard input or a directory."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kwokfast.config.files.documents import read_documents
from kwokfast.config.files.schema import Excerpt, convert
from kwokfast.config.files.text import STANDARD_INPUT
from kwokfast.errors import ConfigError

_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_SUFFIXES = (".yaml", ".yml", ".json")
_LISTING_FIELDS = {"apiVersion", "kind", "metadata", "resources", "bases"}
# kwokctl's own command lines name this file, which kwok allows to be absent.
_KWOK_DEFAULT = Path("~/.kwok/kwok.yaml")


class _Kustomization(Excerpt, frozen=True):
    resources: list[str] = []
    bases: list[str] = []


def files_of(path: Path, inside: tuple[Path, ...] = ()) -> Iterator[Path]:
    """A directory gives the files that its kustomization lists, or else all that it holds."""
    if path == Path("-"):
        yield STANDARD_INPUT
    elif not path.is_dir():
        if path.exists() or path != _KWOK_DEFAULT.expanduser():
            yield path
    elif path.resolve() in inside:
        raise ConfigError(f"{path}: its kustomization includes itself")
    elif listing := next((path / name for name in _KUSTOMIZATIONS if (path / name).exists()), None):
        for name in _listed(listing):
            yield from files_of(path / name, (*inside, path.resolve()))
    else:
        # A mounted ConfigMap has hidden copies of its files.
        found = [file for file in path.glob("[!.]*") if file.suffix in _SUFFIXES]
        if not found:
            raise ConfigError(f"{path}: the directory holds no YAML or JSON file")
        yield from sorted(found)


def _listed(file: Path) -> list[str]:
    document: Any = next(iter(read_documents(file)), {})
    listing = convert(document, _Kustomization, str(file))
    names = [*listing.bases, *listing.resources]
    beyond = sorted(name for name in document.keys() - _LISTING_FIELDS if document[name])
    beyond += ["a remote resource" for name in names if "://" in name or name.startswith("git@")]
    if beyond:
        raise ConfigError(
            f"{file}: {beyond[0]} needs kustomize; "
            f"run `kubectl kustomize {file.parent} | kwokfast --config -`"
        )
    return names
