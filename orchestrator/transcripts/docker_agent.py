"""Reads Docker Agent's JSON session exports, including summaries and nested sub-sessions."""

from dataclasses import replace
from functools import partial

from orchestrator.transcripts.content import read_content, usage_from
from orchestrator.transcripts.contract import Events, Transcript
from orchestrator.transcripts.event_builder import EventBuilder, new_transcript
from orchestrator.transcripts.messages import add_message
from orchestrator.transcripts.source import Document, Elements
from orchestrator.transcripts.values import Json, Warnings, count, digest, fields, listed, money, text

FORMAT = "docker-agent"

_COUNTS = ("input_tokens", "output_tokens", "cached_input_tokens", "cached_write_tokens")


def recognises(document: Document) -> bool:
    first = fields(document.first.get("messages"))
    return "message" in fields(first.get("message")) or "sub_session" in first or "summary" in first


def read(document: Document) -> Transcript:
    entries = partial(document.elements, "messages")
    return session_of(document.fields, entries, digest(str(document.path.resolve())), document.warnings)


def session_of(session: Json, entries: Elements, fallback_id: str, warnings: Warnings) -> Transcript:
    source_id = text(session.get("id")) or fallback_id
    children = [
        session_of(child, partial(listed, child.get("messages")), f"{source_id}/{position}", warnings)
        for position, entry in enumerate(entries())
        if (child := fields(fields(entry).get("sub_session")))
    ]
    title, cwd = session.get("title"), session.get("working_dir")
    transcript = new_transcript(FORMAT, source_id, title, cwd, partial(_events, entries, warnings), warnings)
    return replace(transcript, children=children, cost=money(session.get("cost")))


def _events(entries: Elements, warnings: Warnings) -> Events:
    out = EventBuilder(warnings)
    for position, entry in enumerate(map(fields, entries())):
        out.place = position
        if envelope := fields(entry.get("message")):
            message = fields(envelope.get("message"))
            message = {**message, "content": message.get("multi_content") or message.get("content")}
            if envelope.get("implicit") and message.get("role") == "user":
                out.message("notice", read_content(message["content"], warnings))
            else:
                add_message(out, message, usage_from(*map(fields(message.get("usage")).get, _COUNTS)))
        elif summary := text(entry.get("summary")):
            start = count(entry.get("first_kept_entry")) or position
            out.compact("Done by Docker Agent.", summary, range(start, position).__contains__)
        elif "sub_session" not in entry:
            warnings.unknown("entry", next(iter(entry), ""))
        yield from out.ready()
    yield from out.finish()
