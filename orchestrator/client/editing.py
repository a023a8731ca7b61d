"""This module holds the `Client` methods that pin, compact, fork, merge, export and rewind sessions."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.client import verbs
from orchestrator.client.agents import Agent, AgentSource, team_of
from orchestrator.client.base import ClientBase, File, worded_for_programs
from orchestrator.verbs.context import compaction
from orchestrator.verbs.context.compaction import Compacted
from orchestrator.verbs.context.forks import Fork
from orchestrator.verbs.read.listing import FindSession

if TYPE_CHECKING:
    from orchestrator.verbs.rerun.verb import Replayed


class EditMethods(ClientBase):
    def pin(self, session: str, text: str) -> None:
        """Adds text that survives every compaction, word for word."""
        self._call(compaction.Pin(session=session, text=text))

    def unpin(self, session: str, text: str | None = None, *, all: bool = False) -> None:
        """Removes the pin or standing instruction that contains `text`, the only pin, or `all` pins."""
        self._call(compaction.Unpin(session=session, text=text, all=all))

    def compact(
        self,
        session: str,
        *,
        use_model: bool = True,
        instructions: str = "",
        budget: int | None = None,
        force: bool = False,
        dry_run: bool = False,
        id: str | None = None,
    ) -> Compacted:
        """Compacts the session at its next safe point."""
        how: dict[str, Any] = {
            "use_model": use_model,
            "instructions": instructions,
            "budget": budget,
            "force": force,
        }
        if dry_run:
            return self._call(compaction.PreviewCompaction(session=session, **how))
        return self._call(compaction.Compact(id=id, session=session, **how))

    def undo_compaction(self, session: str, *, id: str | None = None) -> Compacted:
        """Undoes the latest compaction or trim."""
        return self._call(compaction.UndoCompaction(id=id, session=session))

    def fork(
        self,
        session: str,
        *,
        at: int | None = None,
        title: str | None = None,
        tab: bool = False,
        id: str | None = None,
        agent: File | None = None,
        model: str | None = None,
        resume: bool = False,
    ) -> str:
        """Returns a new session with the context after event `at`, or at the latest safe point.

        `agent` is another agent file for it. With `resume` it goes on with the turn that was open there.
        """
        team = team_of(agent, self._transport) if agent else None
        copy = self._call(
            Fork(id=id, session=session, at=at, title=title, tab=tab, team=team, model=model, resume=resume)
        )
        self._tools.bindings.share(self._call(FindSession(session=session)).session, copy)
        return copy

    def merge(
        self, source: str, target: str, *, clean: bool = False, dry_run: bool = False, id: str | None = None
    ) -> "verbs.moves.MoveResult":
        """Makes a new session with the target's agent and both histories."""
        moved = self._call(
            verbs.moves.Merge(id=id, session=source, target=target, clean=clean, dry_run=dry_run, tab=False)
        )
        self._tools.bindings.share(self._call(FindSession(session=target)).session, moved.session)
        return moved

    def transfer(
        self,
        source: str,
        to: AgentSource,
        *,
        verbatim: bool = False,
        budget: int | None = None,
        dry_run: bool = False,
        id: str | None = None,
    ) -> "verbs.moves.MoveResult":
        """Hands a context to a session, an `Agent`, `FILE[:AGENT]`, `claude-code` or `codex`."""
        from orchestrator.client.files import agent_file
        from orchestrator.transcripts.native import FORMATS

        how: dict[str, Any] = {"session": source, "clean": not verbatim, "budget": budget, "dry_run": dry_run}
        if to in FORMATS:
            return self._call(verbs.moves.TransferToNative(format=str(to), **how))
        taker, name = (agent_file(to) or (None, None)) if isinstance(to, str) else (to, None)
        if taker is None:
            return self._call(verbs.moves.TransferToSession(id=id, target=str(to), **how))
        team = team_of(taker, self._transport)
        moved = self._call(verbs.moves.TransferToAgent(id=id, team=team, agent=name, tab=False, **how))
        if moved.session and isinstance(to, Agent):
            self._tools.bindings.remember(moved.session, to)
        return moved

    def import_file(
        self, path: File, *, agent: AgentSource | None = None, cwd: File | None = None
    ) -> "verbs.imports.Imported":
        """Reads another tool's transcript, or a bundle. With `agent`, the session is ready to go on."""
        from orchestrator.client.files import import_file

        team = None if agent is None else team_of(agent, self._transport)
        with worded_for_programs():
            done = import_file(self._transport, Path(path), team, cwd=Path(cwd) if cwd else None)
        if isinstance(agent, Agent):
            self._tools.bindings.remember(done.session, agent)
        return done

    def export(
        self,
        session: str,
        path: File | None = None,
        *,
        format: str | None = None,
        redact: bool = True,
        overwrite: bool = False,
    ) -> "verbs.exports.Exported":
        """Writes `html`, `markdown`, `json`, `atif`, `openai`, `claude-code`, `codex` or `bundle`.

        The default is by suffix.
        """
        from orchestrator.client.files import export, format_named

        target = None if path is None else Path(path)
        with worded_for_programs():
            chosen = format_named(format, target)
            return export(self._transport, session, chosen, path=target, redact=redact, overwrite=overwrite)

    def diff(self, session: str, *, since: int = 0) -> "verbs.changes.Diff":
        """Returns the file changes of the session and its sub-agents. `patch` is for `git apply`."""
        return self._call(verbs.changes.ReadDiff(session=session, since=since))

    def rewind(
        self,
        session: str,
        *,
        turns: int | None = None,
        to: int | None = None,
        files: bool = True,
        conversation: bool = True,
        force: bool = False,
        undo: bool = False,
        dry_run: bool = False,
        keep: Sequence[str] = (),
        id: str | None = None,
    ) -> "verbs.rewind_report.RewindReport":
        """Undoes the last turn, or `turns`, or everything after event `to`. `undo` reverses a rewind."""
        how: dict[str, Any] = {"files": files, "conversation": conversation, "force": force, "undo": undo}
        verb = verbs.rewinds.Rewind(
            id=id, session=session, turns=turns, to=to, dry_run=dry_run, keep=tuple(keep), **how
        )
        return self._call(verb)

    def review(self, target: str) -> "list[verbs.review.ReviewedPiece]":
        """Returns what each task of a batch, or each worker of a session, changed, with flags."""
        return self._call(verbs.review.ReadReview(target=target)).tasks

    def land(
        self,
        target: str,
        *,
        only: Sequence[str] = (),
        check: str | None = None,
        branch: str = "",
        resolve: bool = False,
        dry_run: bool = False,
        undo: bool = False,
    ) -> "verbs.landing.LandingReport":
        """Merges the work of a batch or a session from its worktrees, one piece at a time."""
        how: dict[str, Any] = {"branch": branch, "resolve": resolve, "dry_run": dry_run, "undo": undo}
        return self._call(verbs.landing.Land(target=target, only=tuple(only), check=check, **how))

    def rerun(
        self, recording: File, *, agent: AgentSource | None = None, live_tools: bool = False
    ) -> "Replayed":
        """Plays a session or a bundle against today's agent, and finds the first request that differs."""
        from orchestrator.client.reruns import rerun

        with worded_for_programs():
            return rerun(self._transport, recording, agent, live_tools)
