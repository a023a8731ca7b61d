"""This module applies changes of settings and of the system prompt to a session's state."""

from orchestrator.context.view import without_thinking
from orchestrator.session import events as e
from orchestrator.session.state import State


def changed(state: State, event: e.SessionChanged, at: float) -> None:
    prompting = state.prompting
    if event.cwd:
        state.came_from = state.setup.cwd
    if event.yolo is False and state.turn:
        state.turn.yolo = False
    names = "title", "cwd", "team", "agent", "yolo", "plan_mode", "labels"
    given = {name: getattr(event, name) for name in names}
    if event.title:
        given["quoted_title"] = False
    state.setup = state.setup.model_copy(update={k: v for k, v in given.items() if v is not None})
    if event.choices and state.setup.team:
        team = state.setup.team.running_on(state.setup.agent, event.choices)
        state.setup = state.setup.model_copy(update={"team": team})
    if event.team or event.choices:
        state.key_variables, prompting.corrections = None, {}
    if event.team or event.agent:
        prompting.added_tools = ()
        if prompting.reading and prompting.reading.prompt is None:
            prompting.reading = None  # That token count was imported, and fits no agent of ours.
    if event.team or event.agent or event.choices or event.choice is not None:
        prompting.choice, prompting.stale = event.choice or 0, True
        prompting.choice_since, prompting.choice_seq = at, state.seq
        if state.turn:
            state.turn.failures.clear()
    if event.goes_on and state.turn:
        state.turn.final = None
    if event.cwd:
        prompting.stale, state.in_worktree = True, event.worktree


def frozen(state: State, event: e.PromptFrozen) -> None:
    if state.prompting.frozen and state.prompting.frozen.prompt != event.prompt:
        state.conversation.view = without_thinking(state.conversation.view)
    state.prompting.frozen, state.prompting.stale = event, False


def keys_given(state: State, event: e.Event) -> None:
    if fingerprint := e.fingerprint_in(event):
        state.setup = state.setup.model_copy(update={"fingerprint": fingerprint})
        state.key_variables = fingerprint.variables
