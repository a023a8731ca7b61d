"""These pages sign a browser in with a one-time link or a token, sign it out, and show a phone a QR code."""

import asyncio
import secrets

import segno
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from orchestrator.model.errors import BadInput
from orchestrator.serve.console import templating
from orchestrator.serve.console.guard import cookie_digest, cookie_name
from orchestrator.serve.console.site import local_path
from orchestrator.serve.console.visit import Pages, Visit, done, html
from orchestrator.serve.origins import is_loopback
from orchestrator.tokens.register import BROWSER_SECONDS, LINK_SECONDS, digest_of, new_link
from orchestrator.verbs.admin.tokens import CreateLink, SignInBrowser, SignOutBrowser

pages = Pages()


def sign_in_page(request: Request, after: str, problem: str = "") -> Response:
    response = html(templating.render("sign_in.html", request, after=after, problem=problem), 401)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


@pages.get("/signin", public=True)
async def follow_link(visit: Visit) -> Response:
    if (code := visit.query.text("code")) and visit.request.method == "GET":  # HEAD must not use it up.
        return await _sign_in(visit, code, "/")
    return sign_in_page(visit.request, "/")


@pages.post("/signin", public=True)
async def paste_token(visit: Visit) -> Response:
    secret = visit.form.text("token").rpartition("code=")[2]  # A link can be pasted too.
    return await _sign_in(visit, secret, local_path(visit.form.text("after")))


async def _sign_in(visit: Visit, secret: str, after: str) -> Response:
    request, cookie, write_key = visit.request, secrets.token_hex(32), secrets.token_hex(32)
    verb = SignInBrowser(proof=digest_of(secret), cookie=digest_of(cookie), write_key=digest_of(write_key))
    try:
        token = await asyncio.to_thread(visit.console.host.execute, verb)
    except BadInput as error:
        if request.method == "GET" and hasattr(request.state, "token"):
            return RedirectResponse(after, 303)
        return sign_in_page(request, after, error.reason)
    shown = {"after": after, "write_key": write_key, "name": token.name if token else ""}
    response = html(templating.render("signed_in.html", request, **shown))
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    # With `strict`, a notification's link would open the sign-in page.
    response.set_cookie(
        cookie_name(request), cookie, BROWSER_SECONDS, secure=secure, httponly=True, samesite="lax"
    )
    return response


@pages.post("/signout", public=True)
async def sign_out(visit: Visit) -> Response:
    """It needs no write key, so a browser that has lost its own can start afresh."""
    if hasattr(visit.request.state, "token"):
        verb = SignOutBrowser(name=visit.token.name, cookie=cookie_digest(visit.request))
        await asyncio.to_thread(visit.console.host.execute, verb)
    response = done(to="/")
    response.delete_cookie(cookie_name(visit.request))
    return response


@pages.get("/account")
async def account(visit: Visit) -> Response:
    reachable = bool(visit.console.site.public) or not is_loopback(visit.request.url.hostname or "")
    return await visit.page("account.html", reachable=reachable, minutes=LINK_SECONDS // 60)


@pages.post("/account/link")
async def make_link(visit: Visit) -> Response:
    address, digest = new_link(visit.console.site.public or str(visit.request.base_url))
    await visit.call(CreateLink(digest=digest))
    code = segno.make_qr(address).svg_inline(
        omitsize=True, light="#fff", svgclass="qr", title="The link's QR code"
    )
    return done(replace=await visit.render("link.html", address=address, code=Markup(code)))
