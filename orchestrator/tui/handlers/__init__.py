"""This package maps the workspace's actions and slash commands to the functions that perform them.

Large dialogs are imported when they are first opened, for a quicker start.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from orchestrator.client import slash
from orchestrator.system.threads import in_thread
from orchestrator.tui.actions import ActionState
from orchestrator.tui.handlers import context, messages, sharing, tabs
from orchestrator.tui.workspace import WorkspaceScreen
from orchestrator.verbs.run.control import ReadAgent
from orchestrator.verbs.workspace.tabs import OpenTab

_ON_WORKSPACE: dict[str, Callable[[WorkspaceScreen], Awaitable[None]]] = {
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
_ON_TAB: dict[str, Callable[[WorkspaceScreen, OpenTab], Awaitable[None]]] = {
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
    "find": messages.find,
    "interrupt": messages.interrupt,
    **{name: partial(messages.run_command, name=name) for name in ("undo", "ask", "resume")},
}
_AS_ACTIONS = {"help": "palette", "exit": "quit"} | {
    name: name for name in ("quit", "context", "cost", "timeline", "fork")
}
"""The slash commands for which the workspace has something better than their plain-text output."""


async def perform(workspace: WorkspaceScreen, name: str, state: ActionState) -> None:
    if name in _ON_WORKSPACE:
        await _ON_WORKSPACE[name](workspace)
    elif state.tab:
        await _ON_TAB[name](workspace, state.tab)


async def submit(workspace: WorkspaceScreen, tab: OpenTab, text: str) -> None:
    if (line := slash.shell_command(text)) is not None:
        await messages.run_in_shell(workspace, tab, line)
        return
    command = None
    if text.startswith("/"):
        agent = await workspace.call(ReadAgent(session=tab.session)) if tab.info.seq else None
        command = await in_thread(slash.parse, workspace.transport, tab.session, agent, text)
    match command:
        case None:
            await messages.send(workspace, tab, text)
        case ("clear", _):
            await tabs.clear(workspace, tab)
        case ("find", wanted):
            await messages.find(workspace, tab, wanted)
        case (name, _) if name in _AS_ACTIONS:
            workspace.perform(_AS_ACTIONS[name], tab.session)
        case (name, rest):
            await messages.run_command(workspace, tab, name, rest)
