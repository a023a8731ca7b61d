"""Arranging the workspace."""

from typing import Literal

from orchestrator.tabs.workspace import Which
from orchestrator.tui.screens.dialog import Ask
from orchestrator.tui.screens.pickers import Palette, SessionList, TabMenu
from orchestrator.tui.watcher import SettingsRead
from orchestrator.tui.workspace import Workspace
from orchestrator.verbs.read.listing import ListSessions
from orchestrator.verbs.workspace import tabs
from orchestrator.verbs.workspace.tabs import OpenTab


async def palette(workspace: Workspace) -> None:
    if name := await workspace.app.push_screen_wait(Palette(workspace.scene())):
        workspace.perform(name)


async def menu(workspace: Workspace, tab: OpenTab) -> None:
    opened = TabMenu(
        workspace.scene(tab.session), workspace.tab_bar.column(tab.session), workspace.size.width
    )
    if name := await workspace.app.push_screen_wait(opened):
        workspace.perform(name, tab.session)


async def new(workspace: Workspace) -> None:
    from orchestrator.tui.screens.new_session import NewSession

    if session := await workspace.app.push_screen_wait(NewSession(workspace.transport)):
        await workspace.open(session)


async def open_any(workspace: Workspace) -> None:
    sessions = (await workspace.call(ListSessions())).rows
    if session := await workspace.app.push_screen_wait(SessionList(sessions, workspace.overview.starred)):
        await workspace.open(session)


async def settings(workspace: Workspace) -> None:
    from orchestrator.tui.screens.settings import SettingsDialog

    dialog = SettingsDialog(workspace.home, workspace.settings)
    if chosen := await workspace.app.push_screen_wait(dialog):
        workspace.post_message(SettingsRead(chosen))


async def sidebar(workspace: Workspace) -> None:
    workspace.sidebar.display = not workspace.sidebar.display


async def filter_unread(workspace: Workspace) -> None:
    workspace.unread_only = not workspace.unread_only
    workspace.draw()


async def step(workspace: Workspace, by: int) -> None:
    order = [each.session for each in workspace.visible_tabs]
    if workspace.session in order:
        workspace.select(order[(order.index(workspace.session) + by) % len(order)])


async def star(workspace: Workspace, tab: OpenTab) -> None:
    await workspace.call(tabs.MarkTab(session=tab.session, starred=not tab.tab.starred))


async def rename(workspace: Workspace, tab: OpenTab) -> None:
    if title := await workspace.app.push_screen_wait(Ask("Rename Tab", tab.title)):
        await workspace.call(tabs.RenameTab(session=tab.session, title=title))


async def unread(workspace: Workspace, tab: OpenTab) -> None:
    await workspace.call(tabs.MarkTab(session=tab.session, unread=True))


async def move(workspace: Workspace, tab: OpenTab, to: Literal["first", "last"]) -> None:
    await workspace.call(tabs.MoveTab(session=tab.session, to=to))


async def close(workspace: Workspace, tab: OpenTab, which: Which) -> None:
    await workspace.call(tabs.CloseTabs(session=tab.session, which=which, visible=workspace.scene().visible))


async def reopen(workspace: Workspace) -> None:
    await workspace.open(await workspace.call(tabs.ReopenTab()))
