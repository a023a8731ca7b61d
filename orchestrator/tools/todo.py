"""The `todo` toolset keeps the model's checklist for work of several steps."""

from collections.abc import Iterable

from orchestrator.config.values import Fields, Section, Source
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Note, Output, Site, Tool
from orchestrator.tools.notes import Notebook
from orchestrator.tools.tool import fields, harmless, string, strings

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

    async def create_many(arguments: Arguments) -> Output:
        current = await book.current()
        notes = tuple(book.new(text, current) for text in arguments["descriptions"])
        return Output(_listing(notes), notes=notes)

    async def create(arguments: Arguments) -> Output:
        return await create_many({"descriptions": [arguments["description"]]})

    async def update(arguments: Arguments) -> Output:
        current = await book.current()
        notes = tuple(
            book.find(change["id"], current).model_copy(update={"status": change["status"]})
            for change in arguments["updates"]
        )
        return Output(_listing(notes), notes=notes)

    async def list_all(arguments: Arguments) -> Output:
        return Output(_listing((await book.current()).values()))

    tools = (
        Tool("create_todo", "Add a todo.", fields(description=string("What is to be done")), create),
        Tool("create_todos", "Add several todos.", fields(descriptions=strings("The steps")), create_many),
        Tool(
            "update_todos",
            "Change the status of todos.",
            fields(updates={"type": "array", "items": _UPDATE}),
            update,
        ),
        Tool("list_todos", "List the todos with their ids and status.", fields(), list_all, parallel=True),
    )
    # A note is committed with its call's result, so a call that a crash cut short left nothing behind.
    return Kit(harmless(*tools), _INSTRUCTIONS)


def _listing(notes: Iterable[Note]) -> str:
    return "\n".join(f"{note.key} [{note.status}] {note.text}" for note in notes) or "No todos."
