"""Formats a history that `portable` has prepared as the records of a Claude Code or Codex session file."""

import json
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.model.items import Call, Image, Item, Message, ReadBlob, Reply, Text, ToolResult
from orchestrator.transcripts.codex import FAILED
from orchestrator.transcripts.values import Json, iso

_CODEX_VERSION = "0.177.3"
"""The Codex release that this format was checked against."""


@dataclass(frozen=True, slots=True)
class Header:
    session: str
    cwd: str
    title: str
    now: float


def claude_code_records(history: Sequence[Item], header: Header, blob: ReadBlob) -> Iterator[Json]:
    parent = None
    for position, item in enumerate(history):
        name, message = str(uuid.uuid4()), _anthropic_message(item, blob)
        yield {
            "parentUuid": parent,
            "isSidechain": False,
            "type": message["role"],
            "message": message,
            "uuid": name,
            # Claude Code resumes from the latest record, so times must increase and not be in the future.
            "timestamp": iso(header.now - (len(history) - position) / 1000),
            "userType": "external",
            "cwd": header.cwd,
            "sessionId": header.session,
        }
        parent = name
    if header.title:
        yield {"type": "custom-title", "customTitle": header.title, "sessionId": header.session}


def _anthropic_message(item: Item, blob: ReadBlob) -> Json:
    if isinstance(item, Reply):
        return {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            # A real model's name would become the model of the resumed session.
            "model": "imported",
            "content": [_anthropic_block(block) for block in item.blocks if isinstance(block, Text | Call)],
            "stop_reason": "tool_use" if item.calls else "end_turn",
            "stop_sequence": None,
        }
    words = item.framed if isinstance(item, Message) else item.text
    content = [{"type": "text", "text": words}] if words.strip() else []
    content += [image.anthropic_block(blob) for image in item.images]
    if isinstance(item, Message):
        return {"role": "user", "content": content}
    result = {"type": "tool_result", "tool_use_id": item.call, "is_error": item.error}
    # The API refuses an error with no content.
    return {"role": "user", "content": [{**result, "content": content or (FAILED if item.error else "")}]}


def _anthropic_block(block: Text | Call) -> Json:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    return {"type": "tool_use", "id": block.id, "name": block.name, "input": json.loads(block.arguments)}


def codex_records(history: Sequence[Item], header: Header, blob: ReadBlob) -> Iterator[Json]:
    at = iso(header.now)
    meta = {"id": header.session, "timestamp": at, "cwd": header.cwd, "originator": "segue"}
    meta |= {"cli_version": _CODEX_VERSION, "source": "cli"}
    yield {"timestamp": at, "type": "session_meta", "payload": meta}
    for item in history:
        for kind, payload in _codex_payloads(item, blob):
            yield {"timestamp": at, "type": kind, "payload": payload}


def _codex_payloads(item: Item, blob: ReadBlob) -> Iterator[tuple[str, Json]]:
    """Items go to the model. Events are what Codex shows on the screen and in its list of sessions."""
    if isinstance(item, Message):
        content = _codex_input(item.framed, item.images, blob)
        yield "response_item", {"type": "message", "role": "user", "content": content}
        yield "event_msg", {"type": "user_message", "message": item.framed}
    elif isinstance(item, ToolResult):
        words = f"{FAILED}\n{item.text}" if item.error else item.text
        output = _codex_input(words, item.images, blob) if item.images else words
        yield "response_item", {"type": "function_call_output", "call_id": item.call, "output": output}
    else:
        if item.text:
            content = [{"type": "output_text", "text": item.text}]
            yield "event_msg", {"type": "agent_message", "message": item.text}
            yield "response_item", {"type": "message", "role": "assistant", "content": content}
        for call in item.calls:
            facts = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
            yield "response_item", {"type": "function_call", **facts}


def _codex_input(words: str, images: Sequence[Image], blob: ReadBlob) -> list[Json]:
    content = [{"type": "input_text", "text": words}] if words.strip() else []
    return content + [{"type": "input_image", "image_url": image.data_url(blob)} for image in images]
