"""Registry logins, looked up only when a registry asks for one.

A provider is any async function from a host to a login. Cloud registries work through their
credential helpers; nothing here calls a metadata service.
"""

import asyncio
import base64
import contextlib
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from kwokfast.catalog.registry.errors import RegistryError
from kwokfast.config.files.documents import read_documents
from kwokfast.config.files.schema import Excerpt, convert
from kwokfast.errors import ConfigError

_HUB_KEY = "https://index.docker.io/v1/"
_CACHE_SECONDS = 300.0
_HELPER_SECONDS = 30.0


@dataclass(frozen=True)
class Login:
    username: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    identity_token: str = field(default="", repr=False)  # traded for an access token
    registry_token: str = field(default="", repr=False)  # sent as it is

    @property
    def basic(self) -> str:
        return "Basic " + base64.b64encode(f"{self.username}:{self.password}".encode()).decode()


Provider = Callable[[str], Awaitable[Login | None]]


class Keychain:
    """Asks the providers in turn, and remembers each host's answer for five minutes."""

    def __init__(
        self, providers: Sequence[Provider], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._providers, self._clock = providers, clock
        self._answers: dict[str, tuple[float, asyncio.Task[Login | None]]] = {}

    async def login(self, host: str) -> Login | None:
        if host not in self._answers or self._clock() >= self._answers[host][0]:
            self._answers[host] = (
                self._clock() + _CACHE_SECONDS,
                asyncio.create_task(self._ask(host)),
            )
        return await asyncio.shield(self._answers[host][1])

    async def _ask(self, host: str) -> Login | None:
        for provider in self._providers:
            try:
                if login := await provider(host):
                    return login
            except ConfigError as error:
                raise RegistryError(str(error)) from None
        return None


class _Auth(Excerpt, frozen=True):
    auth: str = ""
    username: str = ""
    password: str = ""
    identitytoken: str = ""
    registrytoken: str = ""


class _DockerConfig(Excerpt, frozen=True):
    auths: dict[str, _Auth] = {}
    cred_helpers: dict[str, str] = {}
    creds_store: str = ""


class _HelperAnswer(Excerpt, frozen=True, rename="pascal"):
    username: str = ""
    secret: str = ""


def default_providers(environ: Mapping[str, str]) -> list[Provider]:
    folder = Path(environ.get("DOCKER_CONFIG") or "~/.docker").expanduser()
    return [docker_config(folder / "config.json"), legacy_config(Path("~/.dockercfg").expanduser())]


def docker_config(path: Path) -> Provider:
    """As Docker does: the host's helper, else the store, else `auths`."""

    async def provide(host: str) -> Login | None:
        config = convert(_read(path), _DockerConfig, str(path))
        if helper := config.cred_helpers.get(_server(host), config.creds_store):
            return await _from_helper(helper, _server(host))
        return _from_auths(config.auths, host, path)

    return provide


def legacy_config(path: Path) -> Provider:
    async def provide(host: str) -> Login | None:
        return _from_auths(convert(_read(path), dict[str, _Auth], str(path)), host, path)

    return provide


def _read(path: Path) -> object:
    return next(iter(read_documents(path)), {}) if path.exists() else {}


def _server(host: str) -> str:
    return _HUB_KEY if host == "docker.io" else host


def _from_auths(auths: dict[str, _Auth], host: str, path: Path) -> Login | None:
    def host_of(key: str) -> str:
        return re.sub(r"^https?://", "", key).partition("/")[0]

    server = _server(host)
    found = auths.get(server) or next(
        (auth for key, auth in auths.items() if host_of(key) == host_of(server)), None
    )
    if found is None or found == _Auth():
        return None
    username, password = found.username, found.password
    if found.auth:
        try:
            username, password = base64.b64decode(found.auth + "==").decode().split(":", 1)
        except ValueError:
            raise RegistryError(
                f"{path}: the auth for {host} is not base64 of user:password"
            ) from None
    return Login(username, password, found.identitytoken, found.registrytoken)


async def _from_helper(helper: str, server: str) -> Login | None:
    if not re.fullmatch(r"[\w.-]+", helper):
        raise RegistryError(
            "a credential helper's name may hold only letters, digits, '.', '_' and '-'"
        )
    program, pipe = f"docker-credential-{helper}", asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            program, "get", stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL
        )
    except OSError as error:
        raise RegistryError(f"cannot run {program}: {error.strerror}") from None
    try:
        async with asyncio.timeout(_HELPER_SECONDS):
            output, _ = await process.communicate(server.encode())
    except TimeoutError:
        raise RegistryError(f"{program} gave no answer in {_HELPER_SECONDS:g} s") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        if b"not found" in output:
            return None
        raise RegistryError(f"{program} exited {process.returncode}; run it by hand to see why")
    try:
        answer = msgspec.json.decode(output, type=_HelperAnswer)
    except msgspec.DecodeError:
        raise RegistryError(f"{program} printed no valid credentials") from None
    if answer.username == "<token>":
        return Login(identity_token=answer.secret)
    return Login(answer.username, answer.secret) if answer.secret else None
