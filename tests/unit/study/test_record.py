import json
from pathlib import Path

import pytest
import yaml

from kwokfast.study.design.study import read_study
from kwokfast.study.record import dumps
from kwokfast.study.record.cluster import RecordedCluster
from kwokfast.study.record.files import study_files
from tests.support.world import cli

SECRET = "hunter2"


def read_with_sizes(folder):
    """Do as `record` asks, for the images that no node lists."""
    catalog = yaml.safe_load((folder / "catalog.yaml").read_text())
    catalog["images"].append({"match": "*", "size": "1M"})
    (folder / "catalog.yaml").write_text(yaml.safe_dump(catalog))
    return read_study(folder / "study.yaml")


def node(name, pool, memory, **more):
    room = {"cpu": "7910m", "memory": memory, "pods": "58"} | more
    images = [{"names": ["r.io/app:1"], "sizeBytes": 123}]
    metadata = {"name": name, "uid": name, "resourceVersion": "1"}
    return {
        "kind": "Node",
        "metadata": metadata | {"labels": {"karpenter.sh/nodepool": pool}},
        "status": {"allocatable": room, "images": images},
    }


def pod(name, created, node="a", namespace="ml", ran=None, owner=None, image="r.io/app:1"):
    container = {
        "name": "c",
        "image": image,
        "resources": {"requests": {"cpu": "1", "memory": "1Gi"}},
    }
    container |= {"env": [{"name": "KEY", "value": SECRET}], "args": [SECRET]}
    metadata = {"name": name, "namespace": namespace, "uid": name, "resourceVersion": "1"}
    metadata |= {
        "creationTimestamp": created,
        "annotations": {"a": SECRET},
        "labels": {"a": SECRET},
    }
    metadata["ownerReferences"] = [
        {"apiVersion": "apps/v1", "kind": owner, "name": "agent"}
    ] * bool(owner)
    ended = {"terminated": {"startedAt": created, "finishedAt": ran, "message": SECRET}}
    status = {"phase": "Succeeded", "containerStatuses": [{"name": "c", "state": ended}]}
    return {
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": [container]} | ({"nodeName": node} if node else {}),
        "status": status if ran else {"phase": "Running"},
    }


def test_a_dump_becomes_a_study_with_no_secret_in_it(tmp_path):
    items = [
        node("a", "General_Purpose", "32000000Ki"),
        node("b", "General_Purpose", "32000008Ki"),
        node("c", "gpu", "64Gi", **{"nvidia.com/gpu": "8"}),
        pod("agent-a", "2026-01-01T00:00:00Z", owner="DaemonSet"),
        pod("old", "2026-01-01T00:00:00Z"),
        pod("long-gone", "2026-01-01T00:00:00Z", ran="2026-01-01T00:01:00Z"),
        pod("first", "2026-03-01T00:00:00Z", "c", ran="2026-03-01T00:02:00Z"),
        pod("second", "2026-03-01T00:00:40Z", "b", image="r.io/unlisted:1"),
        pod("unscheduled", "2026-03-01T00:00:41Z", None),
        pod("other", "2026-03-01T00:01:00Z", namespace="web"),
    ]
    dump = json.dumps({"kind": "List", "items": items})
    result = cli("study", "record", "-f", "-", "-o", "out", input=dump, cwd=tmp_path)
    assert "No node lists 1 of the pods' images, such as r.io/unlisted:1" in result.stdout, result
    assert "Left out: 1 pods had not been scheduled" in result.stdout
    assert not any(SECRET in file.read_text() for file in (tmp_path / "out").iterdir())
    assert "sizeBytes: 123" in (tmp_path / "out/catalog.yaml").read_text()
    baseline = read_with_sizes(tmp_path / "out").variants[0]
    assert [(each.name, each.count) for each in baseline.nodes] == [
        ("general-purpose", 2),
        ("gpu", 1),
    ]
    assert baseline.nodes[1].template["status"]["allocatable"]["nvidia.com/gpu"] == "8"
    daemons, old, ml, web = baseline.workloads
    assert (daemons.objects[0][1]["kind"], [job.title for job in old.jobs]) == (
        "DaemonSet",
        ["ml/old"],
    )
    assert [(job.after, job.run_time, job.node_group) for job in ml.jobs] == [
        (0, 120, "gpu"),
        (40, None, "general-purpose"),
    ]
    assert (web.at - ml.at, ml.jobs[0].requests) == (60, {"cpu": "1000m", "memory": str(2**30)})

    again = cli("study", "record", "-f", "-", "-o", "out", input=dump, cwd=tmp_path)
    assert again.returncode == 2 and "exists; choose another directory" in again.stderr
    nodes = cli("study", "record", "-f", "-", input=json.dumps(items[0]), cwd=tmp_path)
    assert nodes.returncode == 2 and "needs both nodes and pods" in nodes.stderr


FAULTS = Path(__file__).parents[2] / "fixtures/faults"


def recorded(folder, *paths):
    """Return the study's one variant as it is read again, and the summary."""
    cluster = RecordedCluster()
    for path in paths:
        for place, resource in dumps.read_dump(FAULTS / path):
            cluster.add(place, resource)
    files, summary = study_files(cluster, 86400)
    (folder := folder / "recorded").mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return read_with_sizes(folder).variants[0], " ".join(summary)


def test_pods_that_were_packed_tightly_keep_their_nodes(tmp_path):
    variant, summary = recorded(tmp_path, "rec-packed")
    assert [job.node for job in variant.workloads[0].jobs] == ["node-0"] * 4 + ["node-1"]
    assert "held to the nodes" in summary


def test_nodes_that_have_gone_get_stand_ins(tmp_path):
    variant, summary = recorded(tmp_path, "rec-gone")
    room = variant.nodes[1].template["status"]["allocatable"]
    assert (variant.nodes[1].count, room["nvidia.com/gpu"]) == (
        2,
        "1",
    ) and "2 nodes have gone" in summary
    assert [job.node for job in variant.workloads[0].jobs] == ["gone-0", "gone-1", ""]


def test_evicted_pods_and_second_sightings_are_no_arrivals(tmp_path):
    variant, summary = recorded(tmp_path, "rec-evicted", "rec-evicted/cluster.json")
    assert [job.title for job in variant.workloads[0].jobs] == ["default/web-5"]
    assert "4 pods were evicted" in summary and "5 pods are there more than once" in summary


def test_a_pod_that_could_not_start_ran_for_no_time(tmp_path):
    assert [job.run_time for job in recorded(tmp_path, "rec-start-error")[0].workloads[0].jobs] == [
        0,
        None,
    ]


def test_an_export_and_a_disks_size_are_read(tmp_path):
    assert len(recorded(tmp_path, "rec-snapshot")[0].workloads[0].jobs) == 1
    room = recorded(tmp_path, "rec-disk")[0].nodes[0].template["status"]["capacity"]
    assert room["ephemeral-storage"] == f"{2 << 30}Ki"


def test_other_resources_and_image_volumes_are_kept(tmp_path):
    own = pod("p", "2026-03-01T00:00:00Z")
    own["spec"]["containers"][0]["resources"]["requests"]["amd.com/gpu"] = "2"
    own["spec"]["volumes"] = [{"name": "w", "image": {"reference": "r.io/weights:1"}}]
    items = [node("a", "amd", "64Gi", **{"amd.com/gpu": "8"}), own]
    (file := tmp_path / "dump.json").write_text(json.dumps({"kind": "List", "items": items}))
    variant, _ = recorded(tmp_path, file)
    (job,) = variant.workloads[0].jobs
    assert variant.nodes[0].template["status"]["allocatable"]["amd.com/gpu"] == "8"
    assert (job.requests["amd.com/gpu"], job.image_volumes) == ("2", ["r.io/weights:1"])


def as_cluster_info(items):
    lists = [
        json.dumps(
            {
                "kind": f"{kind}List",
                "items": [
                    {k: v for k, v in it.items() if k != "kind"}
                    for it in items
                    if it["kind"] == kind
                ],
            },
            indent=4,
        )
        for kind in ("Node", "Event", "Pod")
    ]
    log = "==== START logs for container c of pod ml/p ====\n{ no JSON\ncut==== END logs for container c of pod ml/p ====\n"
    return f"{lists[0]}\n{lists[1]}\n{log}{lists[2]}\n{log}"


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "write",
    [
        lambda items: json.dumps({"items": items, "kind": "List"}),
        lambda items: "\n".join(map(json.dumps, items)),
        lambda items: yaml.safe_dump(
            {"apiVersion": "v1", "items": items, "kind": "List", "metadata": {}}
        ),
        yaml.safe_dump_all,
        as_cluster_info,
    ],
)
def test_every_form_of_dump_gives_the_same_whether_or_not_it_is_streamed(
    tmp_path, monkeypatch, write, encoding, is_large
):
    if is_large:
        monkeypatch.setattr(dumps, "_SMALL_CHARACTERS", 100)
    items = [node("a", "p", "64Gi"), *(pod(f"p{n}", f"2026-03-01T00:00:0{n}Z") for n in range(3))]
    (file := tmp_path / "dump").write_text(
        write(json.loads(json.dumps(items))), encoding, newline="\r\n"
    )
    variant, summary = recorded(tmp_path, file)
    assert [job.after for job in variant.workloads[0].jobs] == [
        0,
        1,
        2,
    ] and "Left out" not in summary
