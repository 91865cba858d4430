"""Reads the cells of a CSV of jobs, as traces and spreadsheets write them."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from kwokfast._core import parse_reference
from kwokfast.cluster.populate.options import parse_label, parse_request
from kwokfast.config import values
from kwokfast.config.units import parse_duration, parse_quantity

_NUMBER = re.compile(r"(?:[0-9]{1,20}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")
_CLOCK = re.compile(r"(?:([0-9]{1,4})-)?([0-9]{1,6}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]*)?)")
_COULD_BE_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_WITH_DECIMAL_SIGN = {
    ",": re.compile(r"(?:[0-9]*|[1-9][0-9]{0,2}(?:\.[0-9]{3})+)(?:,[0-9]*)?(?:[eE][-+]?[0-9]+)?"),
    ".": re.compile(r"(?:[0-9]*|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?"),
}
_COMPACT_DATE = re.compile(r"(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])[0-3][0-9]")
_EPOCH_SECONDS, _EPOCH_MILLISECONDS = 1e9, 1e12  # both in 2001
_LEAST_MEMORY = 4 << 20  # that a container runtime accepts


class SubmitTime(NamedTuple):
    seconds: float
    is_date: bool


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def may_be_day_numbers(texts: Collection[str]) -> bool:
    """A spreadsheet counts days from 1900, and so has the years from 2000 to 2050 as these."""
    days = [float(text) for text in texts if is_number(text)]
    return (
        len(days) == len(texts) and min(days) >= 36526 and max(days) < min(min(days) + 1000, 55000)
    )


def decimal_sign(numbers: Iterable[str]) -> str | None:
    """Return the one that all of a file's numbers agree with, unless both do or neither."""
    telling = {it for it in numbers if re.fullmatch(r"[0-9]*[.,][0-9.,eE+-]*", it)}
    signs = [sign for sign, form in _WITH_DECIMAL_SIGN.items() if all(map(form.fullmatch, telling))]
    return signs[0] if len(signs) == 1 else None


def plain_number(text: str, sign: str | None) -> str:
    """For a file whose cells are parted by semicolons, where either sign may be the decimal one."""
    if sign and _WITH_DECIMAL_SIGN[sign].fullmatch(text):
        return text.replace("." if sign == "," else ",", "").replace(",", ".")
    if _COULD_BE_THOUSANDS.fullmatch(text):
        whole = re.sub("[.,]", "", text)
        raise ValueError(
            f"{text!r} may be {whole} or about {text[:-4]}; write it with no separator"
        )
    return text.replace(",", ".")


def duration(text: str) -> float:
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (float(each or 0) for each in clock.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return parse_duration(f"{float(text):.6f}s" if _NUMBER.fullmatch(text) else text)


def submit_time(text: str) -> SubmitTime:
    if _COMPACT_DATE.fullmatch(text[:8]) and re.fullmatch("[0-9]{14}", text):
        text = f"{text[:8]}T{text[8:]}"
    if _NUMBER.fullmatch(text):
        number = float(text)
        if number >= 10 * _EPOCH_MILLISECONDS:
            raise ValueError(f"{text!r} is too large for seconds, and for a date in milliseconds")
        is_date = number >= _EPOCH_SECONDS
        return SubmitTime(number / 1000 if number >= _EPOCH_MILLISECONDS else number, is_date)
    with contextlib.suppress(ValueError):
        return SubmitTime(duration(text), is_date=False)
    try:
        date = datetime.fromisoformat(re.sub(r"\s*(?:UTC|GMT)$", "", text))
    except ValueError:
        raise ValueError(
            f"{text[:64]!r} is neither seconds nor a time like 2026-01-02T03:04:05Z"
        ) from None
    return SubmitTime(date.replace(tzinfo=date.tzinfo or UTC).timestamp(), is_date=True)


def is_compact_date(text: str) -> bool:
    return bool(_COMPACT_DATE.fullmatch(text))


def memory(text: str) -> str:
    """Return it as a quantity."""
    if unit := re.fullmatch(r"([0-9.]+) ?([KMGT])(I?)B?", text, re.IGNORECASE):
        is_milli = text.endswith("m")
        letter = "k" if unit[2] in "kK" and not unit[3] else unit[2].upper()
        text = text if is_milli else f"{unit[1]}{letter}{unit[3].lower()}"
    if 0 < parse_quantity(parse_request(text)) < _LEAST_MEMORY and text[-1] not in "kMi":
        raise ValueError(f"{text!r} counts as bytes; give its unit, as in {text.rstrip('m')}Gi")
    return text


def images(text: str) -> list[str]:
    for name in (names := text.split()):
        try:
            parse_reference(name)
        except ValueError as error:
            raise ValueError(f"{name[:64]!r}: {error}") from None
    return names


def resources(text: str) -> dict[str, str]:
    pairs = (each.partition("=") for each in text.split())
    return {parse_label(f"{name}=")[0]: parse_request(amount) for name, _, amount in pairs}


def whole(low: int, high: int) -> Callable[[str], int]:
    return lambda text: values.whole_number(low, high)(re.sub(r"\.0*$", "", text))
