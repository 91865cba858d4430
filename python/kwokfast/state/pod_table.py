"""The small record that every bound pod has: its node, its addresses and its load."""

import time
from collections.abc import Callable

from kwokfast.config.settings import Settings
from kwokfast.kube.types import Object
from kwokfast.rules.addresses import AddressBook, Range, beyond, parse_range, to_number, to_text
from kwokfast.rules.node_view import RangeFull
from kwokfast.rules.resources import NO_LOAD, Load, allocated_load
from kwokfast.state.node_table import Node, Roster
from kwokfast.work.stats import Stats


class Pod:
    __slots__ = ("load", "node", "primary", "secondary", "seen_at")

    def __init__(self, node: Node, seen_at: float) -> None:
        self.node = node
        self.seen_at = seen_at  # zero once the pod is no longer Pending
        self.primary = self.secondary = 0  # two slots take less than a tuple
        self.load = NO_LOAD

    @property
    def addresses(self) -> tuple[int, ...]:
        if self.secondary:
            return self.primary, self.secondary
        return (self.primary,) if self.primary else ()

    @addresses.setter
    def addresses(self, addresses: tuple[int, ...]) -> None:
        self.primary, self.secondary, *_ = (*addresses, 0, 0)


class Ledger:
    """Covers other nodes' pods too: a node that we released keeps the addresses we gave out."""

    def __init__(self, roster: Roster, settings: Settings, stats: Stats) -> None:
        self.pods: dict[int, Pod] = {}
        self.on_room: Callable[[Node], None] = lambda node: None
        self.on_free_address: Callable[[tuple[int, int]], None] = lambda bounds: None
        self._roster, self._stats = roster, stats
        self._book = AddressBook()
        self._shard = (settings.shard_index, settings.shard_count)
        self._default_ranges = [
            parse_range(str(cidr)).share(*self._shard) for cidr in settings.cidr
        ]

    def update(self, key: int, pod: Object) -> Pod:
        spec, status = pod["spec"], pod.get("status") or {}
        phase = status.get("phase", "Pending")
        if (record := self.pods.get(key)) is None:
            record = self.pods[key] = Pod(
                self._roster.place(spec["nodeName"]), time.time() if phase == "Pending" else 0.0
            )
            record.node.pods += 1
        elif record.seen_at and phase != "Pending":
            if record.node.uid and phase in ("Running", "Succeeded"):
                self._stats.pod_start.observe(time.time() - record.seen_at)
            record.seen_at = 0.0
        # An address that we have claimed stays claimed while its write may still land.
        if status.get("podIP") and not spec.get("hostNetwork"):
            shown = status.get("podIPs") or [{"ip": status["podIP"]}]
            addresses = tuple(
                to_number(each["ip"]) for each in shown[:2] if each["ip"] != "0.0.0.0"
            )
            if addresses != record.addresses:
                for address in addresses:
                    self._book.claim(address)
                self._release(record.addresses)
                record.addresses = addresses
        self.set_load(record, allocated_load(pod))
        return record

    def remove(self, key: int) -> None:
        if record := self.pods.pop(key, None):
            self._release(record.addresses)
            self.set_load(record, NO_LOAD)
            record.node.pods -= 1
            self._roster.tidy(record.node)

    def set_load(self, record: Pod, load: Load) -> None:
        if load != (old := record.load):
            node, record.load = record.node, load
            node.cpu += load.cpu - old.cpu
            node.memory += load.memory - old.memory
            if load.cpu < old.cpu or load.memory < old.memory:
                self.on_room(node)

    def assign_addresses(self, key: int, record: Pod, *, overflow: bool = False) -> list[str]:
        """Return one address per family, the node's own family first, or raise RangeFull.

        With `overflow`, a full range is followed by the addresses after it.
        """
        if any(map(self._book.is_shared, record.addresses)):
            # We claimed it, never wrote it, and another leader has given it to another pod.
            self._release(record.addresses)
            record.addresses = ()
        if not record.addresses:
            claimed: list[int] = []
            for pools in self.ranges(record.node):
                if overflow:
                    pools.append(beyond(pools[-1]).share(*self._shard))
                found = (self._book.allocate(pool, key) for pool in pools)
                if (address := next(filter(None, found), None)) is None:
                    for address in claimed:
                        self._book.release(address)
                    raise RangeFull(",".join(pool.cidr for pool in pools))
                claimed.append(address)
            record.addresses = tuple(claimed)
        return [to_text(address) for address in record.addresses]

    def ranges(self, node: Node) -> list[list[Range]]:
        """Return the node's ranges, grouped by family."""
        facts = node.facts
        families: dict[bool, list[Range]] = {":" in facts.host_ips[0]: []}
        for pool in map(parse_range, facts.pod_cidrs) if facts.pod_cidrs else self._default_ranges:
            families.setdefault(pool.is_ipv6, []).append(pool)
        return [pools for pools in families.values() if pools]

    def _release(self, addresses: tuple[int, ...]) -> None:
        for address in addresses:
            for bounds in self._book.release(address):
                self.on_free_address(bounds)
