import collections
import ipaddress

import pytest

from kwokfast.config.settings import Settings
from kwokfast.config.values import Delay
from kwokfast.kubelet.rules.node.addresses import parse_range, to_number, to_text
from kwokfast.kubelet.rules.node.lease import Holder, Lease
from kwokfast.kubelet.rules.node.status import NodeRules
from kwokfast.kubelet.rules.schedule import next_turn
from kwokfast.kubelet.state.address_book import AddressBook
from tests.support.kubelet import T0, apply_status


def play(node, seconds, **settings):
    rules = NodeRules(Settings(**settings))
    plan = rules.plan(node, rules.facts(node, T0), T0 + seconds)
    node["status"] = apply_status(node["status"], {"conditions": plan.status.get("conditions", [])})
    return plan


def new_node(name="n", labels=None, **status):
    return {
        "metadata": {"name": name, "uid": "u", "labels": labels, "annotations": {}},
        "status": status,
    }


def ready(node):
    return next(each for each in node["status"]["conditions"] if each["type"] == "Ready")


def test_only_what_is_missing_is_filled_in():
    node = new_node(
        labels={"kubernetes.io/arch": "arm64"},
        capacity={"cpu": "4", "example.com/fpga": "2"},
        nodeInfo={"kubeletVersion": "v1.2.3"},
        addresses=[
            {"type": "InternalIP", "address": "127.0.0.1"},
            {"type": "Hostname", "address": "own"},
        ],
    )
    plan = play(node, 0)
    assert plan.status["capacity"] == {"memory": "1Ti", "pods": "1M"}
    assert plan.status["allocatable"] == {
        "cpu": "4",
        "example.com/fpga": "2",
        "memory": "1Ti",
        "pods": "1M",
    }
    assert plan.status["nodeInfo"]["architecture"] == "arm64"
    assert "kubeletVersion" not in plan.status["nodeInfo"] and "addresses" not in plan.status
    assert plan.metadata == {
        "labels": {"kubernetes.io/hostname": "n", "kubernetes.io/os": "linux"},
        "annotations": {"kwokfast.io/extended-resources": "example.com/fpga=2/2"},
    }


def test_long_names_get_distinct_valid_hostname_labels():
    labels = {
        play(new_node("n" * 70 + end), 0).metadata["labels"]["kubernetes.io/hostname"]
        for end in "ab"
    }
    assert [len(label) for label in labels] == [63, 63]


def test_a_ready_delay_applies_to_new_nodes_only():
    node, delay = new_node(), {"node_ready_delay": Delay(5, 5)}
    assert (play(node, 0, **delay).wake_at, ready(node)["status"]) == (T0 + 5, "False")
    assert "conditions" not in play(node, 4.9, **delay).status
    play(node, 5, **delay)
    assert ready(node)["status"] == "True"
    ready(node).update(status="Unknown", reason="NodeStatusUnknown")
    play(node, 1, **delay)
    assert ready(node)["status"] == "True"


def test_a_node_says_once_that_it_shuts_down_and_a_down_one_nothing():
    node = new_node()
    play(node, 0)
    node["metadata"]["annotations"]["kwokfast.io/state"] = "down"
    assert play(node, 1).status == {}
    node["metadata"]["annotations"]["kwokfast.io/state"] = "shutdown"
    play(node, 2)
    assert ready(node)["message"] == "node is shutting down"
    assert play(node, 3).status == {}
    ready(node).update(status="Unknown", reason="NodeStatusUnknown")
    assert play(node, 60).status == {}


def test_turns_spread_evenly_after_a_common_start_and_never_come_late():
    seconds = collections.Counter()
    for number in range(1000):
        last = T0
        for _ in range(3):
            turn = next_turn(last, 10, number / 1000)
            assert 4.99 <= turn - last <= 10.001
            last = turn
        assert next_turn(last, 10, number / 1000) - last == pytest.approx(10, abs=0.001)
        seconds[int(last % 10)] += 1
    assert len(seconds) == 10 and max(seconds.values()) <= 101


@pytest.mark.parametrize(
    ("name", "seconds", "marked", "holder"),
    [
        ("kwokfast", 40, None, Holder.KWOKFAST),
        ("kwokfast", 40, "2020-01-01T00:00:00.000000Z", Holder.KWOKFAST),
        ("kwokfast", 40, "2019-12-31T23:59:50.000000Z", Holder.KUBELET),
        ("n", 40, None, Holder.KUBELET),
        ("kwok-1", 40, None, Holder.OTHER),
        ("kwok-1", None, None, Holder.NOBODY),
        ("", 40, None, Holder.NOBODY),
    ],
)
def test_whose_a_lease_is(name, seconds, marked, holder):
    notes = {"kwokfast.io/renewed": marked} if marked else {}
    metadata = {"name": "n", "uid": "u", "resourceVersion": "1", "annotations": notes}
    spec = {
        "holderIdentity": name,
        "leaseDurationSeconds": seconds,
        "renewTime": "2020-01-01T00:00:00.000000Z",
    }
    assert Lease.read({"metadata": metadata, "spec": spec}).holder is holder


@pytest.mark.parametrize(
    ("cidr", "usable"),
    [("10.0.0.0/30", 2), ("10.0.0.0/23", 508), ("fd00::/125", 6), ("10.0.0.1/32", 0)],
)
def test_a_range_gives_each_host_address_once(cidr, usable):
    book, pool, network = AddressBook(), parse_range(cidr), ipaddress.ip_network(cidr)
    texts = [to_text(book.allocate(pool, hint * 7919, "n")) for hint in range(usable)]
    assert book.allocate(pool, 0, "n") is None and len(set(texts)) == usable
    for text in texts:
        assert network[0] < ipaddress.ip_address(text) < network[-1]
        assert not text.endswith((".0", ".255"))


def test_an_address_returns_when_its_last_user_goes():
    book, pool, shared = AddressBook(), parse_range("10.0.0.0/30"), to_number("10.0.0.1")
    book.take(shared, "n")
    book.take(shared, "n")
    assert [book.allocate(pool, 0, "n"), book.allocate(pool, 0, "n")] == [
        to_number("10.0.0.2"),
        None,
    ]
    assert (book.release(shared, "n"), book.allocate(pool, 0, "n")) == ([], None)
    assert (book.release(shared, "n"), book.allocate(pool, 0, "n")) == (
        [(pool.first, pool.size)],
        shared,
    )
