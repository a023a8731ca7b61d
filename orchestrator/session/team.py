"""This module implements the tools for sub-agents, handoffs and asking the user. They only record events."""

import hashlib
import json
import re
from itertools import chain, count
from typing import Any

from orchestrator.model.binding import Binding, Code
from orchestrator.model.errors import BadInput
from orchestrator.model.fingerprint import Fingerprint
from orchestrator.model.items import Call, Message, ToolDef
from orchestrator.model.team import MAX_DEPTH, AgentConfig, Team
from orchestrator.model.text import one_line
from orchestrator.model.tools import Output
from orchestrator.session import events as e
from orchestrator.session import waits
from orchestrator.session.commands import Interrupt, Report, Start
from orchestrator.session.draft import Draft
from orchestrator.session.outcomes import WaitOver
from orchestrator.session.results import answer, refuse_all
from orchestrator.session.state import State

MAX_RUNNING_CHILDREN = 100
MAX_TREE = 250
"""The sub-agents, at any depth, that agents may start for one turn of the user's."""
DELEGATING = ("transfer_task", "run_background_agent")
_TASK_SHOWN = 4000
_NAME_LENGTH = 40
_REPORT_SHOWN = 20_000


def title_for(text: str) -> str:
    return one_line(text, 60)


def _tool(name: str, description: str, required: list[str], /, **properties: object) -> ToolDef:
    schema = {"type": "object", "properties": properties, "required": required}
    return ToolDef(name=name, description=description, parameters_json=json.dumps(schema))


def offered(agent: AgentConfig) -> list[ToolDef]:
    text = {"type": "string"}
    task = {"agent": text | {"enum": list(agent.sub_agents)}, "task": text, "expected_output": text}
    task["name"] = text | {"description": "A short name for this sub-agent, such as fix-parser"}
    tools = []
    if agent.sub_agents:
        about = "Give a task to a sub-agent and get its report. It sees only the task. Calls run in parallel."
        tools.append(_tool("transfer_task", about, ["agent", "task"], **task))
    if agent.handoffs:
        about = "Let another agent take this conversation over."
        tools.append(_tool("handoff", about, ["agent"], agent=text | {"enum": list(agent.handoffs)}))
    for toolset in agent.toolsets:
        kit = []
        if toolset.type == "background_agents" and agent.sub_agents:
            ids = {"type": "array", "items": text}
            kit = [
                _tool("run_background_agent", "Start a sub-agent and carry on.", ["agent", "task"], **task),
                _tool("list_background_agents", "List the sub-agents that you started.", []),
                _tool("view_background_agent", "Read a sub-agent's latest words.", ["task_id"], task_id=text),
                _tool("stop_background_agent", "Interrupt a sub-agent.", ["task_id"], task_id=text),
                _tool("wait_background_agents", "Wait for these sub-agents, or for all.", [], task_ids=ids),
            ]
        elif toolset.type == "user_prompt":
            about = "Ask the user a question and wait for the answer."
            kit = [_tool("user_prompt", about, ["message"], message=text)]
        elif toolset.type == "wait":
            kit = [waits.WAIT_FOR]
        tools += [tool for tool in kit if not toolset.tools or tool.name in toolset.tools]
    return list({tool.name: tool for tool in tools}.values())


def instructions(team: Team, agent: AgentConfig) -> str:
    parts = []
    for heading, names in (("Your sub-agents", agent.sub_agents), ("You may hand off to", agent.handoffs)):
        if names:
            parts.append("\n".join([f"{heading}:", *(f"- {n}: {team.agents[n].description}" for n in names)]))
    return "\n\n".join(parts)


def child_setup(state: State, agent: str, task: str, link: e.ChildLink, worktree: bool = False) -> e.Setup:
    setup = state.setup
    assert setup.team
    return e.Setup(
        title=title_for(task),
        cwd=setup.cwd,
        team=setup.team,
        agent=agent,
        yolo=setup.yolo,
        plan_mode=setup.plan_mode,
        sandbox=state.confined or setup.sandbox,
        parent=state.id,
        root=state.root,
        depth=setup.depth + 1,
        rules=state.rules,
        pots=state.budgets,
        worktree=worktree or setup.team.agents[agent].worktree,
        worktree_files=setup.worktree_files,
        timeout=state.time_left,
        requests_per_minute=setup.requests_per_minute,
        share=setup.share,
        owner=setup.owner,
        fingerprint=setup.fingerprint,
        labels=setup.labels,
        quoted_title=bool(setup.labels),
        trial=setup.trial and setup.trial.for_children,
        tree=None if link == "spawn" else state.tree,
    )


def start_child(
    draft: Draft,
    child: str,
    agent: str,
    task: str,
    link: e.ChildLink,
    worktree: bool = False,
    name: str = "",
    fingerprint: Fingerprint | None = None,
    binding: Binding | None = None,
    code: Code | None = None,
    traceparent: str | None = None,
) -> None:
    """`binding` and `code` are those of a user who spawns the child. An agent's child inherits both."""
    state = draft.state
    setup = state.setup
    if setup.team is None or agent not in setup.team.agents:
        known = ", ".join(setup.team.agents) if setup.team else "none"
        raise BadInput(f"There is no agent `{agent}` in this session's file. It has: {known}.")
    if setup.depth >= MAX_DEPTH:
        raise BadInput(f"Sub-agents nest at most {MAX_DEPTH} deep. Do this task at a higher level.")
    if len(state.family.children) - len(state.family.reports) >= MAX_RUNNING_CHILDREN:
        raise BadInput(f"A session has at most {MAX_RUNNING_CHILDREN} running sub-agents. Wait for some.")
    name = _free_name(state, agent, name, exact=link == "spawn")
    own = child_setup(state, agent, task, link, worktree).model_copy(update={"name": name})
    if fingerprint:
        own = own.model_copy(update={"fingerprint": fingerprint})
    if code:
        own = own.model_copy(update={"team": setup.team.model_copy(update={"code": code})})
    given = (binding or Binding()).after(state.binding) if link == "spawn" else state.binding
    binding = None if given == Binding() else given
    draft.record(
        e.ChildStarted(child=child, agent=agent, task=task, link=link, name=name, worktree=own.worktree)
    )
    if link == "spawn":
        message = Message(origin="user", text=task)
        draft.post(child, Start(setup=own, message=message, binding=binding, traceparent=traceparent))
        told = f"The user started {name} ({child}) under you. You will get its report. Its task:"
        shown = task[:_TASK_SHOWN] + "…" * (len(task) > _TASK_SHOWN)
        draft.notify(f"{told}\n{shown}")
    else:
        message = Message(origin="parent", text=task)
        draft.post(child, Start(setup=own, message=message, yolo=state.yolo, binding=binding))


def _free_name(state: State, agent: str, wanted: str, exact: bool) -> str:
    """A user's name is taken as it is or refused. A model's is made to fit."""
    taken = {it.name.casefold() for it in state.family.children.values()}
    plain = "-".join(re.findall(r"[\w.]+", wanted))[:_NAME_LENGTH]
    if exact and wanted != plain:
        raise BadInput(f"A name has up to {_NAME_LENGTH} letters, digits, dots and hyphens between them.")
    if exact and plain and plain.casefold() in taken:
        raise BadInput(f"This session has a sub-agent named {plain} already.")
    numbered = (f"{plain or agent}-{number}" for number in count(1 + bool(plain)))
    return next(it for it in chain([plain], numbered) if it and it.casefold() not in taken)


def worktree_instructions(state: State) -> str:
    """Tells a sub-agent about its worktree, since its task may use paths in the parent's directory."""
    if not (state.in_worktree and state.setup.parent):
        return ""
    return (
        f"You work in {state.setup.cwd}, a git worktree of your own that was copied from {state.came_from}. "
        "Where your task names a path there, use the same path here, and change nothing there. Most "
        "ignored files were not copied. Your changes go back with your report, so you need not commit them."
    )


def perform(draft: Draft, call: Call, arguments: dict[str, Any], tree: int) -> None:
    """Runs a tool of `offered` with validated arguments. Raises BadInput before it records anything."""
    state = draft.state
    if call.name in DELEGATING and tree >= MAX_TREE:
        raise BadInput(
            f"{MAX_TREE} sub-agents have been started for this turn, which is the limit. Do it yourself."
        )
    match call.name:
        case "transfer_task":
            child = _delegate(draft, arguments, "transfer")
            draft.record(e.ToolStarted(call=call.id, waits_for=(child,)))
        case "run_background_agent":
            child = _delegate(draft, arguments, "background")
            answer(draft, call, Output(f"Started task_id {child}. Its report will reach you when it ends."))
        case "list_background_agents":
            lines = [
                f"{name} ({child.called}) {progress(state, name)}: {title_for(child.task)}"
                for name, child in state.family.children.items()
            ]
            answer(draft, call, Output("\n".join(lines) or "You have started no sub-agent."))
        case "stop_background_agent":
            child = known_child(state, arguments["task_id"])
            if child in state.family.reports:
                raise BadInput(f"{child} has already ended.")
            answer(draft, call, Output(f"Asked {child} to stop."))
            draft.post(child, Interrupt(reason="Stopped by the agent that started it."))
        case "wait_background_agents":
            wanted = [known_child(state, name) for name in arguments.get("task_ids") or state.family.children]
            if running := tuple(dict.fromkeys(name for name in wanted if name not in state.family.reports)):
                draft.record(e.ToolStarted(call=call.id, waits_for=running))
            else:
                answer(
                    draft, call, Output("None is running. Their reports are earlier in this conversation.")
                )
        case "wait_for":
            child = known_child(state, arguments["agent"]) if arguments.get("agent") else ""
            waits.start(draft, call, arguments, child)
            if child in state.family.reports:
                waits.end(draft, WaitOver("child", Output(labelled(state, state.family.reports[child]))))
        case "handoff":
            agent = _one_of(arguments["agent"], state.agent.handoffs)
            answer(draft, call, Output(f"{agent} now has this conversation."))
            refuse_all(draft, f"Not run: the conversation was handed off to {agent}.")
            draft.record(e.SessionChanged(agent=agent))
        case "user_prompt":
            draft.record(e.ApprovalRequested(call=call.id, reason=arguments["message"], question=True))


def force_handoff(draft: Draft) -> None:
    """Hands the conversation to the agent in `force_handoff`, once the current agent has answered."""
    state, agent = draft.state, draft.state.agent
    if agent.force_handoff and state.safe and state.turn and state.turn.final in ("end", "tools"):
        draft.record(e.SessionChanged(agent=agent.force_handoff, goes_on=True))
        text = f"{agent.name} has answered. You, {agent.force_handoff}, now have this conversation."
        draft.notify(text)


def progress(state: State, child: str) -> str:
    return state.family.reports[child].outcome if child in state.family.reports else "running"


def known_child(state: State, given: str, inherited: bool = False) -> str:
    """Finds a sub-agent by its id or its name or, if it is the only one of its agent, by that."""
    children, wanted = [*state.family.children.values()], given.strip().casefold()
    names = {it.name.casefold() for it in children}
    children += [
        it for it in state.family.inherited.values() if inherited and it.name.casefold() not in names
    ]
    found = [it for it in children if wanted in (it.child, it.name.casefold())]
    found = found or [it for it in children if it.agent.casefold() == wanted]
    if len(found) != 1:
        listed = ", ".join(it.name or it.child for it in found or children) or "none"
        problem = "could mean several sub-agents" if found else "is no sub-agent of this session. It has"
        raise BadInput(f"`{one_line(given, 60)}` {problem}: {one_line(listed, 2000)}.")
    return found[0].child


def _one_of(name: str, allowed: tuple[str, ...]) -> str:
    if name not in allowed:
        raise BadInput(f"`{name}` is not one of: {', '.join(allowed)}.")
    return name


def _delegate(draft: Draft, arguments: dict[str, Any], link: e.ChildLink) -> str:
    agent, task = _one_of(arguments["agent"], draft.state.agent.sub_agents), arguments["task"]
    if not task.strip():
        raise BadInput("The task is blank.")
    if expected := arguments.get("expected_output"):
        task += f"\n\nExpected output: {expected}"
    child = hashlib.sha256(draft.next_ref.encode()).hexdigest()[:12]
    start_child(draft, child, agent, task, link, name=arguments.get("name", ""))
    return child


def awaited(state: State, child: str) -> bool:
    return any(child in call.waits_for for call in state.calls.values())


def receive(draft: Draft, report: Report) -> None:
    state = draft.state
    if report.child not in state.family.children or report.child in state.family.reports:
        return
    waited = awaited(state, report.child)
    draft.record(e.ChildFinished(child=report.child, outcome=report.outcome, report=report.report))
    for call in list(state.calls.values()):
        if call.waits_for and all(child in state.family.reports for child in call.waits_for):
            reports = [state.family.reports[child] for child in call.waits_for]
            plain = call.call.name == "transfer_task" and report.outcome == "done"
            plain = plain and not report.patch  # The parent needs its name to take the changes in.
            text = report.report if plain else "\n\n".join(labelled(state, each) for each in reports)
            output = Output(text, error=any(each.outcome != "done" for each in reports))
            if call.wait:
                waits.end(draft, WaitOver("child", output))
            else:
                answer(draft, call.call, output)
    has_news = report.outcome == "done" or report.patch
    if not waited and (has_news or state.family.children[report.child].link != "transfer"):
        text = labelled(state, state.family.reports[report.child])
        if len(text) > _REPORT_SHOWN:
            text = f"{text[:_REPORT_SHOWN]}\n[Cut. The whole report is in session {report.child}.]"
        draft.record(e.MessageAdded(message=Message(origin="child", text=text)))


def labelled(state: State, report: e.ChildFinished) -> str:
    return (
        f"{state.family.children[report.child].called} ({report.child}), {report.outcome}:\n{report.report}"
    )
