"""The Rust core. It has no sockets, and only `ClockedProcesses` has a clock."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, final

from kwokfast.config.index import IndexOptions
from kwokfast.config.kinds.downloads import Download
from kwokfast.config.kinds.stages import Rule
from kwokfast.config.selectors import Requirement, Selection
from kwokfast.kubelet.stages.render import Facts

__all__ = [
    "DEBUG_BUILD",
    "VERSION",
    "ClockedProcesses",
    "Expression",
    "Framer",
    "Matcher",
    "StatusTemplate",
    "Store",
    "Subject",
    "Template",
    "container_id",
    "describe_pulls",
    "join_pod",
    "lacking_sizes",
    "parse_reference",
    "pod_key",
    "reply_status",
    "reply_version",
    "selects",
]

VERSION: str
DEBUG_BUILD: bool

def parse_reference(text: str) -> tuple[str, str | None, str | None]:
    """Return an image's full repository, tag and digest. Raise ValueError with the reason."""

def selects(terms: Sequence[Requirement], values: Mapping[str, str]) -> bool:
    """Return whether labels or annotations match a selector."""

def describe_pulls(index: IndexOptions) -> dict[str, bool]:
    """Return the fields of a `PullModel`."""

def lacking_sizes(index: IndexOptions, images: Sequence[str]) -> list[str]:
    """Return those that would be pulled at a size that the catalog does not state."""

def pod_key(uid: str) -> int:
    """Return the key under which the store hands a pod on."""

def container_id(pod_uid: str, name: str, run: int, image: str, started_at: float) -> str:
    """Return the ID of one run of a container. `rules.container_id` reads it."""

def join_pod(shape: bytes, own: bytes) -> bytes:
    """Return the JSON of a pod that came in parts. Each hole, a byte 1, takes a line of `own`."""

def reply_version(body: bytes) -> str | None:
    """Return the resource version in a successful reply, JSON or protobuf."""

def reply_status(body: bytes) -> tuple[str, str, list[tuple[str, str]]]:
    """Return a failed reply's message, its reason, and the reason and field of each cause."""

@final
class Store:
    """The image index, fed by the node and pod streams. `resource` is "nodes" or "pods"."""

    def __new__(
        cls,
        index: IndexOptions,
        selection: Selection,
        *,
        nodes: str = "nothing",
        pods: str = "nothing",
        sync_images: bool = True,
        shard: tuple[int, int] = ...,
    ) -> Store:
        """`nodes` and `pods` say what is handed on of each: "nothing", "slim" or "whole".
        "untrimmed" is slim with all labels, annotations and taints, and "unmanaged" is whole but
        for the managed fields.
        With "split", pods are slim, and each new one that has yet to start comes in parts.

        `shard` is an index and a count.
        """

    def begin_list(self, resource: str) -> None:
        """Start a listing, abandoning any unfinished one."""

    def list_page(self, resource: str, body: bytes) -> tuple[str, str]:
        """Apply a page; return its version and continue token. ValueError if it is no list."""

    def end_list(self, resource: str) -> None:
        """Drop whatever the listing did not show."""

    def begin_watch(self, resource: str) -> None:
        """Drop the unfinished line of the last watch."""

    def feed(self, resource: str, chunk: bytes) -> tuple[str, str | None]:
        """Apply watch bytes; return the version reached, or "", and any ERROR's Status."""

    def repeat_pods(self, body: bytes, fresh_for: str | None = None) -> None:
        """Hand on again those of a list page's pods that are as the stream last showed them.

        With `fresh_for`, the list was read from etcd after that node was first seen.
        """

    def is_ahead_of_pods(self, node: str) -> bool:
        """Whether the pod stream has yet to reach the node's creation."""

    def is_in_doubt(self, key: int) -> bool:
        """Whether a pod may have been deleted before its node was created."""

    def take_nodes_to_list(self) -> list[str]:
        """Return the nodes that have got pods in doubt, which a fresh list would settle."""

    def reread_pod(self, key: int) -> None:
        """Have the coming listing hand a pod on, even if its version is the same."""

    def reread_node(self, name: str) -> None:
        """Have the coming listing hand a node on, even if its version is the same."""

    def newest_pod_version(self) -> int | None:
        """Return the version of the pod that changed last, which the server's cache will reach."""

    def take_nodes(
        self,
    ) -> list[tuple[str, Literal["present", "released", "deleted", "real"], bytes]]:
        """Return the name, fate and JSON of each change to one of our nodes."""

    def take_pods(self) -> list[tuple[int, bytes | tuple[str, bytes, bytes, str] | None]]:
        """Return the key of each changed pod, and its JSON, its parts, or None if it is gone.

        The parts are its node, its shape, its own values, and the members of its metadata that an
        update must repeat, each after a comma.
        """

    def take_new_pods(self) -> list[tuple[int, tuple[str, bytes, bytes, str]]]:
        """Return only the new pods that come in parts, and leave the rest for `take_pods`."""

    def hold_pod(self, key: int) -> None:
        """Keep a pod's events back, but for its deletion, while a write to it is out."""

    def release_pod(self, key: int, written: str | None = None) -> None:
        """End that. The event of the version `written` is never handed on."""

    def watch_foreign_pod_ips(self, ranges: Sequence[tuple[str, str]]) -> None:
        """Report other shards' pods with an address from the first to the last of a range."""

    def take_foreign_pod_ips(self) -> list[tuple[int, list[str]]]:
        """Return the key and those addresses of each such pod; none once it has ended."""

    def take_changed(self) -> list[str]:
        """Return the nodes touched since the last call whose lists need writing."""

    def take_skipped(self) -> list[str]:
        """Return a description of each object that could not be read."""

    def node_patch(
        self, name: str, status: str = "", metadata: str = ""
    ) -> tuple[bytes, str] | None:
        """Return a guarded status patch and the version it needs; None if there is none.

        `status` and `metadata` are JSON objects to send along with the images.
        """

    def spend_version(self, name: str, resource_version: str) -> None:
        """Make no patch from this version again: the node has moved on."""

    def set_node(self, name: str, uid: str, images: list[tuple[list[str], int]]) -> None:
        """Add a node without a stream, or replace its unused images."""

    def remove_node(self, name: str) -> None:
        """Remove a node without a stream."""

    def set_pod(self, uid: str, node: str, images: list[str]) -> int:
        """Bind a pod without a stream, and return its key."""

    def remove_pod(self, uid: str) -> None:
        """Remove a pod without a stream."""

    def images(self, name: str) -> str | None:
        """Return the list that a node should have, as JSON; None if it is not ours."""

    def identify_image(self, node: str, image: str) -> tuple[str, str]:
        """Return a container status's image and imageID. ValueError if the name is invalid."""

    def advance(self, now: float) -> None:
        """Move the index's clock on, and end whatever is due."""

    def next_deadline(self) -> float | None:
        """Return when `advance` next has something to do."""

    def availability(self, node: str, image: str) -> Literal["instant", "present", "absent"]:
        """An "instant" image came with the pod's binding, whatever the pull policy."""

    def start_pull(self, node: str, image: str, pod: int) -> int:
        """Queue a pull, and return the id under which `take_ended` will show it."""

    def take_ended(self) -> list[tuple[Any, ...]]:
        """Return each pull that has ended, with the fields of `images.ended.Ended`."""

    def pulls_on(self, node: str) -> list[tuple[int, str, int | None, bool]]:
        """Return a node's pulls in their order: id, image, pod, and whether it has begun."""

    def start_download(self, node: str, download: Download) -> int:
        """Start a download, and return the id under which `take_ended_downloads` will show it."""

    def withdraw_download(self, node: str, number: int) -> None:
        """Stop waiting for a download, which goes on only if another container shares it."""

    def take_ended_downloads(self) -> list[tuple[int, float | None, int]]:
        """Return the id of each, its end or None if its node has gone, and the bytes fetched."""

    def place_download(self, node: str, name: str) -> None:
        """Put a download in a node's cache."""

    def cached_downloads(self, node: str) -> list[str]:
        """Return the names in a node's cache, in order."""

    def slowdown(self, node: str) -> float:
        """Return a straggler's factor, and 1 for any other node."""

    def scratch_copy(self, pod: int) -> Store:
        """Return a store with only the pod, its node and the transfers that are under way."""

    def track_background_bytes(self) -> None:
        """From now on, note what lazy pulls fetch after their ends."""

    def finish_background_bytes(self) -> list[tuple[int, tuple[int, int]]]:
        """Return each lazy pull's id, and what it fetches after its end: in all, and from peers.

        This is for the end of a run, as other transfers under way never end after it.
        """

    def pulls_under_way(self) -> int:
        """Return how many pulls are queued or active."""

    def place_image(self, node: str, image: str) -> None:
        """Put an image on a disk with no pull."""

    def set_capacity(self, node: str, size: int | None) -> None:
        """Give a disk its own size, or the default."""

    def set_up(self, node: str, is_up: bool) -> None:
        """Say whether a node can serve its images to peers."""

    def disk_usage(self, node: str) -> int | None:
        """Return the bytes that a node's images take."""

    def collect_images(self) -> list[tuple[str, int, int]]:
        """Run a pass of collection. Return each node left too full, with bytes wanted and freed."""

    def reclaim_images(self, node: str) -> bool:
        """Remove every image that no pod of the node uses. Return whether there was one."""

    def tally(self) -> dict[str, int]:
        """Return the running totals, under the names that they have in a report."""

    def top_images(self, count: int) -> list[tuple[str, int, int]]:
        """Return the name, pulls and bytes of the images that cost the most bytes."""

    def unmatched_spelling(self) -> str | None:
        """Return a pod's image that kube-scheduler will not find in its node's list."""

    def counts(self) -> dict[str, int]:
        """Count cluster_nodes, nodes, pods, held pods, images, names and downloads."""

@final
class StatusTemplate:
    """A write's path and, on a second line, its body, with places for one pod's values."""

    def __new__(cls, pieces: Sequence[tuple[str, int, str]]) -> StatusTemplate:
        """A piece is a kind, a position and a text.

        The kinds are "text", "own" and "given", and for the image at a position among the pod's
        own values "image", "imageID" and "containerID", whose text is the container's name.
        """

    def fill(
        self, store: Store, node: str, own: bytes, given: Sequence[str], now: float
    ) -> tuple[str, bytes] | None:
        """Return the path and the body, or None if an image's name is invalid."""

@final
class ClockedProcesses:
    """Only on Linux, for x86-64 and arm64. Times are nanoseconds, but for `patience`."""

    def __new__(cls, date: int, shift: int) -> ClockedProcesses: ...
    @staticmethod
    def trace_me() -> bool: ...
    def offsets(self) -> tuple[int, int]: ...
    def expect(self, pid: int, with_timers: bool) -> None: ...
    def watch(self, pid: int) -> None: ...
    def forget(self, pid: int) -> None: ...
    def on_stop(self, pid: int, status: int) -> None: ...
    def problem_of(self, pid: int) -> str | None: ...
    def move_by(self, nanoseconds: int) -> None: ...
    def wake(self, nudge: int) -> None: ...
    def awake(self) -> list[int]: ...
    def wait_until_asleep(self, patience: float) -> bool: ...

@final
class Framer:
    def __new__(cls) -> Framer: ...
    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the lines that this chunk completes. One over the size limit comes back empty."""

@final
class Subject:
    """An object, parsed once for matching and rendering."""

    def __new__(cls, json: bytes) -> Subject: ...
    def metadata(self, fields: Sequence[str]) -> bytes:
        """Return these fields of its metadata, as JSON."""

    def evaluate(
        self, expressions: Sequence[Expression], now: float, seed: int
    ) -> list[tuple[float | str | None, str]]:
        """Return each one's result, or None and why not. All must have the same variables."""

    def changed_by(self, patch: bytes, patch_type: str) -> bool:
        """Return False only if a "json", "merge" or "strategic" patch surely changes nothing."""

@final
class Expression:
    """Both constructors raise ValueError with the reason."""

    @staticmethod
    def jq(source: str) -> Expression: ...
    @staticmethod
    def cel(source: str, typed: bool, variables: Sequence[str] = ...) -> Expression:
        """`typed` is for pods and nodes, which kwok gives CEL as structs.

        It sees the subject as `self`, or those of its fields that `variables` names.
        """

    @property
    def reads_managed_fields(self) -> bool: ...
    def number(self, subject: Subject, now: float, seed: int) -> float:
        """Raise ValueError if it fails, or gives anything else."""

@final
class Matcher:
    def __new__(cls, rules: Sequence[Rule]) -> Matcher: ...
    def choose(
        self, subject: Subject, now: float, seed: int, armed: tuple[int, float] | None = None
    ) -> tuple[
        tuple[int, float] | None,
        list[tuple[int, int | None, tuple[float, float]]],
        list[tuple[int, str, str]],
    ]:
        """Return the chosen rule and its due time, all matches, and the expressions that failed.

        `armed` is the rule chosen last time and when; if it is chosen again, its timer is kept.
        """

@final
class Template:
    def __new__(cls, source: str, kind: str) -> Template:
        """Raise ValueError, which starts with the line."""

    @property
    def uses_pod_ips(self) -> bool: ...
    @property
    def uses_node_images(self) -> bool: ...
    @property
    def reads_managed_fields(self) -> bool: ...
    def render(self, subject: Subject, facts: Facts, store: Store) -> bytes:
        """Return JSON. KeyError names a node to add to `facts.node_ips`; ValueError is a fault."""
