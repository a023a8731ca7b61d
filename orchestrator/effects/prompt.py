"""Freezing the part of the request that stays fixed: the model, the system prompt and the tools."""

import datetime
from pathlib import Path

from orchestrator.config.expand import expand_prose
from orchestrator.config.spec import Model
from orchestrator.context.items import ModelFacts, Prompt, PromptFile
from orchestrator.context.recall import RECALL
from orchestrator.effects.access import reach, within_budgets
from orchestrator.effects.desk import Blocked, Desk
from orchestrator.providers import api
from orchestrator.session import team
from orchestrator.session.card import uses_directory
from orchestrator.session.events import PromptFrozen, SessionChanged
from orchestrator.tools import surroundings, worktree
from orchestrator.tools.contract import Offer

# In a smaller window, the definition of `recall` would take more room than it could give back.
_RECALL_WINDOW = 4096


async def enter_directory(desk: Desk) -> None:
    state, place = desk.state, desk.place
    if uses_directory(state.setup) and not place.cwd.is_dir():
        raise Blocked("directory", f"The session works in {place.cwd}, and no node has that directory.")
    if state.setup.worktree and not state.in_worktree:
        await desk.journal.commit()
        cwd = await worktree.create(place.cwd, place.scratch / "worktree", place.env)
        desk.draft.record(SessionChanged(cwd=str(cwd), worktree=True))


async def describe(desk: Desk, model: Model) -> ModelFacts:
    facts = await api.describe(*reach(desk, model))
    # The address that is stored keeps its placeholders, since their values may be secret.
    return facts.model_copy(update={"model": model})


async def freeze(desk: Desk) -> None:
    state = desk.state
    agent, chosen, setup = state.agent, state.chosen, state.setup
    assert setup.team
    await desk.journal.commit()
    facts = await describe(desk, chosen.model)
    if external := chosen.model.api == "acp":
        agent = agent.model_copy(update={"toolsets": (), "sub_agents": (), "handoffs": (), "output": None})
    try:
        summariser = facts if chosen.summariser == chosen.model else await describe(desk, chosen.summariser)
    except Blocked:
        # Its key is not needed until there is something to summarise.
        summariser = ModelFacts(model=chosen.summariser, max_tokens=0, window=chosen.summariser.context_size)
    usual, facts = facts.max_tokens, facts if external else within_budgets(facts, state.pots.values())
    offer = Offer((), "") if external else await (await desk.toolbox()).open(state.added_tools)
    own = team.offered(agent)
    taken = {RECALL.name, *(tool.name for tool in own)}
    tools = [*(tool for tool in offer.tools if tool.name not in taken), *own]
    has_use = tools or state.checkpoints or len(state.history) > len(state.view)
    if has_use and not external and (state.window_of(facts) or _RECALL_WINDOW) >= _RECALL_WINDOW:
        tools.append(RECALL)
    cwd, env, scrub = Path(setup.cwd), desk.keys.env_without, desk.keys.scrub
    greeting = await desk.hook("session_start", source="startup") if state.frozen is None else None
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
    desk.draft.record(
        PromptFrozen(prompt=prompt, summariser=summariser, threshold=chosen.threshold, warnings=warnings)
    )
    if greeting:
        desk.tell(greeting.reason)
