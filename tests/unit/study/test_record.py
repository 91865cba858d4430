import json

from kwokfast.study.design.study import read_study
from tests.support.world import cli

SECRET = "hunter2"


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
        pod("second", "2026-03-01T00:00:40Z", None, image="r.io/unlisted:1"),
        pod("other", "2026-03-01T00:01:00Z", namespace="web"),
    ]
    dump = json.dumps({"kind": "List", "items": items})
    result = cli("study", "record", "-f", "-", "-o", "out", input=dump, cwd=tmp_path)
    assert "No node lists 1 of the pods' images, such as r.io/unlisted:1" in result.stdout, result
    assert not any(SECRET in file.read_text() for file in (tmp_path / "out").iterdir())
    assert "sizeBytes: 123" in (tmp_path / "out/catalog.yaml").read_text()
    baseline = read_study(tmp_path / "out/study.yaml").variants[0]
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
        (40, None, ""),
    ]
    assert (web.at - ml.at, ml.jobs[0].requests) == (60, {"cpu": "1000m", "memory": str(2**30)})

    again = cli("study", "record", "-f", "-", "-o", "out", input=dump, cwd=tmp_path)
    assert again.returncode == 2 and "exists; choose another directory" in again.stderr
    nodes = cli("study", "record", "-f", "-", input=json.dumps(items[0]), cwd=tmp_path)
    assert nodes.returncode == 2 and "needs both nodes and pods" in nodes.stderr
