"""All that is noted of one run."""

from collections.abc import Callable

from kwokfast.kube.client import Client
from kwokfast.kube.objects.types import Object
from kwokfast.study.design.plan import Variant
from kwokfast.study.play.changes import (
    AutoscalerChange,
    Changes,
    NodeChange,
    ObjectChange,
    OwnerChange,
    PodChange,
    StorageChange,
)
from kwokfast.study.play.record.layout import Layout
from kwokfast.study.play.record.lineage import Lineage
from kwokfast.study.play.record.nodes import NodeLog
from kwokfast.study.play.record.owners import Owners
from kwokfast.study.play.record.pod_autoscalers import PodAutoscalers
from kwokfast.study.play.record.pods import PodLog
from kwokfast.study.play.record.services import Services
from kwokfast.study.play.record.submissions import Submissions


class Ledger:
    """It must be the first to listen, so that it is up to date when an actor hears of a change."""

    def __init__(
        self,
        variant: Variant,
        changes: Changes,
        client: Client,
        run_time_of: Callable[[Object], float],
    ) -> None:
        self.pods, self.nodes, self.lineage = PodLog(run_time_of), NodeLog(), Lineage(client)
        self.owners, self.submissions = Owners(self.pods), Submissions()
        changes.listen(PodChange, self.lineage.on_change)
        changes.listen(PodChange, self.pods.on_change)
        changes.listen(OwnerChange, self.lineage.on_change)
        changes.listen(OwnerChange, self.owners.on_change)
        changes.listen(NodeChange, self.nodes.on_change)
        self.services = Services(
            variant.workloads, self.pods, self.nodes, self.owners, self.lineage, self.submissions
        )
        self.pod_autoscalers = PodAutoscalers()
        changes.listen(ObjectChange, self.services.on_change)
        changes.listen(AutoscalerChange, self.pod_autoscalers.on_change)
        self.layout, self.announce = Layout(variant.nodes, self.nodes), changes.announce
        # It costs much for each pod, and only nodes that are yet to be of use need it.
        if variant.grows or any(group.has_set_up for group in variant.nodes):
            changes.listen(PodChange, self.layout.on_pod)
            changes.listen(NodeChange, self.layout.on_node)
            changes.listen(StorageChange, self.layout.on_storage)

    def are_waits_over(self) -> bool:
        """Whether every pod that is owed has come, and none of them or of the nodes waits."""
        if not self.submissions.is_complete or self.pods.waiting or self.owners.suspended:
            return False
        if any(self.submissions.held.values()) or len(self.nodes.ready) < len(self.nodes.present):
            return False
        childless = self.submissions.awaiting_pods.keys() - self.lineage.with_children
        return not childless and not any(self.owners.uncreated())

    def has_ends_to_come(self) -> bool:
        return bool(self.pods.ending or self.owners.with_deadlines)
