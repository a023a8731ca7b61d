"""These verbs compact a session's context, preview or undo that, and pin text that must survive it."""

from dataclasses import dataclass

from eventstore.records import Envelope
from orchestrator.context.compaction.limits import ineligible
from orchestrator.context.compaction.records import CannotShrink
from orchestrator.context.compaction.summarise import preview
from orchestrator.context.gauge import measure
from orchestrator.context.view import Receipt, Rewrite
from orchestrator.model.costs import total
from orchestrator.model.errors import BadInput, Remedy, SegueError, Stopped
from orchestrator.session import commands as c
from orchestrator.session import events as e
from orchestrator.session.fold import decode
from orchestrator.system.tokenizer import TOKENIZER
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.context.forks import fork
from orchestrator.verbs.keys import for_session
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.run.envelopes import command, open_tab
from orchestrator.verbs.run.follow import Feed
from orchestrator.verbs.run.inputs import storable_text
from orchestrator.verbs.verb import SessionWrite, Update


@dataclass(frozen=True)
class Compacted:
    session: str
    tokens_before: int
    tokens_after: int
    chunks: int = 0
    cost_usd: float | None = 0
    receipt: Receipt | None = None
    seq: int | None = None
    """The event that made the change, or that was undone. None in a preview."""


class CompactionQueued(Update):
    """The session is busy, and will get to the command at its next safe point."""


def _compacted(session: str, rewrite: Rewrite, cost: float | None, seq: int | None) -> Compacted:
    chunks = rewrite.receipt.chunks if rewrite.receipt else 0
    return Compacted(session, rewrite.tokens_before, rewrite.tokens_after, chunks, cost, rewrite.receipt, seq)


class _CompactionOptions(SessionWrite):
    use_model: Allowed[bool] = True
    instructions: Allowed[str] = ""
    budget: Allowed[int | None] = None
    force: Allowed[bool] = False

    def order(self, connection: Connection) -> tuple[str, c.Compact]:
        if self.budget is not None and self.budget < 1:
            raise BadInput("A budget is a number of tokens above 0.")
        session = connection.archive.resolve(self.session)
        steer = self.instructions and storable_text(connection, session, self.instructions)
        env = connection.env_for(session) if self.use_model else None
        keys = for_session(env, connection.archive, session) if env else None
        return session, c.Compact(
            use_model=self.use_model,
            instructions=steer,
            budget=self.budget,
            force=self.force,
            fingerprint=keys,
        )


class PreviewCompaction(_CompactionOptions, access="read"):
    def handle(self, connection: Connection) -> Compacted:
        return _preview(connection, *self.order(connection))


class QueueCompaction(_CompactionOptions, access="run"):
    def handle(self, connection: Connection) -> str:
        """Returns the session's id, once the command is on disk."""
        session, order = self.order(connection)
        connection.post([connection.named(command(session, order))], connection.env_for(session))
        return session


class Compact(_CompactionOptions, access="run"):
    """Compacts at the next safe point, and tells the observer of the events on the way.

    If the same compaction is under way, it waits for that one.
    """

    new_tab: Allowed[bool] = False
    """Leave the session alone, and compact a copy. The copy gets a tab only if that works."""

    def handle(self, connection: Connection) -> Compacted:
        session, order = self.order(connection)
        info = connection.archive.info(session)
        if not self.new_tab:
            if not connection.once and (started := _under_way(connection, session, order)):
                return _follow(connection, session, after=started)
            if info.status == "running":
                connection.tell(CompactionQueued())
            return _compact(connection, session, order)
        _preview(connection, session, order)
        copy = fork(connection, session, title=f"{info.title} (compacted)")
        done = _compact(connection, copy, order.model_copy(update={"force": True}))
        connection.apply([open_tab(copy)])
        return done


def _preview(connection: Connection, session: str, order: c.Compact) -> Compacted:
    archive = connection.archive
    state = archive.state(session)
    context = (state if state.safe else archive.state(session, state.safe_seq)).context_to_compact(TOKENIZER)
    if not order.force and (reason := ineligible(context)):
        raise BadInput(reason, Remedy("force"))
    use_model = order.use_model and state.setup.team is not None
    try:
        rewrite = preview(context, use_model=use_model, instructions=order.instructions, budget=order.budget)
    except CannotShrink as error:
        raise SegueError(str(error)) from None
    return _compacted(session, rewrite, None if use_model else 0, None)


def _under_way(connection: Connection, session: str, order: c.Compact) -> int | None:
    """Returns the event that began the running compaction, if that does what `order` asks for."""
    with (reader := connection.archive.reader).snapshot():
        if not (
            connection.archive.info(session).compacting
            and (last := reader.last_of(session, "compaction_started"))
        ):
            return None
    wishes = {"use_model", "instructions", "budget"}
    return last.seq if decode(last).model_dump(include=wishes) == order.model_dump(include=wishes) else None


def _compact(connection: Connection, session: str, order: c.Compact) -> Compacted:
    return _follow(connection, session, sent=connection.named(command(session, order)))


def _follow(
    connection: Connection, session: str, sent: Envelope | None = None, after: int | None = None
) -> Compacted:
    """Posts `sent`, or else resumes the compaction that began at the event `after`, and waits for its end."""
    feed = Feed(connection, session, connection.observer is not None, sent, after=after)
    costs: list[float | None] = []

    def look() -> Compacted | None:
        with connection.archive.reader.snapshot():
            outcome = connection.outcome(sent) if sent else None
            began = outcome["after"] if outcome else after
            for stored in feed.advance():
                if began is None or stored.seq <= began or stored.type == "request_sent":
                    continue
                match decode(stored):
                    case e.SummaryReceived(cost=cost):
                        costs.append(cost)
                    case e.ContextRewritten(rewrite=rewrite):
                        return _compacted(session, rewrite, total(costs), stored.seq)
                    case e.CompactionFailed(kind="paused", reason=reason):
                        raise Stopped(f"{reason} Fix that and compact again.", Remedy("no_model"))
                    case e.CompactionFailed(reason=reason, remedy=remedy):
                        raise SegueError(reason, remedy or "")
            connection.require_progress(session)
        return None

    with connection.link.watch([session]) as watch:
        if sent:
            connection.post([sent], connection.env_for(session))
        else:
            connection.link.resume(session, connection.env)
        return connection.until(watch, session, look)


class UndoCompaction(SessionWrite, access="run"):
    """Undoes the latest compaction or trim."""

    def handle(self, connection: Connection) -> Compacted:
        archive, session = connection.archive, connection.archive.resolve(self.session)
        outcome = connection.apply([command(session, c.Undo())])
        state = archive.state(session, outcome["after"])
        before, undone = measure(state.context(TOKENIZER)).tokens, state.conversation.undo_points[-1].seq
        archive.lineage().fold(state, archive.reader.events(session, state.seq, outcome["seq"]))
        return Compacted(session, before, measure(state.context(TOKENIZER)).tokens, seq=undone)


class Pin(SessionWrite, access="run"):
    """Adds text that survives every compaction, and replies with the session's id."""

    text: Allowed[str]
    detach: Allowed[bool] = False

    def handle(self, connection: Connection) -> str:
        session = connection.archive.resolve(self.session)
        order = command(session, c.Pin(text=storable_text(connection, session, self.text)))
        if self.detach:
            connection.post([connection.named(order)])
        else:
            connection.apply([order])
        return session


class Unpin(SessionWrite, access="run"):
    text: Allowed[str | None] = None
    """A pin or a standing instruction, or a part of it. It may be left out if there is just one pin."""
    all: Allowed[bool] = False

    def handle(self, connection: Connection) -> str:
        session = connection.archive.resolve(self.session)
        if self.text is None and not self.all and len(connection.archive.state(session).pins) > 1:
            raise BadInput("This session has several pins. Give the text of one.", Remedy("or_option", "all"))
        connection.apply([command(session, c.Unpin(text=None if self.all else self.text))])
        return session
