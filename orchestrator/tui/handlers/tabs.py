"""These handlers perform the workspace's tab actions, and open its palette, menu and settings."""

from typing import Literal

from orchestrator.tabs.workspace import Which
from orchestrator.tui.screens.dialog import InputDialog
from orchestrator.tui.screens.pickers import Palette, SessionList, TabMenu
from orchestrator.tui.watcher import SettingsRead
from orchestrator.tui.workspace import WorkspaceScreen
from orchestrator.verbs.context.forks import Clear
from orchestrator.verbs.read.listing import ListSessions
from orchestrator.verbs.workspace import tabs
from orchestrator.verbs.workspace.tabs import OpenTab


async def palette(workspace: WorkspaceScreen) -> None:
    if name := await workspace.app.push_screen_wait(Palette(workspace.state_for())):
        workspace.perform(name)


async def menu(workspace: WorkspaceScreen, tab: OpenTab) -> None:
    opened = TabMenu(
        workspace.state_for(tab.session), workspace.tab_bar.column(tab.session), workspace.size.width
    )
    if name := await workspace.app.push_screen_wait(opened):
        workspace.perform(name, tab.session)


async def new(workspace: WorkspaceScreen) -> None:
    from orchestrator.tui.screens.new_session import NewSession

    if session := await workspace.app.push_screen_wait(NewSession(workspace.transport)):
        await workspace.open(session)


async def clear(workspace: WorkspaceScreen, tab: OpenTab) -> None:
    await workspace.open(await workspace.call(Clear(session=tab.session)))
    workspace.notify(f"This is a new conversation. The last one stays in the tab “{tab.title}”.")


async def open_any(workspace: WorkspaceScreen) -> None:
    sessions = (await workspace.call(ListSessions())).rows
    if session := await workspace.app.push_screen_wait(SessionList(sessions, workspace.overview.starred)):
        await workspace.open(session)


async def settings(workspace: WorkspaceScreen) -> None:
    from orchestrator.tui.screens.settings import SettingsDialog

    dialog = SettingsDialog(workspace.home, workspace.settings)
    if chosen := await workspace.app.push_screen_wait(dialog):
        workspace.post_message(SettingsRead(chosen))


async def sidebar(workspace: WorkspaceScreen) -> None:
    workspace.sidebar.display = not workspace.sidebar.display


async def filter_unread(workspace: WorkspaceScreen) -> None:
    workspace.unread_only = not workspace.unread_only
    workspace.draw()


async def step(workspace: WorkspaceScreen, by: int) -> None:
    order = [each.session for each in workspace.visible_tabs]
    if workspace.session in order:
        workspace.select(order[(order.index(workspace.session) + by) % len(order)])


async def star(workspace: WorkspaceScreen, tab: OpenTab) -> None:
    await workspace.call(tabs.MarkTab(session=tab.session, starred=not tab.tab.starred))


async def rename(workspace: WorkspaceScreen, tab: OpenTab) -> None:
    if title := await workspace.app.push_screen_wait(InputDialog("Rename Tab", tab.title)):
        await workspace.call(tabs.RenameTab(session=tab.session, title=title))


async def unread(workspace: WorkspaceScreen, tab: OpenTab) -> None:
    await workspace.call(tabs.MarkTab(session=tab.session, unread=True))


async def move(workspace: WorkspaceScreen, tab: OpenTab, to: Literal["first", "last"]) -> None:
    await workspace.call(tabs.MoveTab(session=tab.session, to=to))


async def close(workspace: WorkspaceScreen, tab: OpenTab, which: Which) -> None:
    await workspace.call(
        tabs.CloseTabs(session=tab.session, which=which, visible=workspace.state_for().visible)
    )


async def reopen(workspace: WorkspaceScreen) -> None:
    await workspace.open(await workspace.call(tabs.ReopenTab()))
