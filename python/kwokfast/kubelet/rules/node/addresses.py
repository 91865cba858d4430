"""Pod IPs and their ranges. Addresses are integers, with a bit above them that marks IPv6."""

import functools
import ipaddress
import socket
from typing import NamedTuple

from kwokfast.errors import MalformedObject

_IPV6 = 1 << 128

# Where addresses go on when a range that nodes share has run out, for IPv4 and IPv6.
SPARE_CIDRS = ("100.64.0.0/10", "fd00:100:64::/96")

Bounds = tuple[int, int]  # a first address and a size


class Range(NamedTuple):
    """A CIDR's usable addresses: all but its first and last."""

    cidr: str
    first: int
    size: int

    def share(self, index: int, count: int) -> "Range":
        """Return one of `count` equal parts."""
        return Range(self.cidr, self.first + index * (self.size // count), self.size // count)

    @property
    def bounds(self) -> Bounds:
        return self.first, self.size

    @property
    def is_ipv6(self) -> bool:
        return self.first >= _IPV6


@functools.lru_cache(maxsize=4096)
def parse_range(cidr: str) -> Range:
    try:
        network = ipaddress.ip_network(cidr, strict=False)
    except ValueError:
        raise MalformedObject(f"{cidr!r} is not a range of addresses") from None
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
    except (OSError, ValueError):
        raise MalformedObject(f"{address!r} is not an IP address") from None


def to_text(number: int) -> str:
    if number >= _IPV6:
        return socket.inet_ntop(socket.AF_INET6, (number ^ _IPV6).to_bytes(16))
    return socket.inet_ntop(socket.AF_INET, number.to_bytes(4))


def looks_like_a_host(address: int) -> bool:
    """x.y.z.0 and x.y.z.255 are valid inside a wide range, but tools take them for mistakes."""
    return address >= _IPV6 or 0 < address & 0xFF < 0xFF
