"""Finds the control plane's programs, or installs them from conda-forge."""

import asyncio
import fcntl
import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kwokfast.errors import StartupError

DEFAULT_VERSION = "1.34"
_OLDEST_MINOR = 29
_INSTALL_SECONDS = 600


def parse_version(text: str) -> str:
    if not (match := re.fullmatch(r"v?(1\.([0-9]{1,3})(\.[0-9]{1,3})?)", text)):
        raise ValueError(f"{text!r} is not a version of Kubernetes, such as 1.33 or 1.33.4")
    if int(match[2]) < _OLDEST_MINOR:
        raise ValueError(f"{text} is too old; the oldest that works is 1.{_OLDEST_MINOR}")
    return match[1]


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
