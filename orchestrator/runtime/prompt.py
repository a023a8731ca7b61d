"""This module prepares a model request: it sets up the directory, and builds the system prompt and tools."""

import datetime
from functools import partial
from pathlib import Path

from orchestrator.config.expand import expand_prose
from orchestrator.context.recall import RECALL
from orchestrator.files.sandbox import notices
from orchestrator.model.credentials import redacted
from orchestrator.model.items import ModelFacts, Prompt, PromptFile
from orchestrator.model.tools import SANDBOX_NOTE, Offer
from orchestrator.runtime import hooks, trials, worktrees
from orchestrator.runtime.active import ActiveSession, AfterCommit, Blocked
from orchestrator.runtime.ask import ask
from orchestrator.runtime.external import turn as external
from orchestrator.runtime.model_access import describe, within_budgets
from orchestrator.runtime.summaries import send_ahead
from orchestrator.session import outcomes as o
from orchestrator.session import team
from orchestrator.session.decide import pending
from orchestrator.session.events import PromptFrozen
from orchestrator.session.listing import uses_directory
from orchestrator.tools import surroundings
from orchestrator.tools.workers import MERGE

# In a smaller window, the definition of `recall` would cost more tokens than it saves.
_RECALL_WINDOW = 4096


async def step(active: ActiveSession) -> AfterCommit | None:
    state = active.state
    assert state.turn
    if state.prompting.stale or active.directory_missing or not state.turn.replies:
        await trials.make_copy(active)
        await worktrees.restore(active)
        if lacks_directory(active):
            raise Blocked(
                "directory", f"The session works in {active.place.cwd}, and no node has that directory."
            )
        active.directory_missing = False
        if state.setup.worktree and not state.in_worktree:
            return AfterCommit(partial(_enter_worktree, active))
    if state.prompting.stale or (active.tools_changed and await _offers_others(active)):
        return AfterCommit(partial(_freeze_and_request, active))
    return await _request(active)


async def _freeze_and_request(active: ActiveSession) -> AfterCommit | None:
    await freeze(active)
    return await _request(active)


async def _request(active: ActiveSession) -> AfterCommit | None:
    state = active.state
    if not await hooks.run_message_hooks(active):
        return None
    if state.confined:  # No tool result has told of these, as when a job ended between turns.
        for notice in notices.waiting(active.place.scratch, remove=True):
            active.report(o.NoticeForModel(f"{SANDBOX_NOTE}{active.keys.scrub(notice)}]"))
    active.report(o.ReadyToRequest())
    if pending(state) != "ask" or state.prompting.stale:
        return None
    await trials.follow_edits(active)
    await hooks.before_request(active)
    await send_ahead(active)
    return await (external.prompt(active) if state.chosen.model.external else ask(active))


async def _offers_others(active: ActiveSession) -> bool:
    """Whether the tools differ from the frozen prompt's. A new prompt invalidates the provider's cache."""
    frozen = active.state.prompting.frozen
    assert frozen
    bare, _ = await _tools_for_prompt(active, frozen.prompt.facts)
    return bare.tools != frozen.prompt.tools


async def _tools_for_prompt(active: ActiveSession, facts: ModelFacts) -> tuple[Prompt, Offer]:
    state = active.state
    if state.chosen.model.external:  # An external agent brings its own tools.
        return Prompt(facts=facts, system=""), Offer((), "")
    added = (*state.prompting.added_tools, *[MERGE] * state.merges_work)
    offer, own = await (await active.toolbox()).open(added), team.offered(state.agent)
    taken = {RECALL.name, *(tool.name for tool in own)}
    tools = [*(tool for tool in offer.tools if tool.name not in taken), *own]
    has_use = tools or state.conversation.undo_points or len(state.history) > len(state.view)
    if has_use and (state.window_of(facts) or _RECALL_WINDOW) >= _RECALL_WINDOW:
        tools.append(RECALL)
    assert state.setup.team
    system = expand_prose(team.instructions(state.setup.team, state.agent), active.keys.env_without)
    facts = within_budgets(facts, state.budgets.values())
    return Prompt(facts=facts, system=system, tools=tuple(tools), output=state.agent.output), offer


def lacks_directory(active: ActiveSession) -> bool:
    return uses_directory(active.state.setup) and not Path(active.state.setup.cwd).is_dir()


async def _enter_worktree(active: ActiveSession) -> AfterCommit:
    await worktrees.enter(active)
    return AfterCommit(partial(_prepare_worktree, active))


async def _prepare_worktree(active: ActiveSession) -> AfterCommit | None:
    await worktrees.prepare(active)
    return await _freeze_and_request(active)


async def freeze(active: ActiveSession) -> None:
    state = active.state
    agent, chosen, setup = state.agent, state.chosen, state.setup
    facts = await describe(active, chosen.model)
    try:
        summariser = facts if chosen.summariser == chosen.model else await describe(active, chosen.summariser)
    except Blocked:
        # Its key is not needed until there is something to summarise.
        summariser = ModelFacts(model=chosen.summariser, max_tokens=0, window=chosen.summariser.context_size)
    bare, offer = await _tools_for_prompt(active, facts)
    cwd, env, scrub = Path(setup.cwd), active.keys.env_without, active.keys.scrub
    greeting = (
        await active.hook("session_start", source="startup") if state.prompting.frozen is None else None
    )
    sections = [
        expand_prose(agent.instruction, env),
        bare.system,
        offer.instructions if agent.redaction == "off" else redacted(offer.instructions),
        team.worktree_instructions(state),
        f"Today is {datetime.date.today()}." if agent.add_date else "",
        surroundings.environment_info(cwd) if agent.add_environment_info else "",
    ]
    assert setup.team
    active.keys.refresh(written=True)
    loadable = (await active.toolbox()).loadable if agent.prompt_files else lambda path, project: True
    files, missing = surroundings.prompt_files(agent.prompt_files, cwd, env, Path(setup.team.path), loadable)

    def clean(text: str) -> str:
        """Redacts text in the same way as a tool's result."""
        return scrub(text if agent.redaction == "off" else redacted(text, thorough=agent.redaction == "all"))

    known = setup.trial.in_origin if setup.trial else str
    texts = {
        "system": known(scrub("\n\n".join(filter(None, map(str.strip, sections))))),
        "files": tuple(PromptFile(path=known(file.path), text=clean(file.text)) for file in files),
    }
    warnings = tuple(map(scrub, (*offer.warnings, *missing)))
    if (room := bare.facts.max_tokens) < facts.max_tokens:
        warnings += (f"To fit the budget, a reply may take {room:,} tokens. max_tokens overrides that.",)
    prompt, threshold = bare.model_copy(update=texts), chosen.threshold
    active.report(PromptFrozen(prompt=prompt, summariser=summariser, threshold=threshold, warnings=warnings))
    if greeting:
        active.report(o.NoticeForModel(greeting.reason))
