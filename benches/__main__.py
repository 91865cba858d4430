"""`python -m benches [NAME...]`: runs benchmarks, each contender in turn within each round."""

import compileall
import functools
import json
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

import click

from benches import contenders, delivery, density, local_cluster, races, studies
from benches.contenders import Contender, ours
from benches.control_plane import control_plane, etcd_is_current
from benches.core import index_run
from benches.measure import Figures, Table, WrongResult, show
from benches.replay import replay_run
from kwokfast._core import DEBUG_BUILD

_PEER_STALLS = 3


class Suite:
    """Each public method is one benchmark."""

    def __init__(self, runs: int, tiny: bool, only: tuple[str, ...]) -> None:
        self._runs, self._tiny, self._only = runs, tiny, only
        self.results: dict[str, Table] = {}

    def index(self) -> None:
        nodes, pods = self._size(50_000, 1_000_000)
        cases = {
            "kwokfast": (False, nodes, pods),
            "plain Python": (True, nodes, pods),
            "kwokfast, a tenth of the nodes": (False, nodes // 10, pods),
            "kwokfast, a tenth of the pods": (False, nodes, pods // 10),
        }
        entries = {name: functools.partial(index_run, *case) for name, case in cases.items()}
        self._rounds(f"index: {nodes:,} nodes, {pods:,} pods", entries, "plain Python")

    def images_only(self) -> None:
        racers = [ours("kwokfast", "--images-only"), contenders.typed_client()]
        self._race(
            "images-only", (5000, 20_000), racers, races.cold_start_and_restart, "typed client"
        )

    def cold_start(self) -> None:
        racers = [ours("kwokfast"), contenders.floor()]
        if stages := contenders.fast_stage_flags():
            racers.append(ours("kwokfast, kwok's Stages", *stages))
        self._race_kwok("cold-start", (5000, 20_000), racers, races.cold_start, light=True)

    def cold_start_of_deployments(self) -> None:
        title = "cold-start-of-deployments"
        self._race_kwok(title, (5000, 20_000), [ours("kwokfast")], races.cold_start)

    def idle(self) -> None:
        workload = functools.partial(races.idle, lease_seconds=4 if self._tiny else 40)
        self._race_kwok("idle", (3000, 3000), [ours("kwokfast")], workload, light=True)

    def churn(self) -> None:
        workload = functools.partial(races.churn, rate=50, seconds=1 if self._tiny else 30)
        racers = [ours("kwokfast"), contenders.floor()]
        self._race_kwok("churn", (100, 0), racers, workload)

    def events(self) -> None:
        racers = [ours("kwokfast", "--enable-events"), ours(races.REALISTIC, "--profile=realistic")]
        self._race_kwok("events", (1000, 5000), racers, races.cold_start_with_events, light=True)

    def kubelet_density(self) -> None:
        if not density.is_at_hand():
            print("Skipping kubelet-density: set KUBE_BURNER_BIN and KUBE_BURNER_DENSITY.")
            return
        workload = functools.partial(
            density.kubelet_density, pods=10 if self._tiny else 600, rate=20
        )
        racers = [ours("kwokfast", "--enable-events")]
        self._race_kwok("kubelet-density", (100, 0), racers, workload, is_whole=True)

    def up(self) -> None:
        nodes, _ = self._size(30_000, 0)
        entries = {
            "kwokfast": functools.partial(local_cluster.up, nodes, 0, 1 if self._tiny else 60),
            "storing them": functools.partial(local_cluster.store_only, nodes),
        }
        self._rounds(f"cluster up: {nodes:,} nodes", entries, "storing them")

    def large(self) -> None:
        nodes, pods = self._size(50_000, 100_000)
        run = functools.partial(local_cluster.up, nodes, pods, 1 if self._tiny else 60)
        self._rounds(f"cluster up: {nodes:,} nodes, {pods:,} pods", {"kwokfast": run}, None)

    def study(self) -> None:
        pods = 10 if self._tiny else 1000
        arrivals = functools.partial(studies.arrivals, pods)
        spans: dict[str, Callable[[], Figures]] = {
            "a quiet day": studies.quiet_day,
            f"{pods:,} pods, 7 s apart": arrivals,
        }
        if not self._tiny:
            spans["a day with an hourly CronJob"] = studies.day_of_cron_jobs
            spans["a week with 200 jobs"] = studies.week_of_jobs
        self._rounds("study", spans, None)

    def replay(self) -> None:
        nodes, pods = self._size(100_000, 1_000_000)
        run = functools.partial(replay_run, nodes, pods, 4 if self._tiny else 40)
        self._rounds(f"replay server: {nodes:,} nodes, {pods:,} pods", {"kwokfast": run}, None)

    def growth(self) -> None:
        nodes, pods = self._size(10_000, 20_000)
        entries = {
            "base": functools.partial(replay_run, nodes, pods, 400, rounds=4),
            "ten times the pods": functools.partial(
                replay_run, nodes, 10 * pods, 4 if self._tiny else 40
            ),
        }
        self._rounds(
            f"growth, on the replay server: {nodes:,} nodes, {pods:,} pods", entries, "base"
        )

    def shards(self) -> None:
        nodes, pods = self._size(5_000, 100_000)
        run = functools.partial(replay_run, nodes, pods, 400, rounds=None)
        entries = {"one": run, "four": functools.partial(run, shards=4)}
        entries["floor: one, and three that only receive"] = functools.partial(run, readers=3)
        self._rounds(
            f"shards, on the replay server: {nodes:,} nodes, {pods:,} pods", entries, "one"
        )

    def soak(self) -> None:
        nodes, pods = self._size(2_000, 20_000)
        run = functools.partial(replay_run, nodes, pods, 400, rounds=10, every_feature=True)
        title = f"soak, on the replay server: {pods:,} pods replaced ten times"
        self._rounds(title, {"kwokfast": run}, None)

    def accuracy(self) -> None:
        table: Table = {
            name: [
                {
                    "measured, s": measured,
                    "predicted, s": predicted,
                    "error, %": round(100 * (predicted / measured - 1)),
                }
            ]
            for name, measured, predicted in delivery.accuracy()
        }
        self.results["accuracy"] = table
        show("the pull model against published measurements", table, None)

    def storm(self) -> None:
        sizes = (100, 1000) if self._tiny else (10_000, 100_000)
        entries = {
            f"{mode}, {nodes:,} nodes": functools.partial(delivery.storm, mode, nodes)
            for mode in delivery.MODES
            for nodes in sizes
        }
        self._rounds("storm, in the pull model alone", entries, None)

    def _size(self, nodes: int, pods: int) -> tuple[int, int]:
        return (10, 20 * pods // nodes // 2) if self._tiny else (nodes, pods)

    def _race_kwok(
        self,
        title: str,
        size: tuple[int, int],
        racers: list[Contender],
        workload: Callable[[races.Race], Awaitable[None]],
        **options: bool,
    ) -> None:
        if (kwok := contenders.tuned_kwok()) is None:
            print(
                "Running without kwok: set KWOK_BIN to its binary, and KWOK_STAGES to its Stages."
            )
        elif not etcd_is_current():
            print(
                "Running without kwok, so with no ratio: an old etcd cripples it. "
                "Set ETCD_BIN to 3.6 or later."
            )
        else:
            racers.append(kwok)
        self._race(title, size, racers, workload, "kwok", **options)

    def _race(
        self,
        title: str,
        size: tuple[int, int],
        racers: list[Contender],
        workload: Callable[[races.Race], Awaitable[None]],
        reference: str | None,
        *,
        light: bool = False,
        is_whole: bool = False,
    ) -> None:
        with control_plane(*self._size(*size), light) as plane:
            entries = {
                racer.name: functools.partial(races.run, plane, racer, workload, is_whole=is_whole)
                for racer in racers
            }
            pods = f"{plane.pods:,} light pods" if plane.light else f"{plane.pods:,} pods"
            self._rounds(f"{title}: {plane.nodes:,} nodes, {pods}", entries, reference)

    def _rounds(
        self, title: str, entries: dict[str, Callable[[], Figures]], reference: str | None
    ) -> None:
        table: Table = {name: [] for name in entries if not self._only or name in self._only}
        for number in range(self._runs):
            for name, runs in table.items():
                print(f"{title}: round {number + 1}, {name}", file=sys.stderr, flush=True)
                runs.append(_patiently(entries[name]) if name == "kwok" else entries[name]())
        self.results[title] = table
        show(title, table, reference)


def _patiently(run: Callable[[], Figures]) -> Figures:
    """kwok now and then leaves pods Pending for good. Only its finished runs are quoted."""
    for stalls in range(_PEER_STALLS):
        try:
            return run() | {"stalled runs before this one": stalls}
        except* WrongResult as errors:
            print(f"{str(errors.exceptions[0]).splitlines()[0]} trying again", file=sys.stderr)
    return run() | {"stalled runs before this one": _PEER_STALLS}


NAMES = [name.replace("_", "-") for name in vars(Suite) if not name.startswith("_")]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option(
    "--runs", type=click.IntRange(1), default=3, show_default=True, help="Rounds of each."
)
@click.option("--only", multiple=True, metavar="CONTENDER", help="Run just these contenders.")
@click.option("--tiny", is_flag=True, help="Run at a size that only checks correctness.")
@click.option("--output", type=Path, help="Also write every run's figures here, as JSON.")
def main(
    names: tuple[str, ...],
    runs: int,
    only: tuple[str, ...],
    tiny: bool,
    output: Path | None,
) -> None:
    if DEBUG_BUILD and not tiny:
        raise click.ClickException("this is a debug build; run `make build` for a release one")
    # An installed package has its bytecode, and a checkout may not.
    compileall.compile_dir(contenders.ROOT / "python", quiet=1)
    suite = Suite(runs, tiny, only)
    for name in names or NAMES:
        getattr(suite, name.replace("-", "_"))()
        if output:
            output.write_text(json.dumps({"version": 1, "results": suite.results}, indent=1))


if __name__ == "__main__":
    main()
