"""A compaction's summaries, and its end."""

from orchestrator.session import events as e
from orchestrator.session.evolve.conversation import apply_rewrite
from orchestrator.session.evolve.spending import close_request
from orchestrator.session.state import State


def summary_received(state: State, event: e.SummaryReceived, at: float) -> None:
    request = close_request(state, event.request, event.usage, event.cost, at)
    assert state.compaction and request.job is not None
    if event.problem:
        state.compaction.attempts[request.job] += 1
        state.compaction.troubles[request.job] = event
    else:
        state.compaction.summaries[request.job] = event.text
        state.compaction.troubles.pop(request.job, None)


def context_rewritten(state: State, event: e.ContextRewritten) -> None:
    apply_rewrite(state, event.rewrite)
    if event.key is not None:
        ref = state.imports.keys[event.source, event.key] = f"{state.id}:{state.seq}"
        state.imports.brought_by[ref] = event.source
    elif event.rewrite.kind == "compaction":
        end_compaction(state, "")


def end_compaction(state: State, stuck: str | None) -> None:
    if state.turn and state.compaction and state.compaction.started.automatic and stuck is not None:
        state.turn.compacted, state.turn.stuck = True, stuck
    state.compaction = None
