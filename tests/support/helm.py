"""Real helm, from conda-forge. Run as a module, this prints the plain manifests."""

import subprocess
from pathlib import Path

from kwokfast.cluster.runtime.binaries import installed_directory

DEPLOY = Path(__file__).parents[2] / "deploy"


def helm_directory():
    return installed_directory(["helm"], "helm-4.2", ["kubernetes-helm 4.2.*"])


def helm(*arguments):
    binary = helm_directory() / "helm"
    result = subprocess.run(
        [binary, *map(str, arguments)], capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def plain_manifests():
    return helm(
        "template", "kwokfast", DEPLOY / "chart", "--namespace=kwokfast", "--kube-version=1.34.0"
    )


if __name__ == "__main__":
    print(plain_manifests(), end="")
