"""Finds the control plane's programs, or installs them from conda-forge."""

import asyncio
import fcntl
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kwokfast.embedded.errors import StartupError

_PACKAGES = ("kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd")
_INSTALL_SECONDS = 600


def find_binaries(names: Iterable[str]) -> dict[str, str]:
    """Look in KUBEBUILDER_ASSETS, then on PATH, then in our cache, which is filled if need be."""
    search = os.pathsep.join(filter(None, map(os.environ.get, ("KUBEBUILDER_ASSETS", "PATH"))))
    found = {name: shutil.which(name, path=search) for name in names}
    missing = [name for name, path in found.items() if path is None]
    cached = installed_directory(missing) if missing else Path()
    return {name: str(Path(path or cached / name).absolute()) for name, path in found.items()}


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "kwokfast"


def installed_directory(
    needed: list[str], name: str = "kubernetes-1.34", packages: Sequence[str] = _PACKAGES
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
                    _install(prefix, cache / "downloads", packages)
                    marker.touch()
        if absent := [name for name in needed if not (prefix / "bin" / name).exists()]:
            raise FileNotFoundError(
                f"{prefix} lacks {', '.join(absent)}; delete it to install again"
            )
    except Exception as error:  # py-rattler's errors share no base class
        cause = str(error) or type(error).__name__
        if isinstance(error, ImportError):
            cause = "py-rattler is missing; it comes with kwokfast's `cluster` extra"
        raise StartupError(
            f"cannot install {', '.join(needed)} from conda-forge: {cause}. "
            "Put these programs on PATH, or in a directory named by KUBEBUILDER_ASSETS"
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
