"""The `plan` toolset keeps named, versioned documents that sessions share."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.config.values import Fields, Section, Source, json_text
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Note, Output, Site, Tool
from orchestrator.tools import files
from orchestrator.tools.notes import COUNT_LIMIT, Notebook, read_path, shared_scope
from orchestrator.tools.paths import Reach
from orchestrator.tools.tool import ToolError, fields, harmless, string

PLAN_LIMIT = 100_000
_INSTRUCTIONS = """\
Plans: other agents read and change them too. Pass the revision that you last saw as last_known_revision, \
and if it is refused, read the plan again."""
_NAME, _PATH = string("The plan's name"), string("A file")
_REVISION = {"last_known_revision": {"type": "integer", "description": "Refuse if the plan has moved on"}}
_ABOUT = {"title": string("A heading"), "status": string("Any word, such as drafting or done"), **_REVISION}


def read(keys: Section, source: Source) -> Fields:
    return read_path(keys["path"], source.file) or {"path": str(source.file)}


def kit(toolset: Toolset, site: Site) -> Kit:
    plans = _Plans(Notebook(site.place, "plan", lambda: shared_scope("plan", toolset, site.place)), site)
    changing = (
        Tool(
            "write_plan",
            "Create or replace a plan.",
            fields(_ABOUT, name=_NAME, content=string("Markdown"), **_ABOUT),
            plans.write,
        ),
        Tool(
            "set_plan_status",
            "Set a plan's status.",
            fields(_REVISION, name=_NAME, status=_ABOUT["status"], **_REVISION),
            plans.write,
        ),
        Tool("delete_plan", "Remove a plan.", fields(_REVISION, name=_NAME, **_REVISION), plans.delete),
    )
    reading = (
        Tool("read_plan", "Read a plan.", fields(name=_NAME), plans.read),
        Tool("get_plan_status", "Give a plan's status and revision.", fields(name=_NAME), plans.status),
        Tool("list_plans", "List the plans.", fields(), plans.list),
    )
    noted = (*(replace(tool, mutates=True) for tool in changing), *reading)
    with_files = (
        Tool(
            "export_plan_to_file",
            "Write a plan to a file, to edit it there.",
            fields(name=_NAME, path=_PATH),
            plans.export,
            targets=plans.targets,
            related=("write_file",),
            confined=True,
        ),
        Tool(
            "update_plan_from_file",
            "Create or replace a plan from a file.",
            fields(_ABOUT, name=_NAME, path=_PATH, **_ABOUT),
            plans.take,
            writes=False,
            mutates=True,
            related=("read_file",),
            confined=True,
        ),
    )
    return Kit((*harmless(*noted), *with_files), _INSTRUCTIONS)


def within_limit(content: str) -> str:
    if not 0 < len(content.strip()) <= PLAN_LIMIT:
        raise ToolError(f"A plan has from 1 to {PLAN_LIMIT:,} characters.")
    return content


class _Plans:
    def __init__(self, book: Notebook, site: Site) -> None:
        self._book, self._place, self._reach = book, site.place, Reach(site.place, site.toolsets)

    async def _plan(self, arguments: Arguments, *, new: bool = False) -> dict[str, Any]:
        current, name = await self._book.current(), arguments["name"].strip()
        if name not in current and not (new and 0 < len(name) <= 200 and len(current) < COUNT_LIMIT):
            raise ToolError(f"There is no plan `{name[:200]}`. There are: {', '.join(current) or 'none'}.")
        plan: dict[str, Any] = (
            json.loads(current[name].text) if name in current else {"name": name, "revision": 0}
        )
        if arguments.get("last_known_revision", plan["revision"]) != plan["revision"]:
            raise ToolError(f"The plan is at revision {plan['revision']} now. Read it, and try again.")
        return plan

    async def write(self, arguments: Arguments) -> Output:
        plan = await self._plan(arguments, new="content" in arguments)
        plan |= {key: arguments[key] for key in ("title", "status", "content") if key in arguments}
        plan |= {"revision": plan["revision"] + 1, "content": within_limit(plan["content"])}
        note = Note(kind="plan", scope=self._book.scope(), key=plan["name"], text=json_text(plan))
        return Output(_heading(plan), notes=(note,))

    async def delete(self, arguments: Arguments) -> Output:
        name = (await self._plan(arguments))["name"]
        note = Note(kind="plan", scope=self._book.scope(), key=name, status="deleted")
        return Output(f"Deleted {name}.", notes=(note,))

    async def read(self, arguments: Arguments) -> Output:
        plan = await self._plan(arguments)
        return Output(f"{_heading(plan)}\n\n{plan['content']}")

    async def status(self, arguments: Arguments) -> Output:
        return Output(_heading(await self._plan(arguments)))

    def targets(self, arguments: Arguments) -> list[Path]:
        return [self._reach.resolve(arguments["path"], writing=True)]

    async def export(self, arguments: Arguments) -> Output:
        plan, [path] = await self._plan(arguments), self.targets(arguments)
        done = await asyncio.to_thread(
            files.write, path, plan["content"], files.LastSeen(self._place.seen(str(path)))
        )
        return replace(done, text=f"Wrote {arguments['path']} from {_heading(plan)} {done.text}".strip())

    async def take(self, arguments: Arguments) -> Output:
        data = files.load(self._reach.resolve(arguments["path"]), 4 * PLAN_LIMIT)
        if why := files.encoding_error(data):
            raise ToolError(f"{arguments['path']} {why}.")
        return await self.write(arguments | {"content": files.as_text(data)})

    async def list(self, arguments: Arguments) -> Output:
        notes = (await self._book.current()).values()
        return Output("\n".join(_heading(json.loads(note.text)) for note in notes) or "No plans.")


def _heading(plan: dict[str, Any]) -> str:
    return json_text({key: value for key, value in plan.items() if key != "content"})
