"""Saves a cluster's whole store to one file, and puts it back.

The file is a gzipped tar of `snapshot.json` and etcd's own files, without the cluster's keys.
"""

import contextlib
import io
import re
import shutil
import tarfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from kwokfast.cluster.control import etcd_paused
from kwokfast.cluster.names import ETCD
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.config.files import durable
from kwokfast.errors import ConfigError

FORMAT_VERSION = 1
KIND = "KwokfastSnapshot"
_DESCRIPTION = "snapshot.json"
_ETCD_FILE = re.compile(r"member/(snap|wal)/(db|[-0-9a-f]+\.(snap|wal))")
_MAX_BYTES = 16 << 30


class Description(msgspec.Struct, frozen=True):
    kind: str
    version: int
    kubernetes: str = ""  # the versions that wrote the data, such as 1.34.3
    etcd: str = ""
    clock_ahead: float = msgspec.field(default=0.0, name="clockAhead")


def save(directory: ClusterDirectory, file: Path) -> None:
    data, versions = directory.data, directory.state.versions
    if not (data / "member").is_dir():
        raise ConfigError(f"there is no cluster with data in {directory.path}")
    kubernetes, etcd = (versions.get(program, "") for program in ("kubernetes", ETCD))
    description = Description(KIND, FORMAT_VERSION, kubernetes, etcd, directory.state.clock_ahead)
    # The name is always the same, so that the next save replaces what a killed one has left.
    scratch = file.with_name(f".{file.name}.unfinished")
    try:
        scratch.unlink(missing_ok=True)
        # It has the cluster's Secrets.
        scratch.touch(mode=0o600, exist_ok=False)
        with directory.scratch() as copy:
            with (
                etcd_paused(directory.control) if directory.running() else contextlib.nullcontext()
            ):
                names = [str(each.relative_to(data)) for each in sorted(data.glob("member/*/*"))]
                names = list(filter(_ETCD_FILE.fullmatch, names))
                for number, name in enumerate(names):
                    shutil.copyfile(data / name, f"{copy}/{number}")
            with tarfile.open(scratch, "w:gz", compresslevel=1) as archive:
                entry = tarfile.TarInfo(_DESCRIPTION)
                entry.size = len(text := msgspec.json.encode(description))
                archive.addfile(entry, io.BytesIO(text))
                for number, name in enumerate(names):
                    archive.add(f"{copy}/{number}", name)
        durable.move(scratch, file)
    except OSError as error:
        raise ConfigError(f"{file}: cannot write the snapshot: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def unpack(file: Path, target: Path) -> Description:
    """Only regular files with etcd's own names come out."""
    try:
        with tarfile.open(file, "r:gz") as archive:
            members, total = iter(archive), 0
            description = _described(archive, next(members, None), file)
            for member in members:
                if not member.isfile() or not _ETCD_FILE.fullmatch(member.name):
                    raise ConfigError(
                        f"{file}: {member.name[:100]!r} does not belong in a snapshot"
                    )
                if (total := total + member.size) > _MAX_BYTES:
                    raise ConfigError(f"{file}: it unpacks to over {_MAX_BYTES >> 30} GiB")
                (path := target / member.name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with path.open("wb") as out:
                    shutil.copyfileobj(archive.extractfile(member) or io.BytesIO(), out)
            # Reading on to the end has gzip check its sum.
            while archive.fileobj and archive.fileobj.read(1 << 20):
                pass
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        cause = getattr(error, "strerror", None) or "it is damaged, or is not a snapshot"
        raise ConfigError(f"{file}: cannot restore it: {cause}") from None
    if not (target / "member/snap/db").exists() or not (target / "member/wal").exists():
        raise ConfigError(f"{file}: cannot restore it: it lacks etcd's data")
    return description


@contextlib.contextmanager
def data_replaced(directory: ClusterDirectory, unpacked: Path) -> Iterator[Callable[[], None]]:
    """Yield the call that makes it final. Without that call, the earlier data comes back."""
    if directory.data.exists():
        durable.move(directory.data, directory.earlier_data)

    def make_final() -> None:
        # One rename, so that a kill cannot leave half of the earlier data to come back.
        if directory.earlier_data.exists():
            directory.earlier_data.rename(unpacked)
            durable.sync(directory.path)

    try:
        durable.move(unpacked, directory.data)
        yield make_final
    finally:
        directory.undo_restore()


def _described(archive: tarfile.TarFile, first: tarfile.TarInfo | None, file: Path) -> Description:
    is_ours = first and first.name == _DESCRIPTION and first.isfile()
    source = archive.extractfile(first) if first and is_ours else None
    try:
        description = msgspec.json.decode(source.read(4096) if source else b"", type=Description)
    except ValueError:
        raise ConfigError(
            f"{file}: not a snapshot; make one with `kwokfast cluster snapshot save`"
        ) from None
    if (description.kind, description.version) != (KIND, FORMAT_VERSION):
        raise ConfigError(f"{file}: this release reads version {FORMAT_VERSION}; upgrade kwokfast")
    return description
