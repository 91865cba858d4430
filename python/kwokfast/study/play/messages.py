"""What passes between a study and the process of one of its runs."""

from msgspec import Struct

from kwokfast.study.design.plan import RunPlan
from kwokfast.study.run_record import Run


class RunRequest(Struct, frozen=True):
    plan: RunPlan
    kubeconfig: str
    ports: dict[str, int]  # by program
    authority: str  # the file of the cluster's CA


class Message(Struct, frozen=True, omit_defaults=True):
    progress: tuple[float, int, int] | None = None  # simulated seconds, pods that are done, pods
    run: Run | None = None
    bad_input: str = ""
    failure: str = ""
