"""Signs in to a remote MCP server with OAuth. Tokens are kept in a private file, never in the log."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx2
from mcp.client import oauth

from orchestrator.config.expand import expand
from orchestrator.model.errors import SegueError
from orchestrator.model.team import OAuthClient, Toolset
from orchestrator.tools.tool import ToolError

WAIT_SECONDS = 300
_NO_CLIENT = OAuthClient(client_id="")
_PAGE = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\nGo back to the terminal."


def _auth(
    toolset: Toolset, logins: Path, env: Mapping[str, str], issuer: str | None = None
) -> oauth.UserAuth:
    url, given = expand(toolset.url or "", env), toolset.oauth or _NO_CLIENT
    settings = oauth.ServerSettings(scopes=given.scopes or None, allow_fixed_redirect_uri=True)
    if issuer and toolset.oauth:
        id, secret = expand(given.client_id, env), given.client_secret and expand(given.client_secret, env)
        settings = replace(
            settings, client=oauth.RegisteredClient(issuer=issuer, client_id=id, client_secret=secret)
        )
    store = oauth.FileOAuthStore(logins, encryption_key=None)
    return oauth.OAuthApp("Segue", store=store, server_settings={url: settings}).auth(url, user_id="local")


class _Unattended(httpx2.Auth):
    """Sends and renews the stored token. Nobody is there to open a browser for a new one."""

    def __init__(self, stored: oauth.UserAuth | None) -> None:
        self._stored = stored or httpx2.Auth()

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        try:
            async with aclosing(self._stored.async_auth_flow(request)) as flow:
                response = yield await anext(flow)
                while True:
                    response = yield await flow.asend(response)
        except StopAsyncIteration:
            if response.status_code != 401:
                return
        except oauth.AuthorizationRequiredError:
            pass
        raise ToolError("it wants you to sign in. Run `segue mcp-login` with the agent file")


async def signed_in(toolset: Toolset, logins: Path | None, env: Mapping[str, str]) -> httpx2.Auth | None:
    if any(name.lower() == "authorization" for name in toolset.headers):
        return None
    if logins and logins.is_dir() and (tokens := await _auth(toolset, logins, env).get_tokens()):
        return _Unattended(_auth(toolset, logins, env, tokens.authorization_server.issuer))
    return _Unattended(None)


async def sign_in(
    toolset: Toolset, logins: Path, env: Mapping[str, str], show: Callable[[str], None]
) -> None:
    """`show` gets the address that the user is to open."""
    given, flow, came = toolset.oauth or _NO_CLIENT, secrets.token_hex(16), asyncio.Queue[str]()

    async def visited(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        came.put_nowait("".join((await reader.readline()).decode(errors="replace").split()[1:2]))
        while (await reader.readline()).strip():
            pass
        writer.write(_PAGE)
        writer.close()

    try:
        server = await asyncio.start_server(visited, "127.0.0.1", given.callback_port)
        try:
            port = str(server.sockets[0].getsockname()[1])
            back = given.redirect_url or "http://127.0.0.1:${callbackPort}/callback"
            back = expand(back, {**env, "callbackPort": port})
            found = await _auth(toolset, logins, env).discover()
            auth = _auth(toolset, logins, env, found.authorization_server.issuer)
            request = await auth.start_authorization(session_id=flow, redirect_uri=back)
            show(request.url)
            query = ""
            async with asyncio.timeout(WAIT_SECONDS):
                while parse_qs(query).get("state") != [request.state]:
                    query = urlsplit(await came.get()).query
            await auth.finish_authorization(urlsplit(back)._replace(query=query).geturl(), session_id=flow)
        finally:
            server.close()
    except TimeoutError:
        raise SegueError(f"Nobody signed in within {WAIT_SECONDS // 60} minutes.") from None
    except oauth.PreRegistrationRequiredError:
        raise SegueError(
            "The server registers no clients by itself.", "Give `remote.oauth.clientId`."
        ) from None
    except (oauth.OAuthError, OSError, ValueError) as error:
        raise SegueError(f"Signing in failed: {error}") from None


async def sign_out(toolset: Toolset, logins: Path, env: Mapping[str, str]) -> None:
    await _auth(toolset, logins, env).delete_tokens()
