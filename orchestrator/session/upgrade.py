"""This module moves a session to another definition of its agents, while calls are open."""

from dataclasses import replace

from orchestrator.model.binding import DEFINING, defining
from orchestrator.model.errors import BadInput
from orchestrator.model.team import AgentConfig
from orchestrator.model.text import one_line
from orchestrator.model.tools import Verdict
from orchestrator.session import events as e
from orchestrator.session import python_tools
from orchestrator.session.commands import Upgrade
from orchestrator.session.draft import Draft
from orchestrator.session.python_tools import entry_of
from orchestrator.session.state import OpenCall, State


def can_upgrade(state: State) -> bool:
    """Whether the session waits for nothing that began under the old definition."""
    busy = state.requests.open or state.compaction or state.changing_files
    # A later call's answer is not read before the first call has its result, which may need the upgrade.
    taken = (first := python_tools.awaited(state)) and first.assignment.program
    here = any((it.stage == "running" or it.held) and not it.assignment for it in state.calls.values())
    return bool(state.seq and not (busy or taken or here))


def upgrade(draft: Draft, command: Upgrade) -> None:
    state, name = draft.state, draft.state.setup.agent
    if state.setup.team is None or name not in command.team.agents:
        known = ", ".join(command.team.agents)
        raise BadInput(f"The session's agent is `{name}`, and the new definition has only: {known}.")
    old, new = state.agent, command.team.agents[name]
    draft.record(e.SessionChanged(team=command.team))
    changes = {id: it for id, each in state.calls.items() if (it := _change(each.call.name, old, new))}
    if changes:
        draft.record(e.CallsOutdated(calls=changes))
    if state.turn and state.turn.output_check and not (new.output and new.output.by_program):
        draft.record(e.CallsOutdated(calls={"": "The output type has changed."}))
    python_tools.offer_again(draft, state.binding.program)
    for child in state.family.unreported:
        draft.post(child, command)


def _change(tool: str, old: AgentConfig, new: AgentConfig) -> str:
    before, after = entry_of(old, tool), entry_of(new, tool)
    if before is None or after is None:
        return "" if before is after else f"An upgrade {'added' if after else 'removed'} the tool {tool}."
    parts = [name for key, name in DEFINING.items() if defining(before)[key] != defining(after)[key]]
    if not parts and old.version == new.version:
        return ""
    if not parts:  # Only the version tells of a change to a function's body.
        versions = f"from version {old.version or 'none'} to {new.version or 'none'}"
        return f"An upgrade went {versions} after this call was made, so {tool} may mean something else."
    said = f"An upgrade changed the {' and '.join(parts)} of {tool} after this call was made."
    for key in ("description", "parameters"):
        if before[key] != after[key]:
            was, now = (one_line(str(each[key]), 600) for each in (before, after))
            said += f" The {key} before: {was} Now: {now}"
    return said


def screened(state: State, call: OpenCall, verdict: Verdict) -> Verdict:
    """Old arguments run under a new meaning only after a person has seen the change."""
    if not call.outdated or verdict.decision == "deny":
        return verdict
    if call.asked and entry_of(state.agent, call.call.name):
        return replace(verdict, decision="ask", reason=call.outdated, rule=None)
    return Verdict("deny", f"Not run. {call.outdated} Call it again if that is still what you mean.")
