"""Installs Kubernetes and a fitting etcd from their official releases, and checks each file."""

import contextlib
import hashlib
import platform
import re
import shutil
import sys
import tarfile
import urllib.request
from collections.abc import Iterator
from http.client import HTTPResponse
from pathlib import Path

import click

from kwokfast.cluster.names import API_SERVER, CONTROLLER_MANAGER, ETCD, SCHEDULER

KUBERNETES_RELEASES = "https://dl.k8s.io/release"
ETCD_RELEASES = "https://github.com/etcd-io/etcd/releases/download"
_OLDER_ETCD, _ETCD, _FIRST_MINOR_ON_IT = "v3.5.24", "v3.6.14", 34
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_PATIENCE_SECONDS, _CHUNK_BYTES = 60, 1 << 20


def install_release(version: str, folder: Path) -> None:
    """`version` is such as 1.36 or 1.36.2. Raise OSError, with the cause."""
    if platform.system() != "Linux":
        raise OSError("Kubernetes releases its control plane for Linux only")
    architecture = _ARCHITECTURES.get(platform.machine(), platform.machine())
    release = f"v{version}"
    if version.count(".") == 1:
        release = _text(f"{KUBERNETES_RELEASES}/stable-{version}.txt").strip()
        if not re.fullmatch(rf"v{re.escape(version)}\.\d+", release):
            raise OSError(f"{KUBERNETES_RELEASES} names no release of {version}")
    folder.mkdir(parents=True, exist_ok=True)
    for name in (API_SERVER, SCHEDULER, CONTROLLER_MANAGER, "kubectl"):
        url = f"{KUBERNETES_RELEASES}/{release}/bin/linux/{architecture}/{name}"
        _download(url, folder / name, _text(f"{url}.sha256").strip().partition(" ")[0])
    etcd = _ETCD if int(version.split(".")[1]) >= _FIRST_MINOR_ON_IT else _OLDER_ETCD
    _install_etcd(f"{ETCD_RELEASES}/{etcd}", f"etcd-{etcd}-linux-{architecture}", folder)
    for program in folder.iterdir():
        program.chmod(0o755)


def _install_etcd(release: str, name: str, folder: Path) -> None:
    archive = folder / f"{name}.tar.gz"
    lines = (line.split() for line in _text(f"{release}/SHA256SUMS").splitlines())
    sums = {words[-1]: words[0] for words in lines if words}
    _download(f"{release}/{archive.name}", archive, sums.get(archive.name, ""))
    with tarfile.open(archive) as members, (folder / ETCD).open("wb") as file:
        program = members.extractfile(f"{name}/{ETCD}")
        assert program
        shutil.copyfileobj(program, file)
    archive.unlink()


def _download(url: str, path: Path, checksum: str) -> None:
    digest = hashlib.sha256()
    with _opened(url) as response, path.open("wb") as file:
        size = int(response.headers.get("Content-Length", 0))
        with click.progressbar(length=size, label=path.name, file=sys.stderr) as bar:
            while chunk := response.read(_CHUNK_BYTES):
                digest.update(chunk)
                bar.update(file.write(chunk))
    if digest.hexdigest() != checksum:
        raise OSError(f"{url} does not have the checksum that is published beside it")


def _text(url: str) -> str:
    with _opened(url) as response:
        return response.read().decode(errors="replace")


@contextlib.contextmanager
def _opened(url: str) -> Iterator[HTTPResponse]:
    try:
        with urllib.request.urlopen(url, timeout=_PATIENCE_SECONDS) as response:
            yield response
    except OSError as error:
        raise OSError(f"{url}: {error}") from None
