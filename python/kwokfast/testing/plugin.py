"""The options, the marker and the fixtures."""

import contextlib
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from kwokfast.testing.host import Host
    from kwokfast.testing.objects import SharedObjects
    from kwokfast.testing.sandbox import Sandbox

_HOST = pytest.StashKey["Host"]()
_ADDRESS = "kwokfast_host"


def pytest_addoption(parser: pytest.Parser) -> None:
    about = "kwokfast's profile: instant (the default) or realistic"
    parser.getgroup("kwokfast").addoption(
        "--kwokfast-profile", choices=("instant", "realistic"), help=about
    )
    parser.addini("kwokfast_profile", about, default="instant")
    parser.addini("kwokfast_flags", "more flags for kwokfast", type="linelist")
    about = "a file of your own programs, which run in kwokfast's cluster"
    parser.getgroup("kwokfast").addoption("--kwokfast-components", metavar="FILE", help=about)
    parser.addini("kwokfast_components", about)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "kwokfast(nodes=1, ...): the nodes that `fake_kube` has")


def pytest_unconfigure(config: pytest.Config) -> None:
    if host := config.stash.get(_HOST, None):
        host.close()


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Under xdist the cluster belongs to the first process, which outlives every worker."""
    node.workerinput[_ADDRESS] = _host(node.config).listen()


@pytest.fixture(scope="session")
def kwokfast_kubeconfig(pytestconfig: pytest.Config) -> Path:
    """The kubeconfig of this run's one cluster, which starts when a test first needs it."""
    from kwokfast.testing.host import ask

    address = getattr(pytestconfig, "workerinput", {}).get(_ADDRESS)
    kubeconfig, problem = ask(address) if address else _host(pytestconfig).answer()
    if problem:
        pytest.fail(f"kwokfast's cluster did not start: {problem}", pytrace=False)
    return Path(kubeconfig)


@pytest.fixture(scope="session")
def kwokfast_cluster(kwokfast_kubeconfig: Path) -> Iterator["SharedObjects"]:
    """Makes objects that all tests share, such as CRDs. They stay until the run ends."""
    from kwokfast.testing.objects import SharedObjects

    with contextlib.closing(SharedObjects(kwokfast_kubeconfig, "default")) as objects:
        yield objects


@pytest.fixture(autouse=True)
def _kwokfast_clock(request: pytest.FixtureRequest) -> Iterator[None]:
    """Keeps other workers from moving time on under a test that uses the cluster."""
    if "kwokfast_kubeconfig" not in request.fixturenames:
        yield
        return
    from kwokfast.cluster.control import clock_held
    from kwokfast.cluster.store.directory import ClusterDirectory

    with clock_held(
        ClusterDirectory(request.getfixturevalue("kwokfast_kubeconfig").parent).control
    ):
        yield


@pytest.fixture
def fake_kube(
    request: pytest.FixtureRequest,
    kwokfast_kubeconfig: Path,
    tmp_path_factory: pytest.TempPathFactory,
) -> Iterator["Sandbox"]:
    """A namespace and Ready nodes that are this test's alone, and gone after it."""
    from kwokfast.testing.sandbox import Sandbox

    marker = request.node.get_closest_marker("kwokfast")
    options = dict(marker.kwargs if marker else {})
    with Sandbox(kwokfast_kubeconfig, tmp_path_factory.mktemp("kwokfast")) as sandbox:
        sandbox.add_nodes(options.pop("nodes", 1), **options)
        yield sandbox


def _host(config: pytest.Config) -> "Host":
    from kwokfast.testing.host import Host

    if _HOST not in config.stash:
        profile = config.getoption("kwokfast_profile") or config.getini("kwokfast_profile")
        flags = [flag for line in config.getini("kwokfast_flags") for flag in shlex.split(line)]
        components = config.getini("kwokfast_components")
        if given := config.getoption("kwokfast_components"):
            components = str(config.invocation_params.dir / given)
        config.stash[_HOST] = Host([f"--profile={profile}", *flags], components, config.rootpath)
    return config.stash[_HOST]
