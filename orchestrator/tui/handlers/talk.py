"""Talking to an agent."""

from typing import TYPE_CHECKING

from orchestrator.model.errors import BadInput
from orchestrator.session.commands import Resume
from orchestrator.session.events import SessionChanged
from orchestrator.session.team import title_for
from orchestrator.tui.overview import Request
from orchestrator.tui.threads import FAILURES, aside
from orchestrator.verbs import sessions
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.follow import blockers
from orchestrator.verbs.tabs import OpenTab

if TYPE_CHECKING:
    from orchestrator.tui.screens.workspace import Workspace


def _send(connection: Connection, tab: OpenTab, text: str) -> None:
    info, change = connection.archive.info(tab.session), None
    if info.seq and info.model is None:
        raise BadInput("This imported session has no agent yet. Use Context: Send to Agent.")
    # A session that was started with no prompt is named after its id until the first one comes.
    if not (info.entries or info.due or tab.tab.title) and info.title.endswith(tab.session[:6]):
        change = SessionChanged(title=title_for(sessions.said(connection, tab.session, text)))
    sessions.send(connection, tab.session, text, change=change, detach=True)


async def say(workspace: "Workspace", tab: OpenTab, text: str) -> None:
    if workspace.conversation:
        workspace.conversation.anchor()
    try:
        async with workspace.sending:
            await aside(_send, workspace.connection, tab, text)
    except FAILURES:
        if workspace.session == tab.session:
            workspace.composer.fill(f"{text}\n{workspace.composer.text}".rstrip())
        else:
            workspace.drafts[tab.session] = f"{text}\n{workspace.drafts.get(tab.session, '')}".rstrip()
        raise


async def answer(workspace: "Workspace", request: Request, approved: bool, text: str) -> None:
    async with workspace.sending:
        await aside(sessions.approve, workspace.connection, request.id, approved, text)


async def decide(workspace: "Workspace", approved: bool) -> None:
    workspace.approval.answer(approved)


async def interrupt(workspace: "Workspace", tab: OpenTab) -> None:
    await aside(sessions.interrupt, workspace.connection, tab.session)


def _resume(connection: Connection, session: str) -> None:
    stopped = [info for info in blockers(connection.archive, session) if info.parked or not info.approvals]
    if not stopped and connection.link.running():
        raise BadInput("Nothing here has stopped.")
    connection.link.send([sessions.command(info.session, Resume()) for info in stopped], env=connection.env)
    connection.link.resume(session, connection.env)


async def resume(workspace: "Workspace", tab: OpenTab) -> None:
    await aside(_resume, workspace.connection, tab.session)


async def leave(workspace: "Workspace") -> None:
    if workspace.sending.locked():
        workspace.notify("Leaving once your message is on disk…")
    async with workspace.sending:
        workspace.app.exit()
