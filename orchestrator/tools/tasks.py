"""The `tasks` toolset keeps a lasting task list with priorities and dependencies."""

import json
from graphlib import CycleError, TopologicalSorter
from typing import Any

from orchestrator.config.values import Fields, Section, Source, json_text
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Note, Output, Site
from orchestrator.tools.notes import Notebook, checked_note, read_sharing, shared_scope, sharing_warnings
from orchestrator.tools.tool import HARMLESS, ToolError, ToolList, fields, string, strings

TaskEntry = dict[str, Any]
_INSTRUCTIONS = """\
Tasks: the list lasts from one session to the next. Take work with next_task, and keep each status current. \
A task is blocked until those that it depends on are done."""
_PRIORITIES = ["critical", "high", "medium", "low"]
_ID = string("The task's id")
_PRIORITY = {"type": "string", "enum": _PRIORITIES}
_STATUS = {"type": "string", "enum": ["pending", "in_progress", "done", "blocked"]}
_FIELDS = {
    "title": string("A short name"),
    "description": string("What is to be done"),
    "priority": _PRIORITY,
    "dependencies": strings("The ids of the tasks that must be done first"),
}
_LINK = fields(taskId=_ID, dependsOnId=string("The id of the task that comes first"))
_NEW: TaskEntry = {"description": "", "priority": "medium", "status": "pending", "dependencies": []}


def read(keys: Section, source: Source) -> Fields:
    return read_sharing(keys, source.file)


def kit(toolset: Toolset, site: Site) -> Kit:
    place = site.place
    book = Notebook(place, "task", lambda: shared_scope("task", toolset, place))
    tools = ToolList(**HARMLESS)

    async def link(arguments: Arguments, wanted: bool) -> Output:
        current, other = await book.current(), arguments["dependsOnId"]
        note = book.find(arguments["taskId"], current)
        others = [key for key in json.loads(note.text)["dependencies"] if key != other and key in current]
        return _saved(note, {"dependencies": others + [other] * wanted}, current)

    async def ranked() -> list[TaskEntry]:
        tasks = _with_blocked(await book.current()).values()
        return sorted(tasks, key=lambda task: _PRIORITIES.index(task["priority"]))

    @tools.add("Add a task.", fields(_NEW, **_FIELDS), mutates=True)
    async def create_task(arguments: Arguments) -> Output:
        current = await book.current()
        return _saved(book.new(json_text(_NEW), current), arguments, current)

    @tools.add("Change a task.", fields([*_NEW, "title"], id=_ID, status=_STATUS, **_FIELDS), mutates=True)
    async def update_task(arguments: Arguments) -> Output:
        current = await book.current()
        changes = {name: value for name, value in arguments.items() if name != "id"}
        return _saved(book.find(arguments["id"], current), changes, current)

    @tools.add("Remove a task.", fields(id=_ID), mutates=True)
    async def delete_task(arguments: Arguments) -> Output:
        return await book.delete(arguments["id"])

    @tools.add("Make a task wait for another.", _LINK, mutates=True)
    async def add_dependency(arguments: Arguments) -> Output:
        return await link(arguments, True)

    @tools.add("Stop a task waiting for another.", _LINK, mutates=True)
    async def remove_dependency(arguments: Arguments) -> Output:
        return await link(arguments, False)

    @tools.add("Read a task.", fields(id=_ID))
    async def get_task(arguments: Arguments) -> Output:
        current = await book.current()
        return Output(json_text(_with_blocked(current)[book.find(arguments["id"], current).key]))

    @tools.add("List the tasks, most urgent first.", fields(_NEW, status=_STATUS, priority=_PRIORITY))
    async def list_tasks(arguments: Arguments) -> Output:
        found = [task for task in await ranked() if arguments.items() <= task.items()]
        return Output("\n".join(map(json_text, found)) or "No tasks.")

    @tools.add("Give the most urgent task that can be worked on.", fields())
    async def next_task(arguments: Arguments) -> Output:
        ready = (task for task in await ranked() if task["status"] in ("pending", "in_progress"))
        return Output(next(map(json_text, ready), "No task can be worked on."))

    return Kit(tuple(tools), _INSTRUCTIONS, warnings=sharing_warnings(toolset, site.place))


def _with_blocked(current: dict[str, Note]) -> dict[str, TaskEntry]:
    tasks = {key: {"id": key} | json.loads(note.text) for key, note in current.items()}
    for task in tasks.values():
        task["dependencies"] = [key for key in task["dependencies"] if key in tasks]
        if task["status"] != "done" and any(tasks[key]["status"] != "done" for key in task["dependencies"]):
            task["status"] = "blocked"
    return tasks


def _saved(note: Note, changes: Arguments, current: dict[str, Note]) -> Output:
    if unknown := [key for key in changes.get("dependencies", ()) if key not in current]:
        raise ToolError(f"There is no task with the id {', '.join(unknown)}.")
    current[note.key] = note.model_copy(
        update={"text": checked_note(json_text(json.loads(note.text) | changes))}
    )
    tasks = _with_blocked(current)
    try:
        TopologicalSorter({key: task["dependencies"] for key, task in tasks.items()}).prepare()
    except CycleError:
        raise ToolError("Tasks would wait for each other in a circle.") from None
    return Output(json_text(tasks[note.key]), notes=(current[note.key],))
