"""Answers what the pod rules ask of a node, from the controller's tables."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from kwokfast._core import Store
from kwokfast.config.kinds.behaviour import ImageOverrides
from kwokfast.kube.objects.resources import Load
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.images.download_tracker import DownloadTracker
from kwokfast.kubelet.images.pull_tracker import PullTracker
from kwokfast.kubelet.rules.node import pressure
from kwokfast.kubelet.rules.node_view import DownloadKey, Image, Pull, PullKey, RangeFull
from kwokfast.kubelet.rules.server_fields import ServerFields
from kwokfast.kubelet.rules.spec.admission import Rejection
from kwokfast.kubelet.rules.spec.references import ObjectReference
from kwokfast.kubelet.rules.spec.usage import RunningContainer, Usage, UsageSource
from kwokfast.kubelet.rules.spec.volumes import Storage
from kwokfast.kubelet.rules.sync import PULLING
from kwokfast.kubelet.state.admissions import Admissions
from kwokfast.kubelet.state.capacity import Capacity
from kwokfast.kubelet.state.pod_ips import PodIps
from kwokfast.kubelet.state.pod_table import TrackedPod
from kwokfast.kubelet.state.pressures import Pressures
from kwokfast.kubelet.storage.mounts import Mounts
from kwokfast.kubelet.storage.references import References


class PodDependencies(Struct, frozen=True):
    """The owners of all that a pod can need."""

    images: Store
    pod_ips: PodIps
    capacity: Capacity
    mounts: Mounts
    server_fields: ServerFields
    admissions: Admissions | None  # None without --admit-pods
    pulls: PullTracker | None  # None while pulls are instant
    downloads: DownloadTracker
    pressures: Pressures
    references: References
    image_overrides: ImageOverrides
    usage: UsageSource
    notify: Callable[[], None]  # has the changes in `images` handed on


class TableView:
    __slots__ = (
        "_dependencies",
        "_key",
        "_now",
        "_record",
        "facts",
        "full_range",
        "seen_at",
        "server_fields",
    )

    def __init__(
        self,
        dependencies: PodDependencies,
        key: int,
        record: TrackedPod,
        now: float,
        full_range: RangeFull | None = None,
    ) -> None:
        self._dependencies, self._key, self._record, self._now = dependencies, key, record, now
        self.server_fields = dependencies.server_fields
        self.facts, self.seen_at = record.node.facts, record.seen_at or now
        self.full_range = full_range

    @property
    def storage(self) -> Storage:
        return self._dependencies.mounts.storage

    @property
    def notes(self) -> Mapping[str, float]:
        notes = (self._record.work and self._record.work.notes) or {}
        if self._record.node.deleted:
            # Its pull has gone with the node, and to go on would only begin another.
            return {name: at for name, at in notes.items() if name != PULLING}
        return notes

    @property
    def pressures(self) -> pressure.Pressures:
        return self._dependencies.pressures.of(self._record.node)

    @property
    def eviction(self) -> str:
        return self._dependencies.pressures.evictions.get(self._key, "")

    @property
    def image_overrides(self) -> ImageOverrides:
        return self._dependencies.image_overrides

    @property
    def is_pulling(self) -> bool:
        pulls = self._dependencies.pulls
        return bool(pulls and pulls.is_pulling(self._key))

    def usage(self, pod: Object, spec: Object, status: Object) -> Usage:
        return self._dependencies.usage.usage(
            RunningContainer(pod, spec, status, self._record.node.resource or {}), self._now
        )

    def offers(self, reference: ObjectReference, member: str = "") -> bool | None:
        return self._dependencies.references.offers(reference, member)

    def rejection(self, pod: Object) -> Rejection | None:
        admissions = self._dependencies.admissions
        return admissions.rejection(self._key, self._record, pod) if admissions else None

    def load_of_others(self) -> Load:
        return self._dependencies.capacity.load_of_others(self._record)

    def image(self, reference: str) -> Image:
        return Image(*self._dependencies.images.identify_image(self._record.node.name, reference))

    def availability(self, reference: str) -> str:
        if self._dependencies.pulls is None:
            return "instant"
        return self._dependencies.images.availability(self._record.node.name, reference)

    def last_pull(self, pull_key: PullKey) -> Pull | None:
        pulls = self._dependencies.pulls
        return pulls.last(self._key, pull_key) if pulls else None

    def download_end(self, download_key: DownloadKey) -> float | None:
        return self._dependencies.downloads.end_of(self._key, download_key)
