"""These verbs merge two sessions, or transfer one's context to another session, agent or tool.

A preview runs the same `decide` that the session will, so the two cannot differ.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from eventstore.records import StoredEvent
from orchestrator.context import gauge, sizes
from orchestrator.context.view import Rewrite, without_thinking
from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.items import Entry, Reply, Thinking
from orchestrator.model.labels import joined
from orchestrator.model.team import Team
from orchestrator.model.text import one_line
from orchestrator.providers.api import losses
from orchestrator.providers.clients import base_url, is_loopback
from orchestrator.providers.facts import catalogued
from orchestrator.session.commands import Adopt, Command, Start
from orchestrator.session.context_moves import ACROSS_LABELS
from orchestrator.session.decide import decide
from orchestrator.session.draft import Facts
from orchestrator.session.events import ContextAdopted, ContextRewritten, Setup
from orchestrator.session.evolve.conversation import unshared
from orchestrator.session.fold import decode
from orchestrator.session.state import State
from orchestrator.session.team import title_for
from orchestrator.system.tokenizer import TOKENIZER
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.context import hand_over
from orchestrator.verbs.context.forks import at_safe_point, setup_from
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.run.envelopes import command, open_tab
from orchestrator.verbs.run.inputs import choose_agent, directory, sandbox_setting
from orchestrator.verbs.verb import SessionRequest, SessionWrite, Write

LARGE_MERGE = 100_000
NATIVE_BUDGET = 120_000
"""Claude Code and Codex do not report their windows. This leaves room for their prompt in 200,000 tokens."""
_TOOLS_SHARE = 0.15
"""The share of a window that is reserved for the tools of an agent that has not started yet."""


@dataclass(frozen=True)
class MoveResult:
    session: str | None
    """The session that holds the result. For Claude Code and Codex, the source. None if none was made."""
    tokens_before: int
    tokens_after: int
    cleaned: str = ""
    """What cleaning removed."""
    compacted: bool = False
    losses: Sequence[str] = ()
    warnings: Sequence[str] = ()
    queued: bool = False
    """The target has not applied it yet, so the sizes are those of a preview."""
    path: str | None = None
    resume: str | None = None
    """The shell command that continues the conversation."""


class Merge(SessionWrite, access="run"):
    """Starts a session with the target's agent, the target's history and then this session's history."""

    target: Allowed[str]
    clean: Allowed[bool] = False
    dry_run: Allowed[bool] = False
    tab: Allowed[bool] = True

    def handle(self, connection: Connection) -> MoveResult:
        source, target = map(connection.archive.resolve, (self.session, self.target))
        if source == target:
            raise BadInput("A session cannot be merged into itself.", Remedy("fork"))
        first, second = at_safe_point(connection, target), at_safe_point(connection, source)
        title = f"{one_line(first.setup.title, 24)} + {one_line(second.setup.title, 24)}"
        label = _label("Merged, part 2 of 2", second) + " What it shares with part 1 is not repeated."
        setup = setup_from(first, title, connection.token)
        labels = joined(first.setup.labels, second.setup.labels, ACROSS_LABELS)
        setup = setup.model_copy(update={"labels": labels})
        if second.confined and not first.confined:  # What it read may hold a prompt injection.
            sandbox = sandbox_setting(setup.team, True) if setup.team else True
            setup = setup.model_copy(update={"sandbox": sandbox})
        orders: list[Command] = [
            Start(setup=setup),
            Adopt(move="merge", source=target, at=first.seq, label=_label("Merged, part 1 of 2", first)),
            Adopt(
                move="merge",
                source=source,
                at=second.seq,
                label=label,
                clean=self.clean,
                room=_token_room(first),
            ),
        ]
        moved = _execute(
            connection, State(connection.new_session()), orders, [first, second], self.dry_run, tab=self.tab
        )
        if moved.tokens_before < LARGE_MERGE:
            return moved
        advice = "" if self.clean else " Cleaning may make it smaller."
        return replace(moved, warnings=[f"This is a large merge: {moved.tokens_before:,} tokens.{advice}"])


class _Transfer(SessionRequest):
    clean: Allowed[bool] = True
    budget: Allowed[int | None] = Field(default=None, ge=1)
    dry_run: Allowed[bool] = False

    def _source(self, connection: Connection) -> State:
        return at_safe_point(connection, connection.archive.resolve(self.session))

    def _order(self, source: State, receiver: State) -> Adopt:
        label, room = _label("Transferred", source), _token_room(receiver)
        return Adopt(
            move="transfer",
            source=source.id,
            at=source.seq,
            label=label,
            clean=self.clean,
            budget=self.budget,
            room=room,
        )


class TransferToSession(_Transfer, Write, access="run"):
    """Adds the context to another session, at its next safe point. `detach` does not wait for that."""

    target: Allowed[str]
    detach: Allowed[bool | Literal["if_busy"]] = False

    def handle(self, connection: Connection) -> MoveResult:
        source = self._source(connection)
        try:
            target = connection.archive.info(connection.archive.resolve(self.target))
        except BadInput as error:
            others = "A target is a session, an agent file, claude-code or codex."
            raise BadInput(error.reason, others, code=error.code) from None
        if source.id == target.session:
            raise BadInput("A session cannot be transferred to itself.", "Name another target.")
        receiver = at_safe_point(connection, target.session)
        detach = target.status in ("running", "waiting") if self.detach == "if_busy" else bool(self.detach)
        moved = _execute(
            connection, receiver, [self._order(source, receiver)], [source], self.dry_run, detach
        )
        if source.confined and not receiver.confined:
            warning = f"Session {receiver.id} has no sandbox, and now has what a sandboxed session read."
            return replace(moved, warnings=[*moved.warnings, warning])
        return moved


class TransferToAgent(_Transfer, Write):
    """Starts an idle session that has the context. Its directory defaults to the source's."""

    team: Team
    agent: str | None = None
    cwd: Path | None = None
    tab: bool = True

    def handle(self, connection: Connection) -> MoveResult:
        source, name = self._source(connection), choose_agent(self.team, self.agent).name
        called = (name == "root" and Path(self.team.path).stem) or name
        title = title_for(f"{one_line(source.setup.title, 36)} (to {called})")
        sandbox = sandbox_setting(self.team, source.confined or None)
        setup = Setup(
            title=title,
            cwd=_directory_for(source, self.cwd),
            team=self.team,
            agent=name,
            sandbox=sandbox,
            labels=source.setup.labels,
        )
        orders: list[Command] = [Start(setup=setup), self._order(source, State("", setup))]
        return _execute(
            connection, State(connection.new_session()), orders, [source], self.dry_run, tab=self.tab
        )


class TransferToNative(_Transfer, access="local"):
    """Writes a session that Claude Code or Codex can resume."""

    format: str
    cwd: Path | None = None

    def handle(self, connection: Connection) -> MoveResult:
        state = self._source(connection)
        place = _directory_for(state, self.cwd)
        load = hand_over.payload(state, clean=self.clean, budget=self.budget or NATIVE_BUDGET)
        lost = [*load.losses, *_left_out(load.fitting)]
        if load.cleaning or load.fitting:
            lost.append(f"{self.format} cannot recall what was shortened; the originals stay in Segue")
        cleaned = load.cleaning.reason if load.cleaning else ""
        moved = MoveResult(state.id, load.tokens_whole, load.tokens, cleaned, load.fitting is not None, lost)
        if self.dry_run:
            return moved
        written = hand_over.hand_over(
            connection, state.id, self.format, load.items, title=state.setup.title, cwd=place
        )
        return replace(moved, path=str(written.path), resume=written.resume)


def _directory_for(source: State, cwd: Path | None) -> str:
    return source.setup.cwd if cwd is None and Path(source.setup.cwd).is_dir() else directory(cwd)


def _label(what: str, source: State) -> str:
    # The title stays out: it may come from a transcript, and this text speaks as Segue.
    agent = f", agent {source.setup.agent}" if source.setup.agent else ""
    return f"{what}: the history of session {source.id}{agent}, whose directory is {source.setup.cwd}."


def _token_room(target: State) -> int | None:
    """Returns how many tokens the target's context can take before it is compacted. It asks no server."""
    context = target.context(TOKENIZER)
    if target.setup.team is None:
        return None
    model = target.chosen.model
    # A model on this machine shares only a name with the hosted one.
    hosted = not model.external and model.hosted and not is_loopback(base_url(model))
    window = context.window or (catalogued(model)[0] if hosted else None)
    if window is None or (trigger := gauge.trigger(replace(context, window=window))) is None:
        return None
    if context.prompt:
        fixed = sum(sizes.prompt_sizes(context.prompt, TOKENIZER).values())
    else:
        trigger = min(trigger, window - min(model.max_tokens or 0, window * 3 // 4))
        fixed = TOKENIZER.count(target.agent.instruction) + int(_TOOLS_SHARE * window)
    room = int(trigger / gauge.calibration(context)) - fixed
    if room <= 0:
        raise BadInput(f"The target's own prompt fills its window of {window:,} tokens. Use a larger model.")
    return room


def _execute(
    connection: Connection,
    target: State,
    orders: Sequence[Command],
    sources: Sequence[State],
    dry_run: bool,
    detach: bool = False,
    tab: bool = False,
) -> MoveResult:
    """Tries the commands on a copy of the state first, so that a rejected one creates no session."""
    session, is_new = target.id, not target.seq
    known = {source.id: source for source in sources}
    incoming = unshared(target, sources[-1].view)
    facts = Facts(time.time(), TOKENIZER, lambda stream, _: known[stream])
    # A repeat would be rejected as a duplicate of the first try, so it only waits for that try's outcome.
    tried = orders if dry_run or not connection.repeated else ()
    rehearsed = [event for order in tried for event in decide(target, order, facts).commit.events]
    lost = _losses(target, incoming)
    if dry_run:
        return _report(None if is_new else session, rehearsed, lost)
    envelopes = [command(session, order) for order in orders]
    if detach and rehearsed:
        connection.post([connection.named(each) for each in envelopes])
        return replace(_report(session, rehearsed, lost), queued=True)
    outcome = connection.apply(envelopes)
    if tab:
        connection.apply([open_tab(session)])
    moved = _report(
        session, connection.archive.reader.events(session, outcome["after"], outcome["seq"]), lost
    )
    return replace(
        moved, resume=f"segue send {session} {'' if target.setup.team else '--agent-file FILE '}TEXT"
    )


def _losses(target: State, incoming: Sequence[Entry]) -> list[str]:
    replies = [entry.item for entry in incoming if isinstance(entry.item, Reply)]
    thoughts = sum(isinstance(block, Thinking) for reply in replies for block in reply.blocks)
    lost = [f"Thinking blocks left out, because they are signed for their old place: {thoughts}"]
    rest = losses(without_thinking(incoming), target.chosen.model) if target.setup.team else []
    return [*lost[:thoughts], *rest]


def _report(session: str | None, events: Iterable[StoredEvent], lost: Sequence[str]) -> MoveResult:
    decoded = [decode(stored) for stored in events]
    adopted = [event for event in decoded if isinstance(event, ContextAdopted)][-1]
    rewrites = [event.rewrite for event in decoded if isinstance(event, ContextRewritten)]
    rewrites += filter(None, (adopted.cleaning, adopted.fitting))
    compactions = [rewrite for rewrite in rewrites if rewrite.kind == "compaction"]
    return MoveResult(
        session,
        adopted.tokens_before,
        adopted.tokens_after,
        cleaned=next((rewrite.reason for rewrite in rewrites if rewrite.kind == "clean"), ""),
        compacted=bool(compactions),
        losses=[*lost, *(line for rewrite in compactions for line in _left_out(rewrite))],
    )


def _left_out(fitting: Rewrite | None) -> list[str]:
    return [f"Items replaced by a briefing, to fit: {len(fitting.drop)}"] if fitting else []
