import pytest

from kwokfast.embedded.components import provisions_volumes, serves_metrics
from kwokfast.populate.templates import node_template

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
    assert (serves_metrics([flag]), provisions_volumes([flag])) == (metrics, volumes)


@pytest.mark.parametrize(("given", "copied"), [("/nodes/live", None), ("/$(NAME)", "/g-1")])
def test_a_copy_of_a_node_does_not_report_the_originals_usage(given, copied):
    template = node_template({"metadata": {"annotations": {PATH: given}}}, {}, {})
    assert template.render("g", 1)["metadata"]["annotations"].get(PATH) == copied
