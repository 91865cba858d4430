import contextlib
import os
import signal
from pathlib import Path

import pytest
import yaml

pytest.register_assert_rewrite("tests.support", "tests.sim")

import kwokfast  # noqa: E402
from tests.support.api import Api, ApiError  # noqa: E402
from tests.support.waiting import eventually  # noqa: E402
from tests.support.world import World  # noqa: E402


def pytest_configure():
    """Under `nohup` or `&` these are ignored, and so they would be in the programs that we signal.

    A handler that does nothing ignores them here alone, since a new program does not inherit it.
    """
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def fault_file(tmp_path_factory):
    """Every kwokfast that the tests start, in this process or another, notes its faults here."""
    path = tmp_path_factory.mktemp("faults") / "tracebacks"
    os.environ["KWOKFAST_FAULT_FILE"] = str(path)
    return path


@pytest.fixture(autouse=True)
def take_faults(fault_file):
    """Fail a test during which kwokfast met an internal error, unless the test has taken it."""

    def take():
        text = fault_file.read_text() if fault_file.exists() else ""
        fault_file.unlink(missing_ok=True)
        return text

    yield take
    if faults := take():
        pytest.fail(f"kwokfast met an internal error:\n{faults}", pytrace=False)


@pytest.fixture(scope="session")
def bare_api(fault_file):
    """A real etcd and API server, with nobody else writing."""
    flags = {"kube-apiserver": ["--feature-gates=ImageVolume=true,ContainerRestartRules=true"]}
    with kwokfast.Cluster(scheduler=False, controller_manager=False, flags=flags) as cluster:
        yield Api(cluster.kubeconfig)


@pytest.fixture(scope="module")
def full_api(fault_file):
    """The whole control plane, quick to notice a silent node."""
    manager = [
        "--node-monitor-period=1s",
        "--node-monitor-grace-period=8s",
        "--node-eviction-rate=100",
    ]
    with kwokfast.Cluster(flags={"kube-controller-manager": manager}) as cluster:
        yield Api(cluster.kubeconfig)


@pytest.fixture
def world(bare_api, tmp_path):
    made = World(bare_api, tmp_path)
    yield made
    made.close()


@pytest.fixture
def full_world(full_api, tmp_path):
    made = World(full_api, tmp_path)
    yield made
    made.close()


@pytest.fixture(scope="session")
def corpus():
    """Real files from other projects, which are not ours to ship."""
    path = Path(__file__).parents[2] / "shared" / "corpus"
    if not path.is_dir():
        pytest.skip("no corpus of third-party files lies beside the checkout")
    return path


@pytest.fixture(params=["made up", "real"])
def node_lists(request):
    """Files with a `status.images` in the style of each of three container runtimes."""
    is_real = request.param == "real"
    folder = request.getfixturevalue("corpus") if is_real else Path(__file__).parent / "fixtures"
    files = sorted((folder / "node-images").iterdir())
    assert len(files) >= 3
    return files


@pytest.fixture
def stage_crd(world):
    """Call it to install the CRD, which goes again with its Stages when the test ends."""
    stages = "/apis/kwok.x-k8s.io/v1alpha1/stages"

    def install():
        with contextlib.suppress(ApiError):
            world.api.create(
                "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
                yaml.safe_load((Path(__file__).parents[1] / "examples/stage-crd.yaml").read_text()),
            )
        eventually(lambda: world.api.find(stages))

    yield install
    world.api.delete("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/stages.kwok.x-k8s.io")
    eventually(lambda: world.api.find(stages) is None)
