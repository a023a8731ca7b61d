"""This module applies the events of a tool call to the state, from its approval to its result."""

from orchestrator.model.binding import Binding
from orchestrator.session import events as e
from orchestrator.session.evolve.conversation import append
from orchestrator.session.evolve.spending import add_work
from orchestrator.session.state import Assignment, OpenCall, State


def tool_started(state: State, event: e.ToolStarted, at: float) -> None:
    call = state.calls[event.call]
    call.stage = "waiting" if event.waits_for else "running"
    call.since, call.waits_for = at, event.waits_for
    call.first_start = call.first_start or state.seq
    if not state.files.open and call.call.name in ("shell", "write_file", "edit_file"):
        state.files.unrecorded = state.seq
    elif not state.files.open and call.assignment:
        state.files.unrecorded_tools[call.call.name] = state.seq
    _replace_arguments(call, event.arguments)


def map_started(state: State, event: e.MapStarted) -> None:
    call = state.calls[event.call]
    call.stage, call.map, call.first_start = "waiting", event, state.seq
    _replace_arguments(call, event.arguments)


def tool_declined(state: State, event: e.ToolDeclined) -> None:
    call = state.calls[event.call]
    call.approved |= event.approved
    call.stage = "approved" if call.approved else "new"


def tool_finished(state: State, event: e.ToolFinished, at: float) -> None:
    call = state.calls.pop(event.result.call)
    if call.stage == "running" and not event.lost:
        add_work(state, call.since, at)
    append(state, event.result)
    if call.assignment and (event.lost or event.abandoned):
        state.abandoned |= dict.fromkeys(call.assignment.tries, call.call)
    if turn := state.turn:
        seen = call.call.name, call.call.arguments, event.result.full or event.result.text
        if seen not in turn.results:
            turn.results.add(seen)
            turn.stalls.clear()
        if event.result.error:
            turn.stalls.setdefault(seen, set()).add(turn.replies)
    if added := tuple(name for name in event.add_tools if name not in state.prompting.added_tools):
        state.prompting.added_tools, state.prompting.stale = state.prompting.added_tools + added, True


def approval_requested(state: State, event: e.ApprovalRequested) -> None:
    call = state.calls[event.call]
    if event.host:
        add_work(state, call.since, state.updated)
    if it := call.assignment:
        call.assignment, call.handed_back = None, it._replace(tries=tuple(n for n in it.tries if n != it.seq))
    seq = state.seq
    if event.again and call.asked:
        seq, call.replaced = call.asked[0], None
    call.stage, call.asked, call.approved, state.output_seq = "asked", (seq, event), False, state.seq
    call.outdated = ""
    _replace_arguments(call, event.arguments)


def approval_answered(state: State, event: e.ApprovalAnswered, at: float) -> None:
    call = state.calls[event.call]
    call.stage, call.approved = "approved", event.approved
    if event.arguments is not None:
        call.replaced = call.call.arguments
    _replace_arguments(call, event.arguments)
    if call.asked and (host := call.asked[1].host) and state.turn:
        call.stage, call.since = "running", at  # The command continues, whatever the answer.
        if event.approved:
            call.hosts += (host,)
        else:
            state.turn.denied_hosts[host] = event.text
    if state.requests.open or call.handed_back:
        # An external agent's request or the reply's other calls were open, but waiting is not work.
        state.spending.worked_until = at


def program_called(state: State, event: e.ProgramCalled) -> None:
    assert state.turn
    call = state.calls[event.call] if event.call else None
    earlier = (call.assignment or call.handed_back) if call else state.turn.output_check
    seqs, tries = (earlier.seqs, earlier.tries) if earlier else ((), ())
    if event.declined and earlier:
        tries = tuple(seq for seq in tries if seq != earlier.seq)
    tries += (state.seq,) if event.program else ()
    assignment = Assignment(event.program, event.reserved, (*seqs, state.seq), tries)
    if event.program and event.program == state.binding.program:
        state.program_away = False
    elif earlier and earlier.reserved and not event.reserved:
        state.program_away = True
    if call:
        call.approved |= event.approved
        call.assignment, call.stage = (
            assignment,
            "running" if tries and call.stage == "running" else "offered",
        )
        _replace_arguments(call, event.arguments)
    else:
        state.turn.output_check = assignment


def delayed(state: State, event: e.CallDelayed) -> None:
    call = state.calls[event.call]
    assert call.assignment
    call.assignment = call.assignment._replace(delay="over" if event.over else "open")


def bind(state: State, binding: Binding | None) -> None:
    if binding or not state.turn:
        last, state.binding = state.binding, (binding or Binding()).after(state.binding)
        state.program_away &= last.program == state.binding.program


def answered_late(state: State, called: int) -> None:
    call = state.abandoned.get(called)
    state.abandoned = {seq: other for seq, other in state.abandoned.items() if other is not call}


def outdated(state: State, event: e.CallsOutdated) -> None:
    """Each call starts afresh, so it is screened again. One that a program may have begun is only marked."""
    for id, change in event.calls.items():
        if (old := state.calls.get(id)) and old.assignment and old.assignment.tries:
            old.outdated = change
        elif old:
            state.calls[id] = OpenCall(old.call, asked=old.asked, replaced=old.replaced, outdated=change)
        elif state.turn:
            state.turn.output_check = None


def output_checked(state: State, event: e.OutputChecked) -> None:
    turn = state.turn
    assert turn
    turn.output_check, turn.checked = None, event
    if event.problems:
        turn.final, turn.invalid_replies = None, turn.invalid_replies + 1


def _replace_arguments(call: OpenCall, arguments: str | None) -> None:
    if arguments is not None:
        call.call = call.call.model_copy(update={"arguments": arguments})
