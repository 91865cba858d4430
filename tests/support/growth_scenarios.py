"""Studies of groups that grow, drawn from a seed, and how two autoscalers' answers are compared."""

import csv
import random

import kwokfast
from tests.support.studies import controller, means_of, study, write

IMAGE, ZONE, HOST = "r.io/a:1", "topology.kubernetes.io/zone", "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
FEATURES = (
    "zones",
    "spread",
    "affinity",
    "volumes",
    "taints",
    "daemons",
    "priorities",
    "shrinking",
)
# The real one leaves a pod alone for 2 s, and scans every 10. Each scan can be a step late.
TWO_SCANS_SECONDS, COST_SHARE = 25, 0.05


def drawn(seed, folder):
    """Each has one feature by turns, and up to two more."""
    draw = random.Random(seed)
    features = {FEATURES[seed % len(FEATURES)], *draw.sample(FEATURES, draw.randint(0, 2))}
    has_zones = bool(features & {"zones", "spread", "volumes"})
    zones = ["a", "b", "c"][: draw.randint(2, 3)] if has_zones else []
    groups = [_group(draw, at, cpu, zones, features) for at, cpu in enumerate(sorted(draw.sample([4, 8, 16], draw.randint(1, 2))))]  # fmt: skip
    workloads = []
    if "daemons" in features:
        agent = controller("DaemonSet", "agent", IMAGE, {"tolerations": [{"operator": "Exists"}], "priorityClassName": "system-node-critical"})  # fmt: skip
        _ask(agent, draw.choice([200, 500, 900]))
        workloads.append({"name": "agent", "manifest": write(folder, "agent.yaml", agent).name})
    at = draw.randint(30, 90)
    for number in range(draw.randint(1, 2)):
        name = f"w{number}"
        *storage, owner = _workload(draw, name, groups, zones, features)
        if storage:  # earlier, as a claim may wait 15 s for its controller, by chance
            workloads.append(
                {
                    "name": f"for-{name}",
                    "manifest": write(folder, f"for-{name}.yaml", *storage).name,
                }
            )
        workload = {
            "name": name,
            "at": f"{at}s",
            "manifest": write(folder, f"{name}.yaml", owner).name,
        }
        if "priorities" in features:
            workload["priority"] = draw.choice([-100, -5, 100] if number else [0, 100])
        workloads.append(workload)
        at += draw.randint(300, 2000)
    return features, study(nodes=groups, workloads=workloads, horizon="2h", seed=seed)


def _group(draw, position, cpu, zones, features):
    group = {
        "name": f"g{position}",
        "cpu": cpu,
        "memory": "64Gi",
        "boot": f"{draw.randint(60, 240)}s",
    }
    each = len(zones) or 1
    count = each if "spread" in features and not position else draw.choice([0, 0, each])
    group |= {"count": count, "max": each * draw.randint(2, 6), "price": round(cpu * draw.uniform(0.04, 0.06), 3)}  # fmt: skip
    if "taints" in features and not position:
        group["taints"] = ["dedicated=batch:NoSchedule"]
    return group | ({"zones": zones} if zones else {})


def _workload(draw, name, groups, zones, features):
    pod, others, own = {}, [], {"matchLabels": {"app": name}}
    if "taints" in features and draw.random() < 0.6:
        pod["tolerations"] = [{"key": "dedicated", "operator": "Exists"}]
    if "spread" in features:
        pod["topologySpreadConstraints"] = [{"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": own}]  # fmt: skip
    elif "volumes" in features:
        others = _volume(name, draw.choice(zones), is_bound=draw.random() < 0.8)
        pod["volumes"] = [{"name": "v", "persistentVolumeClaim": {"claimName": name}}]
    elif "zones" in features and draw.random() < 0.7:
        pod["nodeSelector"] = {ZONE: draw.choice(zones)}
    if "affinity" in features:
        largest = {
            "key": "kwokfast.io/scale-group",
            "operator": "In",
            "values": [groups[-1]["name"]],
        }
        pod["affinity"] = draw.choice([
            {"podAntiAffinity": {REQUIRED: [{"labelSelector": own, "topologyKey": HOST}]}},
            {"podAntiAffinity": {REQUIRED: [{"labelSelector": {"matchLabels": {"app": "w0"}}, "topologyKey": HOST, "namespaces": [draw.choice(["default", "other"])]}]}},
            {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [largest]}]}}},
        ])  # fmt: skip
    pods = draw.randint(2, 9)
    if "shrinking" in features and draw.random() < 0.8:
        owner = controller("Job", name, IMAGE, pod | {"restartPolicy": "Never"}, parallelism=pods, completions=pods)  # fmt: skip
        run_time = {"kwokfast.io/run-time": f"{draw.randint(300, 2400)}s"}
        owner["spec"]["template"]["metadata"]["annotations"] = run_time
    else:
        owner = controller("Deployment", name, IMAGE, pod, replicas=pods)
    _ask(owner, draw.choice([1000, 1500, 2000, 3000, 3500, 6000]))
    return [*others, owner]


def _ask(owner, millicores):
    (container,) = owner["spec"]["template"]["spec"]["containers"]
    container["resources"] = {"requests": {"cpu": f"{millicores}m"}}


def _volume(name, zone, *, is_bound):
    spec = {"accessModes": ["ReadWriteMany"], "storageClassName": "by-hand"}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}}
    claim["spec"] = spec | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": name}
    there = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}}
    volume["spec"] = spec | {
        "capacity": {"storage": "1Gi"},
        "nfs": {"server": "127.0.0.1", "path": "/"},
    }
    volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": [there]}}
    return [volume, claim] if is_bound else [claim]


def answer(seed, folder, autoscaler):
    """Return its cost, and for each workload how many were never Ready and the longest wait."""
    _, fields = drawn(seed, folder)
    file, output = (
        write(folder, "study.yaml", fields | {"autoscaler": autoscaler}),
        folder / autoscaler,
    )
    results = kwokfast.run_study(file, output)
    assert results["valid"], results["runs"]
    figures = {
        name: means_of(own)
        for name, own in results["variants"]["baseline"].items()
        if name.startswith("w")
    }
    waits = dict.fromkeys(figures, 0.0)
    with (output / "pods.csv").open() as rows:
        for row in (it for it in csv.DictReader(rows) if it["ready"] and it["workload"] in waits):
            wait = round(float(row["ready"]) - float(row["created"]), 1)
            waits[row["workload"]] = max(waits[row["workload"]], wait)
    return {
        "cost": round(results["clusters"]["baseline"]["cost"]["mean"], 3),
        "neverReady": {name: own["neverReady"] for name, own in figures.items()},
        "longestWait": waits,
    }


def differences(model, real):
    found = ["who gets Ready"] if model["neverReady"] != real["neverReady"] else []
    if any(
        abs(wait - real["longestWait"][name]) > TWO_SCANS_SECONDS
        for name, wait in model["longestWait"].items()
    ):
        found.append("the time")
    if abs(model["cost"] - real["cost"]) > COST_SHARE * real["cost"]:
        found.append("the cost")
    return found
