"""How long a container's download took.

All that follows in its run depends on that time, so the pod notes it, as `NAME/START=SECONDS`.
"""

import math

from kwokfast.config.annotations import DOWNLOADED
from kwokfast.kube.objects.accessors import annotations
from kwokfast.kubelet.rules.context import Context
from kwokfast.kubelet.rules.node_view import DownloadKey


def download_time(context: Context, key: DownloadKey, began: float, *, was_ready: bool) -> float:
    """It is infinite until the download has ended. One that was Ready before needs none."""
    start, _, seconds = _noted(context).get(key.container, "").partition("=")
    if start == f"{began:.3f}" and seconds.replace(".", "", 1).isdecimal():
        return float(seconds)
    if (ended_at := context.view.download_end(key)) is None:
        return 0.0 if was_ready else math.inf
    return round(max(ended_at - began, 0.0), 3)


def note_download(context: Context, container: str, began: float, seconds: float) -> None:
    noted, entry = _noted(context), f"{began:.3f}={seconds:.3f}"
    if noted.get(container) != entry:
        entries = sorted((noted | {container: entry}).items())
        context.plan.annotations[DOWNLOADED] = ",".join(map("/".join, entries))


def _noted(context: Context) -> dict[str, str]:
    text = context.plan.annotations.get(DOWNLOADED) or annotations(context.pod).get(DOWNLOADED, "")
    return dict(entry.partition("/")[::2] for entry in text.split(",") if entry)
