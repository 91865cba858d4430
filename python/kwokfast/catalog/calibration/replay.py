"""Plays pulls through the model alone, with no cluster and no waiting."""

from collections.abc import Sequence
from typing import NamedTuple

from kwokfast._core import Store
from kwokfast.config.index import IndexOptions
from kwokfast.config.selectors import Selection
from kwokfast.kubelet import EndedPull

_FAR_FUTURE = 1e12


class PlannedPull(NamedTuple):
    at: float  # not negative
    node: str
    image: str


def replay(
    options: IndexOptions, asks: Sequence[PlannedPull], seeded: Sequence[PlannedPull] = ()
) -> list[EndedPull]:
    """Return how each pull ends. `asks` are in order of time, and `seeded` images are in place."""
    store = Store(options, Selection())
    for node in dict.fromkeys(ask.node for ask in (*seeded, *asks)):
        store.set_node(node, "", [])
    for ask in seeded:
        store.place_image(ask.node, ask.image)
    numbers = []
    for position, (at, node, image) in enumerate(asks):
        store.advance(at)
        numbers.append(store.start_pull(node, image, store.set_pod(str(position), node, [])))
    store.advance(_FAR_FUTURE)
    ended = {row[0]: row for row in store.take_ended()}
    return [EndedPull._make(ended[number]) for number in numbers]
