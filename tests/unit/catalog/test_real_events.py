"""Events as real clusters have them. In each file, a pull takes 1 s and then 100 MB a second."""

from pathlib import Path

import pytest

from tests.sim.loop import now, until
from tests.sim.world import simulated
from tests.support.world import cli

FAULTS = Path(__file__).parents[2] / "fixtures/faults"


def calibrated(folder, events, *arguments):
    result = cli(
        "catalog", "calibrate", "-f", FAULTS / events, "-o", folder / "rates.yaml", *arguments
    )
    assert result.returncode == 0, result.stderr
    return result.stderr


async def seconds(world, size, *flags):
    sizes = world.write("size", [{"names": ["registry.example/new:1"], "sizeBytes": size}])
    catalogs = f"--image-catalog={world.folder}/rates.yaml", f"--image-catalog={sizes}"
    await world.start(*catalogs, *flags)
    world.add_node()
    began, name = now(), world.add_pod("registry.example/new:1")
    await until(lambda: world.phase(name) == "Running")
    return now() - began


@pytest.mark.parametrize(
    ("events", "said"),
    [
        ("cal-recheck/cold.json", "median error is"),
        ("cal-recheck/cold-and-rechecks.json", "24 pulls are left out, as they only checked"),
        ("cal-recheck/table.txt", "24 pulls are left out, as they only checked"),
        ("cal-describe/with-json-annotation.txt", "median error is"),
        ("cal-old/events.json", "count their queue as part of a pull"),
    ],
)
@simulated
async def test_only_the_time_of_downloads_is_fitted(world, events, said):
    findings = calibrated(world.folder, events, "--image-catalog", FAULTS / "cal-old/sizes.yaml")
    assert said in findings and "poor fit" not in findings
    assert await seconds(world, 1_200_000_000) == pytest.approx(13, rel=0.15)


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--image-pull-bandwidth=100M --image-connection-bandwidth=50M --image-unpack-rate=90M",
        "--profile=realistic --simulate-sync-loop=false",
    ],
)
@simulated
async def test_no_flag_or_profile_adds_its_limits_to_the_fitted_ones(world, flags):
    calibrated(world.folder, "cal-stack/events.json")
    assert await seconds(world, 3_000_000_000, *flags.split()) == pytest.approx(13, rel=0.15)
