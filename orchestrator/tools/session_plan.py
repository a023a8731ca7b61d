"""The `session_plan` toolset keeps one plan for the agents of a session."""

from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Note, Output, Site
from orchestrator.tools.notes import Notebook
from orchestrator.tools.plan import within_limit
from orchestrator.tools.tool import HARMLESS, ToolError, ToolList, fields, string

_KEY = "plan"


def kit(toolset: Toolset, site: Site) -> Kit:
    book = Notebook(site.place, "plan", str)
    tools = ToolList(**HARMLESS)

    @tools.add("Save the plan, in place of any other.", fields(content=string("Markdown")))
    async def write_session_plan(arguments: Arguments) -> Output:
        note = Note(kind="plan", scope="", key=_KEY, text=within_limit(arguments["content"]))
        return Output("The plan is saved.", notes=(note,))

    @tools.add("Read the plan.", fields())
    async def read_session_plan(arguments: Arguments) -> Output:
        if (note := (await book.current()).get(_KEY)) is None:
            raise ToolError("No plan has been written.")
        return Output(note.text)

    @tools.add("Say that the plan is ready.", fields())
    async def exit_plan_mode(arguments: Arguments) -> Output:
        await read_session_plan(arguments)
        return Output("The plan is final. Show it to the user, and wait for their word.")

    return Kit(tuple(tools))
