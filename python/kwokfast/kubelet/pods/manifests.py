"""Reads the static pod directory. A file that cannot be used keeps its last good content."""

from pathlib import Path
from typing import NamedTuple

from kwokfast.config.files.documents import read_objects
from kwokfast.errors import ConfigError
from kwokfast.kubelet.rules.pod.static_pods import Manifest, parse_manifest


class Scan(NamedTuple):
    manifests: list[Manifest]
    broken: dict[str, str]  # the problem with each file that cannot be used


def scan(path: Path) -> Scan:
    """Raise OSError if the directory itself cannot be read."""
    files = [path] if path.is_file() else sorted(path.iterdir())
    found = Scan([], {})
    for file in files:
        # A kubelet skips hidden files, where editors and ConfigMap mounts keep their own.
        if file.name.startswith(".") or (file.exists() and not file.is_file()):
            continue
        try:
            manifests = [
                parse_manifest(document, file, place) for place, document in read_objects(file)
            ]
            if not manifests:
                raise ConfigError(f"{file}: the file is empty")
            taken = {(each.namespace, each.name): each.file for each in found.manifests}
            for manifest in manifests:
                if other := taken.get((manifest.namespace, manifest.name)):
                    raise ConfigError(f"{file}: {other} already has a pod named {manifest.name}")
        except ConfigError as error:
            found.broken[file.name] = str(error)
        else:
            found.manifests.extend(manifests)
    return found
