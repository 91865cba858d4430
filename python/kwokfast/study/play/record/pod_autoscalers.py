"""Follows HorizontalPodAutoscalers, to find those that never get their metrics."""

from kwokfast.errors import ConfigError
from kwokfast.kube.objects.accessors import conditions_by_type
from kwokfast.study.play.changes import AutoscalerChange


class PodAutoscalers:
    def __init__(self) -> None:
        self._fed: set[str] = set()  # the uids of those that have had all their metrics at once
        self._complaints: dict[str, str] = {}  # by uid

    def on_change(self, change: AutoscalerChange) -> None:
        if not (autoscaler := change.resource) or change.uid in self._fed:
            return
        metadata, status = autoscaler["metadata"], autoscaler.get("status") or {}
        # A metric that could not be read has an empty entry.
        read = [metric for metric in status.get("currentMetrics") or () if metric.get("type")]
        conditions = conditions_by_type(status).values()
        failures = [
            it for it in conditions if it.get("reason", "").startswith(("Failed", "Invalid"))
        ]
        title = f"the HorizontalPodAutoscaler {metadata['namespace']}/{metadata['name']}"
        if len(read) == len(autoscaler["spec"].get("metrics") or [None]):
            self._fed.add(change.uid)
            self._complaints.pop(change.uid, None)
        elif failures:
            self._complaints[change.uid] = (
                f"{title} never got its metrics: {failures[0]['message']}"
            )
        elif read:
            self._complaints.setdefault(change.uid, f"{title} never got all of its metrics")

    def check(self, variant: str) -> None:
        for complaint in self._complaints.values():
            raise ConfigError(f"variant {variant!r}: {complaint[:600]}")
