import pytest

from kwokfast.kube.objects.resources import wanted_requests
from kwokfast.kubelet.rules.spec.admission import Rejection, demand_of, offer_of, rejection
from tests.support.kubelet import Played, container

CAPACITY = {"cpu": "4", "memory": "1Gi", "pods": "2", "ephemeral-storage": "10", "x.io/gpu": "2"}


def asking(name="app", requests=None, **fields):
    return container(name, resources={"requests": requests or {}}, **fields)


def demand(spec):
    return demand_of(spec, wanted_requests({"spec": spec}))


def reason(spec, other=None, taints=(), **capacity):
    node = {
        "metadata": {"name": "n", "labels": {"size": "5"}},
        "spec": {"taints": taints},
        "status": {"capacity": CAPACITY | capacity},
    }
    spec, other = ({"containers": [asking()]} | each for each in (spec, other or {}))
    found = rejection(spec, demand(spec), demand(other), offer_of(node))
    return found and found.reason


@pytest.mark.parametrize(
    ("requests", "expected"),
    [
        ({"cpu": "4", "memory": "1Gi", "x.io/gpu": "2"}, None),
        ({"cpu": "4001m", "memory": "2Gi"}, "OutOfcpu"),
        ({"memory": "1025Mi"}, "OutOfmemory"),
        ({"ephemeral-storage": "11"}, "OutOfephemeral-storage"),
        ({"x.io/gpu": "3"}, "OutOfx.io/gpu"),
        ({"x.io/absent": "1"}, None),
        ({"hugepages-2Mi": "2Mi"}, "OutOfhugepages-2Mi"),
    ],
)
def test_each_resource(requests, expected):
    assert reason({"containers": [asking(requests=requests)]}) == expected


def test_an_overfull_node_takes_only_what_asks_for_none_of_it_or_is_critical():
    greedy = {"containers": [asking(requests={"cpu": "9"})]}
    assert reason({}, greedy) is None
    assert reason({}, pods="1") == "OutOfpods"
    assert reason(greedy | {"priority": 2_000_000_000}) is None
    assert reason({"resources": {"requests": {"cpu": "5"}}}) == "OutOfcpu"


def test_init_containers_peak_and_sidecars_last():
    def gpus(name, count, **fields):
        return asking(name, {"x.io/gpu": str(count)}, **fields)

    sidecar, app = gpus("side", 1, restartPolicy="Always"), [gpus("app", 1)]
    assert reason({"initContainers": [gpus("init", 2), sidecar], "containers": app}) is None
    assert (
        reason({"initContainers": [sidecar, gpus("init", 2)], "containers": app}) == "OutOfx.io/gpu"
    )


@pytest.mark.parametrize(
    ("test", "fits"),
    [
        (("size", "In", "5"), True),
        (("size", "NotIn", "5"), False),
        (("other", "NotIn", "5"), True),
        (("size", "Gt", "4"), True),
        (("size", "Lt", "5"), False),
        (("other", "Gt", "4"), False),
        (("size", "Gt", "+4"), True),
        (("size", "Gt", "0_4"), False),
        (("size", "Lt", "many"), False),
        (("other", "DoesNotExist"), True),
        (("kubernetes.io/os", "Exists"), True),
    ],
)
def test_node_affinity(test, fits):
    key, operator, *values = test
    elsewhere = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["n"]}]}
    terms = [
        {},
        elsewhere,
        {"matchExpressions": [{"key": key, "operator": operator, "values": values}]},
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    assert reason({"affinity": {"nodeAffinity": required}}) == (None if fits else "NodeAffinity")


def test_ports_taints_and_the_operating_system():
    def port(**fields):
        return {"containers": [asking(ports=[{"hostPort": 80} | fields])]}

    assert reason(port(hostIP="127.0.0.1"), port()) == "NodePorts"
    assert reason(port(hostIP="127.0.0.1"), port(hostIP="127.0.0.2")) is None
    assert reason(port(protocol="UDP"), port()) is None
    taints = [
        {"key": "a", "effect": "NoSchedule"},
        {"key": "b", "value": "1", "effect": "NoExecute"},
    ]
    tolerations = [
        {"key": "b"},
        {"key": "b", "value": "1"},
        {"operator": "Exists"},
        {"operator": "Exists", "effect": "NoSchedule"},
    ]
    assert [reason({"tolerations": [each]}, taints=taints) for each in tolerations] == [
        "TaintToleration",
        None,
        None,
        "TaintToleration",
    ]
    assert reason({"os": {"name": "windows"}}) == "PodOSNotSupported"


@pytest.mark.parametrize(
    ("admit", "annotations", "phase"),
    [
        (True, {}, "Failed"),
        (False, {}, "Running"),
        (True, {"kubernetes.io/config.mirror": "h"}, "Running"),
    ],
)
def test_rejection_is_opt_in_and_spares_mirrors(admit, annotations, phase):
    played = Played({"annotations": annotations}, {"admit_pods": admit})
    played.unfit = Rejection("OutOfcpu", "full")
    assert played.at(0).phase == phase
