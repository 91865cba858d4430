"""What the controller asks the server once, as it starts."""

import asyncio

import pytest

from tests.sim.loop import now, until
from tests.sim.server import Fate
from tests.sim.world import simulated


@pytest.mark.parametrize(("outage", "first"), [(1, "v1.34.3"), (60, "v1.34.0")])
@simulated
async def test_the_servers_version_is_asked_for_until_it_comes(world, outage, first):
    def version_of(name):
        return world.node(name)["status"]["nodeInfo"]["kubeletVersion"]

    over = now() + outage
    world.server.fate = lambda call: (
        Fate(status=503) if call.path == "/version" and now() < over else None
    )
    world.add_node()
    await world.start()
    assert await until(lambda: version_of("a"), seconds=6) == first
    await asyncio.sleep(70)
    world.add_node("later")
    assert await until(lambda: version_of("later")) == "v1.34.3"
