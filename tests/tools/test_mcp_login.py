"""The SDK's own server, behind an authorization server that agrees to everything."""

import base64
import hashlib
import json
import socket
import threading
from urllib.parse import parse_qsl, urlencode

import httpx2
import pytest
import uvicorn
from mcp.server import MCPServer
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse

from orchestrator.agent_file.load import load_team
from orchestrator.verbs.agents.mcp_logins import SignIn, Visit
from orchestrator.verbs.run.sessions import Start
from tests.fake_model import FakeModel, use
from tests.harness import agent_file


class Guarded:
    def __init__(self, url):
        server = MCPServer("vault")
        server.tool(name="peek")(lambda: "gold")
        self.url, self.app, self.grants, self.valid = url, server.streamable_http_app(), [], None

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http" or Request(scope).headers.get("authorization") == f"Bearer {self.valid}":
            await self.app(scope, receive, send)
        else:
            await (await self.answer(Request(scope, receive)))(scope, receive, send)

    async def answer(self, request):
        path, url = request.url.path, self.url
        if "oauth-protected-resource" in path:
            return JSONResponse({"resource": f"{url}/mcp", "authorization_servers": [url]})
        if "oauth-authorization-server" in path:
            ends = {
                f"{name}_endpoint": f"{url}/{name}" for name in ("authorization", "token", "registration")
            }
            able = {"code_challenge_methods_supported": ["S256"], "response_types_supported": ["code"]}
            return JSONResponse({"issuer": url} | ends | able)
        if path == "/registration":
            return JSONResponse(await request.json() | {"client_id": "registered"}, 201)
        if path == "/authorization":
            self.asked = request.query_params
            return RedirectResponse(
                f"{self.asked['redirect_uri']}?{urlencode({'code': 'c', 'state': self.asked['state']})}"
            )
        if path == "/token":
            self.grants.append(form := dict(parse_qsl((await request.body()).decode())))
            if verifier := form.get("code_verifier"):
                digest = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest())
                assert digest.decode().rstrip("=") == self.asked["code_challenge"]
            self.valid = f"access-token-{len(self.grants)}"
            return JSONResponse(
                {"access_token": self.valid, "token_type": "Bearer", "refresh_token": "refresh-token"}
            )
        return JSONResponse({}, 401, {"WWW-Authenticate": "Bearer"})


@pytest.fixture
def vault():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        guarded = Guarded(f"http://127.0.0.1:{listener.getsockname()[1]}")
        server = uvicorn.Server(
            uvicorn.Config(guarded, log_level="error", interface="asgi3", timeout_graceful_shutdown=1)
        )
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield guarded
        server.should_exit = True
        thread.join()


@pytest.mark.parametrize(
    "client", [None, {"clientId": "ours", "clientSecret": "client-secret-1", "scopes": ["read"]}]
)
def test_a_login_lets_sessions_in_is_renewed_and_stays_out_of_the_log(local, tmp_path, vault, client):
    def browser(update):
        if isinstance(update, Visit):
            threading.Thread(
                target=lambda: httpx2.get(update.url, follow_redirects=True, trust_env=False)
            ).start()

    with FakeModel(
        lambda request: f"It said: {request.results[0].text}" if request.results else use("peek")
    ) as model:
        remote = {"url": f"{vault.url}/mcp"} | ({"oauth": client} if client else {})
        team = load_team(
            agent_file(tmp_path, model, toolsets=[{"type": "think"}, {"type": "mcp", "remote": remote}]),
            env=local.env,
        )
        start = Start(team=team, prompt="Go", yolo=True, cwd=tmp_path)
        assert "segue mcp-login" in local.call(start).reply
        local.call(SignIn(team=team), browser)
        assert local.call(start).reply == "It said: gold"
        vault.valid = "expired"
        assert local.call(start).reply == "It said: gold"
        local.call(SignIn(team=team, out=True))
        assert "segue mcp-login" in local.call(start).reply
    assert [each["grant_type"] for each in vault.grants] == ["authorization_code", "refresh_token"]
    assert vault.asked["client_id"] == ("ours" if client else "registered")
    reader = local.connection.archive.reader
    stored = json.dumps([str(each.body) for stream in reader.streams() for each in reader.events(stream)])
    assert not any(secret in stored for secret in ("access-token", "refresh-token", "client-secret"))
