"""What a session has decided and not yet committed."""

from collections.abc import Callable

from eventstore.records import Amount, Charge, Commit, Stored
from orchestrator.context.tokens import Tokenizer
from orchestrator.context.view import Context
from orchestrator.model.items import Ref, Usage, blob_name
from orchestrator.model.team import Budget
from orchestrator.session import events as e
from orchestrator.session.commands import COMMANDS, Command
from orchestrator.session.evolve import Resolve, evolve
from orchestrator.session.state import State


def caps(budget: Budget) -> Amount:
    return Amount(budget.max_cost, budget.max_tokens, budget.max_time)


def export_topic(source: str) -> str:
    """By this, an import finds the session that a transcript was written from."""
    return f"exported:{source}"


class Draft:
    """Recording an event folds it at once, so each decision sees the ones before it."""

    def __init__(
        self, state: State, epoch: int, resolve: Resolve, clock: Callable[[], float], tokenizer: Tokenizer
    ) -> None:
        self.state, self.resolve, self.clock, self.tokenizer = state, resolve, clock, tokenizer
        self.commit = Commit(state.id, epoch, state.seq)
        self._charged_time = state.spending.worked

    @property
    def next_ref(self) -> Ref:
        return f"{self.state.id}:{self.state.seq + 1}"

    def context(self) -> Context:
        return self.state.context(self.tokenizer)

    def record(self, event: e.Event) -> None:
        state, at = self.state, self.clock()
        name, version, body = e.EVENTS.encode(event)
        topic = event.note.scope or None if isinstance(event, e.NoteWritten) else None
        if isinstance(event, e.ContextExported):
            topic = export_topic(event.source)
        evolve(state, event, at, self.resolve)
        self.commit.events.append(Stored(state.seq, name, version, at, body, topic))
        match event:
            case e.ReplyReceived() | e.SummaryReceived():
                self._charge(event.request, event.usage, event.cost)
            case e.RequestFailed(failure=failure) if failure.refused:
                self._charge(event.request, Usage(), 0)
            case e.RequestFailed():
                # What a broken call reported may be only a part of what was billed.
                self._charge(event.request, None, None)
            case e.ToolFinished():
                self._charge(None, Usage(), 0)
            case e.CapChanged():
                self.commit.caps[event.pot] = caps(event.budget)
            case e.ContextAdopted():
                self.commit.sources.append((event.source, event.at))

    def post(self, stream: str, command: Command) -> None:
        """Queues a command for another stream, in the same transaction as the event just recorded."""
        name = f"{self.state.id}:{self.state.seq}:{stream}:{COMMANDS.name(command)}"
        self.commit.envelopes.append(COMMANDS.envelope(name, stream, command))

    def keep(self, data: bytes) -> str:
        name = blob_name(data)
        self.commit.blobs[name] = data
        return name

    def take(self) -> Commit:
        taken, self.commit = self.commit, Commit(self.state.id, self.commit.epoch, self.state.seq)
        return taken

    def _charge(self, request: int | None, usage: Usage | None, cost: float | None) -> None:
        seconds, self._charged_time = (
            self.state.spending.worked - self._charged_time,
            self.state.spending.worked,
        )
        if pots := self.state.budgets:
            tokens = usage.context + usage.output if usage else None
            self.commit.charges.append(Charge(list(pots), Amount(cost, tokens, seconds), request))
