"""Finds the control plane's programs, or installs them from conda-forge or their releases."""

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
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kwokfast.cluster.names import API_SERVER, CONTROLLER_MANAGER, ETCD, SCHEDULER
from kwokfast.errors import ConfigError, StartupError

DEFAULT_VERSION = "1.34"
_INSTALL_SECONDS = 600
_CLIENTS = (SCHEDULER, CONTROLLER_MANAGER)


def minor_of(version: str) -> str:
    return ".".join(version.split(".")[:2])


def packages_of(version: str) -> list[str]:
    return [f"kubernetes-server {version}.*", f"kubernetes-client {version}.*", "etcd"]


def search_path() -> str:
    return os.pathsep.join(filter(None, map(os.environ.get, ("KUBEBUILDER_ASSETS", "PATH"))))


def find_binaries(
    names: Iterable[str], version: str | None = None, own: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Take the user's `own`. Then look in KUBEBUILDER_ASSETS, on PATH, and in our cache.

    That is filled if need be. Kubernetes' programs of a chosen `version` come only from there.
    """

    def at_hand(name: str) -> str | None:
        if own and name in own:
            return own[name]
        return None if version and name != ETCD else shutil.which(name, path=search_path())

    found = {name: at_hand(name) for name in names}
    missing = [name for name, path in found.items() if path is None]
    chosen = version or DEFAULT_VERSION
    # envtest has an API server alone, and the others must fit it.
    if not version and {*_CLIENTS} & {*missing} and (server := found.get(API_SERVER)):
        chosen = minor_of(_release_of(server))
    cached = Path()
    if missing:
        cached = installed_directory(missing, f"kubernetes-{chosen}", packages_of(chosen))
    binaries = {name: str(Path(path or cached / name).absolute()) for name, path in found.items()}
    if API_SERVER in binaries:
        _check_skew(binaries)
    return binaries


def _check_skew(binaries: Mapping[str, str]) -> None:
    """A build from a checkout, or one with plug-ins, may not know its version, and is trusted."""
    server = _release_of(binaries[API_SERVER])
    for name in filter(binaries.__contains__, _CLIENTS):
        major, minor, _ = version_of(binaries[name])
        if major == 1 and not 0 <= version_of(binaries[API_SERVER])[1] - minor <= 1:
            raise ConfigError(
                f"{binaries[name]} is of Kubernetes 1.{minor}, and {binaries[API_SERVER]} of "
                f"{server}; {name} may trail the API server by one minor version and never lead "
                "it, so choose a Kubernetes version that fits"
            )


def _release_of(server: str) -> str:
    if version_of(server)[0] != 1:
        raise ConfigError(f"{server} does not know its version; build it with Kubernetes' `make`")
    return version_text(server)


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
                    _fill(prefix, cache / "downloads", packages or packages_of(DEFAULT_VERSION))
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
            f"cannot install {', '.join(needed)}: {cause.strip()}. {remedy}"
        ) from None
    return prefix / "bin"


def _fill(prefix: Path, downloads: Path, packages: Sequence[str]) -> None:
    from rattler.exceptions import SolverError

    from kwokfast.cluster.runtime.releases import install_release

    try:
        _install(prefix, downloads, packages)
    except SolverError:
        product, _, version = prefix.name.partition("-")
        if product != "kubernetes":
            raise
        print("conda-forge lacks it, so it comes from its official release", file=sys.stderr)
        install_release(version, prefix / "bin")
    shutil.rmtree(downloads, ignore_errors=True)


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
