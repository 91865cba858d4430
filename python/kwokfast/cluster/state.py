"""What `cluster.json` holds: all that a cluster must remember from one start to the next.

What is true only while it runs, such as the ids of its processes, is asked of its supervisor.
"""

from msgspec import Struct

KIND, FORMAT_VERSION = "KwokfastCluster", 1


class StartOptions(Struct, frozen=True, rename="camel"):
    """What `cluster up` was told."""

    flags: list[tuple[str, str]] = []  # each a program and its flag
    scheduler_config: str = ""
    directory: str = ""  # where relative paths in the flags begin
    kubernetes_version: str = ""
    binaries: dict[str, str] = {}  # by program
    client_rates: str = ""
    components: str = ""  # their file
    clock: str = ""


class ClusterState(Struct, frozen=True, kw_only=True, rename="camel"):
    kind: str = KIND
    version: int = FORMAT_VERSION
    ports: dict[str, int] = {}  # by program
    versions: dict[str, str] = {}  # of "kubernetes" and "etcd", which wrote the data
    options: StartOptions = StartOptions()
    restored_at_revision: int = 0  # where the last restore had resourceVersions go on from
    clock_ahead: float = 0.0  # by how many seconds a simulated clock has been advanced
