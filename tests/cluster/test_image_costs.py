"""Pulls, failures, collection and reports on the real API server."""

import json
import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest
import yaml

from tests.support.stages import stage
from tests.support.waiting import eventually
from tests.support.world import cli, entry, fetch, free_port, kill, kubectl, logged

BIG, SMALL = "r.io/big:1", "r.io/small:1"
DIGEST = "sha256:" + "a" * 64


def await_reason(world, pod, reason):
    return world.await_pod(
        pod, lambda status: status["containerStatuses"][0]["state"]["waiting"]["reason"] == reason
    )


def messages(world, reason):
    return [event["message"] for event in world.events(reason)]


def test_a_cold_pod_waits_for_its_pull_and_a_warm_one_does_not(world):
    world.add_node()
    world.start(
        "--image-pull-bandwidth=1k",
        "--image-pull-latency=200ms",
        "--enable-events",
        world.catalog(entry(500, BIG)),
    )
    world.await_phase(world.add_pod(BIG, name="cold"))
    world.await_phase(world.add_pod(BIG, name="warm"))
    waiting, _ = world.proxy.writes("pods/cold")
    assert waiting.json["status"]["containerStatuses"][0]["state"] == {
        "waiting": {"reason": "ContainerCreating"}
    }
    assert len(world.proxy.writes("pods/warm")) == 1
    world.await_tags(BIG)
    pulled = eventually(lambda: len(found := messages(world, "Pulled")) == 2 and found)
    assert re.fullmatch(
        rf'Successfully pulled image "{BIG}" in (699|700)ms \((699|700)ms including waiting\). Image size: 500 bytes.',
        pulled[0],
    )
    assert messages(world, "Pulling") == [f'Pulling image "{BIG}"']


@pytest.mark.parametrize("mode", ["images-only", "stages"])
def test_in_other_modes_a_pull_delays_only_the_listing(world, mode):
    running = stage(
        when=[(".status.phase", "In", "Pending")], next={"statusTemplate": "phase: Running"}
    )
    flag = (
        "--images-only"
        if mode == "images-only"
        else f"--config={world.write('stage.json', running)}"
    )
    world.add_node()
    world.start(
        flag,
        "--image-pull-bandwidth=1k",
        "--image-report-delay=100ms-200ms",
        world.catalog(entry(10**9, BIG), entry(100, SMALL) | {"failure": {}}),
    )
    pod = world.add_pod(SMALL, BIG)
    world.await_tags(SMALL)
    if mode == "stages":
        world.await_phase(pod)


def test_a_failing_pull_backs_off_and_recovers(world):
    world.add_node()
    world.start(
        "--enable-events",
        world.catalog(
            {"names": [BIG], "failure": {"for": "1s", "message": "503 Service Unavailable"}}
        ),
    )
    pod = world.add_pod(BIG, SMALL)
    await_reason(world, pod, "ImagePullBackOff")
    world.await_tags(SMALL)
    assert (
        world.proxy.writes("pods/")[-2].json["status"]["containerStatuses"][0]["state"]["waiting"][
            "reason"
        ]
        == "ErrImagePull"
    )
    eventually(
        lambda: (
            f'Failed to pull image "{BIG}": 503 Service Unavailable' in messages(world, "Failed")
            and messages(world, "BackOff")
        )
    )
    world.await_phase(pod)
    world.await_tags(BIG, SMALL)


def test_policy_never_and_an_invalid_name(world):
    world.add_node(images=[entry(1, SMALL)])
    world.start("--image-pull-latency=1ms")
    cold, warm = (
        world.add_pod(containers=[{"name": "c", "image": image, "imagePullPolicy": "Never"}])
        for image in (BIG, SMALL)
    )
    await_reason(world, cold, "ErrImageNeverPull")
    await_reason(world, world.add_pod("BAD"), "InvalidImageName")
    world.await_phase(warm)
    world.await_tags(SMALL)


def test_a_restart_in_the_middle_of_pulls_strands_no_pod(world):
    world.add_node()
    catalog = world.catalog(entry(10**9, BIG), entry(1, SMALL))
    first = world.start("--image-pull-bandwidth=1k", "--image-report-delay=1h", catalog)
    world.await_phase(running := world.add_pod(SMALL))
    pods = [world.add_pod(BIG) for _ in range(3)]
    for pod in pods:
        await_reason(world, pod, "ContainerCreating")
    kill(first)
    world.start("--image-pull-bandwidth=10G", catalog)
    for pod in pods:
        world.await_phase(pod)
    world.await_tags(BIG, SMALL)
    assert world.pod(running)["status"]["containerStatuses"][0]["restartCount"] == 0


@pytest.mark.parametrize("images_only", [True, False])
def test_collection_frees_a_full_disk_and_reports_one_that_it_cannot(world, images_only):
    world.add_node(capacity={"ephemeral-storage": "100"})
    world.add_node("roomy", images=[entry(90, BIG)])
    flags = (
        "--image-gc-period=50ms",
        "--minimum-image-ttl-duration=0s",
        "--enable-events",
        f"--images-only={images_only}",
    )
    controller = world.start(*flags, world.catalog(entry(90, BIG), entry(1, SMALL)))
    big = world.add_pod(BIG)
    world.add_pod(SMALL)
    assert eventually(lambda: logged(controller, "cannot free enough"))[0]["node"] == world.name(
        "a"
    )
    world.await_tags(BIG, SMALL)
    if images_only:
        assert world.proxy.writes("events") == []
    else:
        eventually(
            lambda: (
                world.events("FreeDiskSpaceFailed", "default")
                and world.events("ImageGCFailed", "default")
            )
        )
    world.remove_pod(big)
    world.await_tags(SMALL)
    world.await_tags(BIG, node="roomy")


def test_a_preloaded_node_starts_its_pods_without_a_pull(world):
    world.add_node(labels={"pool": "gpu"})
    world.add_node("b")
    world.start(
        "--image-pull-latency=1h",
        world.catalog(preload=[{"images": [BIG], "nodeSelector": {"pool": "gpu"}}]),
    )
    world.await_phase(world.add_pod(BIG))
    await_reason(world, world.add_pod(BIG, node="b"), "ContainerCreating")
    assert (len(world.await_tags(BIG)), world.images("b")) == (1, [])


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_metrics_the_report_and_its_page(world):
    world.add_node()
    path, address = world.folder / "run.json", f"127.0.0.1:{free_port()}"
    with world.running(
        f"--report={path}",
        f"--server-address={address}",
        "--image-pull-latency=300ms",
        world.catalog(entry(2048, BIG)),
    ):
        for _ in range(4):
            world.await_phase(world.add_pod(BIG))
        wanted = {
            "image_cache_hits_total 3.0",
            "image_pulled_bytes_total 2048.0",
            "pod_start_seconds_count 4.0",
            "image_pull_wait_seconds_count 1.0",
            "image_evictions_total 0.0",
        }
        eventually(
            lambda: (
                {f"kwokfast_{line}" for line in wanted}
                <= set(fetch(f"http://{address}/metrics")[1].splitlines())
            )
        )
    report = json.loads(path.read_text())
    assert (report["version"], report["hits"], report["misses"]) == (1, 3, 1)
    assert report["topImages"] == [{"name": BIG, "pulls": 1, "bytesPulled": 2048}]
    assert report["pullWait"]["total"] == pytest.approx(0.3, abs=0.001)

    report["topImages"][0]["name"] = hostile = "</text><script>alert(1)</script>"
    (world.folder / "<em>other.json").write_text(json.dumps(report), encoding="utf-16")
    shown = cli("report", "run.json", "<em>other.json", cwd=world.folder)
    assert re.search(r"Cache hit rate +75.0% +75.0% +1.00", shown.stdout)
    page = Tags((world.folder / "report.html").read_text())
    assert (
        hostile in page.text
        and "svg" in page.tags
        and not {"script", "em", "link", "img"} & page.tags
    )
    world.write("later.json", report | {"version": 2})
    refused = cli("report", "later.json", cwd=world.folder)
    assert refused.returncode == 2 and "upgrade kwokfast" in refused.stderr


def test_a_report_counts_pods_that_still_wait_and_takes_any_number_of_runs(world):
    world.add_node()
    gone = world.catalog({"names": ["r.io/gone:1"], "failure": {}})
    with world.running(f"--report={world.folder / 'run.json'}", gone):
        stuck = [world.add_pod("r.io/gone:1") for _ in range(9)]
        world.await_phase(world.add_pod())
        for name in stuck:
            world.await_pod(name, lambda status: "ImagePullBackOff" in str(status))
    shown = cli("report", *["run.json"] * 9, cwd=world.folder).stdout
    assert re.search(r"Pods still waiting +9( +9 +1.00){8}\n", shown)
    seconds = re.search(r"Pod start, p99 +over ([\d.]+) s( +over [\d.]+ s +-){8}\n", shown)[1]
    assert float(seconds) > 1.9
    assert (world.folder / "report.html").read_text().count("stroke-dasharray=") == 18


def test_images_and_a_catalog_from_a_live_cluster(world):
    world.add_node("a", [entry(2048, f"r.io/big@{DIGEST}", BIG), entry(7, "<none>:<none>")])
    world.add_node(
        "b",
        [entry(4096, SMALL, "<none>:<none>"), entry(2048, f"r.io/big@{DIGEST}", "r.io/big:stable")],
    )
    table = cli("images", "--kubeconfig", world.api.kubeconfig).stdout.splitlines()
    assert [line.split() for line in table[1:3]] == [
        [BIG, "2", "100%", "2.0", "KiB", "4.0", "KiB"],
        [SMALL, "1", "50%", "4.0", "KiB", "4.0", "KiB"],
    ]
    path = world.folder / "real.yaml"
    assert (
        cli("catalog", "from-cluster", "--kubeconfig", world.api.kubeconfig, "-o", path).returncode
        == 0
    )
    assert yaml.safe_load(path.read_text())["images"] == [
        entry(4096, SMALL),
        entry(2048, f"r.io/big@{DIGEST}", BIG, "r.io/big:stable"),
    ]


def test_no_run_destroys_the_report_of_another(world):
    def started(name):
        buckets = json.loads((world.folder / name).read_text())["podStart"]["buckets"]
        return sum(count for _, count in buckets)

    world.add_node()
    flag = f"--report={world.folder / 'run.json'}"
    with world.running(flag):
        world.await_phase(world.add_pod())
        world.barrier()
        with world.running(flag, "--manage-single-node=none") as second:
            assert logged(second, "another process writes --report")
    figures = started("run.json")
    for _ in range(3):
        with world.running(flag, "--manage-single-node=none"):
            pass
    names = sorted(path.name for path in world.folder.glob("*run*"))
    assert names == ["run.1.json", "run.2.json", "run.json"]
    assert [started(name) for name in names] == [0, figures, 0] and figures >= 1


def test_a_report_that_cannot_be_saved_is_no_clean_exit(world):
    command = [
        sys.executable,
        "-m",
        "kwokfast",
        "--kubeconfig",
        world.kubeconfig(),
        "--report=/dev/full",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "cannot write the report" in line)
        process.terminate()
        assert "the report is lost" in process.stderr.read()
    assert process.returncode == 1


def test_peers_and_lazy_pulls_show_in_the_report_and_the_metrics(world):
    lazy, layers = "r.io/lazy:1", [{"digest": f"l{n}", "size": 100} for n in range(4)]
    catalog = world.catalog(
        {"names": [BIG], "layers": layers},
        {"names": [lazy], "size": "1G", "lazyFraction": 1e-7},
        registries=[{"host": "r.io", "connectionBandwidth": "1k"}],
        nodeGroups=[{"nodeSelector": "disk=slow", "unpackRate": "2k"}],
    )
    for node in "abc":
        world.add_node(node, labels={"disk": "slow"})
    report, port = world.folder / "run.json", free_port()
    flags = ("--image-peers=layers", f"--report={report}", f"--server-address=127.0.0.1:{port}")
    with world.running(catalog, *flags):
        for node in "ab":
            world.await_phase(world.add_pod(BIG, node=node))
        for node in "ab":
            world.annotate({"kwokfast.io/state": "down"}, node)
        world.add_node("d")
        world.await_ready("d")
        world.await_phase(world.add_pod(BIG, node="c"))
        metrics = fetch(f"http://127.0.0.1:{port}/metrics")[1]
        # All of it would take days.
        world.await_phase(world.add_pod(lazy, node="d"))
    for source, size in (("registry", 800), ("peers", 400)):
        assert f'kwokfast_image_source_bytes_total{{source="{source}"}} {size}.0' in metrics
    sums = dict(re.findall(r'pull_phase_seconds_sum{phase="(\w+)"} (\S+)', metrics))
    expected = {"queue": 0, "download": 0.4, "unpack": 0.4}
    assert {name: float(each) for name, each in sums.items()} == pytest.approx(expected, abs=1e-3)
    rows = [
        " ".join(line.split())
        for line in cli("report", report, cwd=world.folder).stdout.splitlines()
    ]
    assert {"from peers 400 B", "Pulls 4", "unpack 100 ms"} <= set(rows)


def test_a_registry_over_its_quota_answers_429(world):
    world.add_node()
    world.start(world.catalog(registries=[{"host": "r.io", "quota": {"pulls": 1, "per": "6h"}}]))
    world.await_phase(world.add_pod(BIG))
    refused = await_reason(world, world.add_pod(SMALL), "ImagePullBackOff")
    assert (
        "429 Too Many" in refused["status"]["containerStatuses"][0]["state"]["waiting"]["message"]
    )


def test_rates_are_calibrated_from_a_live_clusters_events_and_from_kubectls(world):
    images = [f"{world.id}.example/app:{number}" for number in range(16)]
    sizes = [entry(10**6 * (1 + 3 * number), image) for number, image in enumerate(images)]
    rates = ("--image-pull-latency=100ms", "--image-pull-bandwidth=100M")
    with world.running(world.catalog(*sizes), *rates, "--enable-events"):
        for number, image in enumerate(images):
            world.add_node(f"n{number}")
            world.add_pod(image, node=f"n{number}")
        eventually(lambda: len(world.events("Pulled")) == len(images))
    runs = [cli("catalog", "calibrate", f"--kubeconfig={world.api.kubeconfig}")]
    for form in (["-oyaml"], ["-owide"], []):
        runs.append(
            cli("catalog", "calibrate", "-f-", input=kubectl(world, "get", "events", *form))
        )
    for run in runs:
        assert re.search(rf"{world.id}.example: on 4 of 16 pulls .* median error is [01]%", run.stderr), run  # fmt: skip
    world.add_node()
    world.start(f"--image-catalog={world.write('fitted.yaml', runs[1].stdout)}", "--enable-events")
    world.add_pod(images[-1], name="again")
    (again,) = eventually(lambda: [it for it in world.events("Pulled") if it["involvedObject"]["name"] == "again"])  # fmt: skip
    assert int(re.search(r"in (\d+)ms", again["message"])[1]) == pytest.approx(560, rel=0.03)
