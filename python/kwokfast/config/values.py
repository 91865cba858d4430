"""Parsers for the values of flags. Each takes text and raises ValueError with the remedy."""

import hashlib
import ipaddress
import logging
import math
import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from kwokfast.config.units import parse_duration, parse_size

T = TypeVar("T")
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_SIGNALS = {
    "memory.available": "memory",
    **dict.fromkeys(("nodefs.available", "imagefs.available"), "disk"),
    # Accepted so that a kubelet's own flag works. Nothing uses these up.
    **dict.fromkeys(("nodefs.inodesFree", "imagefs.inodesFree", "pid.available"), ""),
}
_LEVELS = {"debug": 10, "info": 20, "warn": 30, "warning": 30, "error": 40}


class Delay(NamedTuple):
    """Seconds, fixed or spread evenly between two bounds."""

    low: float = 0.0
    high: float = 0.0

    def draw(self, seed: int | None, subject: str) -> float:
        """Return the same delay for the same subject, in every process."""
        if self.low == self.high:
            return self.low
        return self.low + (self.high - self.low) * stable_fraction(f"{seed or 0}/{subject}")


class Thresholds(NamedTuple):
    """Each is a kind of pressure, some bytes and a share of the capacity."""

    limits: tuple[tuple[str, int, float], ...] = ()

    def bytes_of(self, kind: str, capacity: int) -> int:
        own = (size or int(part * capacity) for name, size, part in self.limits if name == kind)
        return max(own, default=0)


def thresholds(text: str) -> Thresholds:
    """A node has one disk, so the higher of its two thresholds counts."""
    limits = []
    for each in filter(None, text.replace(" ", "").split(",")):
        signal, _, amount = each.partition("<")
        kind = _SIGNALS[one_of(*_SIGNALS)(signal)]
        if amount.endswith("%"):
            if (percent := fraction(amount[:-1])) > 100:
                raise ValueError(f"{amount!r} is more than the whole")
            limits.append((kind, 0, percent / 100))
        else:
            limits.append((kind, parse_size(amount), 0.0))
    return Thresholds(tuple(limits))


def stable_fraction(text: str) -> float:
    """Return a number from 0 up to 1 that depends only on `text`."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=6).digest()) / 2**48


def delay(text: str) -> Delay:
    low, dash, high = text.partition("-")
    if not low or (dash and not high):
        raise ValueError(f"{text!r} is not a duration or a range; write one like 2s or 2s-5s")
    bounds = Delay(parse_duration(low), parse_duration(high or low))
    if bounds.low > bounds.high:
        raise ValueError(f"{text!r} runs backwards; put the shorter duration first")
    return bounds


def period(text: str) -> float:
    if (seconds := parse_duration(text)) < 0.01:
        raise ValueError(f"{text!r} is too short; the least is 10ms")
    return seconds


def positive_size(text: str) -> int:
    if not (size := parse_size(text)):
        raise ValueError(f"{text!r} is no size; write one like 100Gi")
    return size


def bandwidth(text: str) -> float:
    """Return bytes a second. Nothing, or zero, is no limit."""
    return parse_size(text.removesuffix("/s") or "0") or math.inf


def namespace(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise ValueError(f"{text!r} is not a namespace's name")
    return text


def plain_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,48}[a-z0-9])?", text):
        raise ValueError(f"{text!r} is not a name of up to 50 lower-case letters, digits and '-'")
    return text


def ip_address(text: str) -> str:
    return str(ipaddress.ip_address(text or "127.0.0.1"))


def name_server(text: str) -> str:
    try:
        if "%" not in text:
            return str(ipaddress.ip_address(text.strip()))
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not an IP address; write one like 10.96.0.10")


def domain(text: str) -> str:
    labels = text.removesuffix(".").split(".")
    valid = all(re.fullmatch(r"(?!-)[-A-Za-z0-9]{1,63}(?<!-)", label) for label in labels)
    if text and (len(text) > 253 or not valid):
        raise ValueError(f"{text!r} is not a DNS domain; write one like cluster.local")
    return text


def fraction(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]*)?|\.[0-9]+", text):
        raise ValueError(f"{text!r} is not a share; write one like 0.5")
    return float(text)


def share(text: str) -> float:
    if (value := fraction(text)) > 1:
        raise ValueError(f"{text!r} is more than the whole; write a share from 0 to 1")
    return value


def optional(parse: Callable[[str], T]) -> Callable[[str], T | None]:
    return lambda text: parse(text) if text else None


def network(text: str) -> Network:
    try:
        # Host bits are allowed, because kwok's own default is 10.0.0.1/24.
        parsed = ipaddress.ip_network(text.strip(), strict=False)
    except ValueError:
        parsed = None
    if parsed is None or parsed.num_addresses < 4:
        raise ValueError(f"{text!r} is not a range with room for pods; write one like 10.0.0.0/16")
    return parsed


def whole_number(low: int, high: int = 2**31 - 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[+-]?[0-9]{1,19}", text) or not low <= int(text) <= high:
            raise ValueError(f"{text!r} is not a whole number from {low} to {high}")
        return int(text)

    return parse


def seed(text: str) -> int | None:
    return whole_number(-(2**63), 2**63 - 1)(text) if text else None


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
        return text

    return parse


def rate(text: str) -> float:
    """Return a rate per second, in which 0 stands for unlimited."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ValueError(f"{text!r} is not a rate; write a number, or 0 for unlimited")
    return value


def listen_address(text: str) -> tuple[str, int] | None:
    if not text:
        return None
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([-A-Za-z0-9.]*)):([0-9]{1,5})", text)
    if not match or int(match[3]) > 65535:
        raise ValueError(f"{text!r} is not HOST:PORT; write one like 127.0.0.1:8080")
    return match[1] or match[2], int(match[3])


def log_level(text: str) -> int:
    """As kwok does, take a name, a number on the scale of Go's slog, or both as in INFO+2."""
    offset = "".join(re.findall(r"(?:^|[+-])[0-9]{1,3}\Z", text))
    name = text.removesuffix(offset)
    level = _LEVELS[one_of(*_LEVELS)(name.lower() if name or not offset else "info")]
    return min(max(level + 10 * math.ceil(int(offset or 0) / 4), logging.DEBUG), logging.ERROR)
