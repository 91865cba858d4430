"""Shows what image lists do to the real scheduler."""

import asyncio
import contextlib
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import orjson

from kwokfast.cluster.controller_process import Controller
from kwokfast.config.files.text import replace_file
from kwokfast.config.kinds.catalog import API_VERSION
from kwokfast.config.units import format_size
from kwokfast.kube.commands import connect
from kwokfast.kube.objects.types import Object
from kwokfast.report.page import render_page
from kwokfast.report.runs import read_summary
from kwokfast.report.table import render_table
from kwokfast.study.locality_waves import NODES, PODS_PER_WAVE, WAVES, Result, Scenario

_MODELS = {
    f"registry.example/ml/model-{number}:v1": size << 30
    for number, size in enumerate((10, 16, 6, 12, 8, 14))
}
_SERVICES = {f"registry.example/web/service-{number}:v1": 100 << 20 for number in range(6)}


_BLIND = "no-locality"
SCHEDULER_CONFIG = {
    "kind": "KubeSchedulerConfiguration",
    "profiles": [
        {"schedulerName": "default-scheduler"},
        {"schedulerName": _BLIND, "plugins": {"score": {"disabled": [{"name": "ImageLocality"}]}}},
    ],
}
# Some 300 times a real node's, so that a 10 GiB pull takes a quarter of a second.
_BANDWIDTH = "40Gi"


@dataclass(frozen=True)
class _Arm:
    name: str
    title: str
    sizes: dict[str, int]
    listed: bool = True
    scheduler: str = "default-scheduler"
    timed: bool = False


_SMALL = _Arm("small", "100 MiB images, sync on", _SERVICES)
_UNLISTED = _Arm("unlisted", "6-16 GiB images, sync off", _MODELS, listed=False)
_UNSCORED = _Arm("unscored", "6-16 GiB images, scoring off", _MODELS, scheduler=_BLIND, timed=True)
_LISTED = _Arm("listed", "6-16 GiB images, sync on", _MODELS, timed=True)


def run_demo(kubeconfig: Path, page: Path, say: Callable[[str], None], *, hand_over: bool) -> None:
    """The last arm's nodes and pods stay. `hand_over` takes the `arm` label off those nodes."""
    say(
        f"Each run has {NODES} empty nodes and {WAVES} waves of {PODS_PER_WAVE} pods on six images."
    )
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        images = [
            {"names": [name], "sizeBytes": size} for name, size in (_MODELS | _SERVICES).items()
        ]
        (scratch / "catalog").write_bytes(
            orjson.dumps({"apiVersion": API_VERSION, "kind": "ImageCatalog", "images": images})
        )
        for arm in (_SMALL, _UNLISTED, _UNSCORED, _LISTED):
            say(f"Running: {arm.title}")
            results[arm.name], nodes = asyncio.run(_run_arm(kubeconfig, arm, scratch))
        runs = [
            ("scoring off", read_summary(scratch / _UNSCORED.name)),
            ("scoring on", read_summary(scratch / _LISTED.name)),
        ]
    if hand_over:
        asyncio.run(_hand_over(kubeconfig, nodes))
    _show_list(max(nodes, key=lambda node: len(node["status"].get("images", ()))), say)
    say(f"\n{'Placed by kube-scheduler':28}{'Cache hits':>16}{'To pull':>12}")
    for arm in (_UNLISTED, _LISTED, _SMALL):
        result = results[arm.name]
        hits = f"{result.hits}/{result.trials} = {result.hits / result.trials:.0%}"
        say(f"{arm.title:28}{hits:>16}{format_size(result.bytes_pulled):>12}")
    say("A hit is a pod, after the first wave, whose node held its image before its wave began.")
    say(
        "Locality does nothing for 100 MiB images: their score is too small to outweigh the others."
    )
    say(f"\nImageLocality's score off and on, with pulls at {_BANDWIDTH}B/s, over all waves:")
    say(render_table(runs))
    page.parent.mkdir(parents=True, exist_ok=True)
    replace_file(page, render_page(runs).encode())
    say(f"Plots: {page}")


async def _run_arm(kubeconfig: Path, arm: _Arm, scratch: Path) -> tuple[Result, list[Object]]:
    flags = [
        f"--manage-nodes-with-label-selector=arm={arm.name}",
        f"--image-catalog={scratch / 'catalog'}",
        f"--sync-node-images={arm.listed}",
        "--node-status-update-frequency=100ms",
    ]
    async with connect(str(kubeconfig)) as client:
        scenario = Scenario(client, arm.name, arm.sizes, listed=arm.listed, scheduler=arm.scheduler)
        with contextlib.ExitStack() as controllers:
            controllers.enter_context(Controller(kubeconfig, *flags))
            await scenario.prepare()
            if arm.timed:
                # A new controller, so that its report leaves out the background load.
                controllers.close()
                flags += [f"--image-pull-bandwidth={_BANDWIDTH}", f"--report={scratch / arm.name}"]
                controllers.enter_context(Controller(kubeconfig, *flags))
            result, nodes = await scenario.run(), await scenario.nodes()
        if arm is not _LISTED:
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
