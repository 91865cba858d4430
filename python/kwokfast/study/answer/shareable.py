"""Makes text from a cluster fit for the files that people send on."""

import re

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def without_details(note: str) -> str:
    """Return a note's first line. Names and logs are only ever on the lines after it."""
    return note.partition("\n")[0].rstrip(":.") + "."


def printable(text: str) -> str:
    """Spell out the characters that steer a terminal or turn text round."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
