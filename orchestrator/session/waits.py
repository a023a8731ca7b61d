"""This module decides on `wait_for` and on signals: when a wait begins, and what ends it."""

import json
import re
from collections.abc import Sequence

from orchestrator.model.errors import BadInput
from orchestrator.model.items import Call, ToolDef
from orchestrator.model.text import as_data, one_line
from orchestrator.model.times import moment, require_ahead, written
from orchestrator.model.tools import Arguments, Output
from orchestrator.session import events as e
from orchestrator.session.commands import firing_report
from orchestrator.session.draft import Draft
from orchestrator.session.outcomes import WaitOver
from orchestrator.session.results import answer
from orchestrator.session.state import State

DEFAULT_DAYS = 7
MAX_SIGNALS, MAX_SIGNAL_CHARACTERS = 1000, 8_000_000
"""What one session keeps for later waits."""
_NAME = re.compile(r"\w[\w.:/-]{0,99}")

_PARAMETERS = {
    "signal": {"type": "string", "description": "The name of a signal that the user or a program will send"},
    "seconds": {"type": "number", "exclusiveMinimum": 0},
    "until": {"type": "string", "description": "A time, as ISO 8601"},
    "job": {"type": "string", "description": "The id of a background job"},
    "agent": {"type": "string", "description": "The name or id of a sub-agent"},
}
WAIT_FOR = ToolDef(
    name="wait_for",
    description=(
        "Wait for the first of the given things, at no cost, for seconds or for days. Use it in place of "
        f"polling or sleep. With no time given, the limit is {DEFAULT_DAYS} days. A message ends the wait."
    ),
    parameters_json=json.dumps({"type": "object", "properties": _PARAMETERS, "required": []}),
)


def signal_name(given: str) -> str:
    """Names ignore letter case, since a model spells one end and a person the other."""
    if not _NAME.fullmatch(name := given.strip().casefold()):
        remedy = "Use up to 100 letters, digits and `_ . : / -`."
        raise BadInput(f"`{one_line(given, 60)}` cannot name a signal.", remedy)
    return name


def start(draft: Draft, call: Call, arguments: Arguments, child: str) -> None:
    state, now = draft.state, draft.facts.now
    limits = [now + min(arguments["seconds"], 2**62)] if "seconds" in arguments else []
    limits += [moment(arguments["until"])] if arguments.get("until") else []
    signal, job = (
        arguments.get("signal") and signal_name(arguments["signal"]),
        arguments.get("job", "").strip(),
    )
    if not (limits or signal or job or child):
        raise BadInput(f"Give at least one of: {', '.join(_PARAMETERS)}.")
    until = require_ahead(min(limits, default=now + DEFAULT_DAYS * 86_400), now)
    firings = state.firings
    draft.record(e.WaitStarted(call=call.id, until=until, signal=signal or "", job=job, child=child))
    over = [it for it in firings if it not in state.firings]
    draft.commit.envelopes += [firing_report(it.stream, it.number, "done") for it in over]


def cause(state: State, now: float) -> e.WaitCause | None:
    """Returns what ends the open wait, as far as the log and the clock tell."""
    wait = state.wait
    assert wait
    if any(it.name == wait.signal for _, it in state.signals):
        return "signal"
    return "time" if wait.until <= now else None


def awaited_signal(state: State) -> tuple[float, e.SignalReceived]:
    return next(it for it in state.signals if state.wait and it[1].name == state.wait.signal)


def end(draft: Draft, over: WaitOver) -> None:
    state, wait, result = draft.state, draft.state.wait, over.result
    assert wait
    match over.by:
        case "signal":
            at, signal = awaited_signal(state)
            said = f"The signal {signal.name} came at {written(at)}."
            result = Output(as_data(result.text) if result.text else "")
        case "time" if what := awaited(state, wait):
            said = f"The time limit passed while waiting for {what}."
        case "time":
            said = "The time has come."
        case "message":
            said = "A message ended the wait early."
        case "job" | "child":
            said = (
                ""
                if result.error and over.by == "job"
                else f"The {over.by.replace('child', 'sub-agent')} ended."
            )
    draft.record(e.WaitEnded(call=wait.call, by=over.by))
    text = f"{said} It is now {written(draft.facts.now)}.\n{result.text}{over.news}"
    answer(draft, state.calls[wait.call].call, Output(text.strip(), result.error))
    if over.by == "message" or over.news:  # It may say not to do what was planned for after the wait.
        for later in [it for it in state.calls.values() if it.stage == "new"]:
            answer(draft, later.call, Output("Not run: first read what ended the wait.", error=True))


def awaited(state: State, wait: e.WaitStarted) -> str:
    """Names what it waits for besides a time."""
    child = wait.child and f"the sub-agent {state.family.children[wait.child].called}"
    parts = (
        wait.signal and f"the signal {wait.signal}",
        wait.job and f"the job {one_line(wait.job, 40)}",
        child,
    )
    return " or ".join(filter(None, parts))


def require_room(state: State, signal: e.SignalReceived, held: Sequence[e.SignalReceived] = ()) -> None:
    kept = [*(it for _, it in state.signals), *held]
    size = sum(len(it.payload) for it in (signal, *kept))
    wanted = state.wait and state.wait.signal == signal.name and all(it.name != signal.name for it in held)
    if (len(kept) >= MAX_SIGNALS or size > MAX_SIGNAL_CHARACTERS) and not wanted:
        reason = f"Session {state.id} already keeps {len(kept):,} signals that no wait has taken."
        raise BadInput(reason, code="conflict")
