"""Gives a component its directory and its ports, and makes a program of it."""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import orjson

from kwokfast.cluster.components.placeholders import filled
from kwokfast.cluster.components.spec import Component
from kwokfast.cluster.runtime.binaries import search_path
from kwokfast.cluster.runtime.programs import Program
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.errors import ConfigError

_CERTIFICATES = {"tls.crt": "server.crt", "tls.key": "server.key", "ca.crt": "ca.crt"}


def port_names(components: Iterable[Component]) -> list[str]:
    """Each component has ports of its own, whatever it calls them."""
    return [f"{each.name}/{port}" for each in components for port in each.ports]


def find_program(component: Component, beside: Iterable[str]) -> str:
    """`beside` has the control plane's programs, in whose directories it may be too."""
    name = component.command[0]
    if "$(" in name:
        return name
    if "/" in name:
        found = shutil.which(Path(component.folder) / Path(name).expanduser())
    else:
        folders = [search_path(), *(str(Path(each).parent) for each in beside)]
        found = shutil.which(name, path=os.pathsep.join(folders))
    if not found:
        where = "there" if "/" in name else "on PATH, or beside the control plane's own"
        raise ConfigError(f"components[{component.name}].command: no program {name!r} is {where}")
    return str(Path(found).absolute())


def install(
    component: Component,
    directory: ClusterDirectory,
    ports: Mapping[str, int],
    beside: Iterable[str],
) -> Program:
    home = directory.run / "components" / component.name
    kubeconfig, certificates = home / ".kube" / "config", home / ".certificates"
    for folder in (kubeconfig.parent, certificates):
        folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(directory.kubeconfig, kubeconfig)
    for name, own in _CERTIFICATES.items():
        shutil.copy(directory.pki / own, certificates / name)
    values = {"KUBECONFIG": str(kubeconfig), "DIR": str(home), "CERT_DIR": str(certificates)}
    values |= {port: str(ports[f"{component.name}/{port}"]) for port in component.ports}
    for name, text in component.files.items():
        (home / name).write_text(filled(text, values))
        (home / name).chmod(0o700)  # it may be the script that the command runs
    words = [find_program(component, beside), *component.command[1:]] if component.command else []
    # A pod's own $$( must reach the kubelet as it is, so objects get plain replacements.
    applied = orjson.dumps(component.objects).decode()
    for name, value in values.items():
        applied = applied.replace(f"$({name})", orjson.dumps(value).decode()[1:-1])
    # With a home of its own, a program that ignores KUBECONFIG still finds only this cluster.
    own_cluster = {"KUBECONFIG": str(kubeconfig), "HOME": str(home)}
    return Program(
        component.name,
        [filled(word, values) for word in words],
        component.folder,
        ready_urls=[filled(component.ready, values)] if component.ready else [],
        environment={key: filled(it, values) for key, it in component.env.items()} | own_cluster,
        is_component=True,
        objects=list(map(tuple, orjson.loads(applied))),
        services={name: int(filled(port, values)) for name, port in component.services.items()},
        has_timers=component.has_timers,
    )
