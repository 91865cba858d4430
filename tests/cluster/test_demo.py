import re

import pytest

from tests.support.api import Api
from tests.support.waiting import eventually
from tests.support.world import cli, condition


@pytest.mark.slow
def test_the_demo_shows_what_locality_buys_and_keeps_a_living_cluster(tmp_path):
    env = {"XDG_STATE_HOME": str(tmp_path)}
    try:
        result = cli("demo", "--keep", env=env, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        assert re.search(r"GiB  registry.example/ml/model-\d@sha256:", result.stdout)
        off, on, small = (int(hits) / 150 for hits in re.findall(r"(\d+)/150", result.stdout)[:3])
        assert off < 0.7 and small < 0.75 and on > 0.85
        assert re.search(r"scoring off +scoring on", result.stdout)
        assert float(re.search(r"Bytes pulled .* ([\d.]+)\n", result.stdout)[1]) < 0.7
        api = Api(tmp_path / "kwokfast/clusters/demo/kubeconfig")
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
