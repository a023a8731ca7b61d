"""What each action does. Dialogs are imported when they are first opened, for a quicker start."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from orchestrator.model.errors import BadInput
from orchestrator.tui.actions import SHARED, SLASH, Scene
from orchestrator.tui.handlers import context, messages, sharing, tabs
from orchestrator.tui.handlers.messages import answer
from orchestrator.tui.handlers.sharing import offer_link
from orchestrator.verbs.workspace.tabs import OpenTab

if TYPE_CHECKING:
    from orchestrator.tui.workspace import Workspace

__all__ = ["answer", "offer_link", "perform", "submit"]

_ON_WORKSPACE: dict[str, Callable[["Workspace"], Awaitable[None]]] = {
    "palette": tabs.palette,
    "new": tabs.new,
    "open": tabs.open_any,
    "reopen": tabs.reopen,
    "filter": tabs.filter_unread,
    "previous": partial(tabs.step, by=-1),
    "next": partial(tabs.step, by=1),
    "allow": partial(messages.decide, approved=True),
    "always": partial(messages.decide, approved=True, always=True),
    "deny": partial(messages.decide, approved=False),
    "sidebar": tabs.sidebar,
    "settings": tabs.settings,
    "quit": messages.leave,
}
_ON_TAB: dict[str, Callable[["Workspace", OpenTab], Awaitable[None]]] = {
    "menu": tabs.menu,
    "star": tabs.star,
    "rename": tabs.rename,
    "unread": tabs.unread,
    "first": partial(tabs.move, to="first"),
    "last": partial(tabs.move, to="last"),
    "close": partial(tabs.close, which="this"),
    "close_others": partial(tabs.close, which="others"),
    "close_left": partial(tabs.close, which="left"),
    "close_right": partial(tabs.close, which="right"),
    "copy_id": sharing.copy_id,
    "copy": sharing.copy_conversation,
    "export": sharing.export,
    "gist": sharing.gist,
    "compact": context.compact_and_continue,
    "merge": context.merge,
    "send": context.send,
    "context": context.usage,
    "cost": context.cost,
    "timeline": context.timeline,
    "fork": context.fork,
    "undo": context.undo,
    "find": messages.find,
    "interrupt": messages.interrupt,
    "ask": messages.stop_yolo,
    "resume": messages.resume,
}


async def perform(workspace: "Workspace", name: str, scene: Scene) -> None:
    if name in _ON_WORKSPACE:
        await _ON_WORKSPACE[name](workspace)
    elif scene.tab:
        await _ON_TAB[name](workspace, scene.tab)


async def submit(workspace: "Workspace", tab: OpenTab, text: str) -> None:
    word, *rest = text.split(maxsplit=1)
    name, more = word.lower()[1:] if word.startswith("/") else "", "".join(rest).strip()
    if name == "compact":
        await context.compact_in_place(workspace, tab.session, instructions=more)
    elif name == "pin":
        if not more:
            raise BadInput("Give the text to keep: /pin TEXT")
        await context.pin(workspace, tab, more)
    elif name in SHARED or (name and name not in (*SLASH, "exit")):
        await messages.command(workspace, tab, text, SLASH)
    elif name in (*SLASH, "exit") and not more:
        workspace.perform({"help": "palette", "exit": "quit"}.get(name, name))
    else:
        await messages.say(workspace, tab, text)
