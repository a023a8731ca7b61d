"""This module applies an external agent's events to the state, and tracks what that agent has been told."""

from dataclasses import replace

from orchestrator.context.view import TokenCount
from orchestrator.model.items import Entry, Reply, Usage
from orchestrator.session import events as e
from orchestrator.session.evolve.spending import add_work, close_request
from orchestrator.session.external import approval_key, basis
from orchestrator.session.state import External, OpenCall, State


def is_external(state: State) -> bool:
    """Whether the latest prompt was frozen for an external agent."""
    return bool(
        state.external and state.prompting.frozen and state.prompting.frozen.prompt.facts.model.external
    )


def opened(state: State, event: e.ExternalOpened) -> None:
    cut_off = bool(state.external and state.external.cut_off)
    state.external, state.prompting.reading = External(event.session, basis(state), cut_off=cut_off), None


def measured(state: State, event: e.ExternalMeasured) -> None:
    assert state.external and state.prompting.frozen
    model = state.prompting.frozen.prompt.facts.model.name
    if event.size > 0:
        state.prompting.learned_windows[model] = event.size
    state.prompting.reading = TokenCount(
        state.prompting.frozen.prompt, state.view, len(state.view), Usage(input=event.used)
    )
    if event.spent is not None:
        state.external.spent = event.spent


def replied(state: State, event: e.ReplyReceived, at: float) -> None:
    if event.ongoing:
        add_work(state, state.requests.open[event.request].at, at)
    else:
        close_request(state, event.request, event.usage or Usage(), event.cost, at)
    known, turn = state.external, state.turn
    assert known and turn and state.prompting.frozen
    # Only an answer proves that the prompt arrived. Without one, the next prompt repeats it.
    if known.answered != event.request:
        known.answered, known.told = event.request, {entry.ref for entry in state.view}
        known.instruction, known.cut_off = state.prompting.frozen.prompt.system_text, False
    if state.calls:
        _join(state, event.reply)
    elif event.reply.blocks:
        entry = Entry(f"{state.id}:{state.seq}", event.reply)
        state.view.append(entry)
        state.history.append(entry)
        known.told.add(entry.ref)
    state.calls |= {call.id: OpenCall(call) for call in event.reply.calls}
    state.conversation.reply = event.reply.text
    state.conversation.reply_seq = state.output_seq = state.seq
    if event.stop == "pause":
        turn.failures["stopped"] += 1
    elif not event.ongoing:
        turn.final = event.stop
        known.granted.clear()


def _join(state: State, reply: Reply) -> None:
    """Merges overlapping calls into one reply, because model APIs need a reply's results right after it."""
    before, state.conversation.view = state.view, list(state.view)
    for entries in (state.view, state.history):
        for at in reversed(range(len(entries))):
            if isinstance(last := entries[at].item, Reply):
                entries[at] = Entry(entries[at].ref, Reply(blocks=last.blocks + reply.blocks))
                break
    if state.prompting.reading and state.prompting.reading.entries is before:
        state.prompting.reading = replace(state.prompting.reading, entries=state.view)


def observe(state: State, event: e.Event) -> None:
    """Updates what the external agent knows. It runs before the event is applied."""
    known = state.external
    assert known
    match event:
        case e.ToolStarted() if known.granted:
            call = state.calls[event.call].call
            known.granted.discard(
                approval_key(call.model_copy(update={"arguments": event.arguments or call.arguments}))
            )
        case e.ToolFinished():
            open_call = state.calls[event.result.call]
            if open_call.stage == "running" and state.requests.open and not event.lost:
                known.told.add(f"{state.id}:{state.seq}")
            elif open_call.stage == "approved" and event.lost:
                known.granted.add(approval_key(open_call.call))
        case e.RequestFailed() if state.requests.open[event.request].job is None:
            known.cut_off = True
