"""What the pod rules ask of the node, and what they decide."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from msgspec import Struct

from kwokfast.config.kinds.behaviour import ImageOverrides
from kwokfast.config.kinds.downloads import Download
from kwokfast.kube.objects.resources import Load, Requests
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.rules.node.addresses import Range
from kwokfast.kubelet.rules.node.pressure import Pressures
from kwokfast.kubelet.rules.node.status import NodeFacts
from kwokfast.kubelet.rules.server_fields import ServerFields
from kwokfast.kubelet.rules.spec.admission import Rejection
from kwokfast.kubelet.rules.spec.references import ObjectReference
from kwokfast.kubelet.rules.spec.usage import Usage
from kwokfast.kubelet.rules.spec.volumes import Storage


class RangeFull(Exception):
    """No pod IP of one family is free."""

    def __init__(self, ranges: list[Range]) -> None:
        super().__init__(",".join(pool.cidr for pool in ranges))
        self.ranges = ranges


class Image(NamedTuple):
    """An image on the node, as a container's status names it."""

    name: str
    id: str


class Pull(Struct, frozen=True, gc=False):
    """The latest attempt to pull a container's image."""

    ended_at: float | None = None
    error: str = ""
    failures: int = 0  # in a row, this attempt included


class PullKey(Struct, frozen=True, gc=False):
    """One start of one container, or an image volume."""

    owner: str
    reference: str
    run: int
    field_path: str


class DownloadKey(NamedTuple):
    """One run of one container."""

    container: str
    run: int


class NodeView(Protocol):
    """One pod's view of its node. Asking changes nothing: what the pod takes is in its plan."""

    @property
    def facts(self) -> NodeFacts: ...

    @property
    def seen_at(self) -> float:
        """When this process first saw the pod."""

    @property
    def server_fields(self) -> ServerFields: ...

    @property
    def storage(self) -> Storage: ...

    @property
    def notes(self) -> Mapping[str, float]:
        """Those of the pod's last plan."""

    @property
    def full_range(self) -> RangeFull | None:
        """Set if a plan of this moment has asked for addresses, and none was free."""

    @property
    def pressures(self) -> Pressures: ...

    @property
    def eviction(self) -> str:
        """The message, if the pod is to be evicted."""

    @property
    def image_overrides(self) -> ImageOverrides: ...

    @property
    def is_pulling(self) -> bool: ...

    def usage(self, pod: Object, spec: Object, status: Object) -> Usage: ...

    def offers(self, reference: ObjectReference, member: str = "") -> bool | None:
        """Whether it is there, with this key or reserved for this uid. None means unknown."""

    def rejection(self, pod: Object) -> Rejection | None:
        """Say why a new pod does not fit, if it does not."""

    def load_of_others(self) -> Load: ...

    def image(self, reference: str) -> Image:
        """Raise ValueError, with the reason, if the reference is invalid."""

    def availability(self, reference: str) -> str:
        """Return "instant", "present" or "absent"."""

    def last_pull(self, pull_key: PullKey) -> Pull | None: ...

    def download_end(self, download_key: DownloadKey) -> float | None:
        """Return None if it was never started, and infinity if it has not ended."""


class PodPlan(Struct):
    """What to do about a pod. `events` belong to the write, and `alerts` go out without one."""

    status: Object = {}  # a strategic patch; empty for no write
    annotations: dict[str, str] = {}  # to go with that write
    delete: bool = False
    has_ended: bool = False  # all its containers have stopped for good, so its room is free
    is_admitted: bool = False  # it is new, and takes its room on the node
    rejection: Rejection | None = None
    takes_addresses: bool = False  # `show_addresses` must then complete the status
    shows_addresses: bool = True
    pulls: list[PullKey] = []  # to start
    downloads: dict[DownloadKey, Download] = {}  # to start, or to go on
    stopped_downloads: list[DownloadKey] = []
    # Exact times that a status cannot hold. They last until the pod settles, or we restart.
    notes: dict[str, float] = {}
    wake_at: float = math.inf
    granted: Requests | None = None  # the pod's new requests, if a resize was admitted
    deferred: tuple[float, ...] | None = None  # a waiting resize's rank; the lowest goes first
    full: RangeFull | None = None
    pulling: bool = False
    unmounted: bool = False
    events: list[Event] = []
    alerts: list[Event] = []
    # What the pod waits for. A kind stands for its first list, which has yet to end.
    missing: list[ObjectReference | str] = []
    is_unsure: bool = False  # what is missing may only seem so, and nothing must be written
    warnings: list[str] = []
    kills: tuple[tuple[str, str], ...] = ()  # containers, and the probe or hook that has ended each

    def show_addresses(self, addresses: list[str]) -> None:
        if self.shows_addresses:
            self.status |= {"podIP": addresses[0], "podIPs": [{"ip": each} for each in addresses]}

    def wake(self, at: float) -> None:
        self.wake_at = min(self.wake_at, at)

    @property
    def has_write(self) -> bool:
        return bool(self.status or self.annotations or self.delete)

    @property
    def waits(self) -> bool:
        """Whether the pod has more to come, even if nobody changes it."""
        blocked = (
            self.pulling or bool(self.downloads) or self.unmounted or self.deferred is not None
        )
        return blocked or self.wake_at < math.inf or self.full is not None or bool(self.missing)
