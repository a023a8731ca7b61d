"""Finds skills (`SKILL.md` instructions), and gives the model tools to load them on demand."""

import asyncio
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from orchestrator.config.text_files import read_text
from orchestrator.config.values import Fields, Section, Source
from orchestrator.context.exchanges import SKILL_TOOL
from orchestrator.model.errors import BadInput
from orchestrator.model.team import Toolset
from orchestrator.model.text import one_line
from orchestrator.model.tools import Arguments, Kit, Output, Site
from orchestrator.system.git_root import folders_from_git_root
from orchestrator.tools import files
from orchestrator.tools.surroundings import LEFT_OUT, Loadable
from orchestrator.tools.tool import HARMLESS, ToolError, ToolList, fields, string

SKILL_LIMIT = 200
_FOLDER_LIMIT = 2_000
_AT_HOME = (".codex/skills", ".claude/skills", ".agents/skills")
_IN_A_PROJECT = (".claude/skills", ".agents/skills")
_FRONT = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"^([\w-]+):[ \t]*(.*(?:\n(?:[ \t].*|(?=\n)))*)", re.MULTILINE)
_INSTRUCTIONS = f"""\
Skills: when one of these fits the task, or the user types /NAME, load it with {SKILL_TOOL} and follow it."""
_NAME = string("The skill's name")


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    text: str
    folder: Path | None = None
    listed: bool = True
    """If false, it is loaded only when the user names it."""


def read(keys: Section, source: Source) -> Fields:
    keys["type"].error("is no toolset. Put `skills: true` on the agent.")
    return {}


def kit(toolset: Toolset, site: Site) -> Kit:
    skills: dict[str, Skill] = {}
    tools = ToolList(**HARMLESS, parallel=True)

    def named(arguments: Arguments) -> Skill:
        if (skill := skills.get(arguments["name"].strip().removeprefix("/"))) is None:
            raise ToolError(f"There is no such skill. There are: {', '.join(skills)}.")
        return skill

    @tools.add("Load a skill's instructions.", fields(name=_NAME))
    async def read_skill(arguments: Arguments) -> Output:
        skill = named(arguments)
        where = f"\n\n[Its files are in {skill.folder}. read_skill_file reads them.]" if skill.folder else ""
        return Output(skill.text + where)

    @tools.add("Read a file of a skill.", fields(name=_NAME, path=string("Within its folder")))
    async def read_skill_file(arguments: Arguments) -> Output:
        folder = named(arguments).folder
        if not folder or not (path := (folder / arguments["path"]).resolve()).is_relative_to(folder):
            raise ToolError("That is not one of the skill's own files.")
        if not site.readable(str(path)):
            raise ToolError("The permission rules do not let that file be read unasked.")
        return await asyncio.to_thread(files.read, path, files.LastSeen())

    offered = tuple(tools)

    async def load() -> Kit:
        found, warnings = await asyncio.to_thread(
            discover, toolset, site.place.cwd, site.place.env, site.loadable
        )
        skills.update(found)
        lines = [f"- {it.name}: {one_line(it.description, 1024)}" for it in skills.values() if it.listed]
        return Kit(offered if skills else (), "\n".join([_INSTRUCTIONS, *lines]), warnings=tuple(warnings))

    return Kit(offered, load=load)


def discover(
    toolset: Toolset, cwd: Path, env: Mapping[str, str], loadable: Loadable = lambda path, project: True
) -> tuple[dict[str, Skill], list[str]]:
    """Returns the skills and any warnings. Of two with the same name, the one nearer to `cwd` wins."""
    options, found, warnings = json.loads(toolset.options_json), dict[str, Skill](), []
    for file, allowed in _skill_files(cwd, env, loadable) if options["local"] else ():
        try:
            if not allowed:
                raise BadInput(f"{file}: {LEFT_OUT}")
            skill = _parsed(file)
            if not options["only"] or skill.name in options["only"]:
                found[skill.name] = skill
        except BadInput as error:
            warnings.append(f"A skill is left out: {error}")
    if len(found) > SKILL_LIMIT:
        warnings.append(f"Of {len(found):,} skills, only the nearest {SKILL_LIMIT} are offered.")
        found = dict(list(found.items())[-SKILL_LIMIT:])
    found |= {name: Skill(name, *texts) for name, texts in options["inline"].items()}
    warnings += [f"skills: there is no skill `{name}`." for name in options["only"] if name not in found]
    return found, warnings


def _skill_files(cwd: Path, env: Mapping[str, str], loadable: Loadable) -> Iterator[tuple[Path, bool]]:
    if home := env.get("HOME"):
        yield from ((real, True) for folder in _AT_HOME for _, real in _below(Path(home, folder)))
    folders = folders_from_git_root(cwd)
    for root in (folder / name for folder in folders for name in _IN_A_PROJECT):
        yield from ((real, loadable(found, folders[0])) for found, real in _below(root))


def _below(root: Path) -> Iterator[tuple[Path, Path]]:
    """Yields each skill file's path, as found and with links resolved."""
    for folder, below, names in islice(os.walk(root, followlinks=True), _FOLDER_LIMIT):
        below.sort()
        if name := next((name for name in names if name.lower() == "skill.md"), None):
            below.clear()
            if (file := Path(folder, name).resolve()).parent == Path(folder).resolve():
                yield Path(folder, name), file


def _parsed(file: Path) -> Skill:
    text = read_text(file)
    # Real skills often have a colon in a description, which is not YAML. So the fields are read by line.
    front = _FRONT.match(text)
    keys = {key.lower(): _scalar(value) for key, value in _FIELD.findall(front[1] if front else "")}
    if not (front and keys.get("description")):
        raise BadInput(f"{file} does not begin with a `description` between two `---` lines.")
    if keys.get("context") == "fork" and keys.get("allowed-tools"):
        raise BadInput(f"{file} limits its tools, which Segue can do only for a skill in the agent file.")
    listed = keys.get("disable-model-invocation", "").lower() != "true"
    name = one_line(keys.get("name") or file.parent.name, 100)
    return Skill(name, keys["description"], text[front.end() :].strip(), file.parent, listed)


def _scalar(value: str) -> str:
    text = " ".join(re.sub(r"\A[|>][+-]?\s", "", value).split())
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
