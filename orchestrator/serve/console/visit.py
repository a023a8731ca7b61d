"""A page's handler gets a `Visit`, with which it calls verbs as the visitor's token and answers."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

from starlette.requests import Request
from starlette.responses import Response

from orchestrator.model.listing import Info
from orchestrator.model.text import utf8
from orchestrator.serve.calls import VerbRunner
from orchestrator.serve.console import templating
from orchestrator.serve.console.fields import Fields
from orchestrator.serve.console.site import Site
from orchestrator.tokens.register import Token
from orchestrator.transport import wire
from orchestrator.transport.host import VerbServer
from orchestrator.transport.protocol import Verb
from orchestrator.verbs.permission import permits, require_access
from orchestrator.verbs.workspace.attention import ListAttention
from orchestrator.verbs.workspace.overview import SumCosts
from orchestrator.verbs.workspace.tabs import ReadTabs

R = TypeVar("R")
Handler = Callable[..., Awaitable[Response]]
_TABS_SHOWN = 14


@dataclass(frozen=True)
class Console:
    """What all visits share."""

    host: VerbServer
    calls: VerbRunner
    site: Site
    experiments: dict[str, "asyncio.Task[None]"] = field(default_factory=dict)
    """Those that were started here, by batch. They go on when the browser leaves."""


@dataclass
class Visit:
    console: Console
    request: Request
    query: Fields
    form: Fields

    @property
    def token(self) -> Token:
        token: Token = self.request.state.token
        return token

    @property
    def refreshing(self) -> bool:
        """The browser has the page already, and wants only the parts that change."""
        return "x-refresh" in self.request.headers

    def may(self, verb: type[Any], *fields: str) -> bool:
        return permits(self.token, verb, *fields)

    def require(self, verb: type[Any]) -> None:
        """Keeps a form from a token that could not send it."""
        require_access(self.token, verb.access)

    async def call(self, verb: Verb[R]) -> R:
        return await self.console.calls.reply(self.request, verb)

    async def page(self, template: str, listed: Iterable[Info] = (), /, **context: Any) -> Response:
        """`listed` has the sessions whose cost it shows, besides `info`."""
        info = context.get("info")
        shown = [it.session for it in (info, *listed) if it]
        context["costs"] = await self.call(SumCosts(sessions=shown)) if shown else {}
        tabs = await self.call(ReadTabs(limit=_TABS_SHOWN, including=info.session if info else None))
        waiting = (await self.call(ListAttention(limit=0))).total
        return html(await self.render(template, tabs=tabs, waiting=waiting, **context))

    async def render(self, template: str, /, **context: Any) -> str:
        return await asyncio.to_thread(
            partial(templating.render, template, self.request, visit=self, **context)
        )


def html(text: str, status: int = 200) -> Response:
    return Response(utf8(text), status, media_type="text/html")


def done(say: str = "", *, to: str | None = None, replace: str | None = None, draft: str = "") -> Response:
    """Answers a form. The browser goes `to` a page, or swaps in the elements in `replace`, or refreshes.

    `draft` goes into the message box.
    """
    answer = {"say": say, "to": to, "replace": replace, "draft": draft}
    return Response(wire.to_json(answer), media_type="application/json")


class Page(NamedTuple):
    method: str
    path: str
    handler: Handler
    public: bool


class Pages(list[Page]):
    """Collects a module's handlers. Each takes a `Visit`, and its path's parameters by name."""

    def get(self, path: str, public: bool = False) -> Callable[[Handler], Handler]:
        return partial(self._add, "GET", path, public)

    def post(self, path: str, public: bool = False) -> Callable[[Handler], Handler]:
        return partial(self._add, "POST", path, public)

    def _add(self, method: str, path: str, public: bool, handler: Handler) -> Handler:
        self.append(Page(method, path, handler, public))
        return handler
