"""What an agent's definition puts into a request, found without a key, a server or a hook.

The recorded definition and today's go through the same code in the same directory, so what comes from
the date or the machine is the same in both.
"""

import difflib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path

from orchestrator.model.items import Call, Prompt, PromptFile, ToolDef
from orchestrator.model.team import Choice, Permissions, Team
from orchestrator.model.tools import Note, Place
from orchestrator.providers import api
from orchestrator.session import team as teams
from orchestrator.session.state import State
from orchestrator.tools.registry import preview
from orchestrator.tools.surroundings import prompt_files
from orchestrator.tools.toolbox import Toolbox

_DATE = re.compile(r"\b\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::[\d.]+)?)?")
_DIFF_LINES = 200


def timeless(text: str, *directories: object, since: float | None = None) -> str:
    """With `since`, only that day and today count as dates: any other is the agent's own."""
    for directory in sorted(map(str, directories), key=len, reverse=True):
        text = text.replace(directory, "<directory>") if len(directory) > 1 else text
    days = {str(date.today()), str(date.fromtimestamp(since))} if since else None
    return _DATE.sub(lambda found: "<date>" if not days or found[0][:10] in days else found[0], text)


def difference(recorded: str, today: str) -> str:
    """Empty if there is none."""
    lines = difflib.unified_diff(
        recorded.split("\n"), today.split("\n"), "recorded", "today", lineterm="", n=2
    )
    return "" if recorded == today else "\n".join([line[:500] for line in lines][:_DIFF_LINES])


def choice_in(team: Team, state: State) -> Choice:
    choices = team.agents[state.setup.agent].choices
    return choices[min(state.prompting.choice, len(choices) - 1)]


async def _no_notes(scope: str) -> list[Note]:
    return []


def _idle_toolbox(
    team: Team, state: State, cwd: Path, env: Mapping[str, str], rules: Sequence[Permissions] = ()
) -> Toolbox:
    """It has no hook, and no toolset that would start a server."""
    agent = team.agents[state.setup.agent]
    plain = tuple(each for each in agent.toolsets if not preview(each).load)
    quiet = agent.model_copy(update={"toolsets": plain, "hooks": ()})
    return Toolbox(quiet, Place(state.id, state.root, cwd, env, Path(), _no_notes), rules, yolo=True)


async def denial(
    team: Team, state: State, call: Call, env: Mapping[str, str], rules: Sequence[Permissions]
) -> str:
    verdict = await _idle_toolbox(team, state, Path(state.setup.cwd), env, rules).screen(call)
    return verdict.reason if verdict.decision == "deny" else ""


def _files(
    team: Team, state: State, had: Sequence[PromptFile], cwd: Path, env: Mapping[str, str]
) -> list[PromptFile]:
    """As they are now. One that cannot be found here counts as it was recorded."""
    names = team.agents[state.setup.agent].prompt_files
    found = prompt_files(names, cwd, env, Path(team.path))[0] if team is not state.setup.team else ()
    wanted = {Path(name).name for name in names} - {Path(file.path).name for file in found}
    kept = [file for file in had if team is state.setup.team or Path(file.path).name in wanted]
    return sorted((PromptFile(path=Path(it.path).name, text=it.text) for it in (*found, *kept)), key=str)


async def opening(team: Team, state: State, cwd: Path, env: Mapping[str, str]) -> str:
    """All of a request but its messages, as lines to compare."""
    assert state.prompting.frozen
    agent, frozen = team.agents[state.setup.agent], state.prompting.frozen.prompt
    offer = await _idle_toolbox(team, state, cwd, env).open(state.prompting.added_tools)
    # Only a server can name its tools, so the toolset's own definition stands for them.
    served = (
        ToolDef(name=it.type, description=it.model_dump_json(exclude={"origin", "url"}), parameters_json="{}")
        for it in agent.toolsets
        if preview(it).load
    )
    sections = (
        agent.instruction,
        teams.instructions(team, agent),
        offer.instructions,
        "<date>" * agent.add_date,
        "<environment>" * agent.add_environment_info,
    )
    model = choice_in(team, state).model
    prompt = Prompt(
        facts=frozen.facts.model_copy(
            update={"model": model, "max_tokens": model.max_tokens or frozen.facts.max_tokens}
        ),
        system="\n\n".join(filter(None, sections)),
        files=tuple(_files(team, state, frozen.files, cwd, env)),
        tools=(*offer.tools, *served, *teams.offered(agent)),
        output=agent.output,
    )
    body = (
        prompt.model_dump(exclude={"facts"})
        if model.external
        else json.loads(api.encoder(prompt, _no_image).encode([]))
    )
    return timeless(
        "\n".join([f"provider: {model.provider}", *_lines("", body)]),
        cwd,
        state.setup.cwd,
        Path.cwd(),
        since=state.started,
    )


def _no_image(name: str) -> bytes:
    return b""


def _lines(path: str, value: object) -> Iterator[str]:
    match value:
        case dict() if value:
            for key, each in value.items():
                yield from _lines(f"{path}.{key}".lstrip("."), each)
        case list() | tuple() if value:
            for each in value:
                name = each.get("function", each).get("name", "") if isinstance(each, dict) else ""
                yield from _lines(f"{path}[{name}]", each)
        case str():
            yield from (f"{path}: {line}" for line in value.split("\n"))
        case _:
            yield f"{path}: {json.dumps(value)}"
