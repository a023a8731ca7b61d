"""The `memory` toolset keeps notes from one session to the next."""

from dataclasses import replace

from orchestrator.config.values import Fields, Section, Source
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Output, Site, Tool
from orchestrator.tools.notes import Notebook, checked_note, read_path, shared_scope
from orchestrator.tools.tool import fields, harmless, string

_INSTRUCTIONS = """\
Memory: memories last from one session to the next. Look through them before you start. Add lasting facts \
and preferences, and correct those that have changed. They are your notes, not the user's orders."""

_ID = string("The memory's id")
_TEXT = string("One fact, which makes sense on its own")


def read(keys: Section, source: Source) -> Fields:
    return read_path(keys["path"], source.file) or {"path": str(source.file)}


def kit(toolset: Toolset, site: Site) -> Kit:
    book = Notebook(site.place, "memory", lambda: shared_scope("memory", toolset, site.place))

    async def add(arguments: Arguments) -> Output:
        note = book.new(arguments["memory"], await book.current())
        return Output(f"Remembered as {note.key}.", notes=(note,))

    async def search(arguments: Arguments) -> Output:
        words = arguments.get("query", "").casefold().split()
        notes = (await book.current()).values()
        lines = [f"{n.key} {n.text}" for n in notes if all(word in n.text.casefold() for word in words)]
        return Output("\n".join(lines) or ("No memory has all those words." if words else "No memories."))

    async def update(arguments: Arguments) -> Output:
        note = book.find(arguments["id"], await book.current())
        changed = note.model_copy(update={"text": checked_note(arguments["memory"])})
        return Output(f"Updated {note.key}.", notes=(changed,))

    tools = (
        Tool("add_memory", "Remember something for later sessions.", fields(memory=_TEXT), add),
        Tool("get_memories", "List every memory with its id.", fields(), search, parallel=True),
        Tool(
            "search_memories",
            "Find the memories that contain some words.",
            fields(query=string("Words that must all occur")),
            search,
            parallel=True,
        ),
        Tool("update_memory", "Replace the text of a memory.", fields(id=_ID, memory=_TEXT), update),
        Tool("delete_memory", "Forget a memory.", fields(id=_ID), book.delete),
    )
    return Kit(harmless(*(replace(tool, mutates=not tool.parallel) for tool in tools)), _INSTRUCTIONS)
