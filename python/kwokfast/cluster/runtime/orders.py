"""What passes between a supervisor's process and the one that starts it."""

from msgspec import Struct

from kwokfast.cluster.runtime.programs import Program
from kwokfast.cluster.spec import ClusterSpec

DETACH = b"detach\n"


class SupervisorOrder(Struct, frozen=True):
    spec: ClusterSpec
    programs: list[Program]


class StartOutcome(Struct, frozen=True):
    """With no `error`, the cluster is up."""

    error: str = ""  # its class
    arguments: list[str] = []
