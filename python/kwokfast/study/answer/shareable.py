"""Makes text from a cluster fit for the files that people send on."""

import re

# A reason is shown only if it is of one of these forms, and then only as far as the form goes.
_REASONS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (
            r"It was never created: its (Deployment|\w+Set|ReplicationController|Job) [a-z ]+",
            r"\g<0>",
        ),
        (
            r"It was never created: its \S+ made no pod",
            "It was never created: its owner made no pod",
        ),
        (r"It was never created: .*", "It was never created: the API server refused it"),
        (r"The pull of .* failed", "A pull failed"),
        (r"Container \S+: ([A-Za-z]+)", r"A container: \1"),
        (
            r"It failed: (OutOf(cpu|memory|pods)|Evicted|DeadlineExceeded|a container [a-z ]+)",
            r"\g<0>",
        ),
        (r"It failed: OutOf.*", "It failed: its node lacked a resource"),
        (r"It failed: .*", "It failed"),
        (r"SchedulingGated: .*", "It waited at a scheduling gate"),
        (r"(It|Its|No) [A-Za-z, ]+", r"\g<0>"),
    )
]
_VERDICT = re.compile(r"Unschedulable: (\d+/\d+ nodes are available): (.*)")
# The scheduler's own words for why nodes do not fit. Anything else may name a resource or a taint.
_MISFIT = re.compile(
    r"(\d+) (Insufficient (?:cpu|memory|ephemeral-storage|nvidia\.com/gpu)(?=[,.](?: |$)|$)"
    r"|Too many pods"
    r"|node\(s\) (?:had untolerated taint|were unschedulable|had volume node affinity conflict"
    r"|didn't (?:match|satisfy|have) (?:Pod's node affinity/selector|free ports"
    r"|(?:existing pods|pod) (?:anti-affinity rules|affinity rules|topology spread constraints))))?"
)
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def reason_without_names(why: str) -> str:
    """Return why a pod was never Ready, in words that can hold nothing from a manifest."""
    why = " ".join(why.split())
    if verdict := _VERDICT.fullmatch(why):
        clauses = (_MISFIT.match(each) for each in verdict[2].split(", "))
        said = [f"{it[1]} {it[2] or 'did not fit for another reason'}" for it in clauses if it]
        return f"Unschedulable: {verdict[1]}{': ' if said else ''}{', '.join(said)}"
    for pattern, replacement in _REASONS:
        if found := pattern.fullmatch(why):
            return found.expand(replacement)
    return "No scheduler found it a node"


def without_details(note: str) -> str:
    """Return a note's first line. Names and logs are only ever on the lines after it."""
    return note.partition("\n")[0].rstrip(":.") + "."


def printable(text: str) -> str:
    """Spell out the characters that steer a terminal or turn text round."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
