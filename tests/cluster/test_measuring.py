"""What a benchmark needs of a local cluster: its identities, its records and a CI job's life."""

import json
import os
import select
import signal
import ssl
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
import yaml

import kwokfast
from kwokfast.cluster.runtime.binaries import find_binaries
from tests.support.api import Api
from tests.support.waiting import eventually
from tests.support.world import cli

KWOKFAST = [sys.executable, "-m", "kwokfast"]
BARE = ("--no-scheduler", "--no-controller-manager", "--no-kubelet")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The user's directory, with a cluster that has run a Deployment."""
    folder = tmp_path_factory.mktemp("measuring")
    real = find_binaries(["kube-scheduler"])["kube-scheduler"]
    (folder / "mine").write_text(f'#!/bin/sh\necho my own build >&2\nexec {real} "$@"\n')
    (folder / "mine").chmod(0o755)
    flags = [
        "--audit-log=out/audit.log",
        "--flag=etcd=--log-outputs=etcd.log",
        "--flag=etcd=--logger=zap",
    ]
    flags += [
        "--nodes=2",
        "--label=node-role.kubernetes.io/worker=",
        "--binary=kube-scheduler=mine",
    ]
    subprocess.run([*KWOKFAST, "cluster", "up", "--dir=c", *flags], cwd=folder, check=True)
    try:
        api = Api(folder / "c/kubeconfig")
        add_deployment(api, "web", 3)
        eventually(lambda: len(api.items("/api/v1/events?fieldSelector=reason%3DStarted")) == 3)
        yield folder
    finally:
        cli("cluster", "down", "--dir", folder / "c")
    assert (folder / "out/audit.log").stat().st_size and (folder / "etcd.log").stat().st_size


def add_deployment(api, name, replicas, cpu="1m"):
    container = {"name": "c", "image": "r.io/app:1", "resources": {"requests": {"cpu": cpu}}}
    pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pod}
    api.create(
        "/apis/apps/v1/namespaces/default/deployments", {"metadata": {"name": name}, "spec": spec}
    )


def test_it_has_the_users_labels_and_scheduler(folder):
    nodes = Api(folder / "c/kubeconfig").items("/api/v1/nodes")
    assert [it["metadata"]["labels"]["node-role.kubernetes.io/worker"] for it in nodes] == ["", ""]
    assert "my own build" in (folder / "c/logs/kube-scheduler.log").read_text()


def test_a_cluster_is_not_up_before_its_controllers_have_started():
    """At these rates they take seconds to get their identities, which a study would measure."""
    flags = {"kube-controller-manager": ["--controllers=*,-ttl"]}
    with kwokfast.Cluster(scheduler=False, client_rates="default", flags=flags) as cluster:
        log = (cluster.kubeconfig.parent / "logs/kube-controller-manager.log").read_text()
    for name in ("deployment", "replicaset", "job", "daemonset", "statefulset", "cronjob"):
        assert f'"Started controller" controller="{name}-controller"' in log


def test_the_audit_log_shows_each_program_as_kubeadm_would_name_it(folder):
    writers = {}
    for line in (folder / "out/audit.log").read_text().split("\n")[:-1]:
        entry = json.loads(line)
        target = entry.get("objectRef", {})
        if target.get("resource") == "pods" and entry["verb"] not in ("get", "list", "watch"):
            writers[target.get("subresource", "")] = entry["user"]["username"]
    assert writers == {
        "": "system:serviceaccount:kube-system:replicaset-controller",
        "binding": "system:kube-scheduler",
        "status": "kwokfast",
    }


def test_every_program_can_be_scraped_and_has_its_priority_level(folder):
    config = yaml.safe_load(
        cli("cluster", "status", "--dir", folder / "c", "-o", "prometheus").stdout
    )
    pages = {}
    for job in config["scrape_configs"]:
        tls = ssl.create_default_context(cafile=job.get("tls_config", {}).get("ca_file"))
        if files := job.get("tls_config"):
            tls.load_cert_chain(files["cert_file"], files["key_file"])
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        url = f"{job['scheme']}://{job['static_configs'][0]['targets'][0]}/metrics"
        with urllib.request.build_opener(*handlers).open(url) as page:
            pages[job["job_name"]] = page.read().decode()
    telling = {
        "etcd": "etcd_server_has_leader 1",
        "kube-apiserver": "apiserver_request_total",
        "kube-scheduler": "scheduler_schedule_attempts_total",
        "kube-controller-manager": "node_collector_",
        "kwokfast": "kwokfast_objects",
    }
    assert {name: telling[name] in page for name, page in pages.items()} == dict.fromkeys(
        telling, True
    )
    for schema in (
        "system-nodes",
        "system-node-high",
        "kube-scheduler",
        "kube-system-service-accounts",
    ):
        assert f'dispatched_requests_total{{flow_schema="{schema}"' in pages["kube-apiserver"]


def test_a_watch_shows_starts_and_why_pods_wait(folder):
    command = [*KWOKFAST, "cluster", "status", "--dir", folder / "c", "--watch", "-o", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watch:
        try:
            lines, starts = map(json.loads, watch.stdout), 0.0
            assert next(lines) == {
                "nodes": {"Ready": 2},
                "pods": {"Running": 3},
                "waiting": {},
                "startsPerSecond": 0,
            }
            add_deployment(api := Api(folder / "c/kubeconfig"), "more", 4)
            add_deployment(api, "huge", 2, cpu="9999")
            for now in lines:
                starts += now["startsPerSecond"]
                if now["pods"]["Running"] == 7 and now["waiting"] == {
                    "0/2 nodes are available: 2 Insufficient cpu": 2
                }:
                    break
            assert 0 < starts <= 2.1
        finally:
            watch.terminate()


def test_run_gives_a_command_a_cluster_and_returns_its_code(tmp_path):
    script = "kubectl get --raw /readyz --cache-dir= && exit 7"
    result = cli("cluster", "run", *BARE, "--", "sh", "-c", script, env={"TMPDIR": str(tmp_path)})
    assert (result.returncode, result.stdout, list(tmp_path.iterdir())) == (7, "ok", [])
    assert "no program 'nonesuch'" in cli("cluster", "run", "nonesuch").stderr


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_run_leaves_nothing_when_it_is_killed(tmp_path, sent, code):
    script = 'sleep 999 & echo $! $(cat "$(dirname "$KUBECONFIG")/lock"); wait'
    with subprocess.Popen(
        [*KWOKFAST, "cluster", "run", *BARE, "sh", "-c", script],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    ) as run:
        grandchild, supervisor = map(int, run.stdout.readline().split())
        programs = Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split()
        handles = [os.pidfd_open(int(pid)) for pid in (grandchild, supervisor, *programs)]
        run.send_signal(sent)
    eventually(lambda: len(select.select(handles, [], [], 0)[0]) == len(handles) >= 4)
    assert (run.returncode, list(tmp_path.iterdir())) == (code, [])
    list(map(os.close, handles))
