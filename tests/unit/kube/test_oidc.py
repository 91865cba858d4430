"""A kubeconfig's `oidc` login, against an issuer on loopback that takes each refresh token once."""

import asyncio
import base64
import json
import ssl
import stat
import time

import pytest
import yaml
from aiohttp import web

import kwokfast
from kwokfast.cluster.store.pki import write_pki
from kwokfast.kube.auth.credentials import find_credentials


def token(name, seconds):
    claims = json.dumps({"sub": f"{name}>>>???", "exp": time.time() + seconds}).encode()
    return f"h.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.s"


class Login:
    def __init__(self, folder, *, lifetime, rotates=True, **provider):
        write_pki(folder / "pki")
        self.folder, self.file, self.lifetime, self.rotates = (
            folder,
            folder / "users",
            lifetime,
            rotates,
        )
        self.provider, self.good, self.issued = provider, "refresh-0", []

    def saved(self):
        return yaml.safe_load(self.file.read_text())["users"][1]["user"]["auth-provider"]["config"]

    async def header(self):
        environ = {"KUBECONFIG": f"{self.folder / 'clusters'}:{self.file}"}
        return (await find_credentials("", "", "", environ)).headers

    def play(self, scenario):
        async def main():
            app = web.Application()
            app.add_routes(
                [web.get("/.well-known/{name}", self._discover), web.post("/token", self._issue)]
            )
            await (runner := web.AppRunner(app)).setup()
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(self.folder / "pki/server.crt", self.folder / "pki/server.key")
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
            self._write(f"https://127.0.0.1:{runner.addresses[0][1]}")
            try:
                return await scenario()
            finally:
                await runner.cleanup()

        return asyncio.run(main())

    def _write(self, issuer):
        config = {
            "idp-issuer-url": issuer,
            "idp-certificate-authority": "pki/ca.crt",
            "client-id": "kubectl",
            "id-token": token("old", -5),
            "refresh-token": "refresh-0",
        } | self.provider
        user = {"auth-provider": {"name": "oidc", "config": config}}
        self.file.touch(mode=0o600)
        self.file.write_text(json.dumps({"users": [{"name": "x", "user": {"token": "t"}}, {"name": "u", "user": user}]}))  # fmt: skip
        clusters = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
        }
        (self.folder / "clusters").write_text(json.dumps(clusters))

    async def _discover(self, request):
        return web.json_response({"token_endpoint": f"{request.url.origin()}/token"})

    async def _issue(self, request):
        if (await request.post())["refresh_token"] != self.good:
            return web.Response(status=400)
        self.issued.append(token(len(self.issued), self.lifetime))
        if not self.rotates:
            return web.json_response({"id_token": self.issued[-1]})
        self.good = f"refresh-{len(self.issued)}"
        return web.json_response({"id_token": self.issued[-1], "refresh_token": self.good})


@pytest.mark.parametrize("rotates", [True, False])
def test_each_command_finds_the_tokens_that_the_last_one_got(tmp_path, rotates):
    login = Login(tmp_path, lifetime=1, rotates=rotates, **{"client-secret": "s"})

    async def three_commands():
        return [await login.header() for _ in range(3)]

    assert login.play(three_commands) == [f"Authorization: Bearer {it}\r\n" for it in login.issued]
    assert (login.saved()["id-token"], login.saved()["refresh-token"]) == (
        login.issued[2],
        login.good,
    )
    assert stat.S_IMODE(login.file.stat().st_mode) == 0o600
    assert yaml.safe_load(login.file.read_text())["users"][0] == {
        "name": "x",
        "user": {"token": "t"},
    }
    assert sorted(each.name for each in tmp_path.iterdir()) == ["clusters", "pki", "users"]


def test_commands_that_start_together_renew_once(tmp_path):
    login = Login(tmp_path, lifetime=600)
    headers = login.play(lambda: asyncio.gather(*(login.header() for _ in range(4))))
    assert set(headers) == {f"Authorization: Bearer {it}\r\n" for it in login.issued}
    assert len(login.issued) == 1


def test_a_refresh_token_is_not_spent_if_its_successor_cannot_be_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("kwokfast.kube.auth.oidc._LOCK_SECONDS", 0)
    login = Login(tmp_path, lifetime=600)
    (tmp_path / "users.lock").touch()
    with pytest.raises(kwokfast.ConfigError, match=r"users\.lock"):
        login.play(login.header)
    assert login.issued == []


def test_a_refresh_token_goes_to_no_issuer_that_is_not_trusted(tmp_path):
    login = Login(tmp_path, lifetime=600, **{"idp-certificate-authority": ""})
    with pytest.raises(kwokfast.ConfigError, match="not trusted"):
        login.play(login.header)
    assert login.issued == []
