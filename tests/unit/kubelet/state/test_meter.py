import random

import pytest
from prometheus_client.parser import text_string_to_metric_families

from kwokfast.config.kinds.usage import parse_usage
from kwokfast.errors import ConfigError
from kwokfast.kubelet.rules.spec.usage import SimulatedUsage
from kwokfast.kubelet.server.resource_metrics import render
from kwokfast.kubelet.server.usage import NodeReading
from kwokfast.kubelet.state import usage_meter
from kwokfast.kubelet.state.usage_meter import ContainerReading, PodReading, Reading, UsageMeter
from tests.support.kubelet import T0, Played, behaving, container

CPU = "kwok.x-k8s.io/usage-cpu"


def rule(*usages, kind="ClusterResourceUsage", name="r", **spec):
    metadata = {"name": name, "namespace": "ns"}
    document = {"apiVersion": "kwok.x-k8s.io/v1alpha1", "kind": kind, "metadata": metadata}
    return parse_usage(document | {"spec": {"usages": list(usages)} | spec}, "file")


def cpu(amount, *containers):
    given = {"expression": amount} if isinstance(amount, str) else {"value": amount}
    return {"containers": list(containers), "usage": {"cpu": given}}


def metered(*rules):
    return UsageMeter(SimulatedUsage(rules, 0.5, 1), lazy=bool(rules))


def running(metadata=None, **spec):
    metadata = {"creationTimestamp": "2027-01-15T08:00:00Z"} | (metadata or {})
    asks = container(resources={"requests": {"cpu": "2"}})
    return Played(metadata, **{"nodeName": "n", "containers": [asks]} | spec).at(0)


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([], 3),
        ([rule(cpu(5)), rule(cpu(6))], 5),
        ([rule(cpu(5), cpu(6, "app"), cpu(7, "other"))], 6),
        ([rule(cpu(5, "other")), rule(cpu(6))], 6),
        (
            [
                rule(cpu(5), selector={"matchNames": ["q"]}),
                rule(cpu(6), selector={"matchNamespaces": ["ns"]}),
            ],
            6,
        ),
        ([rule(cpu(5), selector={"matchNames": ["p"], "matchNamespaces": ["other"]})], 3),
        ([rule(cpu(5)), rule(cpu(6), kind="ResourceUsage", name="p")], 6),
        ([rule(cpu(6), kind="ResourceUsage", name="q")], 3),
        ([rule({"usage": {"memory": {"value": "1Gi"}}})], 3),
        ([rule(cpu('container.resources.requests["cpu"] * 0.1'))], 0.2),
        (
            [
                rule(
                    cpu(
                        f'"{CPU}" in pod.metadata.annotations ? Quantity(pod.metadata.annotations["{CPU}"]) * 3 : Quantity("1m")'
                    )
                )
            ],
            9,
        ),
        ([rule(cpu('"a" in pod.metadata.labels ? 1.0 : -1.0'))], 0),
    ],
)
def test_rules_come_first_as_kwok_chooses_them_then_annotations(rules, expected):
    meter = metered(*rules)
    meter.update(1, running({"annotations": {CPU: "3"}}).pod, T0)
    assert meter.read(1, {}, T0 + 10).total[::2] == pytest.approx((expected, expected * 10))


@pytest.mark.parametrize(
    "expression", ['Quantity("lots")', '"text"', "0.0 / 0.0", "pod.spec.absent"]
)
def test_a_failing_expression_gives_a_warning_and_the_default(expression, monkeypatch):
    meter, warnings = metered(rule(cpu(expression))), []
    monkeypatch.setattr(
        usage_meter, "warn_sparingly", lambda *_, pod, problem: warnings.append(problem)
    )
    meter.update(1, running().pod, T0)
    assert meter.read(1, {}, T0).total.cpu == 1
    assert len(warnings) == 1 and warnings[0].startswith("file: ClusterResourceUsage 'r': cpu: ")


def test_an_expression_of_time_is_evaluated_at_each_reading():
    meter = metered(rule(cpu('Quantity("1m") * pod.SinceSecond()')))
    meter.update(1, running().pod, T0)
    assert [meter.read(1, {}, T0 - 0.25 + age).total.cpu for age in (100, 300)] == pytest.approx(
        [0.1, 0.3]
    )


@pytest.mark.parametrize(
    ("usage", "message"),
    [
        ({"usage": {"cpu": {"valu": 1}}}, "did you mean 'value'"),
        ({"usage": {"cpu": {"value": "lots"}}}, r"usages\[0\].usage.cpu: 'lots' is not a quantity"),
        ({"usage": {"cpu": {}}}, "give a value or an expression"),
        (cpu("self.x"), "expected `pod`, `container`, `node`"),
        (cpu("Weight(pod)"), 'unknown function "Weight"'),
        (cpu("pod.Usage('cpu')"), r"Usage\(\) reads usage, so only a Metric"),
        (cpu("CumulativeUsage(node, 'cpu')"), "only a Metric"),
    ],
)
def test_a_bad_document_names_its_field(usage, message):
    with pytest.raises(ConfigError, match=message):
        rule(usage)


def test_a_change_counts_from_its_moment_and_a_restart_from_zero():
    meter, played = metered(), running(behaving("100s"))
    meter.update(1, played.pod, T0)
    played.pod["metadata"]["annotations"][CPU] = "3"
    meter.update(1, played.pod, T0 + 10)
    assert meter.read(1, {}, T0 + 20).containers == [("app", T0, (3, 1 << 20, 10 + 30))]
    meter.update(1, played.at(100).pod, T0 + 100)
    after = meter.read(1, {}, T0 + 101)
    assert (after.containers[0].reading.cpu_seconds, after.total.cpu_seconds) == (3, 283)
    meter.update(1, played.delete().at(102).pod, T0 + 102)
    assert (meter.read(1, {}, T0 + 200), meter.cpu_seconds("n")) == (None, 286)


@pytest.mark.parametrize("rules", [[], [rule(cpu("Rand()"))]])
def test_no_counter_runs_backwards_whatever_pods_and_the_clock_do(rules):
    chance, meter, now, highest = random.Random(9), metered(*rules), T0, {}
    for _ in range(2000):
        now, key = now + chance.uniform(-2, 5), chance.randrange(5)
        if (roll := chance.random()) < 0.1:
            meter.update(key, None, now)
            highest.pop(key, None)
        elif roll < 0.5:
            meter.update(
                key, running({"annotations": {CPU: f"{chance.randrange(9000)}m"}}).pod, now
            )
        counters = {"node": meter.cpu_seconds("n")}
        if reading := meter.read(key, {}, now):
            counters[key] = reading.containers[0].reading.cpu_seconds
        assert all(value >= highest.get(name, 0) for name, value in counters.items())
        highest |= counters
    assert highest["node"] > 1000


def test_names_in_labels_stay_text():
    name = 'a"} 1\nfake_metric{x="\\'
    pod = PodReading(name, name, Reading(), [ContainerReading(name, 1.0, Reading())])
    families = list(
        text_string_to_metric_families("".join(render(NodeReading(1.0, Reading(), [pod], 0))))
    )
    assert len(families) == 8
    assert {
        value for family in families for each in family.samples for value in each.labels.values()
    } == {name}


def test_kwoks_older_name_for_the_clock_is_read_anew_too():
    meter = metered(rule(cpu("UnixSecond(now()) - UnixSecond(pod.metadata.creationTimestamp)")))
    meter.update(1, running().pod, T0)
    first, second = (meter.read(1, {}, T0 + age).total.cpu for age in (100, 300))
    assert second - first == pytest.approx(200)
