"""Reads credentials with kubernetes-asyncio. Nothing else touches that library."""

import base64
import functools
import importlib
import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from kwokfast.kube.auth import oidc
from kwokfast.kube.auth.kubeconfig import KubeContext
from kwokfast.kube.auth.secrets import CredentialError, Secrets, read_secret_file

_PACKAGE = "kubernetes_asyncio"
_WITHHELD = ("exec", "tokenFile", "-data", "-certificate", "-key", "-authority")
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


async def kubeconfig_secrets(target: KubeContext) -> Secrets:
    """Read certificates, and the static token, password or auth provider."""
    ca = _pem(target.cluster, "certificate-authority")
    certificate, key = _pem(target.user, "client-certificate"), _pem(target.user, "client-key")
    if oidc.uses_oidc(target.user):
        token, lifetime = await oidc.id_token(target)
        return Secrets(f"Bearer {token}", ca, certificate, key, lifetime)
    if not target.user.keys() & {"auth-provider", "username"}:
        # The library would only copy the token, and its loader takes 9 MiB.
        token = target.user.get("token", "")
        return Secrets(f"Bearer {token}" if token else "", ca, certificate, key)
    # Token files and exec plugins are ours to run, as the library never reads them again.
    # Inline certificates are ours to decode, as it would leave them in temporary files.
    cluster, user = (
        {key: value for key, value in fields.items() if not key.endswith(_WITHHELD)}
        for fields in (target.cluster, target.user)
    )
    config = {
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
    }
    loaded = _blank_configuration()
    try:
        await _config("kube_config").KubeConfigLoader(config).load_and_set(loaded)
    except Exception as error:
        # The library's messages can quote the whole user entry.
        raise CredentialError(
            f"cannot load the user's credentials ({type(error).__name__}); check its auth-provider"
        ) from None
    return Secrets(loaded.api_key.get("BearerToken", ""), ca, certificate, key)


def in_cluster_secrets(environ: Mapping[str, str]) -> tuple[str, Secrets]:
    """Return the server's URL, and the service account's current token and CA."""
    loaded = _blank_configuration()
    token, ca = SERVICE_ACCOUNT / "token", SERVICE_ACCOUNT / "ca.crt"
    library = _config("incluster_config")
    try:
        loader = library.InClusterConfigLoader(str(token), str(ca), False, environ)
        loader.load_and_set(loaded)
    except (library.ConfigException, OSError) as error:
        raise CredentialError(f"{error} Mount the pod's service account token") from None
    return loaded.host, Secrets(loaded.api_key["BearerToken"].strip(), read_secret_file(ca, "CA"))


def _pem(fields: dict[str, Any], name: str) -> bytes:
    if f"{name}-data" not in fields:
        return read_secret_file(Path(fields[name]), name) if name in fields else b""
    try:
        return base64.b64decode("".join(fields[f"{name}-data"].split()), validate=True)
    except ValueError:
        raise CredentialError(f"{name}-data: not base64") from None


def _blank_configuration() -> Any:
    return SimpleNamespace(api_key={})


@functools.cache
def _config(module: str) -> Any:
    """Import one module of the library's `config` package, without the 50 MiB of all the rest.

    Empty parents stand in during the import and are then removed, so that a program which uses
    the library itself still gets all of it.
    """
    if _PACKAGE in sys.modules:
        return importlib.import_module(f"{_PACKAGE}.config.{module}")
    try:
        for parent in (_PACKAGE, f"{_PACKAGE}.config"):
            if (spec := importlib.util.find_spec(parent)) is None:
                raise CredentialError("kubernetes-asyncio is not installed; reinstall kwokfast")
            sys.modules[parent] = importlib.util.module_from_spec(spec)
        client = sys.modules[f"{_PACKAGE}.client"] = ModuleType("client")
        vars(client).update(ApiClient=object, Configuration=SimpleNamespace)
        return importlib.import_module(f"{_PACKAGE}.config.{module}")
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
            del sys.modules[name]
