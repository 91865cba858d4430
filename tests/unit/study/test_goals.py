"""Costs, options and the search, on runs that are made up by a formula."""

import dataclasses
import itertools
import random
from pathlib import Path

import pytest

from kwokfast.errors import ConfigError
from kwokfast.study.answer.page import render_page
from kwokfast.study.answer.results import results_document, summarise
from kwokfast.study.answer.table import render_text
from kwokfast.study.design.settings import config_of
from kwokfast.study.design.study import parse_study
from kwokfast.study.figures.cluster import ClusterRun
from kwokfast.study.figures.table import CLUSTER_FIGURES
from kwokfast.study.run_record import NodeRecord, PodRecord, Run
from kwokfast.study.search import search
from tests.support.studies import HEAD, study, write

GROUP = {"name": "n", "count": 1, "max": 3, "gpus": 8, "price": 10}
WARM = {"nodes": [{"name": "n", "count": 3}]}
SETTINGS = ["image-pull-latency", "pod-start-delay", "image-layer-latency", "job-run-time"]


def design(folder=Path(), **fields):
    return parse_study(study(**{"nodes": [GROUP]} | fields), folder, "s", "s")


def made_up(plan, seconds, ended=None):
    """Two nodes are added at 1 h for two pods, unless they are there already."""
    created = 0 if plan.variant.nodes[0].count == 3 else 3600
    nodes = [NodeRecord(f"n-{n}", created * (n > 0), None, 8, 10) for n in range(3)]
    ready = 3600 + seconds
    times = dict.fromkeys(("asked", "created", "scheduled"), 3600) | {
        "ready": ready,
        "waited_until": ready,
    }
    pod = PodRecord(workload="w", node="n-1", gpus=8, ended=ended, serving=[ready], **times)
    return Run(
        variant=plan.variant.name,
        seed=plan.seed,
        pods=[pod] * 2,
        nodes=nodes,
        simulated_seconds=ready,
    )


def searched(prices, seconds, ended=None, jobs=1, **fields):
    """`seconds` gets a combination and a seed."""
    options = {
        name: {"settings": {setting: "1s"}, "price": price}
        for setting, (name, price) in zip(SETTINGS, prices.items(), strict=False)
    }
    workloads = [{"name": "w", "at": "1h", "pods": 2, "image": "r.io/a:1", "gpus": 8}]
    given = {"goal": {"meet": "w.lastReady < 10m"}, "horizon": "10h", "workloads": workloads}
    made = design(options=options | {"warm": WARM}, **given | fields)

    def play(plan):
        return made_up(plan, seconds(set(plan.variant.options), plan.seed), ended)

    runs = list(map(play, made.runs(real_time=False)))
    added = search(made, runs, lambda plans: list(map(play, plans)), jobs, real_time=False)
    made = dataclasses.replace(made, variants=made.variants + added)
    return made, runs, summarise(made, runs, real_time=False)


def test_a_cluster_is_paid_for_until_the_horizon_and_no_longer():
    nodes = [NodeRecord("a", 0, None, 8, 10), NodeRecord("b", 1800, 5400, 4, 2), NodeRecord("late", 9000, None, 8, 99)]  # fmt: skip
    plan = design().run_of(design().variants[0], 0, real_time=False)
    run = made_up(plan, 0)
    run.pods[:] = [
        PodRecord(
            workload="w", gpus=4, asked=0, created=0, waited_until=1, serving=[900, 1800, 5400]
        )
    ]
    run.nodes[:] = nodes
    assert {
        key: kind.of(ClusterRun(run, 7200, 3)) for key, kind in CLUSTER_FIGURES.items()
    } == pytest.approx(
        {"nodes": 2, "nodeHours": 3, "cost": 20 + 2 + 6, "gpuUtilisation": 4 * 0.75 / 20}
        | {"drainTime": None}
    )


@pytest.mark.parametrize("seed", range(25))
def test_the_search_finds_what_playing_everything_would(seed):
    draw = random.Random(seed)
    prices = {name: draw.choice([0.1, 0.3, 0.7, 1.5, 4]) + n / 50 for n, name in enumerate("abcd")}
    # An option can also make things worse.
    gains = {name: draw.uniform(-100, 300) for name in prices} | {"warm": draw.uniform(0, 500)}
    _, runs, results = searched(prices, lambda names, _: max(1000 - sum(map(gains.get, names)), 1))
    every = [it for size in range(6) for it in itertools.combinations(gains, size)]
    costs = {
        it: 280 + 20 * ("warm" in it) + 10 * sum(prices.get(name, 0) for name in it)
        for it in every
        if 1000 - sum(map(gains.get, it)) < 600
    }
    if not costs:
        assert (results.goal.best, results.passed, len(runs)) == (None, False, 32)
        return
    assert costs[tuple(results.goal.best)] == pytest.approx(min(costs.values()), abs=0.03)
    played = [results.clusters[each.variant]["cost"].mean for each in results.goal.played]
    assert max(played) <= min(costs.values()) + 0.03 and results.passed


@pytest.mark.parametrize("jobs", [2, 5])
def test_a_search_that_plays_several_at_a_time_finds_the_same_winner(jobs):
    def seconds(names, seed):
        return 500 if "b" in names or ("a" in names and seed != 3) else 700

    _, runs, results = searched({"a": 1, "b": 1.5, "c": 9}, seconds, jobs=jobs, repeats=3)
    assert results.goal.best == ["b"] and results.goal.not_played
    assert sorted(run.seed for run in runs if run.variant == "b") == [1, 2, 3]


def test_a_winner_that_misses_in_one_repeat_gives_way():
    def seconds(names, seed):
        return 500 if "b" in names or ("a" in names and seed != 3) else 700

    made, runs, results = searched({"a": 1, "b": 1.5, "c": 9}, seconds, repeats=3)
    assert [(it.variant, it.met) for it in results.goal.played] == [
        ("baseline", False),
        ("a", False),
        ("b", True),
    ]
    assert (len(runs), len(results.goal.not_played)) == (9, 13)
    assert results.finding == "b keeps the last pod's wait under 10 min, for 295.00."
    page = render_page(made, runs, results)
    assert "Time against cost" in page and "The dashed line is the deadline" in page
    assert results_document(results)["goal"]["best"] == ["b"]


def test_a_dearer_option_is_still_played_where_a_quicker_start_could_save_nodes():
    def seconds(names, _seed):
        return 500

    for ended, played in ((None, 1), (9000, 2)):
        assert len(searched({"a": 1}, seconds, ended)[2].goal.played) == played


def test_another_figure_can_be_minimised_within_a_budget():
    goal = {"meet": ["cost < 299"], "minimise": "w.lastReady"}
    _, _, results = searched(
        {"a": 1, "b": 1}, lambda it, _: 900 - 100 * len(it) - ("b" in it) * 50, goal=goal
    )
    assert results.goal.best == ["b"]


def test_a_lucky_first_run_does_not_win():
    def seconds(names, seed):
        return {"": 900, "a": 100 if seed == 1 else 500, "b": 300}.get("".join(names), 999)

    goal, chance = (
        {"meet": "w.lastReady < 10m", "minimise": "w.lastReady"},
        {"node-ready-delay": "1m-9m"},
    )
    assert searched({"a": 0, "b": 0}, seconds, goal=goal, settings=chance)[2].goal.best == ["b"]


def test_a_sweep_varies_any_field():
    swept = {
        "nodes.count": [0, 2],
        "workloads.w.labels.a.io/b": ["x"],
        "controlPlane.rates": ["unlimited"],
    }
    _, last = design(sweep=swept | {"image-pull-latency": ["3s"]}).variants
    ((_, job),) = last.workloads[0].objects
    assert job["spec"]["template"]["metadata"]["labels"]["a.io/b"] == "x"
    assert (last.nodes[0].count, last.control_plane.rates) == (2, "unlimited")
    assert last.settings["image_pull_latency"] == ["3s"] and last.name.startswith("nodes.count=2,")


def test_a_stored_studys_figures_of_a_wait_are_read_as_phases():
    (expectation,) = design(
        expect=["baseline.w.download+baseline.w.phases.creation<2*baseline.w.start"]
    ).expectations
    phases = [reference[-1].removeprefix("phases.") for reference in expectation.references]
    assert phases == ["pull.download", "creation", "fetch", "warmUp", "other"]
    assert expectation.holds(dict(zip(expectation.references, [5, 0, 1, 1, 1], strict=True)))


def test_an_expectation_can_name_a_combination_and_is_told_in_its_units():
    expect = ["a+b.w.lastReady < 1m", "a.cost < baseline.cost"]
    made, _, results = searched({"a": 1, "b": 1}, lambda *_: 575, expect=expect)
    text = render_text(made, results)
    assert "as a+b.w.lastReady is 9 min 35 s." in text
    assert "as a.cost is 290.00 and baseline.cost is 280.00." in text


def test_catalogs_of_options_add_up_and_other_clashes_are_alternatives(tmp_path):
    for name in ("base", "x", "y"):
        write(tmp_path, name, HEAD | {"kind": "ImageCatalog"})
    options = {name: {"settings": {"image-catalog": ["base", name]}} for name in "xy"}
    options |= {"warm": WARM, "tepid": {"nodes": [{"name": "n", "count": 2}]}}
    made = design(tmp_path, options=options, settings={"image-catalog": "base"})
    files = made.options.variant(("x", "y")).settings["image_catalog"]
    assert [Path(each).name for each in files] == ["base", "x", "y"]
    assert made.options.rivals == {("tepid", "warm"): "nodes.n.count"}
    assert [each.name for each in made.variants] == ["baseline", "tepid", "warm", "x", "y"]


def test_a_groups_own_rate_leaves_its_other_rates_to_the_catalog(tmp_path):
    groups = [{"bandwidth": "3G", "price": 2}, {"boot": "1m"}]
    write(tmp_path, "catalog", HEAD | {"kind": "ImageCatalog", "nodeGroups": groups})
    nodes = [{"name": "n", "count": 1, "diskWriteRate": "250M"}]
    (variant,) = design(
        tmp_path,
        nodes=nodes,
        settings={"image-catalog": "catalog"},
        workloads=[{"name": "w", "pods": 1, "image": "busybox"}],
    ).variants
    rates = config_of(variant.settings, variant.catalog).index.node_groups
    assert [(it.bandwidth, it.disk_write_rate) for it in rates] == [(3e9, None), (3e9, 250e6)]
    assert variant.nodes[0].price == 2


def group(**fields):
    return {"nodes": [GROUP | fields]}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (group(count=4), r"nodes\[n\].max: it is below count"),
        (group(max=None, idleTimeout="1m"), "only a group with `max` shrinks"),
        (group(boot=180), r"nodes\[n\].boot: '180' is not a duration"),
        (group(price=-1), r"price: expected float >= 0"),
        (group(setup=[{"podSelector": "a=b"}]), r"setup\[0\]: give the resources or the taints"),
        (group(setup=[{"podSelector": "a=b", "resources": ["gpu"]}]), "not an extended resource"),
        (group(setup=[{"podSelector": "a=b", "taints": ["t:Never"]}]), "not one of NoSchedule"),
        (group(stragglers={"share": 0.1, "slowdown": 0.5}), "not a factor from 1"),
        ({"stores": [{"name": "s3", "bandwidth": "fast"}]}, r"stores\[s3\].bandwidth"),
        ({"options": {"a+b": WARM}}, "is not a name"),
        ({"options": {"idle": {"price": 1}}}, "options.idle: it changes nothing"),
        ({"options": {"warm": {"node": []}}}, "did you mean 'nodes'"),
        ({"options": {f"o{n}": WARM for n in range(10)}}, "options: expected object of length <= 9"),
        ({"goal": {"meet": "w.lastready < 1m"}}, "goal.meet: .*did you mean 'w.lastReady'"),
        ({"goal": {"meet": "cost < 1", "minimize": "cost"}}, "did you mean 'minimise'"),
        ({"goal": {"meet": "w.p99 < 1m"}} | group(price=None), "nothing has a price"),
        ({"goal": {"meet": "w.p99 < 1m"}, "variants": {"a": WARM}}, "one variant must change nothing"),
        ({"goal": {"meet": "w.p99 < 1m"}}, "a goal of cost needs a `horizon`"),
        (group(taints=["gpu:Never"]), r"nodes\[n\].taints: .*not one of NoSchedule"),
        (group(memory=64), "'64' counts as bytes"),
        ({"autoscaler": "karpenter"}, "autoscaler: .*karpenter"),
        ({"autoscaler": "cluster-autoscaler"} | group(max=None), "no group has a `max`"),
        ({"sweep": {"nodes.m.count": [1]}}, "name one of the nodes and its field, as in nodes.n.FIELD"),
        ({"sweep": {"nodes.n.cont": [1]}}, "did you mean 'count'"),
        ({"sweep": {"node.n.count": [1]}}, "did you mean 'nodes'"),
        ({"horizon": "0s"}, "horizon: it is over before"),
    ],
)  # fmt: skip
def test_a_bad_field_is_named(fields, words):
    with pytest.raises(ConfigError, match=words):
        design(**fields)
