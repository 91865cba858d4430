"""Hands out pod IPs. Addresses are integers, with a bit above them that marks IPv6."""

import functools
import ipaddress
import socket
from collections import deque
from typing import NamedTuple

_IPV6 = 1 << 128


class Range(NamedTuple):
    """A CIDR's usable addresses: all but its first and last."""

    cidr: str
    first: int
    size: int

    def share(self, index: int, count: int) -> "Range":
        """Return one of `count` equal parts."""
        return Range(self.cidr, self.first + index * (self.size // count), self.size // count)

    @property
    def is_ipv6(self) -> bool:
        return self.first >= _IPV6


@functools.lru_cache(maxsize=4096)
def parse_range(cidr: str) -> Range:
    network = ipaddress.ip_network(cidr, strict=False)
    return Range(
        cidr, to_number(str(network.network_address)) + 1, max(network.num_addresses - 2, 0)
    )


def beyond(pool: Range) -> Range:
    """Return the sixteen million addresses after a range, or as many as there are."""
    pool = parse_range(pool.cidr)
    first = pool.first + pool.size + 2
    return Range(
        pool.cidr, first, max(min(1 << 24, (2 * _IPV6 if pool.is_ipv6 else 1 << 32) - first), 0)
    )


def to_number(address: str) -> int:
    try:
        if ":" in address:
            return _IPV6 | int.from_bytes(socket.inet_pton(socket.AF_INET6, address))
        return int.from_bytes(socket.inet_pton(socket.AF_INET, address))
    except OSError:
        raise ValueError(f"{address!r} is not an IP address") from None


def to_text(number: int) -> str:
    if number >= _IPV6:
        return socket.inet_ntop(socket.AF_INET6, (number ^ _IPV6).to_bytes(16))
    return socket.inet_ntop(socket.AF_INET, number.to_bytes(4))


class AddressBook:
    """Knows every address in use, whichever range it came from, so ranges may overlap."""

    def __init__(self) -> None:
        self._users: dict[int, int] = {}
        # For each range that has run out: the addresses freed since. It is never searched again.
        self._freed: dict[tuple[int, int], deque[int]] = {}
        # To find those ranges from an address: whole ones by size, shares of one by looking.
        self._sizes: set[int] = set()
        self._shares: set[tuple[int, int]] = set()

    def claim(self, address: int) -> None:
        self._users[address] = self._users.get(address, 0) + 1

    def is_shared(self, address: int) -> bool:
        return self._users[address] > 1

    def release(self, address: int) -> list[tuple[int, int]]:
        """Return the first address and size of each full range that now has room."""
        if users := self._users.pop(address) - 1:
            self._users[address] = users
            return []
        around = {((address & -(size + 2)) + 1, size) for size in self._sizes} | self._shares
        ranges = [it for it in around if it in self._freed and it[0] <= address < it[0] + it[1]]
        for bounds in ranges if _looks_like_a_host(address) else ():
            self._freed[bounds].append(address)
        return ranges

    def allocate(self, pool: Range, hint: int) -> int | None:
        """Claim and return a free address, or None if there is none.

        The search starts at `hint`, a hash of the pod's uid. A write that lands after a crash
        then holds the address which the next process picks for that pod anyway.
        """
        bounds = (pool.first, pool.size)
        if (freed := self._freed.get(bounds)) is not None:
            while freed:
                if (address := freed.popleft()) not in self._users:
                    self.claim(address)
                    return address
            return None
        start = hint % pool.size if pool.size else 0
        for step in range(pool.size):
            address = pool.first + (start + step) % pool.size
            if address not in self._users and _looks_like_a_host(address):
                self.claim(address)
                return address
        self._freed[bounds] = deque()
        if pool == parse_range(pool.cidr):
            self._sizes.add(pool.size)
        else:
            self._shares.add(bounds)
        return None


def _looks_like_a_host(address: int) -> bool:
    """x.y.z.0 and x.y.z.255 are valid inside a wide range, but tools take them for mistakes."""
    return address >= _IPV6 or 0 < address & 0xFF < 0xFF
