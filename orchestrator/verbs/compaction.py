"""Compacting a session, previewing that, and undoing it."""

from dataclasses import dataclass

from orchestrator.context.compaction import CannotShrink, ineligible, preview
from orchestrator.context.gauge import measure
from orchestrator.context.view import Receipt, Rewrite
from orchestrator.model.errors import BadInput, Remedy, SegueError
from orchestrator.queries.costs import total
from orchestrator.session import events as e
from orchestrator.session.commands import Compact, Undo
from orchestrator.session.fold import decode
from orchestrator.system.tokenizer import TOKENIZER
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.follow import Feed, Observer
from orchestrator.verbs.forks import fork
from orchestrator.verbs.sessions import command, open_tab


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


class Paused(SegueError):
    exit_code = 3


def stage(event: e.Event) -> str | None:
    """What to tell someone who waits for a compaction."""
    match event:
        case e.CompactionStarted():
            return "Extracting context…"
        case e.RequestSent() if event.label:
            return f"{event.label}…"
        case e.SummaryReceived() if event.problem:
            return event.problem
        case e.ContextRewritten() if event.rewrite.kind == "compaction":
            return "Finalizing compacted context…"
    return None


def _compacted(session: str, rewrite: Rewrite, cost: float | None, seq: int | None) -> Compacted:
    chunks = rewrite.receipt.chunks if rewrite.receipt else 0
    return Compacted(session, rewrite.tokens_before, rewrite.tokens_after, chunks, cost, rewrite.receipt, seq)


def dry_run(connection: Connection, session: str, order: Compact) -> Compacted:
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


def queue(connection: Connection, session: str, order: Compact) -> None:
    connection.link.send([command(session, order)], env=connection.env_for(session))


def compact(
    connection: Connection, session: str, order: Compact, observer: Observer | None = None
) -> Compacted:
    sent, feed = command(session, order), Feed(connection, session, observer)
    costs: list[float | None] = []

    def look() -> Compacted | None:
        with connection.archive.reader.snapshot():
            outcome = connection.outcome(sent)
            for stored in feed.advance():
                if outcome is None or stored.seq <= outcome["after"] or stored.type == "request_sent":
                    continue
                match decode(stored):
                    case e.SummaryReceived(cost=cost):
                        costs.append(cost)
                    case e.ContextRewritten(rewrite=rewrite):
                        return _compacted(session, rewrite, total(costs), stored.seq)
                    case e.CompactionFailed(kind="paused", reason=reason):
                        raise Paused(f"{reason} Mend that and compact again, or use --no-model.")
                    case e.CompactionFailed(reason=reason):
                        raise SegueError(reason)
            connection.require_progress(session)
        return None

    with connection.link.watch([session]) as watch:
        connection.link.send([sent], env=connection.env_for(session))
        return connection.until(watch, session, look)


def compact_into_new_tab(
    connection: Connection, session: str, order: Compact, observer: Observer | None = None
) -> Compacted:
    """Leaves the source alone. The copy gets a tab only if its compaction works."""
    dry_run(connection, session, order)
    title = f"{connection.archive.info(session).title} (compacted)"
    copy = fork(connection, session, title=title, tab=False)
    done = compact(connection, copy, order.model_copy(update={"force": True}), observer)
    connection.apply([open_tab(copy)])
    return done


def undo(connection: Connection, session: str) -> Compacted:
    outcome = connection.apply([command(session, Undo())])
    state = connection.archive.state(session, outcome["after"])
    before, undone = measure(state.context(TOKENIZER)).tokens, state.conversation.undo_points[-1].seq
    connection.archive.lineage().fold(
        state, connection.archive.reader.events(session, state.seq, outcome["seq"])
    )
    return Compacted(session, before, measure(state.context(TOKENIZER)).tokens, seq=undone)
