"""This module builds a session's row for `segue ls`, which is stored so that listing need not replay logs."""

from os.path import basename, splitext

from eventstore.records import ListingRow
from orchestrator.context.gauge import level, rough
from orchestrator.model.errors import Remedy
from orchestrator.model.items import Call
from orchestrator.model.listing import Info, ListedApproval
from orchestrator.model.times import written
from orchestrator.session import python_tools, waits
from orchestrator.session.events import ApprovalRequested, Setup
from orchestrator.session.state import State

ARGUMENTS_LISTED = 100_000
_NEED_NO_DIRECTORY = {
    "think",
    "todo",
    "memory",
    "session_plan",
    "fetch",
    "user_prompt",
    "background_agents",
    "wait",
    "scheduler",
    "program",
}


def uses_directory(setup: Setup) -> bool:
    """Whether the session needs to run where its directory is."""
    if setup.worktree or setup.check:
        return True
    if setup.team is None:
        return False
    agents = [setup.team.agents[setup.agent]]
    if agents[0].successors:
        agents = list(setup.team.agents.values())
    return any(
        agent.hooks
        or agent.prompt_files
        or agent.add_environment_info
        or agent.choices[0].model.external
        or any(toolset.type not in _NEED_NO_DIRECTORY and not toolset.url for toolset in agent.toolsets)
        for agent in agents
    )


def _listed(state: State, call: Call, seq: int, asked: ApprovalRequested) -> ListedApproval:
    listed: ListedApproval = {
        "id": f"{state.id}:{seq}",
        "tool": call.name,
        "arguments": call.arguments[:ARGUMENTS_LISTED],
        "reason": asked.reason,
        "question": asked.question,
    }
    return listed | {"host": asked.host} if asked.host else listed


def _wait(state: State) -> tuple[str, float | None]:
    if wait := state.wait:
        return waits.awaited(state, wait), wait.until
    return ("its next try at the model", state.backoff) if state.backoff else ("", None)


def info(state: State) -> Info:
    setup, context = state.setup, state.context()
    tokens = rough(context)
    paused = state.turn.paused if state.turn else None
    ended = None if state.turn else state.ended
    remedy = ended.remedy if ended else None
    approvals = [_listed(state, call.call, *call.asked) for call in state.approvals if call.asked]
    reason = next((it.asked[1].reason for it in state.approvals if it.asked and it.asked[1].again), "")
    waits_for, until = _wait(state)
    if until is not None:
        reason = f"Waits {f'for {waits_for}, ' * bool(waits_for)}until {written(until)}."
    return Info(
        state.id,
        title=setup.title,
        agent=setup.agent,
        file=splitext(basename(setup.team.path))[0] if setup.team else "",
        name=setup.name,
        worktree=state.in_worktree,
        parent=setup.parent,
        batch=setup.batch,
        owner=setup.owner,
        labels=setup.labels,
        quoted_title=setup.quoted_title,
        status=state.status,
        outcome=ended.outcome if ended else None,
        need=paused.need if paused else "approval" if approvals else "wait" if state.asleep else None,
        reason=paused.reason if paused else ended.reason if ended else reason,
        remedy=Remedy("give_keys", state.id) if paused and paused.own_keys else remedy,
        approvals=approvals,
        yolo=state.yolo,
        plan_mode=setup.plan_mode,
        map=next((it.map.batch for it in state.calls.values() if it.map and it.stage == "waiting"), None),
        waits_for=waits_for,
        until=until,
        firings=[(it.stream, it.number) for it in state.firings],
        sandbox=state.confined,
        redacts=bool(setup.team and state.agent.redaction == "all"),
        program_calls=python_tools.listed(state),
        version=state.agent.version if setup.team else "",
        code=setup.team.code.id if setup.team and setup.team.code else "",
        turn=state.binding.turn if state.turn else None,
        binding=state.binding.id if state.turn else "",
        home=state.binding.program if state.turn else "",
        unreported=state.family.unreported,
        awaits=[child for call in state.calls.values() for child in call.waits_for],
        model=state.chosen.model.name if setup.team else None,
        key=state.chosen.model.token_key if setup.team else None,
        key_variables=None if state.key_variables is None else list(state.key_variables),
        cwd=setup.cwd,
        local=uses_directory(setup),
        share=setup.share,
        tokens=tokens,
        window=context.window,
        gauge=level(context, tokens, state.compaction is not None),
        compacting=state.compaction is not None,
        cost=state.spending.total,
        entries=len(state.history),
        seq=state.seq,
        output_seq=state.output_seq,
        reply_seq=state.conversation.reply_seq if state.conversation.reply else 0,
        started=state.started,
        updated=state.updated,
    )


def listing_row(state: State) -> ListingRow:
    return info(state).row()
