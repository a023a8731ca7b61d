"""This module prints messages, replies and tool results for `segue show`, `context` and `replay`."""

from collections.abc import Iterable
from typing import Any

from orchestrator.cli.output import print_passages, say
from orchestrator.display import shapes
from orchestrator.display.items import item_passages
from orchestrator.model.items import Item, Result
from orchestrator.transcripts.contract import Marker

_RESULT_LINES = 12


def view_as_data(items: Iterable[tuple[str, Item]]) -> list[dict[str, Any]]:
    return [{"handle": label} | shapes.item(item) for label, item in items]


def print_item(label: str, content: Item | Marker, full: bool) -> None:
    if isinstance(content, Marker):
        say(f"\n{label} [{content.kind}] {content.text}", "yellow")
        return
    if isinstance(content, Result) and not full and len(lines := content.text.split("\n")) > _RESULT_LINES:
        lines[_RESULT_LINES:] = [f"… {len(lines) - _RESULT_LINES:,} more lines (--full prints them)"]
        content = content.model_copy(update={"text": "\n".join(lines)})
    print_passages(item_passages(label, content))
