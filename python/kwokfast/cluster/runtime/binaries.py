"""Finds the control plane's programs, or installs them from conda-forge."""

import asyncio
import contextlib
import fcntl
import functools
import os
import re
import shutil
import subprocess
import sys
import zlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kwokfast.errors import StartupError

DEFAULT_VERSION = "1.34"
_INSTALL_SECONDS = 600


def minor_of(version: str) -> str:
    return ".".join(version.split(".")[:2])


def packages_of(version: str) -> list[str]:
    return [f"kubernetes-server {version}.*", f"kubernetes-client {version}.*", "etcd"]


def search_path() -> str:
    return os.pathsep.join(filter(None, map(os.environ.get, ("KUBEBUILDER_ASSETS", "PATH"))))


def find_binaries(names: Iterable[str], version: str | None = None) -> dict[str, str]:
    """Look in KUBEBUILDER_ASSETS, then on PATH, then in our cache, which is filled if need be.

    Kubernetes' programs of a chosen `version` come only from the cache.
    """
    search = search_path()
    found = {
        it: None if version and it != "etcd" else shutil.which(it, path=search) for it in names
    }
    missing = [name for name, path in found.items() if path is None]
    chosen = version or DEFAULT_VERSION
    cached = Path()
    if missing:
        cached = installed_directory(missing, f"kubernetes-{chosen}", packages_of(chosen))
    return {name: str(Path(path or cached / name).absolute()) for name, path in found.items()}


def kubectl_folder(version: str | None) -> Path:
    """Return a directory that has a kubectl, and no program that would shadow the user's own."""
    kubectl = Path(find_binaries(["kubectl"], version)["kubectl"])
    folder = cache_directory() / "kubectl" / f"{zlib.crc32(bytes(kubectl)):08x}"
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (folder / "kubectl").symlink_to(kubectl)
    return folder


def version_of(binary: str) -> tuple[int, ...]:
    try:
        return _version_of(binary, Path(binary).stat().st_mtime_ns)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise StartupError(f"cannot run {binary}: {error}") from None


@functools.cache
def _version_of(binary: str, _modified: int) -> tuple[int, ...]:
    output = subprocess.run([binary, "--version"], capture_output=True, text=True, timeout=30)
    if not (match := re.search(r"(?:Version: |Kubernetes v)(\d+)\.(\d+)\.(\d+)", output.stdout)):
        raise StartupError(f"{binary} --version does not answer as etcd or Kubernetes does")
    return tuple(map(int, match.groups()))


def version_text(binary: str) -> str:
    return ".".join(map(str, version_of(binary)))


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "kwokfast"


def installed_directory(
    needed: list[str], name: str = f"kubernetes-{DEFAULT_VERSION}", packages: Sequence[str] = ()
) -> Path:
    """Return the directory with the `needed` programs, installing `packages` on first use."""
    cache = cache_directory()
    prefix = cache / name
    marker = prefix / ".complete"
    try:
        if not marker.exists():
            cache.mkdir(parents=True, exist_ok=True)
            with (cache / "install.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not marker.exists():
                    _install(prefix, cache / "downloads", packages or packages_of(DEFAULT_VERSION))
                    os.sync()
                    marker.touch()
        if absent := [name for name in needed if not (prefix / "bin" / name).exists()]:
            raise FileNotFoundError(
                f"{prefix} lacks {', '.join(absent)}; delete it to install again"
            )
    except Exception as error:  # py-rattler's errors share no base class
        cause = str(error) or type(error).__name__
        if isinstance(error, ImportError):
            cause = "py-rattler is missing; it comes with kwokfast's `cluster` extra"
        remedy = "Put these programs on PATH, or in a directory named by KUBEBUILDER_ASSETS"
        if name != f"kubernetes-{DEFAULT_VERSION}":
            remedy += ", and choose no version"
        raise StartupError(
            f"cannot install {', '.join(needed)} from conda-forge: {cause.strip()}. {remedy}"
        ) from None
    return prefix / "bin"


def _install(prefix: Path, downloads: Path, packages: Sequence[str]) -> None:
    import rattler

    async def install() -> None:
        async with asyncio.timeout(_INSTALL_SECONDS):
            records = await rattler.solve(
                ["conda-forge"],
                packages,
                rattler.Gateway(cache_dir=downloads / "index"),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
            await rattler.install(records, prefix, downloads / "packages", show_progress=False)

    print(f"Installing {prefix.name} from conda-forge into {prefix}", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    # In a thread of its own, because the caller may be inside an event loop.
    pool = ThreadPoolExecutor(1)
    try:
        pool.submit(asyncio.run, install()).result()
    finally:
        pool.shutdown(wait=False)
    shutil.rmtree(downloads, ignore_errors=True)
