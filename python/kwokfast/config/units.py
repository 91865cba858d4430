"""Go's durations and booleans, and Kubernetes quantities. Bad text raises ValueError."""

import math
import re
from fractions import Fraction

FALSE_TEXTS = ("0", "f", "F", "false", "False", "FALSE")

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_DURATION_PART = re.compile(rf"({_NUMBER})({'|'.join(_SECONDS)})")
_DURATION = re.compile(rf"\+?(?:0|(?:{_DURATION_PART.pattern})+)")
MAX_INT64 = 2**63 - 1
_MAX_TEXT = 64

_MULTIPLIERS = {
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
    **{letter.strip(): Fraction(1000) ** power for power, letter in enumerate("num kMGTPE", -3)},
}
_QUANTITY = re.compile(rf"([+-]?{_NUMBER})(?:[eE]([+-]?[0-9]{{1,3}})|([A-Za-z]{{0,2}}))")


def parse_duration(text: str) -> float:
    """Return the seconds in a duration such as `90s` or `1h30m`."""
    if len(text) > _MAX_TEXT or not _DURATION.fullmatch(text):
        raise ValueError(f"{_excerpt(text)} is not a duration; write one like 500ms, 90s or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))
    if seconds > MAX_INT64 / 1e9:
        raise ValueError(f"{_excerpt(text)} is longer than 292 years")
    return float(seconds)


def parse_span(text: str) -> float:
    """Return the seconds in a duration that may begin with days, such as `7d` or `1d12h`."""
    if match := re.fullmatch(rf"({_NUMBER})d(.*)", text[: _MAX_TEXT + 1]):
        return parse_duration(f"{float(match[1]) * 24:f}h{match[2]}")
    return parse_duration(text)


def parse_quantity(text: str) -> Fraction:
    """Return the exact value of a quantity such as `250m`, `900Mi` or `1e3`."""
    match = _QUANTITY.fullmatch(text) if len(text) <= _MAX_TEXT else None
    if not match or (match[3] or "") not in _MULTIPLIERS:
        raise ValueError(f"{_excerpt(text)} is not a quantity; write one like 900Mi or 1.5G")
    return Fraction(match[1]) * Fraction(10) ** int(match[2] or 0) * _MULTIPLIERS[match[3] or ""]


def parse_amount(text: str) -> Fraction:
    """Return a quantity that is not negative, and fits the API's 64 bits."""
    if not 0 <= (amount := parse_quantity(text)) <= MAX_INT64:
        raise ValueError(f"{_excerpt(text)} is not between 0 and 8Ei")
    return amount


def parse_size(text: str) -> int:
    """Return the bytes in a quantity, rounded up as Kubernetes does."""
    size = parse_amount(text)
    if text.endswith("m") and size.denominator != 1:
        raise ValueError(f"{text!r} is in thousandths of a byte; for megabytes write M or Mi")
    return math.ceil(size)


def parse_bool(text: str) -> bool:
    if text in ("1", "t", "T", "true", "True", "TRUE"):
        return True
    if text in FALSE_TEXTS:
        return False
    raise ValueError(f"{_excerpt(text)} is neither true nor false")


def format_duration(seconds: float) -> str:
    """Return a duration as Go prints it, cut to milliseconds."""
    whole, milliseconds = divmod(round(seconds * 1e6) // 1000, 1000)
    if not whole:
        return f"{milliseconds}ms" if milliseconds else "0s"
    hours, minutes = whole // 3600, whole // 60 % 60
    head = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return head + f"{whole % 60}.{milliseconds:03}".rstrip("0").rstrip(".") + "s"


def format_span(seconds: float) -> str:
    """Write it for people, to about three digits."""
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 99.95:
        return f"{seconds:.1f}".removesuffix(".0") + " s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s".removesuffix(" 0 s")
    return f"{minutes // 60:,} h {minutes % 60} min".removesuffix(" 0 min")


def format_size(size: float) -> str:
    """Return a size for people to read."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(size) < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.2f} TiB"


def _excerpt(text: str) -> str:
    return repr(text if len(text) <= _MAX_TEXT else text[:_MAX_TEXT] + "...")
