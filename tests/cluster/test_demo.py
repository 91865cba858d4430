import re

import pytest

from tests.support.api import Api
from tests.support.waiting import eventually
from tests.support.world import cli, condition


@pytest.mark.slow
@pytest.mark.long
def test_the_demo_shows_what_locality_buys_and_keeps_a_living_cluster(tmp_path):
    env = {"XDG_STATE_HOME": str(tmp_path)}
    try:
        result = cli("demo", "--keep", env=env, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        without, with_lists = map(
            float, re.findall(r"([\d.]+) ?%", re.search(r"Cache hit.*", result.stdout)[0])
        )
        assert without < 50 and with_lists > 65
        api = Api(tmp_path / "kwokfast/clusters/demo/kubeconfig")
        eventually(
            lambda: (
                "ml/model-0:v1"
                in str([it["status"].get("images") for it in api.get("/api/v1/nodes")["items"]])
            )
        )
        pod = {
            "metadata": {"name": "p"},
            "spec": {"containers": [{"name": "c", "image": "r.io/x"}]},
        }
        api.create("/api/v1/namespaces/default/pods", pod)
        eventually(
            lambda: (
                condition(api.get("/api/v1/namespaces/default/pods/p"), "Ready")["status"] == "True"
            )
        )
    finally:
        assert cli("cluster", "down", "--name=demo", env=env).returncode == 0
    assert list((tmp_path / "kwokfast/clusters").iterdir()) == []
