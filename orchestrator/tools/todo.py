"""The `todo` toolset keeps the model's checklist for work of several steps."""

from collections.abc import Iterable

from orchestrator.config.values import Fields, Section, Source
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Note, Output, Site
from orchestrator.tools.notes import Notebook
from orchestrator.tools.tool import HARMLESS, ToolList, fields, string, strings

_INSTRUCTIONS = """\
Todos: for work of several steps, list the steps first, and update each one as you start and finish it. \
The list outlasts any summary of this conversation."""

_UPDATE = fields(
    id=string("The todo's id"),
    status={"type": "string", "enum": ["pending", "in-progress", "completed", "deleted"]},
)


def read(keys: Section, source: Source) -> Fields:
    return {"shared": keys["shared"].flag()}


def kit(toolset: Toolset, site: Site) -> Kit:
    book = Notebook(site.place, "todo", lambda: f"todo:{site.place.root}" if toolset.shared else "")
    # A note is committed with its call's result, so a call that a crash cut short left nothing behind.
    tools = ToolList(**HARMLESS)

    @tools.add("Add a todo.", fields(description=string("What is to be done")))
    async def create_todo(arguments: Arguments) -> Output:
        return await create_todos({"descriptions": [arguments["description"]]})

    @tools.add("Add several todos.", fields(descriptions=strings("The steps")))
    async def create_todos(arguments: Arguments) -> Output:
        current = await book.current()
        notes = tuple(book.new(text, current) for text in arguments["descriptions"])
        return Output(_listing(notes), notes=notes)

    @tools.add("Change the status of todos.", fields(updates={"type": "array", "items": _UPDATE}))
    async def update_todos(arguments: Arguments) -> Output:
        current = await book.current()
        notes = tuple(
            book.find(change["id"], current).model_copy(update={"status": change["status"]})
            for change in arguments["updates"]
        )
        return Output(_listing(notes), notes=notes)

    @tools.add("List the todos with their ids and status.", fields(), parallel=True)
    async def list_todos(arguments: Arguments) -> Output:
        return Output(_listing((await book.current()).values()))

    return Kit(tuple(tools), _INSTRUCTIONS)


def _listing(notes: Iterable[Note]) -> str:
    return "\n".join(f"{note.key} [{note.status}] {note.text}" for note in notes) or "No todos."
