"""How each event changes a session. It uses recorded outcomes only, so every release folds a log alike."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import assert_never

from orchestrator.context.view import Reading, Rewrite, rewritten, without_thinking
from orchestrator.model.items import Entry, Item, Message, Usage
from orchestrator.session import events as e
from orchestrator.session import external
from orchestrator.session.state import Checkpoint, Compaction, OpenCall, Request, State, Turn

Resolve = Callable[[str, int], State]
"""Another session as it was after one of its events."""


def evolve(state: State, event: e.Event, at: float, resolve: Resolve) -> None:
    state.seq += 1
    state.updated = at
    # The commonest events come first.
    match event:
        case e.RequestSent():
            _request_sent(state, event, at)
        case e.ReplyReceived():
            _reply_received(state, event, at)
        case e.ToolStarted():
            call = state.calls[event.call]
            call.stage = "waiting" if event.waits_for else "running"
            call.since, call.waits_for = at, event.waits_for
            _replace_arguments(call, event.arguments)
            if external.at_work(state):
                external.started(state, call.call)
        case e.ToolFinished():
            call = state.calls.pop(event.result.call)
            if external.at_work(state):
                external.finished(state, call, event)
            if call.stage == "running" and not event.lost:
                _work(state, call.since, at)
            _append(state, event.result)
            if added := tuple(name for name in event.add_tools if name not in state.added_tools):
                state.added_tools, state.stale = state.added_tools + added, True
        case e.MessageAdded():
            _append(state, event.message)
            if event.starts_turn:
                state.turn, state.reply = Turn(state.turn.worked_before if state.turn else state.worked), ""
        case e.ItemImported():
            _item_imported(state, event)
        case e.TurnEnded():
            state.turn, state.ended, state.owes_report, state.output_seq = None, event, False, state.seq
        case e.SessionStarted():
            state.setup, state.started = event.setup, at
            state.owes_report = bool(event.setup.parent or event.setup.batch) and not event.setup.source
        case e.SessionChanged():
            _changed(state, event, at)
        case e.PromptFrozen():
            if state.frozen and state.frozen.prompt != event.prompt:
                state.view = without_thinking(state.view)
            state.frozen, state.stale = event, False
        case e.SummaryReceived():
            request = _close(state, event.request, event.usage, event.cost, at)
            assert state.compaction and request.job is not None
            if event.problem:
                state.compaction.attempts[request.job] += 1
            else:
                state.compaction.summaries[request.job] = event.text
        case e.RequestFailed():
            _request_failed(state, event, at)
        case e.ApprovalRequested():
            call = state.calls[event.call]
            call.stage, call.asked, state.output_seq = "asked", (state.seq, event), state.seq
            _replace_arguments(call, event.arguments)
        case e.ApprovalAnswered():
            state.calls[event.call].stage = "approved"
            if state.open_requests:
                state.worked_until = at  # An external agent's request was open, but only waited.
        case e.ExternalOpened():
            external.opened(state, event)
        case e.ExternalMeasured():
            external.measured(state, event)
        case e.NoteWritten():
            state.notes.append(event.note)
        case e.ChildStarted():
            state.children[event.child] = event
        case e.ChildFinished():
            state.reports[event.child] = event
        case e.CompactionStarted():
            state.compaction = Compaction(event)
        case e.CompactionPlanned():
            assert state.compaction
            state.compaction = Compaction(state.compaction.started, event.plan, state.compaction.plans + 1)
        case e.CompactionFailed():
            _end_compaction(state, None if event.kind == "paused" else event.reason)
        case e.ContextRewritten():
            _rewrite(state, event.rewrite)
            if event.key is not None:
                ref = state.imported[event.source, event.key] = f"{state.id}:{state.seq}"
                state.brought_by[ref] = event.source
            elif event.rewrite.kind == "compaction":
                _end_compaction(state, "")
        case e.RewriteUndone():
            _undo(state)
        case e.ContextAdopted():
            _adopt(state, event, resolve(event.source, event.at))
        case e.ContextExported():
            state.imported.update({(event.source, key): f"{state.id}:{state.seq}" for key in event.keys})
        case e.SessionRestored():
            _restored(state, event)
        case e.TurnPaused():
            assert state.turn
            state.turn.paused, state.output_seq = event, state.seq
        case e.TurnResumed():
            assert state.turn
            state.turn.paused = None
            state.turn.failures.clear()
        case e.CapChanged():
            state.caps[event.pot] = state.caps.get(event.pot, event.budget).changed(event.budget)
            # The room for a reply may have been sized by the old cap.
            state.stale |= state.frozen is not None and not state.frozen.prompt.facts.model.max_tokens
        case _:
            assert_never(event)
    if state.safe:
        state.safe_seq = state.seq


def _append(state: State, item: Item, live: bool = True) -> None:
    entry = Entry(f"{state.id}:{state.seq}", item)
    state.history.append(entry)
    if live:
        state.view.append(entry)


def _item_imported(state: State, event: e.ItemImported) -> None:
    setup, usage, ref = state.setup, event.usage, f"{state.id}:{state.seq}"
    # Another tool's count describes the view only while that tool alone has shaped it.
    if usage and usage.context and event.live and event.source == setup.source and setup.team is None:
        last = f"{state.id}:{state.checkpoints[-1].seq}" if state.checkpoints else None
        if not state.lineage and (last is None or last in state.brought_by):
            state.reading = Reading(event.model or "", None, state.view, len(state.view), usage)
    _append(state, event.item, event.live)
    state.brought_by[ref] = event.source
    if event.continues and (first := state.imported.get((event.source, event.continues))):
        state.grown.setdefault(first, []).append(ref)
    for key in (event.key, *event.parts):
        state.imported[event.source, key] = ref


def as_history(entries: Sequence[Entry]) -> list[Entry]:
    """The entries with no message that speaks for this machine's user."""
    return [
        Entry(entry.ref, entry.item.model_copy(update={"origin": "imported"}))
        if isinstance(entry.item, Message) and entry.item.origin in ("user", "pin", "parent")
        else entry
        for entry in entries
    ]


def _restored(state: State, event: e.SessionRestored) -> None:
    """It names what is kept, so that nothing that a later release adds to a state slips through."""
    names = "seq output_seq started updated lineage summary reply reply_seq requests cost unpriced worked"
    kept = (*names.split(), "imported", "brought_by", "grown")
    fresh = State(state.id, **{name: getattr(state, name) for name in kept})
    fresh.setup = e.Setup(title=state.setup.title, cwd=event.cwd, parent=event.parent)
    fresh.view, fresh.history = as_history(without_thinking(state.view)), as_history(state.history)
    for each in fields(State):
        setattr(state, each.name, getattr(fresh, each.name))


def _replace_arguments(call: OpenCall, arguments: str | None) -> None:
    if arguments is not None:
        call.call = call.call.model_copy(update={"arguments": arguments})


def _work(state: State, start: float, end: float) -> None:
    """Time in which several things ran counts once."""
    state.worked += max(0, end - max(start, state.worked_until))
    state.worked_until = end


def _changed(state: State, event: e.SessionChanged, at: float) -> None:
    given = {name: getattr(event, name) for name in ("title", "cwd", "team", "agent", "yolo")}
    state.setup = state.setup.model_copy(update={k: v for k, v in given.items() if v is not None})
    if event.team or event.agent:
        state.added_tools = ()
        if state.reading and state.reading.prompt is None:
            state.reading = None  # It counted another tool's prompt, in another model's tokens.
    if event.team or event.agent or event.choice is not None:
        state.choice, state.choice_since, state.stale = event.choice or 0, at, True
        if state.turn:
            state.turn.failures.clear()
    if event.cwd:
        state.stale, state.in_worktree = True, event.worktree


def _request_sent(state: State, event: e.RequestSent, at: float) -> None:
    request = Request(event.number, event.model, event.sha256, event.job, at, state.view, len(state.view))
    state.requests, state.open_requests[event.number] = event.number, request
    if event.job is None:
        state.last_step = request


def _close(state: State, number: int, usage: Usage | None, cost: float | None, at: float | None) -> Request:
    request = state.open_requests.pop(number)
    state.cost += cost or 0
    state.unpriced |= usage is not None and cost is None
    if at is not None:
        _work(state, request.at, at)
    return request


def _reply_received(state: State, event: e.ReplyReceived, at: float) -> None:
    if external.at_work(state):
        if event.ongoing:
            _work(state, state.open_requests[event.request].at, at)
        else:
            _close(state, event.request, event.usage or Usage(), event.cost, at)
        external.replied(state, event)
        return
    request, turn = _close(state, event.request, event.usage, event.cost, at), state.turn
    assert turn
    state.unpriced |= event.cost is None
    if event.usage and event.usage.context and not event.warning:
        prompt = state.frozen.prompt if state.frozen else None
        state.reading = Reading(request.model, prompt, request.entries, request.length, event.usage)
    _append(state, event.reply)
    calls = event.reply.calls
    state.calls = {call.id: OpenCall(call) for call in calls}
    state.reply, state.reply_seq, state.output_seq = event.reply.text, state.seq, state.seq
    same = tuple((call.name, call.arguments) for call in calls)
    turn.repeats = turn.repeats + 1 if same and same == turn.last_calls else 1
    turn.replies, turn.last_calls, turn.compacted = turn.replies + 1, same, False
    if event.stop == "window":
        turn.failures["overflow"] += 1
    elif event.stop == "pause" or (event.stop == "length" and calls):
        turn.failures["unfinished"] += 1
    elif turn.failures:
        turn.failures.clear()
    if event.stop in ("refusal", "schema") or not (calls or event.stop in ("pause", "window")):
        turn.final = event.stop


def _request_failed(state: State, event: e.RequestFailed, at: float) -> None:
    failure = event.failure
    lost = failure.kind == "lost"
    # The time until a lost call was noticed may be a whole night in which nothing ran.
    request = _close(state, event.request, failure.usage, event.cost, None if lost else at)
    if state.external and request.job is None and external.at_work(state):
        state.external.cut_off = True
    if failure.window:
        state.learned_windows[request.model] = failure.window
    if request.job is not None:
        assert state.compaction
        state.compaction.attempts[request.job] += not lost or event.retry_in is not None
    elif state.turn:
        state.turn.failures[failure.kind] += 1


def _end_compaction(state: State, stuck: str | None) -> None:
    if state.turn and state.compaction and state.compaction.started.automatic and stuck is not None:
        state.turn.compacted, state.turn.stuck = True, stuck
    state.compaction = None


def _edit_view(state: State, rewrite: Rewrite) -> None:
    ref = f"{state.id}:{state.seq}"
    state.view = rewritten(state.view, rewrite, ref)
    if rewrite.briefing:
        state.history.append(Entry(ref, rewrite.briefing))


def _rewrite(state: State, rewrite: Rewrite) -> None:
    if rewrite.kind == "unpin":
        state.unpinned.update(rewrite.drop)
    elif rewrite.kind != "thinking":
        state.checkpoints.append(Checkpoint(state.seq, rewrite.kind, state.view, state.summary))
        # An agent with no tools is offered `recall` from the moment that it has something to recall.
        state.stale |= state.frozen is not None and not state.frozen.prompt.tools
    _edit_view(state, rewrite)
    if rewrite.kind == "compaction":
        state.summary = rewrite.summary


def _undo(state: State) -> None:
    before = state.checkpoints.pop()
    known = {entry.ref for entry in before.view} | {f"{state.id}:{before.seq}"}
    restored = [entry for entry in before.view if entry.ref not in state.unpinned]
    state.view = without_thinking([*restored, *(entry for entry in state.view if entry.ref not in known)])
    state.summary = before.summary


def unshared(state: State, entries: Sequence[Entry]) -> list[Entry]:
    """The entries that this session has never held."""
    known = {entry.ref for entry in state.history}
    return [entry for entry in entries if entry.ref not in known]


def _adopt(state: State, event: e.ContextAdopted, source: State) -> None:
    incoming, history = unshared(state, source.view), unshared(state, source.history)
    if event.foreign:
        incoming, history = as_history(incoming), as_history(history)
    state.history += history
    state.lineage = max(state.lineage, source.lineage + 1)
    if event.move == "fork" and not event.foreign:
        # With the same prompt the prefix is the same, so the provider's cache and signatures still hold.
        state.view, state.summary, state.frozen = incoming, source.summary, source.frozen
        state.added_tools, state.learned_windows = source.added_tools, dict(source.learned_windows)
        state.notes = [note for note in source.notes if not note.scope]
        if reading := source.reading:
            entries = state.view if reading.entries is source.view else reading.entries
            state.reading = Reading(reading.model, reading.prompt, entries, reading.count, reading.usage)
    else:
        state.view += without_thinking(incoming)
    for rewrite in filter(None, (event.cleaning, event.fitting)):
        _edit_view(state, rewrite)
