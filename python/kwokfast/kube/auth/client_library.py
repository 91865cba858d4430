"""Reads credentials with kubernetes-asyncio. Nothing else touches that library.

It takes 50 MiB, so it is imported only where a login needs it.
"""

import base64
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kwokfast.kube.auth import oidc
from kwokfast.kube.auth.kubeconfig import KubeContext
from kwokfast.kube.auth.secrets import CredentialError, Secrets, read_secret_file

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
        # The library would only copy the token.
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
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config.kube_config import KubeConfigLoader

    # The library logs exceptions whose text can quote a kubeconfig's secrets.
    logging.getLogger("kubernetes_asyncio").setLevel(logging.CRITICAL + 1)
    loaded = Configuration()
    try:
        await KubeConfigLoader(config).load_and_set(loaded)
    except Exception as error:
        # The library's messages can quote the whole user entry.
        raise CredentialError(
            f"cannot load the user's credentials ({type(error).__name__}); check its auth-provider"
        ) from None
    return Secrets(loaded.api_key.get("BearerToken", ""), ca, certificate, key)


def in_cluster_secrets(environ: Mapping[str, str]) -> tuple[str, Secrets]:
    """Return the server's URL, and the service account's current token and CA."""
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import ConfigException
    from kubernetes_asyncio.config.incluster_config import InClusterConfigLoader

    loaded = Configuration()
    token, ca = SERVICE_ACCOUNT / "token", SERVICE_ACCOUNT / "ca.crt"
    try:
        loader = InClusterConfigLoader(str(token), str(ca), False, dict(environ))
        loader.load_and_set(loaded)
    except (ConfigException, OSError) as error:
        raise CredentialError(f"{error} Mount the pod's service account token") from None
    authorization = loaded.api_key["BearerToken"].strip()
    return str(loaded.host), Secrets(authorization, read_secret_file(ca, "CA"))


def _pem(fields: dict[str, Any], name: str) -> bytes:
    if f"{name}-data" not in fields:
        return read_secret_file(Path(fields[name]), name) if name in fields else b""
    try:
        return base64.b64decode("".join(fields[f"{name}-data"].split()), validate=True)
    except ValueError:
        raise CredentialError(f"{name}-data: not base64") from None
