"""Taking in another session's context: the one step behind fork, merge and transfer."""

from orchestrator.context.clean import clean
from orchestrator.context.compaction import CannotShrink, extractive
from orchestrator.context.gauge import total
from orchestrator.context.items import Message
from orchestrator.context.view import Context, rewritten, without_thinking
from orchestrator.errors import BadInput
from orchestrator.session.commands import Adopt
from orchestrator.session.draft import Draft
from orchestrator.session.events import ContextAdopted, MessageAdded
from orchestrator.session.evolve import unshared
from orchestrator.session.state import State

MAX_LINEAGE = 100


def require_adoptable(source: State) -> None:
    if not source.safe:
        raise BadInput(
            f"Event {source.seq} is not a safe point. The last one before it is {source.safe_seq}."
        )
    if source.lineage >= MAX_LINEAGE:
        raise BadInput(
            f"This history is {MAX_LINEAGE} forks, merges or transfers deep, which is the limit. "
            "Export it as JSON and import that."
        )


def adopt(draft: Draft, command: Adopt) -> None:
    state, source = draft.state, draft.resolve(command.source, command.at)
    require_adoptable(source)
    incoming = without_thinking(unshared(state, source.view))
    before, fitting = total(incoming), None
    cleaning = clean(incoming) if command.clean else None
    if cleaning:
        incoming = rewritten(incoming, cleaning, draft.next_ref)
    if command.budget is not None and total(incoming) > command.budget:
        context = Context(view=incoming, history=source.history, summary=source.summary)
        try:
            fitting = extractive(context, reason="To fit the target.", budget=command.budget)
        except CannotShrink as error:
            raise BadInput(str(error)) from None
        incoming = rewritten(incoming, fitting, draft.next_ref)
    if command.label:
        draft.record(MessageAdded(message=Message(origin="notice", text=command.label)))
    draft.record(
        ContextAdopted(
            move=command.move,
            source=command.source,
            at=command.at,
            cleaning=cleaning,
            fitting=fitting,
            tokens_before=before,
            tokens_after=total(incoming),
        )
    )
