"""A real registry on loopback, with a password."""

import base64
import hashlib
import http.client
import json
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest
import yaml

from kwokfast.cluster.store.pki import write_pki
from tests.support.waiting import eventually
from tests.support.world import cli, fetch, free_port


class Registry:
    password = "s3cr3t:word"
    auth = base64.b64encode(f"me:{password}".encode()).decode()

    def __init__(self, host):
        self.host = host

    def send(self, method, path, body=b"", **headers):
        connection = http.client.HTTPConnection(self.host)
        connection.request(method, path, body, {"Authorization": f"Basic {self.auth}"} | headers)
        response = connection.getresponse()
        response.data = response.read()
        connection.close()
        return response

    def push(self, repository, media_type, content, tag=None):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        if "manifest" in media_type or "index" in media_type:
            response = self.send(
                "PUT",
                f"/v2/{repository}/manifests/{tag or digest}",
                content,
                **{"Content-Type": media_type},
            )
        else:
            upload = urlsplit(
                self.send("POST", f"/v2/{repository}/blobs/uploads/").headers["Location"]
            )
            response = self.send("PUT", f"{upload.path}?{upload.query}&digest={digest}", content)
        assert response.status == 201, response.data
        return {"mediaType": media_type, "digest": digest, "size": len(content)}

    def push_image(self, repository, *layers, tag=None):
        manifest = {
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": self.push(repository, "application/vnd.oci.image.config.v1+json", b"{}"),
            "layers": [
                self.push(repository, "application/vnd.oci.image.layer.v1.tar+gzip", layer)
                for layer in layers
            ],
        }
        return self.push(repository, manifest["mediaType"], json.dumps(manifest).encode(), tag)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    if not (shutil.which("docker-registry") and shutil.which("htpasswd")):
        pytest.skip("needs a real registry: install Debian's docker-registry and apache2-utils")
    folder, host = tmp_path_factory.mktemp("registry"), f"127.0.0.1:{free_port()}"
    subprocess.run(
        ["htpasswd", "-Bbc", folder / "users", "me", Registry.password],
        check=True,
        capture_output=True,
    )
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": host},
        "auth": {"htpasswd": {"realm": "test", "path": str(folder / "users")}},
    }
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    with subprocess.Popen(
        ["docker-registry", "serve", folder / "config.yml"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            eventually(lambda: fetch(f"http://{host}/v2/")[0] == 401)
            made = Registry(host)
            made.app = made.push_image("team/app", b"base" * 250, b"app", tag="v1")
            yield made
        finally:
            process.kill()


@pytest.fixture
def resolve(tmp_path):
    """Runs the command with `config` as Docker's config.json, and checks that it keeps secrets."""

    def run(*arguments, config=None, **env):
        (tmp_path / "config.json").write_text(json.dumps(config or {}))
        env = {"HOME": str(tmp_path), "DOCKER_CONFIG": str(tmp_path)} | env
        result = cli("catalog", "resolve", *arguments, env=env, cwd=tmp_path)
        for secret in ("s3cr3t", Registry.auth, "Traceback"):
            assert secret not in result.stdout + result.stderr
        result.images = (yaml.safe_load(result.stdout) or {}).get("images", [])
        return result

    return run


@pytest.fixture
def pki(tmp_path):
    write_pki(tmp_path / "pki")
    return tmp_path / "pki"
