"""Has restored data go on from a higher revision than any client has seen.

A watch that resumes from before the restore then gets a 410, and its client lists again. This is
what `etcdutl snapshot restore --bump-revision --mark-compacted` does, which older etcds lack.
"""

import contextlib
import mmap
import struct
import subprocess
import time
from pathlib import Path

from kwokfast.cluster.processes import die_with_parent, end_all, log_tail
from kwokfast.cluster.store.etcd import call_etcd, etcd_command
from kwokfast.errors import ProgramFailure, StartupError

# More writes than a cluster takes between two restores: 10,000 a second for eleven days.
_BUMP = 10**10
_START_SECONDS = 120.0


def bump_revision(etcd: str, data: Path, last_bump: int) -> int:
    """Return the new revision. etcd never starts below that of its last compaction."""
    compacted = _compact(etcd, data)
    bumped = max(compacted, last_bump) + _BUMP
    old, new = (
        b"finishedCompactRev" + struct.pack(">QcQ", it, b"_", 0) for it in (compacted, bumped)
    )
    # The file's pages have no checksum. Those that are free may hold the record too.
    with (data / "member/snap/db").open("r+b") as file, mmap.mmap(file.fileno(), 0) as pages:
        if pages.find(old) < 0:
            raise StartupError("this etcd's data has no record of its compaction to raise")
        position = 0
        while (position := pages.find(old, position)) >= 0:
            pages[position : position + len(old)] = new
    return bumped


def _compact(etcd: str, data: Path) -> int:
    """Run etcd by itself until its log is applied and its history dropped. Return its revision."""
    folder, log = data.parent, data.with_name("etcd.log")
    with log.open("wb") as output:
        process = subprocess.Popen(
            etcd_command(etcd, data),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            preexec_fn=die_with_parent,
        )
    try:
        deadline = time.monotonic() + _START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError, KeyError):
                # A write makes a revision that no earlier compaction can have reached.
                call_etcd(folder, "kv/put", {"key": "AA=="})
                revision = call_etcd(folder, "kv/deleterange", {"key": "AA=="})["header"][
                    "revision"
                ]
                if "header" in call_etcd(
                    folder, "kv/compaction", {"revision": revision, "physical": True}
                ):
                    return int(revision)
            time.sleep(0.05)
        raise ProgramFailure("etcd", "cannot open the snapshot's data", log_tail(log))
    finally:
        end_all([process], grace=30)
