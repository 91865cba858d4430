"""A real kubelet on a real containerd, unprivileged and with no route off its own loopback.

The node's root is the host's uid 100000, so it can change no sysctl, cgroup or file of the host. It
has no cgroups, and so no OOM kills, resizes or usage figures.
"""

import ctypes
import functools
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from kwokfast.cluster.runtime.binaries import DEFAULT_VERSION, cache_directory
from tests.support.waiting import eventually
from tests.support.world import free_port

NODE_IP = "192.0.2.1"  # a kubelet refuses 127.0.0.1 as its own
PAUSE = "r.example/pause:1"
BINARIES = cache_directory() / f"kubernetes-{DEFAULT_VERSION}" / "bin"
_ROOT_UID = 100_000
_CLONE_NEWNET = 0x40000000
_DEBIAN_PACKAGES = {
    "/usr/bin/containerd": "containerd",
    "/usr/sbin/runc": "runc",
    "/usr/lib/cni/ptp": "containernetworking-plugins",
    "/bin/busybox": "busybox-static",
    "/usr/bin/jq": "jq",
    "/bin/ip": "iproute2",
}
# containerd 2 has no `disable_cgroup`, so each container's spec is made to ask for no cgroup.
_RUNC = """#!/bin/sh
for word; do
    if [ "$before" = --bundle ]; then
        jq 'del(.linux.cgroupsPath, .linux.resources)' "$word/config.json" >"$word/new"
        mv "$word/new" "$word/config.json"
    fi
    before=$word
done
exec /usr/sbin/runc "$@"
"""
_CONTAINERD = """version = 2
root = "{folder}/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
disable_hugetlb_controller = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni" }}
registry = {{ config_path = "{folder}/hosts" }}
[plugins."io.containerd.grpc.v1.cri".containerd]
discard_unpacked_layers = {discards}
runtimes = {{ runc = {{ runtime_type = "io.containerd.runc.v2" }} }}
"""
# The shell is process 1 in there, so its end is that of every container.
_START = """set -e
export PATH={folder}/bin:/usr/sbin:/usr/bin:/sbin:/bin
for place in /run /var/lib /var/log /opt; do mount -t tmpfs none $place; done
mount --bind {folder}/resolv.conf /etc/resolv.conf
mount --make-rshared /
containerd --config containerd.toml >containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
# Only a flag can say 0s. With any other age an image outlasts the pass that first sees it.
kubelet --config kubelet.json --kubeconfig kubeconfig --root-dir {folder}/kubelet \\
    --hostname-override {name} --node-ip {ip} --minimum-image-ttl-duration 0s -v 2 >kubelet.log 2>&1 &
read -r _ # its input closes if we die
"""


def lacking():
    """Yield what this machine lacks to run a real node."""
    if os.geteuid():
        yield "root, to give the node a range of uids of its own"
    if packages := [it for path, it in _DEBIAN_PACKAGES.items() if not Path(path).exists()]:
        yield f"Debian's packages {' '.join(packages)}"
    if not (BINARIES / "kubelet").exists():
        yield f"Kubernetes in {BINARIES}, which `kwokfast cluster up` or `make test` installs"
    if subprocess.run(["unshare", "--user", "--net", "true"], capture_output=True).returncode:
        yield "a kernel that allows user namespaces"


def containerd_directory():
    return Path(os.environ.get("CONTAINERD_DIR") or "/usr/bin")


def containerd_version():
    printed = subprocess.check_output(
        [containerd_directory() / "containerd", "--version"], text=True
    )
    return re.search(r" v?(\d+\.\d+)\.\d", printed)[1]


@functools.cache
def enter_private_network():
    """Make a user and a network namespace, and move this process into the second only.

    Return the process that holds them, which ends with this one.
    """
    holder = subprocess.Popen(["unshare", "--user", "--net", "cat"], stdin=subprocess.PIPE)
    network = Path(f"/proc/{holder.pid}/ns/net")
    eventually(lambda: network.readlink() != Path("/proc/self/ns/net").readlink())
    for name in ("uid_map", "gid_map"):
        Path(f"/proc/{holder.pid}/{name}").write_text(f"0 {_ROOT_UID} 65536\n")
    with network.open() as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "setns")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["ip", "address", "add", f"{NODE_IP}/32", "dev", "lo"], check=True)
    return holder


class RealNode:
    """`settings` go into the KubeletConfiguration. Nodes of one run need different `number`s."""

    def __init__(self, api, name, registry_port, *, number=0, discards=False, **settings):
        self.api, self.name, self._settings = api, name, settings
        self.folder = folder = Path(tempfile.mkdtemp(prefix="real-node-"))
        addresses = {
            "type": "host-local",
            "subnet": f"198.18.{number}.0/24",
            "dataDir": f"{folder}/ips",
            "routes": [{"dst": "0.0.0.0/0"}],
        }
        network = {
            "cniVersion": "1.0.0",
            "name": "pods",
            "plugins": [{"type": "ptp", "ipam": addresses}],
        }
        flattened = ["config", "view", "--flatten", f"--kubeconfig={api.kubeconfig}"]
        files = {
            "kubeconfig": subprocess.check_output([BINARIES / "kubectl", *flattened], text=True),
            "resolv.conf": "nameserver 127.0.0.1\n",
            "bin/runc": _RUNC,
            "hosts/_default/hosts.toml": f'server = "http://127.0.0.1:{registry_port}"\n[host]\n',
            "cni/10-pods.conflist": json.dumps(network),
            "containerd.toml": _CONTAINERD.format(
                folder=folder, pause=PAUSE, discards=json.dumps(discards)
            ),
            "manifests/.keep": "",
        }
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        (folder / "bin/runc").chmod(0o755)
        # The node's root may not be able to enter the directories that they are in.
        shutil.copy(BINARIES / "kubelet", folder / "bin")
        for program in ("containerd", "containerd-shim-runc-v2"):
            shutil.copy(containerd_directory() / program, folder / "bin")
        self._configure()
        subprocess.run(["chown", "-R", f"{_ROOT_UID}:{_ROOT_UID}", folder], check=True)

    def __enter__(self):
        user = f"--user=/proc/{enter_private_network().pid}/ns/user"
        apart = ["--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
        script = _START.format(folder=self.folder, name=self.name, ip=NODE_IP)
        self._process = subprocess.Popen(
            ["nsenter", user, "unshare", *apart, "bash", "-c", script],
            stdin=subprocess.PIPE,
            cwd=self.folder,
        )
        return self

    def __exit__(self, error, *_):
        self._process.kill()
        self._process.wait()
        if error:
            print(*(self.folder / "kubelet.log").read_text().splitlines()[-15:], sep="\n")
        eventually(
            lambda: shutil.rmtree(self.folder, ignore_errors=True) or not self.folder.exists()
        )

    def await_ready(self):
        def ready_node():
            node = self.api.find(f"/api/v1/nodes/{self.name}") or {}
            return {it["type"]: it["status"] for it in node["status"]["conditions"]}[
                "Ready"
            ] == "True" and node

        return eventually(ready_node, 60)

    def _configure(self):
        configuration = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": "127.0.0.1",
            "port": free_port(),
            "healthzPort": 0,
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "makeIPTablesUtilChains": False,
            "resolvConf": f"{self.folder}/resolv.conf",
            "volumePluginDir": f"{self.folder}/plugins",
            "staticPodPath": f"{self.folder}/manifests",
            "evictionHard": {"memory.available": "1Mi"},
            "imageGCHighThresholdPercent": 100,
            # At its own rates it drops Events and fails pulls, when all cases share one node.
            "eventRecordQPS": 1000,
            "eventBurst": 1000,
            "registryPullQPS": 0,
            "featureGates": {"KubeletInUserNamespace": True, "ContainerRestartRules": True},
        }
        (self.folder / "kubelet.json").write_text(json.dumps(configuration | self._settings))
