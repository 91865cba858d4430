"""The `oidc` auth provider: renews an ID token, and saves the new tokens as kubectl does.

A refresh token is good only once as a rule, so the new one must reach the file, or the user's
next command fails. The client library would not save it there, and does not verify the issuer.
"""

import asyncio
import base64
import contextlib
import os
import ssl
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

import msgspec

from kwokfast.config.files.documents import read_documents, to_yaml
from kwokfast.config.files.schema import Excerpt, convert
from kwokfast.config.files.text import replace_file
from kwokfast.errors import ConfigError
from kwokfast.kube.auth.kubeconfig import KubeContext
from kwokfast.kube.auth.secrets import REREAD_SECONDS, CredentialError, read_secret_file

_MARGIN_SECONDS = 10.0  # a token that ends this soon is renewed, as in client-go
_LOCK_SECONDS, _REQUEST_SECONDS = 10.0, 30.0


class _Provider(Excerpt, frozen=True, rename="kebab"):
    id_token: str = ""
    refresh_token: str = ""
    idp_issuer_url: str = ""
    client_id: str = ""
    client_secret: str = ""
    idp_certificate_authority: str = ""
    idp_certificate_authority_data: str = ""


class _TokenClaims(msgspec.Struct):
    exp: float = float("inf")


class _Discovery(msgspec.Struct):
    token_endpoint: str


class _Tokens(msgspec.Struct):
    id_token: str
    refresh_token: str = ""  # an issuer may let the old one stand


def uses_oidc(user: dict[str, Any]) -> bool:
    provider = user.get("auth-provider")
    return isinstance(provider, dict) and provider.get("name") == "oidc"


async def id_token(target: KubeContext) -> tuple[str, float]:
    """Return a valid ID token, and the seconds after which to ask again."""
    token = _provider(target.user, target.source).id_token
    if _seconds_left(token) <= 0:
        # An interrupt between the issuer's answer and the file would cost the user's login.
        token = await asyncio.shield(_renew(target))
    return token, min(max(_seconds_left(token), 1.0), REREAD_SECONDS)


async def _renew(target: KubeContext) -> str:
    assert target.user_file
    file = target.user_file
    async with _locked(file):
        try:
            # Another program may have renewed it since we read the file.
            config = read_documents(file)[0]
            user = next(it["user"] for it in config["users"] if str(it["name"]) == target.user_name)
            provider = _provider(user, target.source)
            if _seconds_left(provider.id_token) > 0:
                return provider.id_token
            # To write it as it is shows that it can be written, before the token is spent.
            replace_file(file, file.read_bytes())
            tokens = await _ask_issuer(provider, file.absolute().parent)
            saved = user["auth-provider"]["config"]
            saved["id-token"] = tokens.id_token
            saved["refresh-token"] = tokens.refresh_token or provider.refresh_token
            replace_file(file, to_yaml(config).encode())
        except ConfigError as error:
            raise CredentialError(f"auth-provider: cannot save a new login: {error}") from None
        except (LookupError, StopIteration, TypeError):
            raise CredentialError(f"auth-provider: {file} has lost its user") from None
    return tokens.id_token


@contextlib.asynccontextmanager
async def _locked(file: Path) -> AsyncIterator[None]:
    """kubectl keeps other writers out with a file of this name."""
    lock, deadline = Path(f"{file}.lock"), time.monotonic() + _LOCK_SECONDS
    if not file.is_file() or not os.access(file, os.W_OK):
        raise CredentialError(
            f"auth-provider: the login has expired, and a new one cannot be saved in {file}"
        )
    while True:
        try:
            lock.touch(mode=0o600, exist_ok=False)
            break
        except OSError as error:
            if not isinstance(error, FileExistsError) or time.monotonic() > deadline:
                raise CredentialError(
                    f"auth-provider: cannot make {lock} to save a new login: {error.strerror}"
                ) from None
        await asyncio.sleep(0.05)
    try:
        yield
    finally:
        lock.unlink(missing_ok=True)


async def _ask_issuer(provider: _Provider, folder: Path) -> _Tokens:
    import aiohttp

    if not (provider.refresh_token and provider.idp_issuer_url and provider.client_id):
        raise CredentialError(
            "auth-provider: the id-token is not valid, and renewing it takes a refresh-token, "
            "an idp-issuer-url and a client-id; log in again"
        )
    form = {"grant_type": "refresh_token", "refresh_token": provider.refresh_token}
    headers = {}
    if provider.client_secret:
        login = f"{quote_plus(provider.client_id)}:{quote_plus(provider.client_secret)}"
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    else:
        form["client_id"] = provider.client_id
    discovery = f"{provider.idp_issuer_url.rstrip('/')}/.well-known/openid-configuration"
    try:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=_trust(provider, folder)),
            timeout=aiohttp.ClientTimeout(total=_REQUEST_SECONDS),
            raise_for_status=True,
            trust_env=True,
        ) as http:
            async with http.get(discovery) as reply:
                endpoint = msgspec.json.decode(await reply.read(), type=_Discovery).token_endpoint
            async with http.post(endpoint, data=form, headers=headers) as reply:
                return msgspec.json.decode(await reply.read(), type=_Tokens)
    except aiohttp.ClientResponseError as error:
        cause = f"it answered {error.status}; log in again"
    except aiohttp.ClientSSLError:
        cause = "its certificate is not trusted; set idp-certificate-authority"
    except (aiohttp.ClientError, OSError, ValueError) as error:
        cause = type(error).__name__  # its text may quote a secret
    raise CredentialError(f"auth-provider: the issuer gave no new id-token: {cause}")


def _trust(provider: _Provider, folder: Path) -> ssl.SSLContext:
    authority = base64.b64decode(provider.idp_certificate_authority_data)
    if not authority and provider.idp_certificate_authority:
        path = folder / provider.idp_certificate_authority
        authority = read_secret_file(path, "idp-certificate-authority")
    return ssl.create_default_context(cadata=authority.decode() or None)


def _provider(user: dict[str, Any], place: str) -> _Provider:
    return convert(user["auth-provider"].get("config") or {}, _Provider, f"{place}: auth-provider")


def _seconds_left(token: str) -> float:
    try:
        _, claims, _ = token.split(".")
        expiry = msgspec.json.decode(base64.urlsafe_b64decode(f"{claims}=="), type=_TokenClaims).exp
    except ValueError:
        return 0.0
    return expiry - _MARGIN_SECONDS - time.time()
