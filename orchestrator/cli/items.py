"""Messages, replies and tool results, as text and as JSON."""

from collections.abc import Iterable
from typing import Any

from orchestrator.cli.output import say
from orchestrator.model.items import Call, Entry, Item, Message, Prompt, Reply, Result, Text, handle
from orchestrator.transcripts.contract import Marker

_RESULT_LINES = 12


def as_data(content: Item | Marker) -> dict[str, Any]:
    match content:
        case Marker():
            return {"type": "marker", "kind": content.kind, "text": content.text}
        case Message():
            return {"type": "message", **content.model_dump()}
        case Reply():
            return {
                "type": "reply",
                "text": content.text,
                "calls": [call.model_dump() for call in content.calls],
            }
        case Result():
            return {"type": "result", **content.model_dump()}


def print_item(label: str, content: Item | Marker, full: bool) -> None:
    say()
    match content:
        case Marker():
            say(f"{label} [{content.kind}] {content.text}", "yellow")
            return
        case Message():
            say(f"{label} {content.origin}", "bold")
            say(content.text)
        case Reply():
            say(f"{label} assistant", "bold")
            for block in content.blocks:
                if isinstance(block, Call):
                    say(f"→ {block.name} {block.arguments}", "cyan")
                elif isinstance(block, Text):
                    say(block.text)
                else:
                    say(f"[thinking] {block.readable}".strip(), "dim")
            return
        case Result():
            say(
                f"{label} {content.name} {'failed' if content.error else 'result'}",
                "red" if content.error else "bold",
            )
            lines = content.text.split("\n")
            say(content.text if full else "\n".join(lines[:_RESULT_LINES]), "dim")
            if not full and len(lines) > _RESULT_LINES:
                say(f"… {len(lines) - _RESULT_LINES:,} more lines (--full prints them)", "dim")
    for image in content.images:
        say(f"[{image.media_type}, {image.size:,} bytes]", "dim")


def as_seen(entries: Iterable[Entry]) -> list[tuple[str, Item]]:
    """Each item by its handle, with the framing that a model gets."""
    return [
        (
            handle(e.ref),
            e.item.model_copy(update={"text": e.item.framed}) if isinstance(e.item, Message) else e.item,
        )
        for e in entries
    ]


def print_view(prompt: Prompt | None, entries: Iterable[Entry]) -> None:
    if prompt:
        say("system", "bold")
        say(prompt.system_text)
        if prompt.tools:
            say(f"[tools: {', '.join(tool.name for tool in prompt.tools)}]", "dim")
    for label, item in as_seen(entries):
        print_item(label, item, True)
