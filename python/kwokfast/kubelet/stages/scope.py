"""Under `--stage-scope=selected`, says which nodes and pods are the Stages' and not the kubelet's.

An object is theirs from the first time that one of them selects it. An annotation records that,
since a Stage's own work often makes the object match no longer.
"""

from collections.abc import Iterable

import orjson

from kwokfast._core import Subject
from kwokfast.clock import Clock
from kwokfast.config.annotations import STAGED
from kwokfast.config.kinds.stages import NODE, POD, ObjectKind, Stage
from kwokfast.kube.objects.accessors import annotations
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.stages.choose import Lifecycle


class StageScope:
    def __init__(self, clock: Clock, stages: Iterable[Stage]) -> None:
        self._clock = clock
        self.set_stages(list(stages))

    def set_stages(self, stages: list[Stage]) -> None:
        self._lifecycles = {
            kind: Lifecycle(each for each in stages if each.kind == kind) for kind in (NODE, POD)
        }

    def has_node(self, node: Object) -> bool:
        return STAGED in annotations(node) or self._is_selected(NODE, node)

    def has_pod(self, pod: Object) -> bool:
        """The kubelet finishes a deletion that no Stage sees to."""
        is_kept = STAGED in annotations(pod) and "deletionTimestamp" not in pod["metadata"]
        return is_kept or self._is_selected(POD, pod)

    def _is_selected(self, kind: ObjectKind, resource: Object) -> bool:
        if not (lifecycle := self._lifecycles[kind]).stages:
            return False
        subject = Subject(orjson.dumps(resource))
        return lifecycle.choose(subject, self._clock.now(), 0).scheduled is not None
