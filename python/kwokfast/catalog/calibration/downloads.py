"""Picks out of a cluster's pulls the time that they really spent downloading."""

import statistics
from collections.abc import Sequence

from kwokfast.catalog.calibration.events import PulledEvent

# No check of a manifest takes this long, so such a pull has fetched something.
_SURELY_A_DOWNLOAD = 1.5
_SPREAD = 1.1
_STAMP_SECONDS = 1.0  # by which an Event's time may be off


def without_rechecks(pulls: Sequence[PulledEvent]) -> list[PulledEvent]:
    """Under `imagePullPolicy: Always` an image that is there gives the same Event, with its size.

    Such a pull is short, and it either repeats one on its node or is too quick for its size.
    A pull that is no longer than those usually are has fetched nothing either.
    """
    rates = [(it.size or 0) / it.seconds for it in pulls if it.seconds >= _SURELY_A_DOWNLOAD]
    best = statistics.quantiles(rates, n=4, method="inclusive")[2] if len(rates) > 1 else None
    kept, seen, checks = [], set(), []
    for pull in sorted(pulls, key=lambda it: (it.ended_at or 0, -it.seconds)):
        is_repeat = bool(pull.node) and (pull.node, pull.image) in seen
        is_too_quick = best is not None and (pull.size or 0) / pull.seconds > 2 * best
        if pull.seconds >= _SURELY_A_DOWNLOAD or not (is_repeat or is_too_quick):
            kept.append(pull)
        else:
            checks.append(pull.seconds)
        seen.add((pull.node, pull.image))
    usual = statistics.quantiles(checks, n=4)[2] * _SPREAD if len(checks) > 2 else 0
    return [pull for pull in kept if pull.seconds > min(usual, _SURELY_A_DOWNLOAD)]


def without_queues(pulls: Sequence[PulledEvent]) -> list[PulledEvent]:
    """Take an old kubelet's wait out of its times. It pulls one image at a time, by default."""
    own, last = [], dict[str, PulledEvent]()
    for pull in sorted(pulls, key=lambda it: (it.ended_at or 0, it.seconds)):
        before, last[pull.node], seconds = last.get(pull.node), pull, pull.seconds
        if pull.has_queue and pull.node and pull.ended_at and before and before.ended_at:
            since = pull.ended_at - before.ended_at
            # Two that were asked for together give the gap more exactly than their stamps do.
            exact = pull.seconds - before.seconds
            gap = exact if exact > 0 and abs(exact - since) < _STAMP_SECONDS else since
            seconds = min(seconds, max(gap, _STAMP_SECONDS / 2))
        own.append(pull._replace(seconds=seconds))
    return own
