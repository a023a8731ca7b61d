"""The `session_plan` toolset keeps one plan for the agents of a session."""

from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Note, Output, Site, Tool
from orchestrator.tools.notes import Notebook
from orchestrator.tools.plan import within_limit
from orchestrator.tools.tool import ToolError, fields, harmless, string

_KEY = "plan"


def kit(toolset: Toolset, site: Site) -> Kit:
    book = Notebook(site.place, "plan", str)

    async def write(arguments: Arguments) -> Output:
        note = Note(kind="plan", scope="", key=_KEY, text=within_limit(arguments["content"]))
        return Output("The plan is saved.", notes=(note,))

    async def show(arguments: Arguments) -> Output:
        if (note := (await book.current()).get(_KEY)) is None:
            raise ToolError("No plan has been written.")
        return Output(note.text)

    async def finish(arguments: Arguments) -> Output:
        await show(arguments)
        return Output("The plan is final. Show it to the user, and wait for their word.")

    tools = (
        Tool(
            "write_session_plan",
            "Save the plan, in place of any other.",
            fields(content=string("Markdown")),
            write,
        ),
        Tool("read_session_plan", "Read the plan.", fields(), show),
        Tool("exit_plan_mode", "Say that the plan is ready.", fields(), finish),
    )
    return Kit(harmless(*tools))
