"""What a user says of a component, read and checked."""

import ipaddress
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec

from kwokfast.cluster.components.placeholders import check_names, filled, ports_in
from kwokfast.cluster.names import PROGRAM_NAMES
from kwokfast.config import values
from kwokfast.config.files.documents import read_documents
from kwokfast.config.files.manifests import read_manifests
from kwokfast.config.files.schema import Model, convert
from kwokfast.config.files.text import read_text
from kwokfast.config.kinds.fields import parsed
from kwokfast.errors import ConfigError
from kwokfast.kube.objects.types import Object

MAX_COMPONENTS = 32
NO_TIMERS = "none"
# With any of these, a program could reach another cluster.
OTHER_CLUSTERS = ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "KUBERNETES_MASTER")
_Word = str | int | float | bool


class ComponentFields(Model, frozen=True):
    name: str
    omit: bool = False
    apply: str | list[str] = []
    files: str | list[str] = []
    command: list[_Word] = []
    env: dict[str, _Word] = {}
    ready: str = ""
    services: dict[str, str | int] = {}
    settle: str | int | float | None = None  # stored files have it, and it has no effect
    timers: Annotated[str, msgspec.Meta(max_length=300)] = ""


class Component(msgspec.Struct, frozen=True, kw_only=True):
    """Its texts still have their placeholders."""

    name: str
    folder: str  # where its relative paths begin
    objects: list[tuple[str, Object]]  # each with the words that locate it in errors
    files: dict[str, str]  # the text of each, by its name
    command: list[str]
    env: dict[str, str]
    ready: str
    services: dict[str, str]  # the port of each NAMESPACE/NAME
    has_timers: bool  # that matter

    @property
    def ports(self) -> list[str]:
        """The names of their placeholders."""
        applied = msgspec.json.encode(self.objects).decode()
        texts = [self.ready, *self.command, *self.env.values(), *self.files.values(), applied]
        return list(dict.fromkeys(ports_in("\n".join([*texts, *self.services.values()]))))


ComponentList = str | os.PathLike[str] | Sequence[Mapping[str, Any] | Component]


def components_of(given: ComponentList) -> list[Component]:
    """Read a file, or a list whose paths begin in the current directory."""
    if isinstance(given, str | os.PathLike):
        return _from_file(Path(given).expanduser())
    if read := [each for each in given if isinstance(each, Component)]:
        return read
    try:
        plain = msgspec.json.decode(msgspec.json.encode(given, enc_hook=os.fspath))
    except TypeError as error:
        raise ConfigError(f"components: they hold a value that JSON cannot: {error}") from None
    return read_components(convert(plain, list[ComponentFields], "components"), Path.cwd(), "")


def _from_file(path: Path) -> list[Component]:
    documents = read_documents(path, strict=True)
    listed = documents[0] if len(documents) == 1 else None
    if isinstance(listed, dict) and listed.keys() == {"components"}:
        listed = listed["components"]
    if not isinstance(listed, list):
        raise ConfigError(f"{path}: expected a list of components, by itself or under `components`")
    given = convert(listed, list[ComponentFields], str(path))
    return read_components(given, path.absolute().parent, f"{path}: ")


def read_components(given: Iterable[ComponentFields], folder: Path, prefix: str) -> list[Component]:
    wanted = [each for each in given if not each.omit]
    if len(wanted) > MAX_COMPONENTS:
        raise ConfigError(f"{prefix}components: there are more than the limit of {MAX_COMPONENTS}")
    read = [_read(it, folder, f"{prefix}components[{it.name[:64]}]") for it in wanted]
    names = Counter(name for each in read for name in (each.name, *each.services))
    for twin in (name for name in names if names[name] > 1):
        raise ConfigError(f"{prefix}components: {twin!r} is there twice")
    return read


def _read(given: ComponentFields, folder: Path, place: str) -> Component:
    name = parsed(values.plain_name, given.name, f"{place}.name")
    if name in PROGRAM_NAMES:
        raise ConfigError(f"{place}.name: the cluster has a program of that name already")
    if not given.command and (not given.apply or given.ready or given.files or given.env):
        raise ConfigError(f"{place}.command: say what to run, as a list of words")
    try:
        objects = [it for path in _paths(given.apply, folder) for it in read_manifests(path)]
        files = [(path.name, read_text(path)) for path in _paths(given.files, folder)]
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from None
    if len(dict(files)) < len(files):
        raise ConfigError(f"{place}.files: two have one name, and both would be copied to $(DIR)")
    return Component(
        name=name,
        folder=str(folder),
        objects=objects,
        files=dict(files),
        command=[parsed(_word, _text(it), f"{place}.command") for it in given.command],
        env={
            key: parsed(_word, _variable(key, _text(it), place), f"{place}.env.{key[:64]}")
            for key, it in given.env.items()
        },
        ready=given.ready and parsed(_loopback_url, given.ready, f"{place}.ready"),
        services={
            parsed(_service, key, f"{place}.services"): parsed(_port, str(it), f"{place}.services")
            for key, it in given.services.items()
        },
        has_timers=given.timers != NO_TIMERS,
    )


def _paths(given: str | list[str], folder: Path) -> list[Path]:
    return [folder / Path(it).expanduser() for it in ([given] if isinstance(given, str) else given)]


def _text(value: _Word) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _word(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    return check_names(text)


def _variable(name: str, value: str, place: str) -> str:
    if not re.fullmatch(r"[^=\0]+", name):
        raise ConfigError(f"{place}.env: {name[:64]!r} is not a variable's name")
    if name in ("HOME", *OTHER_CLUSTERS) or (name == "KUBECONFIG" and value != "$(KUBECONFIG)"):
        raise ConfigError(f"{place}.env.{name}: leave it out, as it could lead to another cluster")
    return value


def _loopback_url(text: str) -> str:
    parts = urlsplit(filled(check_names(text), dict.fromkeys(ports_in(text), "1")))
    try:
        is_own = (
            parts.hostname == "localhost" or ipaddress.ip_address(parts.hostname or "").is_loopback
        )
    except ValueError:
        is_own = False
    if not is_own or parts.scheme not in ("http", "https") or not parts.port:
        raise ValueError("expected a URL on loopback, like http://127.0.0.1:$(PORT_health)/healthz")
    return text


def _service(text: str) -> str:
    namespace, slash, name = text.partition("/")
    if not slash:
        raise ValueError(f"{text[:64]!r} is not NAMESPACE/NAME")
    return f"{values.namespace(namespace)}/{values.namespace(name)}"


def _port(text: str) -> str:
    if [f"$({name})" for name in ports_in(text)] != [text]:
        values.whole_number(1, 65535)(text)
    return text
