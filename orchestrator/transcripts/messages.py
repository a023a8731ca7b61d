"""Reads lists of Anthropic or OpenAI messages from JSON, JSON Lines, a request body or a SWE-agent run."""

from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from orchestrator.model.items import Call, Usage
from orchestrator.transcripts.codex import Rollout
from orchestrator.transcripts.content import call, read_content, read_usage
from orchestrator.transcripts.contract import Events, Transcript
from orchestrator.transcripts.event_builder import EventBuilder, first_prompt
from orchestrator.transcripts.source import Document, Elements
from orchestrator.transcripts.values import (
    Json,
    Warnings,
    digest,
    fields,
    json_text,
    listed,
    money,
    text,
    timestamp,
)

FORMAT = "messages"

_LISTS = ("messages", "traj", "input", "conversation")


def recognises(value: object) -> bool:
    message = fields(value)
    return isinstance(message.get("role"), str) and ("content" in message or "tool_calls" in message)


def list_in(document: Document) -> str | None:
    """Returns the name of the array that holds messages, or records that each hold a conversation."""
    firsts = ((name, document.first.get(name)) for name in ("", *_LISTS))
    return next((name for name, first in firsts if recognises(first) or conversation_in(first)), None)


def read(path: Path, elements: Elements, warnings: Warnings, system: object = None) -> Transcript:
    events = partial(_events, elements, warnings, system)
    title = first_prompt(events())
    # A list has no id. Runs of one task start alike and paths are reused, so the id hashes both.
    start = json_text(list(islice(elements(), 1)))
    return Transcript(FORMAT, digest(str(path.resolve()), start, title), title, None, events, warnings)


def read_document(document: Document, array: str) -> Transcript:
    system = document.fields.get("system", document.fields.get("instructions"))
    if "system" in document.first:
        system = list(document.elements("system"))
    transcript = read(document.path, partial(document.elements, array), document.warnings, system)
    stats = fields(fields(document.fields.get("info")).get("model_stats"))  # SWE-agent's.
    return replace(transcript, cost=money(stats.get("instance_cost")))


def read_swe_agent(document: Document) -> Transcript:
    # `trajectory` repeats `history` at every step. Prompts start alike, so the file's name is the title.
    return replace(read_document(document, "history"), format="swe-agent", title="")


def conversation_in(value: object) -> list[Any]:
    lists = [value, *(fields(value).get(name) for name in _LISTS)]
    return next((found for found in map(listed, lists) if found and recognises(found[0])), [])


def _events(elements: Elements, warnings: Warnings, system: object) -> Events:
    out = EventBuilder(warnings)
    responses = Rollout(out)
    out.message("notice", read_content(system, warnings), live=False)
    for element in elements():
        if conversation := conversation_in(element):
            out.roll_back("Another conversation starts here.")
        for message in map(fields, conversation or [element]):
            if "role" in message:
                add_message(out, message)
            else:
                responses.item(message)
        yield from out.ready()
    yield from out.finish()


def add_message(out: EventBuilder, message: Json, usage: Usage | None = None) -> None:
    role = text(message.get("role")).strip().lower()
    out.at = timestamp(message.get("created_at", message.get("timestamp")))
    content = read_content(message.get("content") or message.get("refusal"), out.warnings)
    if role == "user":
        out.result_blocks(content.results)
        out.message("imported", content)
    elif role == "assistant":
        older = [{"function": message["function_call"]}] if message.get("function_call") else []
        for made in map(fields, listed(message.get("tool_calls")) or older):
            function = fields(made.get("function")) or made
            content.blocks.append(call(made.get("id"), function.get("name"), function.get("arguments")))
        usage = usage or read_usage(message.get("usage"))
        content.add_thinking(message.get("reasoning_content") or message.get("reasoning"))
        last = out.exchange
        if last and last.waiting and not last.later and any(isinstance(it, Call) for it in content.blocks):
            # The results of both messages' calls may follow.
            out.extend(content.blocks)
            last.reply.usage, last.reply.cost = usage or last.reply.usage, None
        else:
            out.reply(content, "", message.get("model"), usage, message.get("cost"))
    elif role in ("tool", "function"):
        call_id = message.get("tool_call_id") or next(iter(listed(message.get("tool_call_ids"))), "")
        out.result(text(call_id), content, error=message.get("is_error") is True)
    elif role in ("system", "developer"):
        # The agent that continues the conversation has its own instructions.
        out.message("notice", content, live=False)
    else:
        out.warnings.unknown("message", role)
