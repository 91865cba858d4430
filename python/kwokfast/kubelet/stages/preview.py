"""What Stages would do to an object, with no cluster. The layout is that of kwok's test data."""

from collections.abc import Sequence
from typing import Any

import orjson

from kwokfast._core import Store, Subject
from kwokfast.config.kinds.stages import (
    POD,
    Delete,
    Finalizers,
    ObjectKind,
    RecordEvent,
    Stage,
    Step,
)
from kwokfast.config.load import Config
from kwokfast.config.selectors import Selection
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.node.addresses import parse_range, to_text
from kwokfast.kubelet.stages.choose import Lifecycle, object_seed
from kwokfast.kubelet.stages.render import CONTENT_TYPES, Facts, StageError, finalizer_patch, render


class StagePreview:
    """The objects make up the cluster: `NodeImages` sees the pods among them."""

    def __init__(self, config: Config, objects: Sequence[Object], seed: int, now: float) -> None:
        self._config, self._seed, self._now = config, seed, now
        self.errors: list[str] = []
        self.warnings: list[str] = []
        self._store = Store(config.index, Selection())
        for kind, resource in (("Node", "nodes"), ("Pod", "pods")):
            for number, each in enumerate(objects):
                if each["kind"] == kind:
                    event = {
                        "type": "ADDED",
                        "object": each | {"metadata": {"uid": f"{number}"} | each["metadata"]},
                    }
                    self._store.feed(resource, orjson.dumps(event) + b"\n")

    def of(self, resource: Object) -> Object:
        metadata, kind = resource["metadata"], ObjectKind(resource["apiVersion"], resource["kind"])
        subject = Subject(orjson.dumps(resource))
        seed = object_seed(self._seed, metadata.get("namespace", ""), metadata["name"], 0)
        lifecycle = Lifecycle(stage for stage in self._config.stages if stage.kind == kind)
        choice = lifecycle.choose(subject, self._now, seed)
        self.warnings += [": ".join(problem) for problem in choice.problems]
        result = {"apiGroup": kind.api_version, "kind": kind.name, "name": metadata["name"]}
        result |= {"namespace": metadata["namespace"]} if "namespace" in metadata else {}
        result["stages"] = []
        for stage, weight, delay in choice.matches:
            shown: Object = {"stage": stage.name, "weight": weight}
            if any(delay):
                shown["delay"] = [_duration(seconds) for seconds in dict.fromkeys(delay)]
            steps = (self._step(stage, step, resource, subject, seed) for step in stage.steps)
            result["stages"].append(shown | {"next": [step for step in steps if step]})
        if scheduled := choice.scheduled:
            result["chosen"] = {
                "stage": scheduled.stage.name,
                "delay": _duration(scheduled.due - self._now),
            }
        return result

    def _step(
        self, stage: Stage, step: Step, resource: Object, subject: Subject, seed: int
    ) -> Object | None:
        if isinstance(step, RecordEvent):
            return {
                "kind": "event",
                "type": step.type,
                "reason": step.reason,
                "message": step.message,
            }
        if isinstance(step, Delete):
            return {"kind": "delete"}
        if isinstance(step, Finalizers):
            data: Any = finalizer_patch(resource["metadata"].get("finalizers") or [], step)
            return {"kind": "patch", "type": CONTENT_TYPES["json"], "data": data} if data else None
        settings = self._config.settings
        pod_ips = [to_text(parse_range(str(settings.cidr[0])).first)] if stage.kind == POD else []
        facts = Facts(
            self._now,
            self._now,
            seed,
            settings.node_ip,
            settings.node_name,
            settings.node_port,
            {},
            pod_ips,
        )
        try:
            data = render(
                stage, step, subject, facts, self._store, lambda _node: [settings.node_ip]
            )
        except StageError as error:
            self.errors.append(str(error))
            return {"kind": "error", "message": str(error)}
        shown = {
            "kind": "apply" if step.is_apply else "patch",
            "type": CONTENT_TYPES[step.patch_type],
        }
        optional = {"subresource": step.subresource, "impersonation": step.username}
        return shown | {key: value for key, value in optional.items() if value} | {"data": data}


def _duration(seconds: float) -> str:
    return f"{max(seconds, 0):.3f}".rstrip("0").rstrip(".") + "s"
