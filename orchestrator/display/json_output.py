"""This module builds the JSON that both `--json` and the HTTP API return. Its keys must not change."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from orchestrator.model.listing import Info

if TYPE_CHECKING:
    from orchestrator.model.items import Item
    from orchestrator.transcripts.contract import Marker
    from orchestrator.verbs.context.compaction import Compacted
    from orchestrator.verbs.context.usage import ContextUsage
    from orchestrator.verbs.read.conversation import ConversationReport

Json = dict[str, Any]
SESSION_KEYS = (
    *("session", "title", "agent", "parent", "batch", "status", "reason", "model", "cwd", "tokens", "window"),
    *("updated", "yolo", "sandbox", "labels", "version", "name", "waits_for", "until"),
)
CHILD_KEYS = ("session", "agent", "parent", "status", "tokens", "window")


def listed(info: Info) -> Json:
    return {key: vars(info)[key] for key in SESSION_KEYS} | {"state": info.gauge, "cost_usd": info.cost}


def shown(found: "ConversationReport") -> Json:
    items = [{"seq": line.seq, "at": line.at} | item(line.content) for line in found.lines]
    return listed(found.info) | found.counts | {"items": items}


def item(content: "Item | Marker") -> Json:
    from orchestrator.model.items import Message, Reply, ToolResult  # Keeps `segue ls` fast.

    match content:
        case Message():
            return {"type": "message", **content.model_dump()}
        case Reply():
            return {
                "type": "reply",
                "text": content.text,
                "calls": [call.model_dump() for call in content.calls],
            }
        case ToolResult():
            return {"type": "result", **content.model_dump()}
    return {"type": "marker", "kind": content.kind, "text": content.text}


def view(items: Iterable[tuple[str, "Item"]]) -> list[Json]:
    return [{"handle": handle} | item(each) for handle, each in items]


def gauge(found: "ContextUsage") -> Json:
    children = [
        {key: vars(info)[key] for key in CHILD_KEYS} | {"state": info.gauge} for _, info in found.children
    ]
    return asdict(found.gauge) | found.model_dump(exclude={"gauge"}) | {"children": children}


def compacted(done: "Compacted", dry_run: bool) -> Json:
    return asdict(done) | {"receipt": done.receipt and done.receipt.model_dump(), "dry_run": dry_run}
