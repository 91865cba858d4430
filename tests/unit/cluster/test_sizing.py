import os
from unittest import mock

import pytest

from kwokfast.cluster.kubelet_traits import traits_of
from kwokfast.cluster.sizing.choice import choose_sizing
from kwokfast.cluster.spec import resolve_spec

LEASE, GRACE = "--node-lease-duration-seconds", "--node-monitor-grace-period"
REPORT, MARK = "--node-status-report-frequency", "--mark-silent-nodes-after=40s"
NO_TTL = "--controllers=*,-ttl"


def chosen(nodes, kubelet=("--manage-all-nodes",), manager=(), environ=(), events=False):
    flags = {"kwokfast": kubelet, "kube-controller-manager": manager}
    flags = {name: own for name, own in flags.items() if own is not None}
    with mock.patch.dict(os.environ, environ):
        spec = resolve_spec(flags=flags, kubelet=kubelet is not None, controller_manager=manager is not None)  # fmt: skip
    found = choose_sizing(nodes, spec).flags
    return [it for own in found.values() for it in own if ("--enable-events" in it) == events]


def test_a_small_cluster_stays_as_it_is_and_a_large_one_renews_forty_leases_a_second():
    assert chosen(2000) == []
    assert chosen(2001) == [f"{LEASE}=400", f"{REPORT}=3000s", MARK, f"{GRACE}=500s", NO_TTL]
    assert chosen(30_000)[0] == f"{LEASE}=3200" and 32_000 / (3200 / 4) == 40


def test_only_a_large_cluster_does_without_events_and_only_unless_told():
    assert chosen(2001, events=True) == ["--enable-events=false"]
    assert chosen(2000, events=True) == chosen(2001, ["--enable-events"], events=True) == []
    assert chosen(2001, ["--profile=realistic"], events=True) == []


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"kubelet": ["--manage-all-nodes", f"{LEASE}=40"]}, [NO_TTL]),
        ({"kubelet": ["--manage-all-nodes", f"{LEASE}=0"]}, [NO_TTL]),
        ({"environ": {"KWOKFAST_NODE_LEASE_DURATION_SECONDS": "40"}}, [NO_TTL]),
        (
            {"kubelet": ["--manage-all-nodes", LEASE, "80", f"{REPORT}=5m"]},
            [MARK, f"{GRACE}=100s", "--node-monitor-period=10s", NO_TTL],
        ),
        ({"manager": [GRACE, "5m", "--controllers=*"]}, [f"{LEASE}=240", f"{REPORT}=1800s"]),
        ({"manager": [f"{GRACE}=20s"]}, [NO_TTL]),
        ({"manager": None}, [f"{LEASE}=3200", f"{REPORT}=24000s"]),
        ({"kubelet": None}, [NO_TTL]),
        ({"kubelet": ["--manage-single-node=a"]}, [NO_TTL]),
        ({"kubelet": ["--manage-all-nodes", "--images-only"]}, [NO_TTL]),
    ],
)
def test_the_users_choices_win_and_the_rest_fits_them(given, expected):
    assert chosen(30_000, **given) == expected


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], True),
        (["--profile=realistic"], True),
        (["--node-ready-delay=1s"], False),
        (["--images-only"], False),
        (["--manage-single-node=a"], False),
        (["--no-such-flag"], False),
    ],
)
def test_nodes_are_stored_ready_only_if_the_kubelet_would_have_them_so(flags, expected):
    assert traits_of(flags, {}).only_registers_nodes is expected
