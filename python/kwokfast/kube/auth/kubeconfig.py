"""Merges kubeconfig files as kubectl does, and picks one cluster and one user from them.

The client library's own merge lets the last file win and resolves paths against the wrong file.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kwokfast.config.files.documents import read_documents
from kwokfast.config.files.schema import Excerpt, convert, suggestion
from kwokfast.errors import ConfigError
from kwokfast.logs import warn_sparingly

_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_TEXT_FIELDS = (
    *_PATH_FIELDS,
    *("certificate-authority-data", "client-certificate-data", "client-key-data"),
    *("server", "tls-server-name", "proxy-url", "token", "username", "password"),
    *("cluster", "user", "namespace", "as", "as-uid"),
)


@dataclass(frozen=True)
class KubeContext:
    """One cluster and user in kubeconfig's own fields, with absolute paths."""

    source: str
    cluster: dict[str, Any] = field(repr=False)
    user: dict[str, Any] = field(repr=False)
    namespace: str = ""
    context: str = ""
    files: tuple[Path, ...] = ()
    user_name: str = ""
    user_file: Path | None = None  # the one of `files` that the user comes from


class _NamedEntry(Excerpt, frozen=True):
    name: str | int
    cluster: dict[str, Any] = {}
    user: dict[str, Any] = {}
    context: dict[str, Any] = {}


class _File(Excerpt, frozen=True, rename="kebab"):
    kind: str = "Config"
    current_context: str = ""
    clusters: list[_NamedEntry] = []
    users: list[_NamedEntry] = []
    contexts: list[_NamedEntry] = []


def find_target(kubeconfig: str, context: str, environ: Mapping[str, str]) -> KubeContext | None:
    """Return None if there is no kubeconfig, or one that holds nothing."""
    paths = _paths(kubeconfig, environ)
    source = os.pathsep.join(map(str, paths))
    merged: dict[str, dict[str, dict[str, Any]]] = {"cluster": {}, "user": {}, "context": {}}
    user_files: dict[str, Path] = {}
    for path in paths:
        file = convert(next(iter(read_documents(path)), {}), _File, str(path))
        if file.kind != "Config":
            raise ConfigError(f"{path}: kind: expected Config; this file is no kubeconfig")
        context = context or file.current_context
        for entry in file.users:
            user_files.setdefault(str(entry.name), path)
        for kind, entries in merged.items():
            for entry in getattr(file, f"{kind}s"):
                place = f"{path}: {kind} {entry.name!r}"
                entries.setdefault(str(entry.name), _resolve(getattr(entry, kind), path, place))
    if not context and not kubeconfig and not any(merged.values()):
        return None
    if not context:
        raise ConfigError(f"{source}: no current-context is set; choose one with --context")

    def lookup(kind: str, name: str) -> dict[str, Any]:
        if name not in merged[kind]:
            hint = suggestion(name, merged[kind]) if merged[kind] else f"it has no {kind}s"
            raise ConfigError(f"{source or '--context'}: no {kind} is named {name!r}; {hint}")
        return merged[kind][name]

    chosen = lookup("context", context)
    cluster = lookup("cluster", chosen.get("cluster", ""))
    if (name := chosen.get("user", "")) and name not in merged["user"]:
        # kubectl goes on too, which suits a server that asks for no login.
        warn_sparingly(
            "user", "the kubeconfig lacks its context's user, so none logs in", user=name
        )
    user, namespace = merged["user"].get(name, {}), chosen.get("namespace", "")
    return KubeContext(
        f"{source}: context {context!r}",
        cluster,
        user,
        namespace,
        context,
        tuple(paths),
        name,
        user_files.get(name),
    )


def _paths(kubeconfig: str, environ: Mapping[str, str]) -> list[Path]:
    if kubeconfig:
        return [Path(kubeconfig).expanduser()]
    listed = environ.get("KUBECONFIG") or "~/.kube/config"
    paths = (Path(text).expanduser() for text in listed.split(os.pathsep) if text)
    return [path for path in paths if path.exists()]


def _resolve(fields: dict[str, Any], file: Path, place: str) -> dict[str, Any]:
    fields = {name: value for name, value in fields.items() if value != ""}
    folder = file.absolute().parent
    for name in _TEXT_FIELDS:
        if not isinstance(fields.get(name, ""), str):
            raise ConfigError(f"{place}: {name}: expected a string; put it in quotes")
        if name in _PATH_FIELDS and name in fields:
            fields[name] = str(folder / fields[name])
    plugin = fields.get("exec")
    if isinstance(plugin, dict) and os.sep in str(plugin.get("command")):
        fields["exec"] = plugin | {"command": str(folder / str(plugin["command"]))}
    return fields
