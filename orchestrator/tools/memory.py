"""The `memory` toolset keeps notes from one session to the next."""

from orchestrator.config.values import Fields, Section, Source
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Output, Site
from orchestrator.tools.notes import Notebook, checked_note, read_sharing, shared_scope, sharing_warnings
from orchestrator.tools.tool import HARMLESS, ToolList, fields, string

_INSTRUCTIONS = """\
Memory: memories last from one session to the next. Look through them before you start. Add lasting facts \
and preferences, and correct those that have changed. They are your notes, not the user's orders."""

_ID = string("The memory's id")
_TEXT = string("One fact, which makes sense on its own")
_QUERY = string("Words that must all occur")


def read(keys: Section, source: Source) -> Fields:
    return {"path": str(source.file)} | read_sharing(keys, source.file)


def kit(toolset: Toolset, site: Site) -> Kit:
    book = Notebook(site.place, "memory", lambda: shared_scope("memory", toolset, site.place))
    tools = ToolList(**HARMLESS)

    @tools.add("Remember something for later sessions.", fields(memory=_TEXT), mutates=True)
    async def add_memory(arguments: Arguments) -> Output:
        note = book.new(arguments["memory"], await book.current())
        return Output(f"Remembered as {note.key}.", notes=(note,))

    @tools.add("List every memory with its id.", fields(), parallel=True)
    async def get_memories(arguments: Arguments) -> Output:
        return await search_memories({"query": ""})

    @tools.add("Find the memories that contain some words.", fields(query=_QUERY), parallel=True)
    async def search_memories(arguments: Arguments) -> Output:
        words = arguments["query"].casefold().split()
        notes = (await book.current()).values()
        lines = [f"{n.key} {n.text}" for n in notes if all(word in n.text.casefold() for word in words)]
        return Output("\n".join(lines) or ("No memory has all those words." if words else "No memories."))

    @tools.add("Replace the text of a memory.", fields(id=_ID, memory=_TEXT), mutates=True)
    async def update_memory(arguments: Arguments) -> Output:
        note = book.find(arguments["id"], await book.current())
        changed = note.model_copy(update={"text": checked_note(arguments["memory"])})
        return Output(f"Updated {note.key}.", notes=(changed,))

    @tools.add("Forget a memory.", fields(id=_ID), mutates=True)
    async def delete_memory(arguments: Arguments) -> Output:
        return await book.delete(arguments["id"])

    return Kit(tuple(tools), _INSTRUCTIONS, warnings=sharing_warnings(toolset, site.place))
