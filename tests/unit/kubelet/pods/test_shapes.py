"""A write that is filled in from a shape's form is the one that the rules would plan."""

import copy
import random

import orjson
import pytest

from kwokfast._core import Store, join_pod
from kwokfast.config.features import FEATURES
from kwokfast.config.index import IndexOptions
from kwokfast.config.selectors import Selection
from kwokfast.config.settings import FLAGS, Settings
from kwokfast.kube.objects.resources import granted_requests
from kwokfast.kubelet.pods.fast_path.shapes import Shapes, given_values
from kwokfast.kubelet.rules.node.status import NodeFacts
from kwokfast.kubelet.rules.node_view import Image
from kwokfast.kubelet.rules.server_fields import ServerFields
from kwokfast.timestamps import stamp_of
from tests.support.kubelet import JOB, T0, Played, apply_status, behaving, container


def draw_shape(draw):
    def some(*choices):
        return draw.choice([{}, {}, {}, *choices])

    def any_container(name):
        resources = {"resources": {"requests": {"cpu": draw.choice(["1", "250m"])}}}
        # The fast path never sees these fields, so a switch that reads one fails the comparison.
        unseen = [
            {"command": ["false"]},
            {"readinessProbe": {"initialDelaySeconds": 5, "tcpSocket": {"port": 1}}},
            {"lifecycle": {"postStart": {"sleep": {"seconds": 2}}}},
            {"envFrom": [{"secretRef": {"name": "absent"}}]},
        ]
        return (
            container(name) | some(resources) | some({"imagePullPolicy": "Never"}) | some(*unseen)
        )

    inits = [any_container("init"), any_container("side") | {"restartPolicy": "Always"}]
    names = draw.sample(["b", "image", draw.choice([*"aaaaa", "own-1-0-"])], draw.randint(1, 3))
    spec = {"containers": list(map(any_container, names))}
    spec |= some({"initContainers": inits[:1]}, {"initContainers": inits})
    spec |= some({"hostNetwork": True}) | some({"volumes": [{"name": "v", "emptyDir": {}}]})
    spec |= some({"restartPolicy": "Never"}, {"restartPolicy": "OnFailure"})
    spec |= some({"readinessGates": [{"conditionType": "gate"}]}, {"activeDeadlineSeconds": 4})
    metadata = some(JOB) | some(behaving("0s"), behaving("0s", 1), behaving("3s"), behaving("soon"))
    metadata |= some({"labels": {"uid": "x"}}) | some({"finalizers": ["a/b"], "future": [1]})
    conditions = [{"type": "PodScheduled", "status": "True"}, {"type": "gate", "status": "True"}]
    conditions += draw.sample([{"type": "Initialized", "status": "True"}], draw.randint(0, 1))
    status = some({"conditions": conditions[:1]}, {"conditions": conditions})
    return metadata, spec, {"phase": "Pending", "qosClass": "Burstable"} | status


def new_store():
    return Store(IndexOptions(), Selection(), pods="split")


def parts_of(store, pod):
    store.feed("pods", orjson.dumps({"type": "ADDED", "object": pod}) + b"\n")
    ((_, parts),) = store.take_pods()
    return parts


def by_type(status):
    return status | {"conditions": {each["type"]: each for each in status["conditions"]}}


SERVED = [name for name, it in FEATURES.items() if it.fast_path and FLAGS[name].is_switch]


@pytest.mark.parametrize(("seed", "switch"), list(enumerate(["", *SERVED])))
def test_both_paths_give_the_same_write(seed, switch):
    draw, store = random.Random(seed), new_store()
    flipped = {switch: not getattr(Settings(), switch)} if switch else {}
    settings = Settings(job_run_time=draw.choice([0, 0, 5]), **flipped)
    shapes, kinds, filled = Shapes(settings), [draw_shape(draw) for _ in range(50)], 0
    for number in range(1200):
        metadata, spec, status = copy.deepcopy(draw.choice(kinds))
        images = [f"r.io/app-{number}:1", "nginx", "r.io/same@sha256:" + "a" * 64, 'B"AD']
        for each in (*spec.get("initContainers", ()), *spec["containers"]):
            each["image"] = draw.choice(images[: 3 + (number % 9 == 0)])
        own = {"name": f"p{number}", "uid": f"u{number}", "resourceVersion": str(number + 1)}
        node = Played(metadata | own, nodeName=f"n{number % 3}", **spec)
        node.image = lambda reference: Image(*store.identify_image("n", reference))
        pod, now = node.pod, T0 + draw.uniform(0, 1000)
        pod["status"] = status
        for condition in status.get("conditions", ()):
            condition["lastTransitionTime"] = stamp_of(now - draw.uniform(0, 100))
        pod["metadata"] |= {"creationTimestamp": stamp_of(now - 200), "managedFields": [{}]}
        node.seen_at = now - draw.choice([0, 0.4, 7])
        hosts = (f"127.0.0.{number % 200}", "::1")[: draw.randint(1, 2)]
        node.facts = NodeFacts(host_ips=hosts)
        node.addresses = [f"100.64.0.{number % 200}", f"fd00::{number}"][: draw.randint(1, 2)]
        server = *[number % 7 > 0] * 2, draw.choice(["v1.34.0", "v1.36.0"])
        node.server_fields, whole = ServerFields(*server), draw.random() < 0.5

        node_name, text, values, carried = parts_of(store, pod)
        assert orjson.loads(join_pod(text, values))["status"] == status
        if (shape := shapes.find(text, values)) is None:
            continue
        assert shape.requests == granted_requests(pod)
        ips = node.addresses if shape.needs_address else []
        template = shape.template((len(hosts), len(ips), *server, whole))
        given = given_values(now, node.seen_at, carried, hosts, ips)
        if not (write := template and template.write.fill(store, node_name, values, given, now)):
            continue
        plan, body, filled = node.decide(settings, now), orjson.loads(write[1]), filled + 1
        assert not (plan.waits or plan.delete or plan.alerts or plan.warnings)
        assert template.events_for(values) == (
            {"name": f"p{number}", "namespace": "ns", "uid": f"u{number}"},
            plan.events,
        )
        assert bool(plan.events) == settings.enable_events
        assert write[0] == f"/api/v1/namespaces/ns/pods/p{number}/status"
        if whole:
            del pod["metadata"]["managedFields"], pod["metadata"]["creationTimestamp"]
            assert body["metadata"] == pod["metadata"]
            assert by_type(body["status"]) == by_type(apply_status(status, plan.status))
        else:
            del own["name"]
            assert body == {"metadata": own, "status": plan.status}
    assert filled > 100


@pytest.mark.parametrize(("seed", "switch"), list(enumerate(["", *SERVED])))
def test_both_paths_end_a_pod_alike(seed, switch):
    draw, store = random.Random(seed), new_store()
    flipped = {switch: not getattr(Settings(), switch)} if switch else {}
    settings = Settings(job_run_time=draw.choice([0, 500]), **flipped)
    shapes, kinds, filled = Shapes(settings), [draw_shape(draw) for _ in range(30)], 0
    for number in range(600):
        metadata, spec, status = copy.deepcopy(draw.choice(kinds))
        for each in (*spec.get("initContainers", ()), *spec["containers"]):
            each["image"] = draw.choice([f"r.io/app-{number}:1", "nginx", "nginx", "r.io/pause:3"])
        own = {"name": f"p{number}", "uid": f"u{number}", "resourceVersion": "1"}
        node = Played(metadata | own, **spec)
        node.settings, node.pod["status"] = settings, status
        node.addresses = [f"100.64.0.{number % 200}", f"fd00::{number}"][: draw.randint(1, 2)]
        parts_of(store, node.at(draw.uniform(0, 1), late=True).pod)
        if node.phase != "Running":
            continue
        now = T0 + (age := draw.uniform(1, 2.5))
        node.delete(grace=draw.choice([1, 30]), at=age).pod["metadata"]["resourceVersion"] = "2"
        node_name, text, values, carried = parts_of(store, node.pod)
        shape, whole = shapes.find(text, values), draw.random() < 0.5
        fields = node.server_fields
        key = (1, 0, fields.container_resources, fields.observed_generation, fields.version, whole)
        if not (template := shape and shape.template(key)):
            continue
        given = given_values(now, now, carried, node.facts.host_ips, [])
        body = orjson.loads(template.write.fill(store, node_name, values, given, now)[1])
        plan, filled = node.decide(settings, now), filled + 1
        assert shape.is_ending and plan.delete and not (plan.waits or plan.alerts or plan.warnings)
        assert template.events_for(values)[1] == plan.events
        if whole:
            assert body["metadata"] == node.pod["metadata"]
            assert by_type(body["status"]) == by_type(apply_status(node.pod["status"], plan.status))
        else:
            assert body["status"] == plan.status
    assert filled > 10 or settings.skip_terminal_status


def test_a_pod_as_the_scheduler_leaves_it_gets_a_form_from_the_second_on():
    shapes, store, found = Shapes(Settings()), new_store(), []
    for number in range(3):
        own = {"name": f"p{number}", "uid": f"u{number}", "resourceVersion": "1"}
        pod = Played(own | {"labels": {"index": str(number)}}, nodeName=f"n{number}").pod
        bound = {
            "type": "PodScheduled",
            "status": "True",
            "lastTransitionTime": stamp_of(T0 - number),
        }
        pod["status"] = {"phase": "Pending", "qosClass": "BestEffort", "conditions": [bound]}
        shape = shapes.find(*parts_of(store, pod)[1:3])
        found.append(bool(shape and shape.template((1, 1, True, True, "v1.34.0", True))))
    assert found == [False, True, True]


@pytest.mark.parametrize("switch", ["read_commands", "simulate_probes", "wait_for_config"])
def test_the_comparison_fails_for_a_switch_that_the_fast_path_must_not_serve(switch):
    with pytest.raises(AssertionError):
        test_both_paths_give_the_same_write(0, switch)
