"""This module splits messages, replies and tool results into passages that a front end can colour."""

from collections.abc import Iterator, Sequence
from typing import Literal

from orchestrator.model.items import Call, Item, Message, Reply, Text, ToolResult
from orchestrator.transcripts.contract import Marker

Role = Literal["heading", "failure", "notice", "text", "label", "quiet", "added", "removed"]
Passage = tuple[str, Role]
"""A piece of text, and the role by which a front end chooses its colour."""


def row_passages(label: str, item: Item | Marker, result_lines: int | None = None) -> Iterator[Passage]:
    yield "", "text"
    match item:
        case Marker():
            yield f"{label} [{item.kind}] {item.text}", "notice"
            return
        case Message():
            yield f"{label} {item.origin}", "heading"
            yield item.text, "text"
        case Reply():
            yield f"{label} assistant", "heading"
            for block in item.blocks:
                if isinstance(block, Call):
                    yield f"→ {block.name} {block.arguments}", "label"
                elif isinstance(block, Text):
                    yield block.text, "text"
                else:
                    yield f"[thinking] {block.readable}".strip(), "quiet"
            return
        case ToolResult():
            name = f"{label} {item.name}"
            yield (f"{name} {item.verdict}", "failure") if item.error else (f"{name} result", "heading")
            lines = item.text.split("\n")
            yield "\n".join(lines[:result_lines]), "quiet"
            if result_lines and len(lines) > result_lines:
                yield f"… {len(lines) - result_lines:,} more lines (--full prints them)", "quiet"
    for image in item.images:
        yield f"[{image.media_type}, {image.size:,} bytes]", "quiet"


def view_passages(
    system: str | None, tools: Sequence[str], items: Sequence[tuple[str, Item]]
) -> Iterator[Passage]:
    if system is not None:
        yield "system", "heading"
        yield system, "text"
    if tools:
        yield f"[tools: {', '.join(tools)}]", "quiet"
    for label, item in items:
        yield from row_passages(label, item)
