"""Small studies drawn from a seed, each with the figures that arithmetic gives for it.

kwokfast's own events are exact. Any other timer may be late by a second, or by 2 % of the quiet.
"""

import random
from typing import NamedTuple

from tests.support.studies import catalog, controller, study, write

IMAGE = "r.io/a:1"
ONE_NODE = [{"name": "n", "count": 1, "gpus": 8}]
_NEVER = {"restartPolicy": "Never"}


class Within(NamedTuple):
    least: float
    most: float


def exactly(count):
    return Within(count, count)


def after(seconds, *timers, reactions=1):
    """`timers` are the controllers' waits among those seconds. A reaction takes up to a step."""
    return Within(seconds - 1, seconds + 1.2 * reactions + sum(max(1, 0.02 * it) for it in timers))


def drawn(forms, seed, folder):
    """Return its form's name, its fields, and the bounds of some figures of the workload `w`.

    `end` is that of the run, and the cluster's figures are among them.
    """
    draw = random.Random(seed)
    form = forms[seed % len(forms)]
    fields, figures = form(draw, folder)
    return form.__name__, study(**{"nodes": ONE_NODE, "seed": seed} | fields), figures


def manifest(folder, *objects, name="w", **fields):
    return {"name": name, "manifest": write(folder, f"{name}.yaml", *objects).name} | fields


def rows(folder, header, *lines, **fields):
    (folder / "jobs.csv").write_text("\n".join([header, *(",".join(map(str, it)) for it in lines)]))
    return {"name": "w", "csv": "jobs.csv", "image": IMAGE} | fields


def job(run, annotations=(), **spec):
    resource = controller("Job", "w", IMAGE, _NEVER, **spec)
    own = {"kwokfast.io/run-time": f"{run}s"} | dict(annotations)
    resource["spec"]["template"]["metadata"]["annotations"] = own
    return resource


def cold_start(draw, folder):
    pods, pull, start, run = draw.randint(1, 3), *(draw.randint(70, 400) for _ in range(3))
    kind = draw.choice(["Job", "Deployment", "StatefulSet", "waves", "queue"])
    workload = {"name": "w", "at": draw.choice(["0s", "90s"])}
    if kind == "queue":
        workload |= rows(folder, "submit_time,duration,gpus", *[(0, run, 8)] * pods)
    elif kind == "Job":
        workload |= {"pods": pods, "image": IMAGE}
    elif kind == "waves":
        workload |= manifest(folder, controller("Job", "w", IMAGE, _NEVER, completions=pods))
    else:
        workload |= manifest(folder, controller(kind, "w", IMAGE, replicas=pods))
    settings = {
        "profile": draw.choice(["instant", "realistic"]),
        "image-catalog": catalog(folder, {"names": [IMAGE], "size": "1M"}),
        "image-pull-latency": f"{pull}s",
        "pod-start-delay": f"{start}s",
        "job-run-time": f"{run}s",
    }
    if kind in ("Job", "Deployment"):
        ready = start + pods * pull  # each pod asks for the image, and the node pulls in turn
    else:
        ready = pull + pods * start + (0 if kind == "StatefulSet" else (pods - 1) * run)
    # A kubelet that keeps a real one's pace takes some seconds over each start and each end.
    reactions = pods * (5 if settings["profile"] == "realistic" else 1)
    figures = {"pods": exactly(pods), "lastReady": after(ready, reactions=reactions)}
    return {"settings": settings, "workloads": [workload]}, figures


def preemption(draw, folder):
    low, arrives, lasts = draw.randint(2, 8), draw.randint(100, 5000), draw.randint(100, 900)
    needs, long = draw.randint(9 - low, 8), 9000
    jobs = [*[(0, long, 1, 0)] * low, (arrives, lasts, needs, 100)]
    workload = rows(folder, "submit_time,duration,gpus,priority", *jobs, requeue=True)
    victims = low + needs - 8
    return {"workloads": [workload]}, {
        "preempted": exactly(victims),
        "finished": exactly(low + 1),
        "makespan": after(arrives + lasts + long, reactions=4),
    }


def retries(draw, folder):
    limit, run = draw.randint(1, 4), draw.randint(60, 4000)
    failing = job(run, {"kwokfast.io/exit-code": "1"}, backoffLimit=limit)
    back_offs = [10 << attempt for attempt in range(limit)]
    # Each counts from a timestamp, which is cut to the second.
    least, most = after((limit + 1) * run + sum(back_offs), *back_offs)
    figures = {"pods": exactly(limit + 1), "end": Within(least - limit, most + 2)}
    return {"workloads": [manifest(folder, failing)]}, figures


def deadline(draw, folder):
    seconds, pods = draw.randint(60, 20_000), draw.randint(1, 3)
    resource = job(
        draw.choice([2 * seconds, 10**9]), parallelism=pods, completions=pods, backoffLimit=0
    )
    is_the_pods = draw.random() < 0.5
    spec = resource["spec"]["template"]["spec"] if is_the_pods else resource["spec"]
    spec["activeDeadlineSeconds"] = seconds
    ends = after(seconds, 1) if is_the_pods else after(seconds, seconds)
    figures = {"pods": exactly(pods), "failedJobs": exactly(1), "end": ends}
    return {"workloads": [manifest(folder, resource)]}, figures


def cron_job(draw, folder):
    minute, every, hours, run = (
        draw.randint(1, 40),
        draw.randint(1, 3),
        draw.randint(2, 6),
        draw.randint(30, 900),
    )
    begins = draw.randint(0, 23)
    spec = {"schedule": f"{minute} */{every} * * *", "jobTemplate": {"spec": job(run)["spec"]}}
    resource = {
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": {"name": "w"},
        "spec": spec,
    }
    due = [3600 * hour + 60 * minute for hour in range(hours + 1) if (begins + hour) % every == 0]
    fields = {"start": f"2031-05-06T{begins:02}:00:00Z", "horizon": f"{hours + 1}h"}
    return fields | {"workloads": [manifest(folder, resource)]}, {
        "finished": exactly(len(due)),
        "makespan": after(due[-1] + run),
    }


def quota(draw, folder):
    room, count, run = draw.randint(1, 3), draw.randint(2, 7), draw.randint(100, 3000)
    limit = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}}
    limit["spec"] = {"hard": {"requests.nvidia.com/gpu": str(room)}}
    workload = rows(folder, "submit_time,duration,gpus", *[(0, run, 1)] * count, at="10s")
    waves = -(-count // room)
    return {"workloads": [manifest(folder, limit, name="quota"), workload]}, {
        "finished": exactly(count),
        "makespan": after(waves * run, reactions=waves),
    }


def rollout(draw, folder):
    replicas, start, ready_for = (
        draw.randint(2, 4),
        draw.randint(20, 300),
        draw.choice([0, 45, 600]),
    )
    strategy = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    old, new = (
        controller("Deployment", "w", image, replicas=replicas, strategy=strategy, minReadySeconds=ready_for, progressDeadlineSeconds=10**6)
        for image in (IMAGE, "r.io/b:1")
    )  # fmt: skip
    workloads = [manifest(folder, old, name="old"), manifest(folder, new, at="2h")]
    waits = [ready_for] * (replicas - 1)
    # The ReplicaSet's controller adds a second to each, and counts from a whole second.
    least, most = after(replicas * start + sum(waits), *waits, reactions=2 * replicas)
    figures = {"pods": exactly(replicas), "lastReady": Within(least - replicas, most)}
    return {"settings": {"pod-start-delay": f"{start}s"}, "workloads": workloads}, figures


def failing_node(draw, folder):
    fails_at, bears = draw.randint(100, 3000), draw.choice([30, 300, 1000])
    toleration = {
        "key": "node.kubernetes.io/unreachable",
        "operator": "Exists",
        "effect": "NoExecute",
    }
    web = controller("Deployment", "w", IMAGE, {"tolerations": [toleration | {"tolerationSeconds": bears}]}, replicas=1)  # fmt: skip
    down = {"apiVersion": "v1", "kind": "Node"}
    down["metadata"] = {"name": "n-0", "annotations": {"kwokfast.io/state": "down"}}
    nodes = [*ONE_NODE, {"name": "spare", "count": 1, "at": "30s"}]
    workloads = [manifest(folder, web), manifest(folder, down, name="fault", at=f"{fails_at}s")]
    # Its last renewal is up to a lease's 10 s, or one step, before. The node controller sees that
    # at its next pass, waits 50 s and then for a pass, and taints the node a pass later.
    seen = max(10, 0.02 * fails_at)
    least, most = after(fails_at + 50 + bears, 5, 5, 5, bears, reactions=2)
    figures = {"pods": exactly(2), "lastReady": Within(least - seen, most + 15)}
    return {
        "nodes": nodes,
        "workloads": workloads,
        "horizon": f"{fails_at + bears + 200}s",
    }, figures


def client_rate(draw, folder):
    qps, burst, pods = draw.choice([(20, 30, 150), (5, 10, 60), (2, 1, 20), (0.2, 1, 6)])
    connection = {"clientConnection": {"qps": qps, "burst": burst}}
    workload = rows(folder, "submit_time,duration", *[(0, 5000)] * pods)
    nodes = [{"name": "n", "count": 2}]
    fields = {
        "nodes": nodes,
        "controlPlane": {"schedulerConfig": connection},
        "workloads": [workload],
    }
    return fields, {"lastReady": after((pods - burst) / qps)}


FORMS = (
    cold_start,
    preemption,
    retries,
    deadline,
    cron_job,
    quota,
    rollout,
    failing_node,
    client_rate,
)
