"""The `tasks` toolset keeps a lasting task list with priorities and dependencies."""

import json
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from orchestrator.config.values import Fields, Section, Source, json_text
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Note, Output, Site, Tool
from orchestrator.tools.notes import Notebook, checked_note, read_path, shared_scope
from orchestrator.tools.tool import ToolError, fields, harmless, string, strings

Task = dict[str, Any]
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
_NEW: Task = {"description": "", "priority": "medium", "status": "pending", "dependencies": []}


def read(keys: Section, source: Source) -> Fields:
    return read_path(keys["path"], source.file)


def kit(toolset: Toolset, site: Site) -> Kit:
    place = site.place
    book = Notebook(place, "task", lambda: shared_scope("task", toolset, place) or f"task:{place.cwd}")
    tasks = _Tasks(book)
    link = fields(taskId=_ID, dependsOnId=string("The id of the task that comes first"))
    changing = (
        Tool("create_task", "Add a task.", fields(_NEW, **_FIELDS), tasks.create),
        Tool(
            "update_task",
            "Change a task.",
            fields([*_NEW, "title"], id=_ID, status=_STATUS, **_FIELDS),
            tasks.update,
        ),
        Tool("delete_task", "Remove a task.", fields(id=_ID), book.delete),
        Tool("add_dependency", "Make a task wait for another.", link, lambda given: tasks.link(given, True)),
        Tool(
            "remove_dependency",
            "Stop a task waiting for another.",
            link,
            lambda given: tasks.link(given, False),
        ),
    )
    reading = (
        Tool("get_task", "Read a task.", fields(id=_ID), tasks.get),
        Tool(
            "list_tasks",
            "List the tasks, most urgent first.",
            fields(_NEW, status=_STATUS, priority=_PRIORITY),
            tasks.find,
        ),
        Tool("next_task", "Give the most urgent task that can be worked on.", fields(), tasks.next),
    )
    return Kit(harmless(*(replace(tool, mutates=True) for tool in changing), *reading), _INSTRUCTIONS)


class _Tasks:
    def __init__(self, book: Notebook) -> None:
        self._book = book

    async def create(self, arguments: Arguments) -> Output:
        current = await self._book.current()
        return _saved(self._book.new(json_text(_NEW), current), arguments, current)

    async def update(self, arguments: Arguments) -> Output:
        current = await self._book.current()
        changes = {name: value for name, value in arguments.items() if name != "id"}
        return _saved(self._book.find(arguments["id"], current), changes, current)

    async def link(self, arguments: Arguments, wanted: bool) -> Output:
        current, other = await self._book.current(), arguments["dependsOnId"]
        note = self._book.find(arguments["taskId"], current)
        others = [key for key in json.loads(note.text)["dependencies"] if key != other and key in current]
        return _saved(note, {"dependencies": others + [other] * wanted}, current)

    async def get(self, arguments: Arguments) -> Output:
        current = await self._book.current()
        return Output(json_text(_with_blocked(current)[self._book.find(arguments["id"], current).key]))

    async def find(self, arguments: Arguments) -> Output:
        found = [task for task in await self._ranked() if arguments.items() <= task.items()]
        return Output("\n".join(map(json_text, found)) or "No tasks.")

    async def next(self, arguments: Arguments) -> Output:
        ready = (task for task in await self._ranked() if task["status"] in ("pending", "in_progress"))
        return Output(next(map(json_text, ready), "No task can be worked on."))

    async def _ranked(self) -> list[Task]:
        tasks = _with_blocked(await self._book.current()).values()
        return sorted(tasks, key=lambda task: _PRIORITIES.index(task["priority"]))


def _with_blocked(current: dict[str, Note]) -> dict[str, Task]:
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
