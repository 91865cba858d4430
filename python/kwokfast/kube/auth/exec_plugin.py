"""Runs a kubeconfig's exec plugin. The client library's runner has no timeout and can deadlock."""

import asyncio
import base64
import contextlib
import dataclasses
import math
import os
import time
from datetime import datetime
from typing import Any

import msgspec
import orjson

from kwokfast.config.files.schema import Excerpt, convert
from kwokfast.kube.auth.secrets import CredentialError, Secrets

TIMEOUT_SECONDS = 30.0


class _PluginVariable(Excerpt, frozen=True):
    name: str
    value: str = ""


class _Config(Excerpt, frozen=True):
    command: str
    api_version: str
    args: list[str] = []
    env: list[_PluginVariable] = []
    provide_cluster_info: bool = False
    install_hint: str = ""


class _CredentialStatus(Excerpt, frozen=True):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _Credential(Excerpt, frozen=True):
    status: _CredentialStatus


class ExecPlugin:
    def __init__(self, config: object, cluster: dict[str, Any], place: str) -> None:
        self._config = convert(config, _Config, f"{place}: exec")
        self._cluster = cluster

    async def fill(self, secrets: Secrets) -> Secrets:
        """Return `secrets` with the plugin's token or certificate, good until near its expiry."""
        name = f"the exec plugin {self._config.command!r}"
        try:
            status = msgspec.json.decode(await self._run(name, secrets.ca), type=_Credential).status
        except msgspec.DecodeError:
            raise CredentialError(f"{name} printed no valid ExecCredential") from None
        if not status.token and not (status.client_certificate_data and status.client_key_data):
            raise CredentialError(f"{name} gave neither a token nor a certificate with its key")
        expiry = status.expiration_timestamp
        left = expiry.timestamp() - time.time() if expiry else math.inf
        return dataclasses.replace(
            secrets,
            authorization=f"Bearer {status.token}" if status.token else "",
            certificate=(status.client_certificate_data or "").encode() or secrets.certificate,
            key=(status.client_key_data or "").encode() or secrets.key,
            lifetime=max(0.8 * left, left - 60, 1.0),
        )

    async def _run(self, name: str, ca: bytes) -> bytes:
        config = self._config
        environment = os.environ | {variable.name: variable.value for variable in config.env}
        environment["KUBERNETES_EXEC_INFO"] = self._exec_info(ca)
        try:
            # Its stderr stays out of our log, because a plugin may print secrets there.
            process = await asyncio.create_subprocess_exec(
                config.command,
                *config.args,
                env=environment,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,
            )
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else "a bad argument"
            raise CredentialError(f"cannot run {name}: {reason}. {config.install_hint}") from None
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                output, _ = await process.communicate()
        except TimeoutError:
            raise CredentialError(f"{name} gave no answer in {TIMEOUT_SECONDS:g} s") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
        if process.returncode:
            raise CredentialError(f"{name} exited {process.returncode}; run it by hand to see why")
        return output

    def _exec_info(self, ca: bytes) -> str:
        spec: dict[str, Any] = {"interactive": False}
        if self._config.provide_cluster_info:
            shared = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
            spec["cluster"] = {
                name: self._cluster[name] for name in shared if name in self._cluster
            }
            spec["cluster"]["certificate-authority-data"] = base64.b64encode(ca).decode()
            for extension in self._cluster.get("extensions") or ():
                if extension.get("name") == "client.authentication.k8s.io/exec":
                    spec["cluster"]["config"] = extension.get("extension")
        info = {"apiVersion": self._config.api_version, "kind": "ExecCredential", "spec": spec}
        return orjson.dumps(info).decode()
