"""Reads the session files of the pi coding agent, whose entries form a list in version 1 and a tree later."""

from functools import partial

from orchestrator.transcripts.content import plain, read_content, usage_from
from orchestrator.transcripts.contract import Events, Transcript
from orchestrator.transcripts.event_builder import EventBuilder, ancestry, new_transcript
from orchestrator.transcripts.source import JsonLines
from orchestrator.transcripts.values import Json, count, digest, fields, json_text, text, timestamp

FORMAT = "pi"

_BOOKKEEPING = ("session", "session_info", "model_change", "thinking_level_change", "label", "custom")


def recognises(record: Json) -> bool:
    if record.get("type") == "session":
        return "id" in record and "cwd" in record
    return record.get("type") == "message" and "role" in fields(record.get("message"))


def read(lines: JsonLines) -> Transcript:
    header: Json = {}
    title = ""
    parents: dict[str, str | None] = {}
    positions: dict[str, int] = {}
    leaf = None
    for position, entry in enumerate(lines):
        if entry.get("type") == "session":
            header = header or entry
        elif name := text(entry.get("id")):
            parent = text(entry.get("parentId"))
            parents[name] = (
                parent if parent in parents else None if entry.get("parentId", "") is None else leaf
            )
            positions[name], leaf = position, name
        if entry.get("type") == "session_info":
            title = text(entry.get("name"))
    events = partial(_events, lines, parents.keys() - ancestry(parents, leaf), positions)
    source_id = text(header.get("id")) or digest(json_text(next(iter(lines), {})))
    return new_transcript(FORMAT, source_id, title, header.get("cwd"), events, lines.warnings)


def _events(lines: JsonLines, abandoned: set[str], positions: dict[str, int]) -> Events:
    out = EventBuilder(lines.warnings)
    for position, entry in enumerate(lines):
        kind = entry.get("type")
        out.at, out.place = timestamp(entry.get("timestamp")), position
        out.follow(live=text(entry.get("id")) not in abandoned)
        if kind == "message":
            # pi generates new entry ids when it upgrades a file, but keeps the timestamps.
            _message(out, fields(entry.get("message")), text(entry.get("timestamp")))
        elif kind == "compaction":
            start = positions.get(text(entry.get("firstKeptEntryId"))) or count(
                entry.get("firstKeptEntryIndex")
            )
            kept = range(start or position, position)
            out.compact("Done by pi.", text(entry.get("summary")), kept.__contains__)
        elif kind in ("branch_summary", "custom_message"):
            out.message("notice", read_content(entry.get("summary", entry.get("content")), out.warnings))
        elif kind not in _BOOKKEEPING:
            out.warnings.unknown("record", kind)
        yield from out.ready()
    yield from out.finish()


def _message(out: EventBuilder, message: Json, name: str) -> None:
    role, content = message.get("role"), read_content(message.get("content"), out.warnings)
    if role == "user":
        out.message("imported", content, name)
    elif role == "assistant":
        usage = fields(message.get("usage"))
        tokens = usage_from(*map(usage.get, ("input", "output", "cacheRead", "cacheWrite")))
        out.reply(content, name, message.get("model"), tokens, fields(usage.get("cost")).get("total"))
    elif role == "toolResult":
        out.result(text(message.get("toolCallId")), content, error=message.get("isError") is True)
    elif role == "bashExecution":
        report = f"The user ran a command.\n$ {text(message.get('command'))}\n{text(message.get('output'))}"
        out.message("notice", plain(report), name, live=not message.get("excludeFromContext"))
    elif role in ("custom", "hookMessage"):
        out.message("notice", content, name)
    else:
        out.warnings.unknown("message", role)
