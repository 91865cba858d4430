"""Builds our image from the Dockerfile, with no daemon and no registry, and runs it on a real node."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import yaml

from kwokfast._core import VERSION
from kwokfast.cluster.runtime.binaries import cache_directory
from tests.real.node import BINARIES, RealNode
from tests.real.pods import control_plane
from tests.real.registry import Registry
from tests.support.helm import DEPLOY, helm, helm_directory
from tests.support.waiting import eventually
from tests.support.world import FAKE, condition

ROOT = Path(__file__).parents[2]
IMAGE = f"localhost/kwokfast:{VERSION}"
_SERVICE_IP = "10.96.0.1"
_STORE = cache_directory() / "images"


def lacking():
    if packages := [name for name in ("buildah", "debootstrap") if not shutil.which(name)]:
        yield f"Debian's packages {' '.join(packages)}"


def build():
    """Return the directory with the image, in the OCI layout."""
    helm_directory()
    _make_bases()
    # This machine's own Rust, its build directory and its CAs spare downloading and compiling again.
    cargo = os.environ.get("CARGO_HOME", Path.home() / ".cargo")
    rustup = subprocess.check_output(["rustup", "show", "home"], text=True).strip()
    mounts = {
        cargo: "/usr/local/cargo",
        rustup: "/usr/local/rustup",
        ROOT / "target": "/src/target",
        "/etc/ssl/certs": "/etc/ssl/certs:ro",
    }
    shared = [f"--volume={source}:{target}" for source, target in mounts.items()]
    # Cargo compiles a crate again if its source is at another path.
    shared += [f"--volume={cargo}:{cargo}", f"--build-arg=CARGO_HOME={cargo}"]
    _buildah("build", "--isolation=chroot", "--pull-never", *shared, f"--tag={IMAGE}", ROOT)
    shutil.rmtree(layout := _STORE / "layout", ignore_errors=True)
    _buildah("push", IMAGE, f"oci:{layout}")
    _buildah("rmi", IMAGE)
    return layout


def _make_bases():
    """Stand-ins for the Dockerfile's bases, from the same release of Debian. They are made once."""
    rust, builder, slim = re.findall(
        r"^FROM (\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE
    )
    if slim in _buildah("images", "--format={{.Name}}:{{.Tag}}"):
        return
    with tempfile.TemporaryDirectory() as folder:
        for name in ("cargo", "rustup"):
            Path(folder, "rust/usr/local", name).mkdir(parents=True)
        _commit(f"{folder}/rust", rust)
        system, apart = (
            f"{folder}/debian",
            ["unshare", "--mount", "--pid", "--fork", "--mount-proc"],
        )
        python = "--include=python3-venv,python-is-python3,ca-certificates"
        _run(*apart, "debootstrap", "--variant=minbase", python, "bookworm", system)
        _run("chroot", system, "apt-get", "clean")
        _run("cp", "--archive", system, f"{folder}/slim")
        _run(
            *apart,
            "chroot",
            system,
            "apt-get",
            "install",
            "--yes",
            "--no-install-recommends",
            "gcc",
            "libc6-dev",
        )
        _commit(system, builder)
        _commit(f"{folder}/slim", slim)


def _commit(folder, name):
    container = _buildah("from", "scratch").strip()
    _buildah("add", container, folder, "/")
    _buildah(
        "config",
        "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin",
        "--env=PIP_CERT=/etc/ssl/certs/ca-certificates.crt",
        container,
    )
    _buildah("commit", "--rm", container, name)


def _buildah(*arguments):
    return _run(
        "buildah",
        f"--root={_STORE}/root",
        f"--runroot={_STORE}/run",
        "--storage-driver=vfs",
        *arguments,
    )


def _run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result.stdout


def run(layout):
    registry = Registry()
    registry.blobs |= {
        f"sha256:{it.name}": it.read_bytes() for it in (layout / "blobs/sha256").iterdir()
    }
    registry.tags["kwokfast", VERSION] = json.loads((layout / "index.json").read_text())[
        "manifests"
    ][0]["digest"]
    with (
        control_plane(scheduler=True, controller_manager=True) as api,
        RealNode(api, "real", registry.port) as node,
    ):
        node.await_ready()
        _serve_the_kubernetes_service(int(api.url.rpartition(":")[2]))
        checks = [the_chart_shards_and_fails_over, the_page_for_kind_works]
        checks += [kwoks_own_deployment_takes_our_image] if "KWOK_SOURCE" in os.environ else []
        for check in checks:
            try:
                check(api)
            except AssertionError:
                print(_kubectl(api, "get", "pods,events", "--all-namespaces"))
                raise
            api.delete("/api/v1/namespaces/default/pods", gracePeriodSeconds=0)
            api.delete("/api/v1/nodes?fieldSelector=metadata.name!=real")
            print("Our image on the real node:", check.__name__.replace("_", " "))


def _serve_the_kubernetes_service(port):
    """This stands for kube-proxy, in our own network namespace."""
    _run("ip", "address", "add", f"{_SERVICE_IP}/32", "dev", "lo")
    listener = socket.create_server((_SERVICE_IP, 443))

    def copy(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept():
        while True:
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for pair in (ends, ends[::-1]):
                threading.Thread(target=copy, args=pair, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def _kubectl(api, *arguments, **options):
    return _run(
        BINARIES / "kubectl",
        f"--kubeconfig={api.kubeconfig}",
        f"--cache-dir={api.pki.parent}/cache",
        *arguments,
        **options,
    )


def _run_pods_on_fake_nodes(api, name, count):
    """Each pod has an image of its own, which its node must list."""
    for node in (f"fake-{number}" for number in range(count)):
        if not api.find(f"/api/v1/nodes/{node}"):
            status = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}
            metadata = {"name": node, "annotations": FAKE, "labels": {"type": "kwok"}}
            api.create("/api/v1/nodes", {"metadata": metadata, "status": status})
        spec = {"nodeName": node, "containers": [{"name": "c", "image": f"r.example/{name}:1"}]}
        api.create(
            "/api/v1/namespaces/default/pods",
            {"metadata": {"name": f"{name}-{node}"}, "spec": spec},
        )

    def are_running():
        nodes = api.items("/api/v1/nodes?fieldSelector=metadata.name!=real")
        assert all(
            condition(it, "Ready")["status"] == "True" and name in str(it["status"]["images"])
            for it in nodes
        )
        return all(
            it["status"]["phase"] == "Running"
            for it in api.items("/api/v1/namespaces/default/pods")
        )

    eventually(are_running, 90)


def the_chart_shards_and_fails_over(api):
    where = ("--namespace=sim", f"--kubeconfig={api.kubeconfig}")
    values = "shards=2,standbys=1,nodePort=10247,resources.requests.cpu=10m"
    helm(
        "install",
        "sim",
        DEPLOY / "chart",
        "--create-namespace",
        "--wait",
        f"--set={values}",
        *where,
    )
    _run_pods_on_fake_nodes(api, "before", 12)
    leases = "/apis/coordination.k8s.io/v1/namespaces/sim/leases"

    def leaders():
        return sorted(
            each["spec"]["holderIdentity"].partition("_")[0] for each in api.items(leases)
        )

    first = leaders()
    assert len(set(first)) == 2
    # Its pod goes for good, so only the standby can take over.
    owner = first[0].rpartition("-")[0]
    _kubectl(api, "-n", "sim", "delete", "statefulset", owner, "--cascade=orphan")
    _kubectl(api, "-n", "sim", "delete", "pod", first[0])
    _run_pods_on_fake_nodes(api, "after", 12)
    assert first[0] not in leaders() and len(set(leaders())) == 2
    for pod in api.items("/api/v1/namespaces/sim/pods"):
        (status,) = pod["status"]["containerStatuses"]
        assert status["ready"] and not status["restartCount"], status
    helm("uninstall", "sim", *where)
    _kubectl(api, "-n", "sim", "delete", "pods", "--all")


def the_page_for_kind_works(api):
    """Its first block needs Docker. The real node and our registry stand in for that one."""
    _, *blocks = re.findall(
        r"^```sh\n(.*?)^```", (ROOT / "docs/operate/kind.md").read_text(), re.MULTILINE | re.DOTALL
    )
    environment = {
        "PATH": f"{BINARIES}:/usr/bin:/bin",
        "KUBECONFIG": str(api.kubeconfig),
        "HOME": str(api.pki.parent),
    }
    printed = _run("bash", "-euc", "".join(blocks), cwd=ROOT, env=environment)
    assert "docker.io/library/nginx:1.27" in printed, printed
    _kubectl(api, "delete", "--filename", DEPLOY / "kwok.yaml", "--cascade=foreground")


def kwoks_own_deployment_takes_our_image(api):
    source = Path(os.environ["KWOK_SOURCE"]) / "kustomize"
    objects = list(yaml.safe_load_all(_kubectl(api, "kustomize", source / "kwok")))
    ours = yaml.safe_load_all((DEPLOY / "kwok.yaml").read_text())
    assert {(it["kind"], it["metadata"]["name"]) for it in objects} == {
        (it["kind"], it["metadata"]["name"]) for it in ours
    }
    (deployment,) = (each for each in objects if each["kind"] == "Deployment")
    deployment["spec"]["template"]["spec"]["containers"][0]["image"] = IMAGE
    _kubectl(api, "apply", "--filename=-", input=yaml.safe_dump_all(objects))
    _kubectl(
        api, "-n", "kube-system", "rollout", "status", "deployment/kwok-controller", "--timeout=90s"
    )
    _kubectl(api, "apply", "--kustomize", source / "stage/fast")
    _run_pods_on_fake_nodes(api, "swapped", 3)
