"""Writes and reads Segue's own JSON export format."""

import json
import re
from collections.abc import Sequence
from functools import partial

from orchestrator.model.errors import BadInput
from orchestrator.model.items import Call, Item, Message, ReadBlob, Reply, Text, Thinking, ToolResult
from orchestrator.transcripts.content import plain, read_content
from orchestrator.transcripts.contract import Events, Marker, SessionHistory, Transcript
from orchestrator.transcripts.event_builder import IMPORTED_AS, EventBuilder
from orchestrator.transcripts.source import Document
from orchestrator.transcripts.values import Json, count, fields, headline, iso, money, text, timestamp

FORMAT = "segue-json"
VERSION = 1
_LEFT = "The messages just above had left the context of the exported session."


def to_json(conversation: SessionHistory) -> str:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "session": conversation.session,
        "title": conversation.title,
        "agent": conversation.agent,
        "model": conversation.model,
        "cwd": conversation.cwd,
        "started": iso(conversation.started),
        "updated": iso(conversation.updated),
        "usage": conversation.usage.model_dump(),
        "cost_usd": conversation.cost_usd,
        "lines": [
            {"seq": line.seq, "at": iso(line.at), "live": line.live, **_line(line.content, conversation.blob)}
            for line in conversation.lines
        ],
    }
    written = text(json.dumps(document, ensure_ascii=False, indent=2))
    # JSON allows these controls unescaped, but a terminal would obey them.
    return re.sub("[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", written) + "\n"


def _line(content: Item | Marker, blob: ReadBlob) -> Json:
    match content:
        case Message():
            return {"type": "message", "origin": content.origin, "content": _body(content, blob)}
        case Reply():
            return {"type": "reply", "content": [_block(block) for block in content.blocks]}
        case ToolResult():
            facts = {"call": content.call, "name": content.name, "error": content.error}
            return {"type": "result", **facts, "content": _body(content, blob)}
        case Marker():
            return {"type": "marker", "kind": content.kind, "text": content.text}


def _body(item: Message | ToolResult, blob: ReadBlob) -> Sequence[Json]:
    return [{"type": "text", "text": item.text}, *(image.anthropic_block(blob) for image in item.images)]


def _block(block: Text | Call | Thinking) -> Json:
    match block:
        case Text():
            return {"type": "text", "text": block.text}
        case Call():
            return {"type": "tool_use", "id": block.id, "name": block.name, "arguments": block.arguments}
        case Thinking():
            return {"type": "thinking", "thinking": block.readable}


def recognises(document: Document) -> bool:
    return document.fields.get("format") == FORMAT


def read(document: Document) -> Transcript:
    facts = document.fields
    if count(facts.get("version")) > VERSION:
        raise BadInput(f"{document.path} was exported by a newer Segue. Upgrade to import it.")
    title, cwd = headline(text(facts.get("title"))), text(facts.get("cwd")) or None
    events, cost = partial(_events, document), money(facts.get("cost_usd"))
    return Transcript(FORMAT, text(facts.get("session")), title, cwd, events, document.warnings, cost=cost)


def _events(document: Document) -> Events:
    out = EventBuilder(document.warnings)
    origins = {str(old): new for old, new in IMPORTED_AS.items()}
    compacted = False
    for line in map(fields, document.elements("lines")):
        out.at, name = timestamp(line.get("at")), str(count(line.get("seq")))
        kind, content = line.get("type"), read_content(line.get("content"), out.warnings)
        if kind in ("message", "reply"):
            out.follow(live=line.get("live") is not False, reason=_LEFT)
        if compacted and out.live and line.get("origin") == "summary":
            # A summary is logged after the tail that it keeps, but comes before it in the context.
            out.compact("Done in the exported session.", content.text, lambda _: True, name)
        elif kind == "message":
            out.message(origins.get(text(line.get("origin")), "notice"), content, name)
        elif kind == "reply":
            out.reply(content, name)
        elif kind == "result":
            out.result(text(line.get("call")), content, error=line.get("error") is True)
        elif kind == "marker":
            out.message("notice", plain(line.get("text")), name, live=False)
        else:
            out.warnings.unknown("line", kind)
        compacted = kind == "marker" and line.get("kind") == "compaction"
        yield from out.ready()
    out.follow(live=True, reason=_LEFT)
    yield from out.finish()
