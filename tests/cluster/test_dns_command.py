from tests.support.waiting import eventually
from tests.support.world import cli


def test_the_controllers_flags_shape_the_file_unless_the_command_has_its_own(world):
    host = world.folder / "resolv.conf"
    host.write_text("nameserver 192.0.2.1\r\nsearch corp.example\r\n", encoding="utf-16")

    def dns(*flags, pod="p"):
        where = (f"--kubeconfig={world.api.kubeconfig}", f"--resolv-conf={host}")
        return cli("dns", f"{world.id}/{pod}", *where, *flags)

    world.add_node()
    world.add_pod(name="p")
    controller = world.start("--cluster-dns=10.96.0.10,fd00::a", "--cluster-domain=cluster.local")
    world.await_ready()
    assert dns().stdout.splitlines() == [
        f"search {world.id}.svc.cluster.local svc.cluster.local cluster.local corp.example",
        "nameserver 10.96.0.10",
        "nameserver fd00::a",
        "options ndots:5",
    ]
    own = dns("--cluster-dns=10.0.0.1", "--cluster-domain=")
    assert own.stdout == "search corp.example\nnameserver 10.0.0.1\noptions ndots:5\n"
    controller.__exit__()
    world.start()
    eventually(lambda: "kwokfast.io/cluster-dns" not in world.node()["metadata"]["annotations"])
    without = dns()
    assert without.stdout == "search corp.example\nnameserver 192.0.2.1\n"
    assert "MissingClusterDNS" in without.stderr

    missing = dns(pod="none")
    assert missing.returncode == 1 and 'pods "none" not found' in missing.stderr
    for refused, cause in [
        (cli("dns", "p"), "NAMESPACE/POD"),
        (dns("--cluster-dns=dns.example"), "not an IP address"),
        (dns("--resolv-conf=/nonexistent"), "--resolv-conf: /nonexistent"),
    ]:
        assert refused.returncode == 2 and cause in refused.stderr
