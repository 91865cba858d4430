"""Gives pods their addresses, and knows which are in use. A pod has its own until it ends."""

from collections.abc import Sequence

from kwokfast.config.settings import Settings
from kwokfast.kube.objects.accessors import is_terminal
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.node.addresses import (
    SPARE_CIDRS,
    Bounds,
    Range,
    beyond,
    parse_range,
    to_number,
    to_text,
)
from kwokfast.kubelet.rules.node_view import RangeFull
from kwokfast.kubelet.state.address_book import AddressBook
from kwokfast.kubelet.state.node_table import TrackedNode
from kwokfast.kubelet.state.pod_table import TrackedPod
from kwokfast.kubelet.state.waiters import WaitingPods, for_address
from kwokfast.logs import log


class PodIps:
    """With `runs_on`, a full range is followed by the addresses after it, as kwok's is."""

    def __init__(self, settings: Settings, waiters: WaitingPods, *, runs_on: bool) -> None:
        self._waiters, self._runs_on = waiters, runs_on
        self._book = AddressBook()
        self._of_other_shards: dict[int, list[int]] = {}
        self._shard = (settings.shard_index, settings.shard_count)
        self._default_ranges = [self._our_part(parse_range(str(cidr))) for cidr in settings.cidr]
        self._warned = False

    def update(self, record: TrackedPod, pod: Object) -> None:
        status = pod.get("status") or {}
        if is_terminal(pod):
            self.remove(record)
        # An address that we have picked stays taken while its write may still land.
        elif status.get("podIP") and not pod["spec"].get("hostNetwork"):
            shown = status.get("podIPs") or [{"ip": status["podIP"]}]
            addresses = [to_number(each["ip"]) for each in shown[:2] if each["ip"] != "0.0.0.0"]
            if addresses != _addresses_of(record):
                for address in addresses:
                    self._book.take(address, record.node)
                self._replace(record, addresses)

    def remove(self, record: TrackedPod) -> None:
        if record.primary:
            self._replace(record, [])

    def divided_ranges(self) -> list[tuple[str, str]]:
        """Return the first and last address of our part of each range that the shards divide."""
        after = (self._after(pool) for pool in self._default_ranges)
        pools = [pool for pool in (*self._default_ranges, *after) if pool.size]
        pools += [self._our_part(parse_range(cidr)) for cidr in SPARE_CIDRS]
        return [(to_text(pool.first), to_text(pool.first + pool.size - 1)) for pool in pools]

    def on_other_shards_pod(self, key: int, shown: Sequence[str]) -> None:
        """Such a pod has addresses in our part if it started under another number of shards."""
        addresses = list(map(to_number, shown))
        for address in addresses:
            self._book.take(address, None)
        self._release(self._of_other_shards.pop(key, []), None)
        if addresses:
            self._of_other_shards[key] = addresses

    def assign(self, key: int, record: TrackedPod) -> list[str]:
        """Return one address per family, the node's own family first, or raise RangeFull."""
        if record.primary and any(map(self._book.is_shared, _addresses_of(record))):
            # We picked it, never wrote it, and another leader has given it to another pod.
            self.remove(record)
        if not record.primary:
            picked: list[int] = []
            try:
                for pools in self._ranges(record.node):
                    picked.append(self._pick(pools, key, record.node))
            except RangeFull:
                self._release(picked, record.node)
                raise
            self._replace(record, picked)
        return [to_text(address) for address in _addresses_of(record)]

    def _pick(self, pools: list[Range], key: int, node: TrackedNode) -> int:
        for pool in pools:
            if address := self._book.allocate(pool, key, node):
                return address
        # As on a real node, a pod waits if its node has used up a range by itself.
        alone = all(self._is_filled_by(pool, node) for pool in pools)
        spare = self._after(pools[-1])
        if (self._runs_on or not alone) and (address := self._book.allocate(spare, key, node)):
            if not self._warned:
                where = "past it, as kwok's do" if self._runs_on else f"in {spare.cidr}"
                log.warning(
                    f"a range of pod IPs has run out, so addresses go on {where}",
                    range=pools[-1].cidr,
                )
            self._warned = True
            return address
        raise RangeFull(pools)

    def _is_filled_by(self, pool: Range, node: TrackedNode) -> bool:
        return pool == parse_range(pool.cidr) and self._book.is_filled_by(pool.bounds, node)

    def _after(self, pool: Range) -> Range:
        return self._our_part(
            beyond(pool) if self._runs_on else parse_range(SPARE_CIDRS[pool.is_ipv6])
        )

    def _our_part(self, pool: Range) -> Range:
        return pool.share(*self._shard)

    def _ranges(self, node: TrackedNode) -> list[list[Range]]:
        """Return the node's ranges, grouped by family."""
        facts = node.facts
        families: dict[bool, list[Range]] = {":" in facts.host_ips[0]: []}
        for pool in map(parse_range, facts.pod_cidrs) if facts.pod_cidrs else self._default_ranges:
            families.setdefault(pool.is_ipv6, []).append(pool)
        return [pools for pools in families.values() if pools]

    def _replace(self, record: TrackedPod, addresses: list[int]) -> None:
        before = _addresses_of(record)
        record.primary, record.secondary, *_ = (*addresses, 0, 0)
        self._release(before, record.node)

    def _release(self, addresses: list[int], node: TrackedNode | None) -> None:
        for address in addresses:
            for bounds in self._book.release(address, node):
                self._call_waiter(bounds, node)

    def _call_waiter(self, bounds: Bounds, node: TrackedNode | None) -> None:
        """The turn passes on until the node has filled the range by itself again."""
        self._waiters.call_first(
            for_address(bounds), lambda: not self._book.is_filled_by(bounds, node)
        )


def _addresses_of(record: TrackedPod) -> list[int]:
    if record.secondary:
        return [record.primary, record.secondary]
    return [record.primary] if record.primary else []
