"""These handlers send the workspace's messages, slash commands and approval answers to a session."""

from orchestrator.client import slash
from orchestrator.client.mentions import mentioned
from orchestrator.display.diffs import patch_lines
from orchestrator.model.errors import BadInput
from orchestrator.system.threads import in_thread
from orchestrator.tui.errors import FAILURES
from orchestrator.tui.screens.dialog import OutputDialog
from orchestrator.tui.text import passages
from orchestrator.tui.workspace import WorkspaceScreen
from orchestrator.verbs.read.conversation import ReadConversation
from orchestrator.verbs.read.listing import FindSession
from orchestrator.verbs.run import control, sessions
from orchestrator.verbs.run.approvals import Answer
from orchestrator.verbs.run.attachments import Attachment
from orchestrator.verbs.workspace.overview import PendingApproval
from orchestrator.verbs.workspace.tabs import OpenTab


async def _send(workspace: WorkspaceScreen, tab: OpenTab, text: str) -> None:
    info = await workspace.call(FindSession(session=tab.session))
    if info.seq and info.model is None:
        raise BadInput("This imported session has no agent yet. Use Context: Send to Agent.")
    unnamed = info.untitled and not (info.due or tab.tab.title)
    attached = await in_thread(lambda: tuple(map(Attachment.read, mentioned(text))))
    await workspace.call(
        sessions.Send(session=tab.session, text=text, attachments=attached, entitle=unnamed, detach=True)
    )


async def send(workspace: WorkspaceScreen, tab: OpenTab, text: str) -> None:
    if workspace.conversation:
        workspace.conversation.anchor()
    try:
        async with workspace.sending:
            await _send(workspace, tab, text)
    except FAILURES:
        if workspace.session == tab.session:
            workspace.composer.fill(f"{text}\n{workspace.composer.text}".rstrip())
        else:
            workspace.drafts[tab.session] = f"{text}\n{workspace.drafts.get(tab.session, '')}".rstrip()
        raise


async def run_command(workspace: WorkspaceScreen, tab: OpenTab, name: str, rest: str = "") -> None:
    output = await in_thread(slash.run, workspace.transport, tab.session, name, rest)
    if "\n" in output:
        text = passages(patch_lines(output) if name == "diff" else [(output, "text")])
        await workspace.app.push_screen(OutputDialog(f"/{name}", text))
    else:
        workspace.notify(output)


async def run_in_shell(workspace: WorkspaceScreen, tab: OpenTab, command: str) -> None:
    from orchestrator.tui.screens.command import CommandDialog
    from orchestrator.verbs.run.user_commands import RunCommand

    verb = RunCommand(session=tab.session, command=command)
    await workspace.app.push_screen(CommandDialog(workspace.transport, verb))


async def find(workspace: WorkspaceScreen, tab: OpenTab, wanted: str = "") -> None:
    from orchestrator.tui.screens.find import Find

    found = await workspace.call(ReadConversation(session=tab.session))
    await workspace.app.push_screen(Find(found.lines, wanted))


async def answer(
    workspace: WorkspaceScreen, request: PendingApproval, approved: bool, text: str, always: bool
) -> None:
    async with workspace.sending:
        await workspace.call(
            Answer(request=request.id, approved=approved, text=text, always=always, via="ui", detach=True)
        )


async def decide(workspace: WorkspaceScreen, approved: bool, always: bool = False) -> None:
    workspace.approval.answer(approved, always)


async def interrupt(workspace: WorkspaceScreen, tab: OpenTab) -> None:
    await workspace.call(control.Interrupt(session=tab.session))


async def leave(workspace: WorkspaceScreen) -> None:
    if workspace.sending.locked():
        workspace.notify("Quitting once your message is stored…")
    async with workspace.sending:
        workspace.app.exit()
