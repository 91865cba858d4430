from fractions import Fraction

import pytest

from kwokfast.config import units, values
from kwokfast.config.selectors import Requirement, parse_selector


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("90s", 90),
        ("1h30m", 5400),
        ("1.5h", 5400),
        ("250ms", 0.25),
        (".5s", 0.5),
        ("1m1ms", 60.001),
        ("2µs", 2e-6),
    ],
)
def test_durations(text, seconds):
    assert units.parse_duration(text) == pytest.approx(seconds)


@pytest.mark.parametrize(
    "text", ["", "5", "1d", "-1s", "s", "1 s", "1s\n", "1e3s", "\u0661s", "9999999h", "1s" * 99]
)
def test_bad_durations(text):
    with pytest.raises(ValueError, match=r"duration|292 years"):
        units.parse_duration(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("900Mi", 900 << 20),
        ("1.5G", 1_500_000_000),
        ("1k", 1000),
        ("1e3", 1000),
        ("1E", 10**18),
        ("250m", Fraction(1, 4)),
        ("7", 7),
    ],
)
def test_quantities(text, value):
    assert units.parse_quantity(text) == value


@pytest.mark.parametrize(
    "text", ["", "1GB", "1K", "1 Gi", "Gi", "-1", "9Ei", "1e999", "900m", "nan"]
)
def test_bad_sizes(text):
    with pytest.raises(ValueError, match=repr(text)):
        units.parse_size(text)


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("", []),
        ("a=b", [Requirement("a", "in", ("b",))]),
        (
            " x.io/a == b , c!= ",
            [Requirement("x.io/a", "in", ("b",)), Requirement("c", "notin", ("",))],
        ),
        (
            "a in (b, c),d notin(e)",
            [Requirement("a", "in", ("b", "c")), Requirement("d", "notin", ("e",))],
        ),
        ("a,!b", [Requirement("a", "exists"), Requirement("b", "!")]),
        ("a>1,b<20", [Requirement("a", ">", ("1",)), Requirement("b", "<", ("20",))]),
    ],
)
def test_selectors(text, terms):
    assert list(parse_selector(text)) == terms


@pytest.mark.parametrize(
    "text",
    ["=b", "a=b,", "a in b", "a in (b", "a b", "a>x", "!a=b", "a=b c", "A.io/x", "a=-", "a===b"],
)
def test_bad_selectors(text):
    with pytest.raises(ValueError, match=r"cannot read|not a valid|whole number"):
        parse_selector(text)


def test_a_delay_range_is_seeded_and_fills_its_bounds():
    delay = values.delay("2s-5s")
    draws = [delay.draw(7, f"pod-{n}") for n in range(300)]
    assert 2 <= min(draws) < 2.1 and 4.9 < max(draws) < 5
    assert draws == [delay.draw(7, f"pod-{n}") for n in range(300)]
    assert draws != [delay.draw(8, f"pod-{n}") for n in range(300)]
