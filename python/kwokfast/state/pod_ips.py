"""Gives pods their addresses, and knows which are in use."""

import functools

from kwokfast.config.settings import Settings
from kwokfast.kube.types import Object
from kwokfast.rules.addresses import Range, beyond, parse_range, to_number, to_text
from kwokfast.rules.node_view import RangeFull
from kwokfast.rules.objects import is_terminal
from kwokfast.state.address_book import AddressBook
from kwokfast.state.node_table import Node
from kwokfast.state.pod_table import Pod
from kwokfast.state.waiters import Waiters


class PodIps:
    """A pod that waits for an address does so in the groups named by its ranges' `bounds`."""

    def __init__(self, settings: Settings, waiters: Waiters) -> None:
        self._waiters = waiters
        self._book = AddressBook()
        self._shard = (settings.shard_index, settings.shard_count)
        self._default_ranges = [
            parse_range(str(cidr)).share(*self._shard) for cidr in settings.cidr
        ]

    def update(self, record: Pod, pod: Object) -> None:
        status = pod.get("status") or {}
        # An address that we have picked stays taken while its write may still land.
        if status.get("podIP") and not pod["spec"].get("hostNetwork"):
            shown = status.get("podIPs") or [{"ip": status["podIP"]}]
            addresses = [to_number(each["ip"]) for each in shown[:2] if each["ip"] != "0.0.0.0"]
            if addresses != _addresses_of(record):
                for address in addresses:
                    self._book.take(address)
                self._replace(record, addresses)
        elif record.primary and is_terminal(pod):
            self.remove(record)

    def remove(self, record: Pod) -> None:
        self._replace(record, [])

    def assign(self, key: int, record: Pod, *, overflow: bool = False) -> list[str]:
        """Return one address per family, the node's own family first, or raise RangeFull.

        With `overflow`, a full range is followed by the addresses after it.
        """
        if any(map(self._book.is_shared, _addresses_of(record))):
            # We picked it, never wrote it, and another leader has given it to another pod.
            self.remove(record)
        if not record.primary:
            picked: list[int] = []
            for pools in self._ranges(record.node):
                if overflow:
                    pools.append(beyond(pools[-1]).share(*self._shard))
                found = (self._book.allocate(pool, key) for pool in pools)
                if (address := next(filter(None, found), None)) is None:
                    self._release(picked)
                    raise RangeFull(pools)
                picked.append(address)
            self._replace(record, picked)
        return [to_text(address) for address in _addresses_of(record)]

    def _ranges(self, node: Node) -> list[list[Range]]:
        """Return the node's ranges, grouped by family."""
        facts = node.facts
        families: dict[bool, list[Range]] = {":" in facts.host_ips[0]: []}
        for pool in map(parse_range, facts.pod_cidrs) if facts.pod_cidrs else self._default_ranges:
            families.setdefault(pool.is_ipv6, []).append(pool)
        return [pools for pools in families.values() if pools]

    def _replace(self, record: Pod, addresses: list[int]) -> None:
        before = _addresses_of(record)
        record.primary, record.secondary, *_ = (*addresses, 0, 0)
        self._release(before)

    def _release(self, addresses: list[int]) -> None:
        for address in addresses:
            for bounds in self._book.release(address):
                self._waiters.call_first(bounds, functools.partial(self._book.has_room, bounds))


def _addresses_of(record: Pod) -> list[int]:
    if record.secondary:
        return [record.primary, record.secondary]
    return [record.primary] if record.primary else []
