"""A study from somebody else does nothing to this machine unasked."""

import pytest

import kwokfast
from kwokfast.study.design.study import parse_study
from kwokfast.study.runner import check_consent
from tests.support.components import webhook
from tests.support.studies import study, write
from tests.support.world import cli

KWOK = {"apiVersion": "config.kwok.x-k8s.io/v1alpha1", "kind": "KwokConfiguration"}
APPLIES = {
    "apiVersion": "kwok.x-k8s.io/v1alpha1",
    "kind": "Stage",
    "metadata": {"name": "maker"},
    "spec": {"resourceRef": {"apiGroup": "v1", "kind": "Pod"}, "selector": {}, "steps": [{"apply": {"template": "kind: Any"}}]},
}  # fmt: skip
OPENS = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "a"}, "subjects": [{"name": "system:anonymous"}]}  # fmt: skip


def flags(program, *own):
    return {"controlPlane": {"flags": {program: list(own)}}}


def manifest(name):
    return {"workloads": [{"name": "more", "manifest": name}]}


HARMFUL = {
    "--write-config-to=x": flags("kube-scheduler", "--write-config-to=x"),
    "--audit-webhook-config-file": flags("kube-apiserver", "--v", "2", "--audit-webhook-config-file", "x"),
    "--bind-address": flags("kube-apiserver", "--bind-address=0.0.0.0"),
    "--kubeconfig": flags("kube-controller-manager", "--kubeconfig=x"),
    "-data-dir": flags("etcd", "-data-dir=x"),
    "setting report": {"settings": {"report": "notes.txt"}},
    "setting server-address": {"settings": {"server-address": "127.0.0.1:9"}},
    "setting allow-exec": {"settings": {"node-port": 9, "authentication-token-webhook": True, "allow-exec": ["*"]}},
    "node-port": {"settings": {"config": ["kwok.yaml"], "node-port": 0}},
    "Stage maker": {"settings": {"config": ["stage.yaml"]}},
    "scheduler's extenders": {"controlPlane": {"schedulerConfig": {"extenders": [{"urlPrefix": "http://127.0.0.1:9"}]}}},
    "MutatingWebhookConfiguration": manifest("hook.yaml"),
    "ClusterRoleBinding": manifest("open.yaml"),
    "hook.yaml": {"components": [{"name": "objects", "apply": "hook.yaml"}]},
    "command touch x": {"components": [{"name": "c", "command": ["touch", "x"]}]},
}  # fmt: skip


@pytest.mark.parametrize("where", ["variants", "options"])
@pytest.mark.parametrize("named", HARMFUL)
def test_it_is_named_and_needs_consent(tmp_path, named, where):
    files = {"kwok": KWOK | {"options": {"nodePort": 9}}, "stage": APPLIES, "hook": webhook(), "open": OPENS}  # fmt: skip
    for name, document in files.items():
        write(tmp_path, f"{name}.yaml", document)
    layers = {"baseline": {}} if where == "variants" else {}
    goal = {"goal": {"meet": "w.p90 < 1m", "minimise": "nodes"}} if where == "options" else {}
    parsed = parse_study(study(**{where: layers | {"other": HARMFUL[named]}}, **goal), tmp_path, "s", "s")  # fmt: skip
    with pytest.raises(kwokfast.ConfigError, match=f"(?s)give CONSENT:.*{named}"):
        check_consent(parsed, "CONSENT")
    check_consent(parsed, "")


def test_what_only_changes_the_simulation_needs_none(tmp_path):
    given = {"kube-apiserver": ["--feature-gates", "A=true"], "kube-controller-manager": ["--kube-api-qps=5", "--concurrent-job-syncs=9"]}  # fmt: skip
    plane = {"flags": given, "schedulerConfig": {"percentageOfNodesToScore": 100}}
    settings = {"profile": "realistic", "image-peers": "swarm", "job-run-time": "1m"}
    check_consent(parse_study(study(controlPlane=plane, settings=settings, workloads=[{"name": "w", "pods": 1, "image": "busybox"}]), tmp_path, "s", "s"), "CONSENT")  # fmt: skip


def test_the_command_exits_before_anything_starts(tmp_path):
    (precious := tmp_path / "precious.txt").write_text("mine")
    file = write(tmp_path, "s.yaml", study(**flags("kube-scheduler", f"--write-config-to={precious}")))  # fmt: skip
    assert cli("study", file, cwd=tmp_path).returncode == 2
    assert precious.read_text() == "mine" and not (tmp_path / "s-results").exists()
