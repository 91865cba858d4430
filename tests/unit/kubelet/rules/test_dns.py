import pytest

from kwokfast.kubelet.rules.pod.dns import Resolver, parse_resolver, pod_resolver

HOST = Resolver(["192.0.2.1"], ["corp.example", "k.local"], ["timeout:1"])
CLUSTER = Resolver(
    ["10.96.0.10"], ["ns.svc.k.local", "svc.k.local", "k.local", "corp.example"], ["ndots:5"]
)


def resolve(host=HOST, servers=("10.96.0.10",), status=None, **spec):
    pod = {"metadata": {"namespace": "ns"}, "spec": spec, "status": status}
    resolver, warnings = pod_resolver(pod, host, servers, "k.local")
    return Resolver(*map(list, resolver)), [warning.partition(":")[0] for warning in warnings]


@pytest.mark.parametrize(
    ("policy", "host_network", "expected"),
    [
        ("ClusterFirst", False, CLUSTER),
        ("ClusterFirst", True, HOST),
        ("ClusterFirstWithHostNet", False, CLUSTER),
        ("ClusterFirstWithHostNet", True, CLUSTER),
        ("Default", False, HOST),
        ("None", False, ([], [], [])),
    ],
)
def test_each_policy(policy, host_network, expected):
    assert resolve(dnsPolicy=policy, hostNetwork=host_network) == (expected, [])


def test_without_a_cluster_dns_or_a_hosts_file():
    assert resolve(servers=()) == (HOST, ["MissingClusterDNS"])
    dual = {"hostIPs": [{"ip": "127.0.0.1"}, {"ip": "::1"}]}
    assert resolve(None, dnsPolicy="Default", status=dual)[0] == (["127.0.0.1", "::1"], ["."], [])


def test_a_pods_own_config_is_merged_and_its_options_win():
    options = [{"name": "ndots", "value": "2"}, {"name": "edns0"}]
    config = {
        "nameservers": ["10.96.0.10", "192.0.2.9"],
        "searches": ["k.local", "x"],
        "options": options,
    }
    assert resolve(dnsConfig=config)[0] == (
        ["10.96.0.10", "192.0.2.9"],
        [*CLUSTER.searches, "x"],
        ["ndots:2", "edns0"],
    )
    alone = resolve(dnsPolicy="None", dnsConfig=config)[0].render()
    assert (
        alone
        == "search k.local x\nnameserver 10.96.0.10\nnameserver 192.0.2.9\noptions ndots:2 edns0\n"
    )


@pytest.mark.parametrize(
    ("config", "servers", "searches"),
    [
        ({"nameservers": ["::1", "::2", "::3"]}, 3, 4),
        ({"searches": [f"d{n}" for n in range(32)]}, 1, 32),
        ({"searches": [f"{n}" * 250 for n in range(9)]}, 1, 4 + 7),
    ],
)
def test_limits_cut_the_end_with_a_warning(config, servers, searches):
    resolver, warnings = resolve(dnsConfig=config)
    assert (len(resolver.servers), len(resolver.searches), warnings) == (
        servers,
        searches,
        ["DNSConfigForming"],
    )


def test_reading_the_hosts_file():
    text = "# note\nsearch old\n nameserver ::1 # near\nsearch a. . b\noptions ndots:1 x\noptions ndots:3\ndomain d"
    assert parse_resolver(text) == (["::1"], ["a", "b"], ["ndots:3", "x"])
    with pytest.raises(ValueError, match="line 2: nameserver has no address"):
        parse_resolver("\nnameserver")
