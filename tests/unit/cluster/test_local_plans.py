import pytest

from kwokfast.cluster import machine
from kwokfast.cluster.kubelet_traits import traits_of
from kwokfast.cluster.populate.templates import node_template
from kwokfast.cluster.runtime import go_memory
from kwokfast.cluster.runtime.flag_paths import with_absolute_paths
from kwokfast.config.settings import Settings
from kwokfast.kubelet.rules.node.status import NodeRules

PATH = "metrics.k8s.io/resource-metrics-path"


@pytest.mark.parametrize(
    ("flag", "metrics", "volumes"),
    [
        ("--metrics-api", True, True),
        ("--metrics-api=false", False, True),
        ("--provision-volumes=0", True, False),
        ("--node-port=0", False, True),
        ("--images-only", False, False),
        ("--images-only=false", True, True),
    ],
)
def test_the_embedded_kubelets_extras_give_way_to_the_users_flags(flag, metrics, volumes):
    traits = traits_of([flag], {})
    assert (traits.serves_metrics, traits.provisions_volumes) == (metrics, volumes)


@pytest.mark.parametrize(("given", "copied"), [("/nodes/live", None), ("/$(NAME)", "/g-1")])
def test_a_copy_of_a_node_does_not_report_the_originals_usage(given, copied):
    template = node_template({"metadata": {"annotations": {PATH: given}}}, {}, {})
    assert template.render("g", 1)["metadata"]["annotations"].get(PATH) == copied


@pytest.mark.parametrize(("given", "disk"), [({}, None), ({"ephemeral-storage": "1Ti"}, 1 << 40)])
def test_only_storage_that_the_user_gave_sizes_the_image_disk(given, disk):
    node = node_template({}, {}, given).render("group", 0)
    assert node["status"]["allocatable"]["ephemeral-storage"] == "1Ti"
    assert NodeRules(Settings()).facts(node, 0).disk == disk


def test_gos_collector_is_tuned_within_a_containers_limit_unless_the_user_has_tuned_it(
    tmp_path, monkeypatch
):
    for name, text in (("v2", "max\n"), ("v1", f"{1 << 30}\n")):
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_LIMITS", [tmp_path / name for name in ("v2", "v1", "absent")])
    assert go_memory.go_settings(0.25, {}) == {"GOGC": "400", "GOMEMLIMIT": "256MiB"}
    assert go_memory.go_settings(0.25, {"GOGC": "100"}) == {}


def test_only_paths_in_flags_are_made_absolute():
    same = ["--runtime-config=api/all=true", "--audit-log-path=-", "--v", "4", "--cert-dir=/etc"]
    given = ["--token-auth-file", "t.csv", "--log-outputs=stderr,a.log", "--etcd-cafile=ca", *same]
    assert list(with_absolute_paths(given, "/me")) == [
        "--token-auth-file", "/me/t.csv", "--log-outputs=stderr,/me/a.log", "--etcd-cafile=/me/ca", *same
    ]  # fmt: skip
