"""A kubeconfig's current secrets. Tools such as `oc login` renew them by rewriting the file."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path

from kwokfast.errors import ConfigError
from kwokfast.kube.auth import client_library
from kwokfast.kube.auth.exec_plugin import ExecPlugin
from kwokfast.kube.auth.kubeconfig import KubeContext
from kwokfast.kube.auth.secrets import CredentialError, Secrets, read_secret_file
from kwokfast.logs import warn_sparingly


class KubeconfigLogin:
    """`reread` finds the same context again. `server` stays, whatever the file comes to say."""

    def __init__(
        self, target: KubeContext, server: str, reread: Callable[[], KubeContext | None]
    ) -> None:
        self._target, self._server, self._reread = target, server, reread
        self._plugin, self._stamps = self._plugin_of(target), _stamps(target.files)

    async def secrets(self) -> Secrets:
        self._follow_files()
        user = self._target.user
        secrets = await client_library.kubeconfig_secrets(self._served(self._target))
        if "tokenFile" in user:
            token = read_secret_file(Path(user["tokenFile"]), "tokenFile")
            if not (text := token.decode("utf-8-sig", "replace").strip()):
                raise CredentialError(f"tokenFile: {user['tokenFile']} is empty")
            secrets = dataclasses.replace(secrets, authorization=f"Bearer {text}")
        secrets = dataclasses.replace(secrets, authorization=secrets.authorization.strip())
        # As in client-go, a plug-in is for a user who has no other credential.
        if self._plugin and not (secrets.authorization or secrets.certificate):
            return await self._plugin.fill(secrets)
        return secrets

    def _follow_files(self) -> None:
        old = self._target
        if (stamps := _stamps(old.files)) == self._stamps or None in stamps:
            return
        try:
            new = self._reread()
            # Another cluster's secrets must not go to this one.
            if new is None or new.cluster.get("server") != old.cluster.get("server"):
                raise ConfigError(f"{old.source} is now another cluster's")
            if new.user.get("exec") != old.user.get("exec"):
                self._plugin = self._plugin_of(new)
        except ConfigError as error:
            message = "cannot use the changed kubeconfig; the earlier credentials serve"
            warn_sparingly("kubeconfig", message, cause=error)
        else:
            self._target, self._stamps = new, stamps

    def _served(self, target: KubeContext) -> KubeContext:
        return dataclasses.replace(target, cluster=target.cluster | {"server": self._server})

    def _plugin_of(self, target: KubeContext) -> ExecPlugin | None:
        if "exec" not in target.user:
            return None
        return ExecPlugin(target.user["exec"], self._served(target).cluster, target.source)


def _stamps(files: tuple[Path, ...]) -> list[tuple[int, int, int] | None]:
    return [_stamp(file) for file in files]


def _stamp(file: Path) -> tuple[int, int, int] | None:
    """None for what cannot be read again, such as a pipe."""
    with contextlib.suppress(OSError):
        if file.is_file():
            found = file.stat()
            return found.st_ino, found.st_mtime_ns, found.st_size
    return None
