"""Flags, variables and kubeconfigs: what wins, and what a mistake looks like."""

import asyncio
import json
import subprocess
import sys

import pytest

from kwokfast.config.load import load_config
from kwokfast.config.selectors import Requirement, Selection
from kwokfast.kube.auth.credentials import find_credentials
from kwokfast.kube.endpoint import Endpoint
from tests.support.world import cli

SECRET = "s3cr3t-value"


def kubeconfig(path, name="a", current=True, cluster=None, user=None):
    path.parent.mkdir(exist_ok=True)
    config = {
        "current-context": name if current else "",
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [
            {"name": name, "cluster": {"server": "https://127.0.0.1:1"} | (cluster or {})}
        ],
        "users": [{"name": name, "user": {"token": SECRET} if user is None else user}],
    }
    path.write_text(json.dumps(config))
    return str(path)


def assert_refused(result, message):
    assert result.returncode == 2
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert SECRET not in result.stderr + result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--image-only", "--images-only"),
        ("--images-only=maybe", "--images-only: 'maybe' is neither true nor false"),
        ("--node-status-max-images=-2", "--node-status-max-images"),
        ("--node-status-update-frequency=5", "not a duration"),
        ("--image-names=docker", "containerd, as-written"),
        (
            "--manage-nodes-with-label-selector=a=(",
            "--manage-nodes-with-label-selector: cannot read",
        ),
        (
            "--manage-all-nodes --manage-single-node=n",
            "--manage-all-nodes and --manage-single-node conflict",
        ),
        ("--kube-api-qps=nan", "--kube-api-qps"),
        ("--server-address=8080", "HOST:PORT"),
        ("--shard-index=2 --shard-count=2", "shards count from 0"),
        ("--cidr=10.0.0.0/33", "--cidr"),
        ("--cluster-dns=10.0.0.1,dns.example", "--cluster-dns: 'dns.example' is not an IP"),
        ("--cluster-domain=-bad.local", "--cluster-domain"),
        ("--usage-fraction=50%", "--usage-fraction"),
        ("--tls-cert-file=a", "--tls-private-key-file go together"),
        ("--metrics-api", "needs a --node-port"),
        ("--admit-pods --images-only", "--admit-pods needs the built-in kubelet"),
        ("--admit-pods --enable-crds=Stage", "--admit-pods needs the built-in kubelet"),
        ("--pod-start-delay=5s-2s", "runs backwards"),
        ("--image-catalog=/nonexistent", "/nonexistent: cannot read the file"),
        ("--kubeconfig=/nonexistent", "/nonexistent: cannot read the file"),
        (f"--master=ftp://user:{SECRET}@127.0.0.1", "--master: the server is not an address"),
        ("", "no cluster is configured"),
        ("clustr", "did you mean 'cluster'"),
        ("scale nodes 1 --label=oops", "KEY=VALUE"),
        ("cluster up --flag=kube-shceduler=--v=2", "did you mean 'kube-scheduler'"),
    ],
)
def test_bad_usage_exits_2_with_one_message(tmp_path, arguments, message):
    env = {"HOME": str(tmp_path), "KUBERNETES_SERVICE_HOST": ""}
    assert_refused(cli(*arguments.split(), env=env), message)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"current": False}, "choose one with --context"),
        ({"cluster": {"server": ""}}, "the server is not an address"),
        (
            {"cluster": {"certificate-authority-data": SECRET}},
            "certificate-authority-data: not base64",
        ),
        ({"cluster": {"certificate-authority-data": "AAAA"}}, "not a PEM certificate"),
        ({"cluster": {"proxy-url": f"gopher://u:{SECRET}@127.0.0.1"}}, "the proxy is not"),
        (
            {"user": {"client-certificate": "gone.crt", "token": SECRET}},
            "client-certificate: cannot read",
        ),
        ({"user": {"client-key-data": "AAAA"}}, "not a matching, unencrypted PEM pair"),
        ({"user": {"token": f"{SECRET}\r\nX: y"}}, "line break"),
        ({"user": {"token": [SECRET]}}, "token: expected a string"),
        (
            {"user": {"auth-provider": {"name": "oidc", "config": {"id-token": SECRET}}}},
            "auth-provider",
        ),
        (
            {"user": {"exec": {"apiVersion": "v1", "command": "no-such-plugin"}}},
            "cannot run the exec plugin",
        ),
        (
            {"user": {"exec": {"apiVersion": "v1", "command": "echo", "args": [SECRET]}}},
            "no valid ExecCredential",
        ),
        (
            {"user": {"exec": {"apiVersion": "v1", "command": "ls", "args": [SECRET]}}},
            "'ls' exited",
        ),
    ],
)
def test_a_bad_kubeconfig_exits_2_and_keeps_its_secrets(tmp_path, changes, message):
    assert_refused(cli("--kubeconfig", kubeconfig(tmp_path / "config", **changes)), message)


@pytest.mark.parametrize(
    "text", [f"users:\n- token: {SECRET}: [", f"users: *{SECRET}", f"token: !{SECRET} x"]
)
def test_a_kubeconfig_that_is_not_yaml_is_not_quoted(tmp_path, text):
    (tmp_path / "config").write_text(text)
    assert_refused(cli("--kubeconfig", tmp_path / "config"), "not valid JSON or YAML")


def test_a_flag_beats_its_variable():
    environ = {"KWOKFAST_NODE_STATUS_MAX_IMAGES": "7", "KWOKFAST_IMAGES_ONLY": "true"}
    settings = load_config({"images_only": ["false"]}, environ).settings
    assert (settings.node_status_max_images, settings.images_only) == (7, False)


def test_empty_and_false_choices_of_nodes_count_as_unset():
    given = {
        "manage_all_nodes": ["false"],
        "manage_single_node": [""],
        "manage_nodes_with_label_selector": [""],
    }
    default = Selection(annotations=(Requirement("kwok.x-k8s.io/node", "in", ("fake",)),))
    assert load_config(given, {}).settings.selection == default


def test_in_a_kubeconfig_list_the_first_file_wins_and_paths_follow_their_own_file(tmp_path):
    first = tmp_path / "first"
    first.write_text(
        json.dumps(
            {
                "current-context": "b",
                "clusters": [{"name": "b", "cluster": {"server": "https://127.0.0.1:2"}}],
            }
        )
    )
    second = kubeconfig(tmp_path / "elsewhere" / "second", "b", user={"tokenFile": "token"})
    (tmp_path / "elsewhere" / "token").write_text("from-file\n")
    environ = {
        "KUBECONFIG": f"{tmp_path}/missing:{first}::{second}:{kubeconfig(tmp_path / 'third')}"
    }
    found = asyncio.run(find_credentials("", "", "", environ))
    assert (found.endpoint.port, found.headers) == (2, "Authorization: Bearer from-file\r\n")
    chosen = asyncio.run(find_credentials("", "a", "https://127.0.0.1:3/base/", environ))
    assert (str(chosen.endpoint), SECRET in chosen.headers) == ("https://127.0.0.1:3/base", True)


def test_no_secret_is_sent_in_the_clear_beyond_loopback(tmp_path):
    path = kubeconfig(tmp_path / "config", cluster={"server": "http://cluster.invalid"})
    assert asyncio.run(find_credentials(path, "", "", {})).headers == ""


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("api.invalid", "", True),
        ("api.invalid", ".invalid", False),
        ("api.invalid", "pi.invalid", True),
        ("192.0.2.1", "192.0.2.0/24", False),
        ("127.0.0.1", "", False),
    ],
)
def test_proxy_variables_work_as_in_go(host, no_proxy, proxied):
    environ = {"HTTPS_PROXY": "127.0.0.1:3128", "no_proxy": no_proxy}
    assert (Endpoint.parse(f"https://{host}", "", "", environ).proxy is not None) == proxied


def test_the_client_library_is_loaded_only_by_a_login_that_needs_it():
    code = """
import asyncio, sys
from kwokfast.kube.auth.client_library import kubeconfig_secrets
from kwokfast.kube.auth.kubeconfig import KubeContext
for user in ({"token": "t"}, {"username": "a", "password": "b"}):
    context = KubeContext("", {"server": "https://127.0.0.1"}, user)
    print(asyncio.run(kubeconfig_secrets(context)).authorization.split()[-1])
    print("kubernetes_asyncio" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == ["t", "False", "YTpi", "True"]


@pytest.mark.parametrize(
    "arguments",
    [
        "--manage-all-nodes --master=https://127.0.0.1:1 --kubeconfig",
        "--manage-all-nodes --config",
        "--manage-all-nodes --report",
        "--manage-all-nodes --pod-manifest-path",
        "cluster status --dir",
        "cluster up --dir",
        "catalog resolve -f",
    ],
)
def test_a_path_that_cannot_be_looked_at_is_named_with_the_cause(arguments, tmp_path):
    path = tmp_path / ("x" * 300)  # unlike a closed folder, this stops root as well
    refused = cli(*arguments.split(), path, env={"HOME": str(tmp_path)})
    assert_refused(refused, f"{path}: File name too long")
