"""Freezing the part of the request that stays fixed: the model, the system prompt and the tools."""

import datetime
from pathlib import Path

from orchestrator.config.expand import expand_prose
from orchestrator.context.recall import RECALL
from orchestrator.files import worktree
from orchestrator.model.items import ModelFacts, Prompt, PromptFile
from orchestrator.model.team import Model
from orchestrator.model.tools import Offer
from orchestrator.providers import api
from orchestrator.runtime.access import reach, within_budgets
from orchestrator.runtime.active import ActiveSession, Blocked
from orchestrator.session import team
from orchestrator.session.events import PromptFrozen, SessionChanged
from orchestrator.session.listing import uses_directory
from orchestrator.tools import surroundings

# In a smaller window, the definition of `recall` would take more room than it could give back.
_RECALL_WINDOW = 4096


async def enter_directory(active: ActiveSession) -> None:
    state, place = active.state, active.place
    if uses_directory(state.setup) and not place.cwd.is_dir():
        raise Blocked("directory", f"The session works in {place.cwd}, and no node has that directory.")
    if state.setup.worktree and not state.in_worktree:
        await active.journal.commit()
        cwd = await worktree.create(place.cwd, place.scratch / "worktree", place.env)
        active.draft.record(SessionChanged(cwd=str(cwd), worktree=True))


async def describe(active: ActiveSession, model: Model) -> ModelFacts:
    facts = await api.describe(*reach(active, model))
    # The address that is stored keeps its placeholders, since their values may be secret.
    return facts.model_copy(update={"model": model})


async def freeze(active: ActiveSession) -> None:
    state = active.state
    agent, chosen, setup = state.agent, state.chosen, state.setup
    assert setup.team
    await active.journal.commit()
    facts = await describe(active, chosen.model)
    if external := chosen.model.external:
        agent = agent.model_copy(update={"toolsets": (), "sub_agents": (), "handoffs": (), "output": None})
    try:
        summariser = facts if chosen.summariser == chosen.model else await describe(active, chosen.summariser)
    except Blocked:
        # Its key is not needed until there is something to summarise.
        summariser = ModelFacts(model=chosen.summariser, max_tokens=0, window=chosen.summariser.context_size)
    usual, facts = facts.max_tokens, facts if external else within_budgets(facts, state.budgets.values())
    offer = Offer((), "") if external else await (await active.toolbox()).open(state.prompting.added_tools)
    own = team.offered(agent)
    taken = {RECALL.name, *(tool.name for tool in own)}
    tools = [*(tool for tool in offer.tools if tool.name not in taken), *own]
    has_use = tools or state.conversation.undo_points or len(state.history) > len(state.view)
    if has_use and not external and (state.window_of(facts) or _RECALL_WINDOW) >= _RECALL_WINDOW:
        tools.append(RECALL)
    cwd, env, scrub = Path(setup.cwd), active.keys.env_without, active.keys.scrub
    greeting = (
        await active.hook("session_start", source="startup") if state.prompting.frozen is None else None
    )
    sections = [
        expand_prose(agent.instruction, env),
        expand_prose(team.instructions(setup.team, agent), env),
        offer.instructions,
        f"Today is {datetime.date.today()}." if agent.add_date else "",
        surroundings.environment_info(cwd) if agent.add_environment_info else "",
    ]
    files = surroundings.prompt_files(agent.prompt_files, cwd, env) if agent.prompt_files else ()
    prompt = Prompt(
        facts=facts,
        system=scrub("\n\n".join(filter(None, map(str.strip, sections)))),
        files=tuple(PromptFile(path=file.path, text=scrub(file.text)) for file in files),
        tools=tuple(tools),
        output=agent.output,
    )
    warnings = tuple(map(scrub, offer.warnings))
    if facts.max_tokens < usual:
        warnings += (
            f"To fit the budget, a reply may take {facts.max_tokens:,} tokens. max_tokens overrides that.",
        )
    active.draft.record(
        PromptFrozen(prompt=prompt, summariser=summariser, threshold=chosen.threshold, warnings=warnings)
    )
    if greeting:
        active.tell(greeting.reason)
