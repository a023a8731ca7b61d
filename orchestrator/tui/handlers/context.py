"""These handlers perform the workspace's context actions: inspect, compact, fork, merge and send."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from orchestrator.display.projection import QUEUED, Projection
from orchestrator.tui.errors import FAILURES, error_text
from orchestrator.tui.handlers.sharing import to_clipboard
from orchestrator.tui.screens.dialog import ChoiceDialog
from orchestrator.tui.workspace import WorkspaceScreen
from orchestrator.verbs.context import compaction, forks
from orchestrator.verbs.read.conversation import ReadCosts
from orchestrator.verbs.read.listing import FindSession
from orchestrator.verbs.run.follow import Happened
from orchestrator.verbs.verb import Observer, Update
from orchestrator.verbs.workspace.overview import ListFamilies
from orchestrator.verbs.workspace.tabs import OpenTab

if TYPE_CHECKING:
    from orchestrator.tui.screens.move import MoveDialog


def _stages(report: Callable[[str], None]) -> Observer:
    loop, projection = asyncio.get_running_loop(), Projection()

    def tell(stage: str) -> None:
        with suppress(RuntimeError):  # The user has quit.
            loop.call_soon_threadsafe(report, stage)

    def observe(update: Update) -> None:
        if isinstance(update, compaction.CompactionQueued):
            tell(QUEUED)
        elif isinstance(update, Happened):
            before = projection.activity
            projection.apply(update)
            if projection.activity not in ("", before):
                tell(projection.activity)

    return observe


async def _compact(
    workspace: WorkspaceScreen, session: str, report: Callable[[str], None], new_tab: bool = False
) -> compaction.Compacted:
    """An imported session has no model to write a summary, so its briefing is extracted by code."""
    has_model = (await workspace.call(FindSession(session=session))).model is not None
    verb = compaction.Compact(session=session, use_model=has_model, new_tab=new_tab)
    return await workspace.call(verb, _stages(report))


def _sizes(done: compaction.Compacted) -> str:
    return f"{done.tokens_before:,} → {done.tokens_after:,} tokens"


async def compact_and_continue(workspace: WorkspaceScreen, tab: OpenTab) -> None:
    session = tab.session
    if session in workspace.continuing:
        return

    def report(text: str) -> None:
        workspace.continuing[session] = text
        workspace.draw()

    report("Extracting context…")
    try:
        done = await _compact(workspace, session, report, new_tab=True)
    finally:
        del workspace.continuing[session]
        if workspace.is_running:
            workspace.draw()
    workspace.notify(f"Compacted into a new tab: {_sizes(done)}.")
    # Open the new tab only if the user has not moved to another one.
    if workspace.session in (session, None):
        await workspace.open(done.session, continuing=session)


async def compact_in_place(workspace: WorkspaceScreen, session: str, report: Callable[[str], None]) -> None:
    try:
        report(f"Compacted: {_sizes(await _compact(workspace, session, report))}.")
    except FAILURES as error:
        report(error_text(error))


async def fork(workspace: WorkspaceScreen, tab: OpenTab, at: int | None = None) -> None:
    await workspace.open(await workspace.call(forks.Fork(session=tab.session, at=at)))


async def usage(workspace: WorkspaceScreen, tab: OpenTab) -> None:
    from orchestrator.tui.screens.context import ContextDialog

    order = [each.session for each in workspace.overview.tabs]
    found = await workspace.call(ListFamilies(sessions=[tab.session, *order]))
    await workspace.app.push_screen(
        ContextDialog(workspace.transport, found, tab.session, partial(compact_in_place, workspace))
    )


async def cost(workspace: WorkspaceScreen, tab: OpenTab) -> None:
    from orchestrator.tui.screens.cost import CostDialog

    found = await workspace.call(ReadCosts(session=tab.session))
    await workspace.app.push_screen(CostDialog(tab.title, found))


async def timeline(workspace: WorkspaceScreen, tab: OpenTab) -> None:
    from orchestrator.tui.screens.timeline import Timeline

    if at := await workspace.app.push_screen_wait(Timeline(workspace.transport, tab)):
        await fork(workspace, tab, at)


async def merge(workspace: WorkspaceScreen, tab: OpenTab) -> None:
    from orchestrator.tui.screens.move import MergeDialog

    await _move(workspace, MergeDialog(workspace.transport, workspace.overview, tab), "Merged")


async def send(workspace: WorkspaceScreen, tab: OpenTab) -> None:
    from orchestrator.tui.screens.move import SendDialog

    await _move(workspace, SendDialog(workspace.transport, workspace.overview, tab), "Sent")


async def _move(workspace: WorkspaceScreen, dialog: "MoveDialog", verb: str) -> None:
    if not (moved := await workspace.app.push_screen_wait(dialog)):
        return
    before = f"{moved.tokens_before:,} → " * (moved.tokens_before != moved.tokens_after)
    told = "\n".join([f"{before}{moved.tokens_after:,} tokens.", *moved.warnings, *moved.losses])
    if moved.path and moved.resume:
        choice = ChoiceDialog(verb, f"{told}\n\nContinue with:\n{moved.resume}", {"copy": "Copy the command"})
        if await workspace.app.push_screen_wait(choice):
            await to_clipboard(workspace, moved.resume, "the command")
    elif moved.session:
        workspace.notify(f"{'Queued for the next safe point' if moved.queued else verb}: {told}", timeout=8)
        await workspace.open(moved.session)
