"""The `plan` toolset keeps named, versioned documents that sessions share."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.config.values import Fields, Section, Source, json_text
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Note, Output, Site
from orchestrator.tools import files
from orchestrator.tools.notes import COUNT_LIMIT, Notebook, read_sharing, shared_scope, sharing_warnings
from orchestrator.tools.paths import Reach
from orchestrator.tools.tool import HARMLESS, ToolError, ToolList, fields, string

PLAN_LIMIT = 100_000
_INSTRUCTIONS = """\
Plans: other agents read and change them too. Pass the revision that you last saw as last_known_revision, \
and if it is refused, read the plan again."""
_NAME, _PATH = string("The plan's name"), string("A file")
_TEXT, _STATUS = string("Markdown"), string("Any word, such as drafting or done")
_REVISION = {"last_known_revision": {"type": "integer", "description": "Refuse if the plan has moved on"}}
_ABOUT = {"title": string("A heading"), "status": _STATUS, **_REVISION}


def read(keys: Section, source: Source) -> Fields:
    return {"path": str(source.file)} | read_sharing(keys, source.file)


def kit(toolset: Toolset, site: Site) -> Kit:
    place, reach = site.place, Reach(site.place, site.toolsets)
    book = Notebook(place, "plan", lambda: shared_scope("plan", toolset, place))
    tools, file_tools = ToolList(**HARMLESS), ToolList(confined=True)

    async def find(arguments: Arguments, *, new: bool = False) -> dict[str, Any]:
        current, name = await book.current(), arguments["name"].strip()
        if name not in current and not (new and 0 < len(name) <= 200 and len(current) < COUNT_LIMIT):
            raise ToolError(f"There is no plan `{name[:200]}`. There are: {', '.join(current) or 'none'}.")
        plan = dict(json.loads(current[name].text)) if name in current else {"name": name, "revision": 0}
        if arguments.get("last_known_revision", plan["revision"]) != plan["revision"]:
            raise ToolError(f"The plan is at revision {plan['revision']} now. Read it, and try again.")
        return plan

    def targets(arguments: Arguments) -> list[Path]:
        return [reach.resolve(arguments["path"], writing=True)]

    @tools.add("Create or replace a plan.", fields(_ABOUT, name=_NAME, content=_TEXT, **_ABOUT), mutates=True)
    async def write_plan(arguments: Arguments) -> Output:
        plan = await find(arguments, new="content" in arguments)
        plan |= {key: arguments[key] for key in ("title", "status", "content") if key in arguments}
        plan |= {"revision": plan["revision"] + 1, "content": within_limit(plan["content"])}
        note = Note(kind="plan", scope=book.scope(), key=plan["name"], text=json_text(plan))
        return Output(_heading(plan), notes=(note,))

    @tools.add(
        "Set a plan's status.", fields(_REVISION, name=_NAME, status=_STATUS, **_REVISION), mutates=True
    )
    async def set_plan_status(arguments: Arguments) -> Output:
        return await write_plan(arguments)

    @tools.add("Remove a plan.", fields(_REVISION, name=_NAME, **_REVISION), mutates=True)
    async def delete_plan(arguments: Arguments) -> Output:
        return await book.delete((await find(arguments))["name"])

    @tools.add("Read a plan.", fields(name=_NAME))
    async def read_plan(arguments: Arguments) -> Output:
        plan = await find(arguments)
        return Output(f"{_heading(plan)}\n\n{plan['content']}")

    @tools.add("Give a plan's status and revision.", fields(name=_NAME))
    async def get_plan_status(arguments: Arguments) -> Output:
        return Output(_heading(await find(arguments)))

    @tools.add("List the plans.", fields())
    async def list_plans(arguments: Arguments) -> Output:
        notes = (await book.current()).values()
        return Output("\n".join(_heading(json.loads(note.text)) for note in notes) or "No plans.")

    @file_tools.add(
        "Write a plan to a file, to edit it there.",
        fields(name=_NAME, path=_PATH),
        targets=targets,
        related=("write_file",),
    )
    async def export_plan_to_file(arguments: Arguments) -> Output:
        plan, [path] = await find(arguments), targets(arguments)
        known = files.LastSeen(place.seen(str(path)))
        done = await asyncio.to_thread(files.write, path, plan["content"], known)
        return replace(done, text=f"Wrote {arguments['path']} from {_heading(plan)} {done.text}".strip())

    @file_tools.add(
        "Create or replace a plan from a file.",
        fields(_ABOUT, name=_NAME, path=_PATH, **_ABOUT),
        writes=False,
        mutates=True,
        related=("read_file",),
    )
    async def update_plan_from_file(arguments: Arguments) -> Output:
        data = files.load(reach.resolve(arguments["path"]), 4 * PLAN_LIMIT)
        if why := files.encoding_error(data):
            raise ToolError(f"{arguments['path']} {why}.")
        return await write_plan(arguments | {"content": files.as_text(data)})

    return Kit((*tools, *file_tools), _INSTRUCTIONS, warnings=sharing_warnings(toolset, site.place))


def within_limit(content: str) -> str:
    if not 0 < len(content.strip()) <= PLAN_LIMIT:
        raise ToolError(f"A plan has from 1 to {PLAN_LIMIT:,} characters.")
    return content


def _heading(plan: dict[str, Any]) -> str:
    return json_text({key: value for key, value in plan.items() if key != "content"})
