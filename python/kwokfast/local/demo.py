"""Shows what image lists do to the real scheduler."""

import asyncio
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import orjson

from kwokfast.config.catalog import API_VERSION
from kwokfast.config.units import format_size
from kwokfast.kubelet.objects import Object
from kwokfast.local.controller import Controller
from kwokfast.local.scale import connect
from kwokfast.local.scenario import NODES, PODS_PER_WAVE, WAVES, Result, Scenario

_MODELS = {
    f"registry.example/ml/model-{number}:v1": size << 30
    for number, size in enumerate((10, 16, 6, 12, 8, 14))
}
_SERVICES = {f"registry.example/web/service-{number}:v1": 100 << 20 for number in range(6)}


@dataclass(frozen=True)
class _Arm:
    name: str
    title: str
    sizes: dict[str, int]
    listed: bool


_ARMS = (
    _Arm("small", "100 MiB images, sync on", _SERVICES, True),
    _Arm("unlisted", "6-16 GiB images, sync off", _MODELS, False),
    _Arm("listed", "6-16 GiB images, sync on", _MODELS, True),
)


def run_demo(kubeconfig: Path, say: Callable[[str], None], *, hand_over: bool) -> None:
    """The last arm's nodes and pods stay. `hand_over` takes the `arm` label off those nodes."""
    say(
        f"Each run has {NODES} empty nodes, and {WAVES} waves of {PODS_PER_WAVE} pods on six images."
    )
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        catalog = Path(scratch, "catalog.json")
        images = [
            {"names": [name], "sizeBytes": size} for name, size in (_MODELS | _SERVICES).items()
        ]
        catalog.write_bytes(
            orjson.dumps({"apiVersion": API_VERSION, "kind": "ImageCatalog", "images": images})
        )
        for arm in _ARMS:
            say(f"Running: {arm.title}")
            flags = [
                f"--manage-nodes-with-label-selector=arm={arm.name}",
                f"--image-catalog={catalog}",
                f"--sync-node-images={arm.listed}",
                "--node-status-update-frequency=100ms",
            ]
            with Controller(kubeconfig, *flags):
                results[arm.name], nodes = asyncio.run(_run_arm(kubeconfig, arm))
    if hand_over:
        asyncio.run(_hand_over(kubeconfig, nodes))
    _show_list(max(nodes, key=lambda node: len(node["status"].get("images", ()))), say)
    say(f"\n{'Placed by kube-scheduler':28}{'Cache hits':>16}{'To pull':>12}")
    for arm in (*_ARMS[1:], _ARMS[0]):
        result = results[arm.name]
        hits = f"{result.hits}/{result.trials} = {result.hits / result.trials:.0%}"
        say(f"{arm.title:28}{hits:>16}{format_size(result.bytes_pulled):>12}")
    say("\nA hit is a pod whose node held its image before the wave began.")
    say(
        "Locality does nothing for 100 MiB images: the scheduler scores size times spread,\n"
        "and that is too little to outweigh its other scores."
    )


async def _run_arm(kubeconfig: Path, arm: _Arm) -> tuple[Result, list[Object]]:
    async with connect(str(kubeconfig)) as client:
        scenario = Scenario(client, arm.name, arm.sizes, listed=arm.listed)
        result, nodes = await scenario.run(), await scenario.nodes()
        if arm is not _ARMS[-1]:
            await scenario.remove()
        return result, nodes


async def _hand_over(kubeconfig: Path, nodes: list[Object]) -> None:
    async with connect(str(kubeconfig)) as client:
        for node in nodes:
            path = f"/api/v1/nodes/{node['metadata']['name']}"
            await client.call("PATCH", path, "nodes", {"metadata": {"labels": {"arm": None}}})


def _show_list(node: Object, say: Callable[[str], None]) -> None:
    say(f"\nstatus.images of node {node['metadata']['name']}:")
    for image in node["status"]["images"]:
        names = (
            name[: name.index("@") + 20] + "..." if "@" in name else name for name in image["names"]
        )
        say(f"  {format_size(image['sizeBytes']):>10}  {'  '.join(names)}")
