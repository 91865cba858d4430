"""A patch that is filled in from a shape's form is the one that the rules would plan."""

import copy
import random

import orjson
import pytest

from kwokfast.config.settings import Settings
from kwokfast.pods.shapes import Shapes
from kwokfast.rules.node import NodeFacts
from kwokfast.rules.pod import plan_pod
from kwokfast.rules.server_fields import ServerFields
from kwokfast.rules.times import stamp
from tests.support.kubelet import JOB, T0, Played, behaving, container


def draw_shape(draw):
    def some(*choices):
        return draw.choice([{}, {}, {}, *choices])

    def any_container(name):
        resources = {"resources": {"requests": {"cpu": draw.choice(["1", "250m"])}}}
        return container(name) | some(resources) | some({"imagePullPolicy": "Never"})

    inits = [any_container("init"), any_container("side") | {"restartPolicy": "Always"}]
    spec = {
        "containers": [
            any_container(name) for name in draw.sample(["b", "a", "{0}"], draw.randint(1, 3))
        ]
    }
    spec |= some({"initContainers": inits[:1]}, {"initContainers": inits}) | some(
        {"hostNetwork": True}
    )
    spec |= some({"restartPolicy": "Never"}, {"restartPolicy": "OnFailure"})
    spec |= some({"readinessGates": [{"conditionType": "gate"}]}, {"activeDeadlineSeconds": 4})
    metadata = some(JOB) | some(behaving("0s"), behaving("0s", 1), behaving("3s"), behaving("soon"))
    conditions = [{"type": "PodScheduled", "status": "True"}, {"type": "gate", "status": "True"}]
    conditions += draw.sample([{"type": "Initialized", "status": "True"}], draw.randint(0, 1))
    return (
        metadata,
        spec,
        {"phase": "Pending"} | some({"conditions": conditions[:1]}, {"conditions": conditions}),
    )


@pytest.mark.parametrize("seed", range(8))
def test_both_paths_give_the_same_patch(seed):
    draw = random.Random(seed)
    settings = Settings(job_run_time=draw.choice([0, 0, 5]))
    shapes, kinds, filled = Shapes(settings), [draw_shape(draw) for _ in range(25)], 0
    for number in range(1000):
        metadata, spec, status = copy.deepcopy(draw.choice(kinds))
        for each in (*spec.get("initContainers", ()), *spec["containers"]):
            each["image"] = draw.choice(
                [f"r.io/app-{number}:1", "nginx", "nginx", "r.io/same:1", "BAD"][
                    : 4 + (number % 9 == 0)
                ]
            )
        node = Played(metadata | {"name": f"p{number}", "uid": f"u{number}"}, **spec)
        node.pod["status"], now = status, T0 + draw.uniform(0, 1000)
        for condition in status.get("conditions", ()):
            condition["lastTransitionTime"] = stamp(now - draw.uniform(0, 100))
        node.pod["metadata"]["creationTimestamp"] = stamp(now - draw.uniform(100, 200))
        node.seen_at = now - draw.choice([0, 0.4, 7])
        hosts = (f"127.0.0.{number % 200}", "::1")[: draw.randint(1, 2)]
        node.facts = NodeFacts(host_ips=hosts, ready_at=now + draw.choice([-1] * 9 + [1]))
        node.addresses = [f"100.64.0.{number % 200}", f"fd00::{number}"][: draw.randint(1, 2)]
        node.kept = ServerFields(*[number % 7 > 0] * 2)
        if patch := shapes.status_patch(node.pod, node, now):
            plan, filled = plan_pod(node.pod, node, settings, now), filled + 1
            assert patch == orjson.dumps(plan.status)
            assert not (plan.waits or plan.delete or plan.events or plan.warnings)
    assert filled > 100


def test_a_pod_as_the_scheduler_leaves_it_gets_a_form_from_the_second_on():
    shapes, patches = Shapes(Settings()), []
    for number in range(3):
        node = Played({"name": f"p{number}", "uid": f"u{number}"}, containers=[container("app")])
        bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": stamp(T0 - number)}
        node.pod["status"] = {"phase": "Pending", "qosClass": "BestEffort", "conditions": [bound]}
        patches.append(shapes.status_patch(node.pod, node, T0 + 1))
    assert [bool(patch) for patch in patches] == [False, True, True]
