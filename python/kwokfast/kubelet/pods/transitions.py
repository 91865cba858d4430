"""A pod's write cycle, as a table. Nothing here does I/O or reads a clock.

States:

    settled        Nothing is to be done. The pod has no PodWork, and its JSON is let go.
    batched        It is queued for the fast path, which starts or ends it from a template.
    batch out      That write is out, or the delete that follows it.
    due            Its key is queued, to be decided on.
    waiting        It waits for a timer, a pull, an address, a volume, room or its node.
    writing        A write is out.
    overtaken      A write is out, and a newer body has come, most likely that write's own echo.
    awaiting echo  The write has been answered. Its event brings the JSON back.
    delete sent    Only the pod's end matters.

Signals from the watch:

    batched        A new or a deleted pod has a shape that the fast path can serve.
    changed        A new body needs a decision.
    idle           A new body, or a decision, shows that there is nothing to do.
    echo           The newest body is that of our write, after which nothing more is due.
    gone           The pod has been deleted.
    relist         Pods are being listed again, so an awaited event may never come: a server that
                   was restored from a backup has lost the write.

Signals from a worker:

    taken          It has taken the pod's key. That can come in any state, as the retry of a
                   write from before the pod was deleted and then restored from a backup.
    hand over      The template did not fit, or its write did not land. The rules must decide.
    blocked        The decision is to wait, or was to write and wait, and the echo has come.
    send           The decision is to write.
    landed         The write made a new version.
    no effect      The write changed nothing, and nothing more is due.
    held back      The write changed nothing or met a conflict, and the pod must be looked at again.
    failed         The write raised an exception. The queue retries the key.
    deleted        The delete has been answered.

A pair that is not in the table cannot happen, and raises KeyError.
"""

from typing import Literal

from kwokfast.kubelet.state.pod_table import PodWork, State, TrackedPod

Signal = Literal[
    "batched", "changed", "idle", "echo", "gone", "relist", "taken", "hand over",
    "blocked", "send", "landed", "no effect", "held back", "failed", "deleted",
]  # fmt: skip
# "forget" drops the pod's timers and waits. "reread" does too, and has the list hand it on again.
Action = Literal["", "queue", "decide", "forget", "reread"]

TABLE: dict[State, dict[Signal, tuple[State, Action]]] = {
    "settled": {
        "batched": ("batched", ""),
        "changed": ("due", "queue"),
        "idle": ("settled", ""),
        "taken": ("settled", ""),
        "relist": ("settled", ""),
        "gone": ("settled", "forget"),
    },
    "batched": {
        "changed": ("due", "queue"),
        "idle": ("settled", "forget"),
        "taken": ("batched", ""),
        "send": ("batch out", ""),
        "hand over": ("due", "queue"),
        "relist": ("batched", ""),
        "gone": ("settled", "forget"),
    },
    "batch out": {
        "changed": ("overtaken", ""),
        "echo": ("settled", ""),
        "taken": ("batch out", ""),
        "landed": ("awaiting echo", ""),
        "hand over": ("due", "queue"),
        "deleted": ("delete sent", "forget"),
        "relist": ("batch out", ""),
        "gone": ("settled", "forget"),
    },
    "due": {
        "changed": ("due", "queue"),
        "idle": ("settled", "forget"),
        "taken": ("due", "decide"),
        "blocked": ("waiting", ""),
        "send": ("writing", ""),
        "relist": ("due", ""),
        "gone": ("settled", "forget"),
    },
    "waiting": {
        "changed": ("due", "queue"),
        "idle": ("settled", "forget"),
        "taken": ("due", "decide"),
        "relist": ("waiting", ""),
        "gone": ("settled", "forget"),
    },
    "writing": {
        "changed": ("overtaken", ""),
        "landed": ("awaiting echo", ""),
        "no effect": ("settled", "forget"),
        "held back": ("waiting", ""),
        "failed": ("due", ""),
        "deleted": ("delete sent", "forget"),
        "relist": ("writing", ""),
        "gone": ("settled", "forget"),
    },
    "overtaken": {
        "changed": ("overtaken", ""),
        "echo": ("settled", "forget"),
        "taken": ("overtaken", ""),
        "hand over": ("due", "queue"),
        "blocked": ("waiting", ""),
        "landed": ("due", "queue"),
        "no effect": ("due", "queue"),
        "held back": ("due", "queue"),
        "failed": ("due", ""),
        "deleted": ("delete sent", "forget"),
        "relist": ("overtaken", ""),
        "gone": ("settled", "forget"),
    },
    "awaiting echo": {
        "changed": ("due", "queue"),
        "idle": ("settled", "forget"),
        "echo": ("settled", "forget"),
        "taken": ("awaiting echo", ""),
        "relist": ("settled", "reread"),
        "gone": ("settled", "forget"),
    },
    "delete sent": {
        "changed": ("delete sent", ""),
        "taken": ("delete sent", ""),
        "relist": ("settled", "reread"),
        "gone": ("settled", "forget"),
    },
}
# In these states a new body is not looked at, and is always signalled as "changed".
BUSY: tuple[State, ...] = ("batch out", "writing", "overtaken", "delete sent")
_WITHOUT_BODY: tuple[State, ...] = ("awaiting echo", "delete sent")
_WITH_VERSION: tuple[State, ...] = ("overtaken", "awaiting echo")


def step(record: TrackedPod, signal: Signal, body: bytes = b"", version: str = "") -> Action:
    """Move the pod's work on, and return what must be done about it.

    `body` is a new body. `version` is that body's, or with "landed" the one that a last write made.
    """
    work = record.work
    state, action = TABLE[work.state if work else "settled"][signal]
    if state == "settled":
        record.work = None
        return action
    if work is None:
        work = record.work = PodWork(state)
    work.state = state
    if state != "batched" and state != "batch out":
        work.workload = None
    work.body = b"" if state in _WITHOUT_BODY else body or work.body
    work.version = (version or work.version) if state in _WITH_VERSION else ""
    return action


def is_echo(record: TrackedPod, version: str) -> bool:
    """Whether an event, or the reply to a last write, has the version that the other had."""
    return record.work is not None and record.work.version == version != ""
