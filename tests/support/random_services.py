"""Small studies of load and events, drawn as those of `random_studies` are."""

from tests.support.random_studies import Within, after, exactly
from tests.support.studies import autoscaler, service

_HPA_PERIOD, _NODE_PASS = 15, 5


def pool(count, **fields):
    """Each of its nodes holds one pod."""
    return {"name": "n", "count": count, "cpu": 1, "labels": {"pool": "w"}} | fields


def served(start, *objects, load=None):
    workload = {"name": "w", "manifest": list(objects)} | ({"load": load} if load else {})
    return {"settings": {"pod-start-delay": f"{start}s"}, "workloads": [workload]}


def rising_load(draw, _folder):
    cores, times, start = draw.randint(2, 4), draw.randint(2, 4), draw.randint(10, 120)
    rises, boot = draw.randint(400, 20_000), draw.choice([0, draw.randint(30, 200)])
    load = {"cpu": {"0s": cores, f"{rises}s": times * cores}}
    objects = service("w", 2 * cores), autoscaler("w", 50, minReplicas=2 * cores)
    nodes = pool(1, cpu=2 * cores, max=4, boot=f"{boot}s") if boot else pool(1, cpu=8 * cores)
    # One look doubles the pods, which then ask for four times the first load.
    least, most = after(boot + start, 1, reactions=2)
    under = Within(least, most + _HPA_PERIOD + (_NODE_PASS if boot else 0))
    fields = {"nodes": [nodes], "horizon": f"{rises + boot + start + 60}s"}
    return fields | served(start, *objects, load=load), {
        "minReady": exactly(2 * cores),
        "underCapacity": under if times > 2 else exactly(0),
    }


def failure(draw, _folder):
    nodes, start, at = draw.randint(2, 4), draw.randint(5, 60), draw.randint(200, 3000)
    lasts = draw.choice([draw.randint(5, 30), draw.randint(90, 300), 3000])
    event = {"at": f"{at}s", "do": "fail", "nodes": "pool=w", "share": 0.1, "for": f"{lasts}s"}
    groups = [pool(nodes), {"name": "spare", "count": 1, "cpu": 1, "at": "100s"}]
    # The last renewal is up to a step before. Then come 50 s of grace, passes, and the toleration.
    least, most = after(50 + 300 + start, 5, 5, 5, 300, reactions=2)
    short = Within(least - max(10, 0.02 * at), most + 3 * _NODE_PASS)
    fields = {"nodes": groups, "events": [event], "horizon": f"{at + 500}s"}
    return fields | served(start, service("w", nodes), load={"cpu": nodes - 0.5}), {
        "minReady": exactly(nodes - 1),
        "failed": exactly(1 if lasts == 3000 else 0),
        **dict.fromkeys(
            ("timeToRecover", "underCapacity"), short if lasts == 3000 else after(lasts)
        ),
    }


def reclaim(draw, _folder):
    nodes, start, boot = draw.randint(2, 5), draw.randint(5, 60), draw.randint(20, 200)
    taken, at, notice = draw.randint(1, nodes), draw.randint(200, 3000), draw.choice([0, 120])
    event = {"at": f"{at}s", "do": "reclaim", "nodes": "pool=w", "notice": f"{notice}s"}
    fields = {
        "nodes": [pool(nodes, max=2 * nodes, boot=f"{boot}s")],
        "events": [event | {"share": taken / nodes}],
        "horizon": f"{at + notice + boot + start + 60}s",
    }
    # A node that shuts down fails its pods within 2 s.
    least, most = after(boot + start, reactions=3)
    return fields | served(start, service("w", nodes)), {
        "minReady": exactly(nodes - taken),
        "failed": exactly(taken),
        "timeToRecover": Within(least, most + 2 + _NODE_PASS),
    }


def drain(draw, _folder):
    nodes, start, away = draw.randint(2, 4), draw.randint(5, 60), draw.choice([0, 30, 90])
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "w"}}
    budget["spec"] = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "w"}}}
    event = {"at": "200s", "do": "drain", "nodes": "pool=w", "for": f"{away}s"}
    groups = [pool(nodes), {"name": "spare", "count": 1, "cpu": nodes, "at": "100s"}]
    # Each node but the first waits until the last pod's successor serves, and tries every 5 s.
    least, most = after((nodes - 1) * max(start, away) + away, reactions=2 * nodes)
    return {"nodes": groups, "events": [event]} | served(start, service("w", nodes), budget), {
        "minReady": exactly(nodes - 1),
        "preempted": exactly(nodes),
        "drainTime": Within(least, most + 5 * (nodes - 1)),
    }


FORMS = (rising_load, failure, reclaim, drain)
