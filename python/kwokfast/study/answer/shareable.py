"""Makes text from a cluster fit for the files that people send on."""

import re

# The places at which a reason or a note names something from a manifest, and what is left of each.
_NAMES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (
            r"(It was never created: )(?!its \w+ (?:had not|was suspended|made no)).*",
            r"\1the API server refused it.",
        ),
        (r"\b[Tt]he (pod|node|(?!Stages|API)[A-Z]\w+) [a-z0-9][-.a-z0-9]*", r"one \1"),
        (r"The pull of \S+ failed", "A pull failed"),
        (
            r"(exited -?\d+|is not ready after \d+ s): .*",
            r"\1. The terminal and results.json have its log.",
        ),
        (r"Container \S+:", "A container:"),
        (r'"[^"]*"', '"..."'),
        (r"(kwokfast warned: .*?) \(.*", r"\1."),
        (r"(could not be read), such as .*", r"\1."),
    )
]
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def without_names(line: str) -> str:
    line = " ".join(line.split())
    for pattern, replacement in _NAMES:
        line = pattern.sub(replacement, line)
    return line


def printable(text: str) -> str:
    """Spell out the characters that steer a terminal or turn text round."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
