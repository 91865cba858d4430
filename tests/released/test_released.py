"""What a release offered stays, and what it stored opens. Each folder here is one release's."""

import json
import shutil
import urllib.error
import urllib.request
from pathlib import Path

import pytest

import kwokfast
from kwokfast.cluster.start_options import remember, with_earlier
from kwokfast.cluster.state import StartOptions
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.study.design.study import parse_study
from tests.released.surface import surface
from tests.support.api import Api
from tests.support.studies import study
from tests.support.world import cli, fetch, free_port

FIRST, SECOND, THIRD = (Path(__file__).parent / it for it in ("93f2417", "e94c5a7", "a7f3c23"))


def lines(name):
    return (FIRST / name).read_text().splitlines()


@pytest.mark.parametrize("release", [FIRST, SECOND, THIRD])
def test_no_public_name_argument_command_flag_or_default_has_gone(release):
    released = set((release / "surface.txt").read_text().splitlines())
    tick = {"default tick=", "flag kwokfast --tick", "variable KWOKFAST_TICK"}
    assert released - tick - set(surface()) == {"default event_qps=100"}  # as CHANGELOG.md says


@pytest.mark.parametrize("words", [["--tick=10ms"], ["--tick", "10ms"]])
def test_a_clusters_remembered_tick_is_dropped(tmp_path, words):
    others = [("kwokfast", "--admit-pods"), ("kube-scheduler", "--v=2")]
    cluster, said = ClusterDirectory(tmp_path), []
    remember(StartOptions(flags=[*(("kwokfast", word) for word in words), *others]), cluster)
    assert with_earlier(StartOptions(), cluster, said.append, forget=False).flags == others
    assert "--tick is dropped" in said[0]


def test_a_study_that_sets_a_tick_opens(tmp_path):
    (variant,) = parse_study(study(settings={"tick": "50ms"}), tmp_path, "old", "old").variants
    assert variant.settings == {} and "tick has no effect" in variant.notes[0]


def test_no_route_or_metric_has_gone(world):
    world.start(f"--node-port={(port := free_port())}", "--metrics-api")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def is_served(route):
        method, path = route.replace("NAME", "absent").split()
        try:
            opener.open(urllib.request.Request(f"http://127.0.0.1:{port}{path}", method=method))
        except urllib.error.HTTPError as error:
            return error.code < 500 and b"is not served" not in error.read()
        return True

    assert not is_served("GET /never")
    assert [route for route in lines("routes.txt") if not is_served(route)] == []
    metrics = fetch(f"http://127.0.0.1:{port}/metrics")[1].splitlines()
    assert [each for each in lines("metrics.txt") if f"# TYPE {each}" not in metrics] == []


@pytest.mark.parametrize(
    ("file", "image", "size"),
    [
        ("catalog.yaml", "registry.example/ml/trainer:stable", int(9.5 * 2**30)),
        ("catalog.yaml", "registry.example/layered:v1", (30 << 20) + 1000),
        ("catalog.yaml", "registry.example/web/any:v9", 120 << 20),
        ("catalog-from-cluster.yaml", "registry.example/web/app:v5", 120 << 20),
    ],
)
def test_a_catalog_opens(file, image, size):
    index = kwokfast.ImageIndex(catalogs=[FIRST / file])
    index.set_node("n")
    index.set_pod("p", "n", [image])
    assert [entry["sizeBytes"] for entry in index.images("n")] == [size]


def test_a_report_opens_with_its_figures(tmp_path):
    result = cli("report", FIRST / "report.json", "-o", tmp_path / "page.html")
    rows = [" ".join(line.split()) for line in result.stdout.splitlines()]
    expected = {"Nodes 2", "Pods started 6", "Bytes pulled 720.0 MiB", "Pull wait, p99 359 ms"}
    assert expected <= set(rows), result
    assert "registry.example/web/app:v5" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("release", "recorded"), [(FIRST, "34409"), (SECOND, "38157"), (THIRD, "41535")]
)
def test_a_cluster_description_opens_and_keeps_its_port(tmp_path, release, recorded):
    directory = tmp_path / "cluster"
    directory.mkdir()
    file = Path(shutil.copy(release / "cluster.json", directory))
    # The recorded port may be taken on this machine.
    file.write_text(file.read_text().replace(recorded, port := str(free_port())))
    with kwokfast.Cluster(directory, scheduler=False, controller_manager=False) as cluster:
        assert f"https://127.0.0.1:{port}" in cluster.kubeconfig.read_text()
    assert json.loads(file.read_text())["version"] == 1
    assert cli("cluster", "down", "--dir", directory).returncode == 0
    assert not directory.exists()


def holds(whole, part):
    """Later releases may add fields."""
    if isinstance(part, dict):
        return all(name in whole and holds(whole[name], value) for name, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.slow
@pytest.mark.parametrize(("release", "workload"), [(SECOND, "train"), (THIRD, "llm")])
def test_a_study_goes_on_in_its_folder_and_gives_the_figures_that_it_gave(
    tmp_path, release, workload
):
    folder = Path(shutil.copytree(release / "results", tmp_path / "results"))
    (folder / "runs/.lock").touch()
    stored = json.loads((folder / "results.json").read_text())
    kept = {file: file.read_bytes() for file in folder.glob("runs/*.json")}
    results = kwokfast.run_study(release / "study.yaml", folder, run_components=True)
    assert results["passed"] and {file: file.read_bytes() for file in kept} == kept
    for variant, workloads in stored["variants"].items():
        old, new = workloads[workload], results["variants"][variant][workload]
        for name in ("pods", "lastReady", "p90", "bytesFromRegistry"):
            assert new[name]["mean"] == pytest.approx(old[name]["mean"], rel=0.02)
        assert new["phases"]["pull"]["parts"]["download"]["mean"] == pytest.approx(
            old["download"]["mean"], rel=0.02
        )


@pytest.mark.slow
@pytest.mark.parametrize("release", [SECOND, THIRD])
def test_a_snapshot_opens(tmp_path, release):
    place = ("--dir", tmp_path / "cluster")
    try:
        restored = cli("cluster", "snapshot", "restore", release / "snapshot.tar.gz", *place)
        assert restored.returncode == 0, restored.stderr
        nodes = Api(tmp_path / "cluster/kubeconfig").get("/api/v1/nodes")["items"]
        assert [node["metadata"]["name"] for node in nodes] == ["node-0", "node-1"]
    finally:
        cli("cluster", "down", *place)
