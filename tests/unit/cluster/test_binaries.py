"""Which programs a cluster gets, and their installation from a release on loopback."""

import functools
import hashlib
import http.server
import io
import tarfile
import threading

import pytest
from rattler.exceptions import SolverError

from kwokfast.cluster.runtime import binaries, releases
from kwokfast.cluster.runtime.binaries import find_binaries, version_text
from kwokfast.errors import ConfigError, StartupError

NAMES = ["kube-apiserver", "kube-scheduler", "kube-controller-manager", "etcd"]


def program(version):
    return f"#!/bin/sh\necho '{version}'\n".encode()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """It has the release 1.36.2, which conda-forge lacks."""
    root = tmp_path / "site"
    put(root / "stable-1.36.txt", b"v1.36.2\n")
    for name in (*NAMES[:3], "kubectl"):
        put(path := root / "v1.36.2/bin/linux/arm64" / name, text := program("Kubernetes v1.36.2"))
        put(path.with_suffix(".sha256"), hashlib.sha256(text).hexdigest().encode())
    (archive := root / "v3.6.14/etcd-v3.6.14-linux-arm64.tar.gz").parent.mkdir()
    with tarfile.open(archive, "w:gz") as members:
        member = tarfile.TarInfo("etcd-v3.6.14-linux-arm64/etcd")
        member.size = len(text := program("etcd Version: 3.6.14"))
        members.addfile(member, io.BytesIO(text))
    sums = f"00  other.zip\n{hashlib.sha256(archive.read_bytes()).hexdigest()}  {archive.name}\n"
    put(archive.with_name("SHA256SUMS"), sums.encode())

    def lacking(*_):
        raise SolverError("no candidates")

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        for name in ("KUBERNETES_RELEASES", "ETCD_RELEASES"):
            monkeypatch.setattr(releases, name, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(binaries, "_install", lacking)
        monkeypatch.setattr(releases.platform, "machine", lambda: "aarch64")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
        yield root
        server.shutdown()


@pytest.mark.parametrize("version", ["1.36", "1.36.2"])
def test_a_version_comes_from_its_release_with_a_fitting_etcd(site, version):
    found = find_binaries(NAMES, version)
    assert list(map(version_text, found.values())) == ["1.36.2"] * 3 + ["3.6.14"]


@pytest.mark.parametrize("file", ["**/kube-scheduler", "*/etcd-*"])
def test_a_damaged_download_is_refused_and_fetched_again_next_time(site, file):
    whole = (path := next(site.glob(file))).read_bytes()
    path.write_bytes(whole[:-3])
    with pytest.raises(StartupError, match=f"{path.name} does not have the checksum"):
        find_binaries(NAMES, "1.36")
    path.write_bytes(whole)
    assert version_text(find_binaries(NAMES, "1.36")["etcd"]) == "3.6.14"


def test_a_version_that_was_never_released_is_named(site):
    with pytest.raises(StartupError, match=r"stable-1\.99\.txt: HTTP Error 404"):
        find_binaries(NAMES, "1.99")


def test_an_api_server_that_is_there_alone_gets_programs_of_its_own_version(site, tmp_path):
    put(tmp_path / "bin/kube-apiserver", program("Kubernetes v1.36.0"))
    assert version_text(find_binaries(NAMES)["kube-scheduler"]) == "1.36.2"


@pytest.mark.parametrize(
    ("version", "fits"), [("1.34.0", False), ("1.35.1", True), ("1.37.0", False), ("0.0.0", True)]
)
def test_a_scheduler_may_trail_by_one_version_and_never_lead(site, tmp_path, version, fits):
    own = {"kube-scheduler": put(tmp_path / "mine", program(f"Kubernetes v{version}"))}
    if fits:
        assert find_binaries(NAMES, "1.36", own).items() >= own.items()
    else:
        with pytest.raises(ConfigError, match="may trail the API server by one minor version"):
            find_binaries(NAMES, "1.36", own)
