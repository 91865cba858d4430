"""How deep batches become, by what the server and the way to it take."""

import pytest

from kwokfast.clock import Clock
from kwokfast.kube.pipelining import Pipelining


@pytest.mark.parametrize(
    ("round_trip", "each", "depth"),
    [
        (0, 0.001, 32),
        (0, 0.02, 12),  # in a quarter of a second
        (0, 0.04, 8),
        (0, 0.12, 4),  # in half a second
        (0, 0.6, 1),
        (0.2, 0.001, 32),  # a far server, where single writes have been slow
    ],
)
def test_the_depth_that_short_batches_settle_at(round_trip, each, depth):
    pipelining = Pipelining(Clock(lambda: 0.0), allowed=True)
    for _ in range(100):
        pipelining.went_well(1, round_trip + each)
    for _ in range(300):
        count = pipelining.depth_for(0.25)
        pipelining.went_well(count, round_trip + each * count)
    assert count == depth
