"""This module records a tool call's result, clipped to the room that the context has for it."""

from orchestrator.context.clip import allowance, clip
from orchestrator.model.items import Call, Image, ToolResult, handle
from orchestrator.model.text import utf8
from orchestrator.model.tools import Output
from orchestrator.session.draft import Draft
from orchestrator.session.events import NoteWritten, ToolFinished
from orchestrator.session.state import State


def room(state: State) -> int | None:
    """Returns the most characters that the next result may take: its share of the remaining room."""
    return allowance(state.context(), len(state.calls), state.agent.max_tool_result_tokens)


def preface(state: State, call: Call) -> str:
    """Returns what the model must be told before the call's result."""
    if (pending := state.calls.get(call.id)) is None or pending.replaced is None:
        return ""
    arguments = pending.call.arguments
    return f"[The user approved this call with other arguments, which replaced yours: {arguments}]\n"


def kept_images(draft: Draft, images: tuple[tuple[str, bytes], ...]) -> tuple[Image, ...]:
    return tuple(Image(blob=draft.keep(data), media_type=kind, size=len(data)) for kind, data in images)


def answer(
    draft: Draft,
    call: Call,
    output: Output,
    *,
    lost: bool = False,
    abandoned: bool = False,
    limit: int | None = None,
) -> None:
    for note in output.notes:
        draft.record(NoteWritten(note=note))
    text, full, limit = preface(draft.state, call) + output.text, None, limit or room(draft.state)
    if limit is not None and len(text) > limit:
        full = draft.keep(utf8(text))
        text = clip(text, limit, handle(draft.next_ref))
    images = kept_images(draft, output.images)
    result = ToolResult(
        call=call.id,
        name=call.name,
        text=text,
        error=output.error,
        images=images,
        full=full,
        denied=output.denied,
        seen=tuple(output.seen.items()),
    )
    draft.record(ToolFinished(result=result, add_tools=output.add_tools, lost=lost, abandoned=abandoned))


def refuse_all(draft: Draft, reason: str) -> None:
    for pending in list(draft.state.calls.values()):
        answer(draft, pending.call, Output(reason, error=True))
