"""Splits a model request's JSON body into settings, tools, system prompt and messages, for any API."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

Json = dict[str, Any]


class MessagePart(NamedTuple):
    """One message, tool call, tool result, image or thinking block."""

    kind: str
    text: str
    call: str = ""
    """The tool call's id, which matches a call or a result after it has been shortened."""
    mark: str = ""
    """A digest of whatever `text` leaves out."""


class RequestParts(NamedTuple):
    settings: Json
    tools: dict[str, str]
    system: str
    parts: list[MessagePart]
    external: bool = False
    """True for a prompt to an external agent, which makes its own requests."""


def split_request(body: bytes) -> RequestParts:
    fields: Json = json.loads(body)
    if "sessionId" in fields:
        blocks = fields.pop("prompt")
        return RequestParts(fields, {}, "", [_block("user", block, {}) for block in blocks], external=True)
    messages = fields.pop("messages", None) or fields.pop("input", None) or []
    system = fields.pop("system", None) or fields.pop("instructions", None) or ""
    if messages and messages[0].get("role") == "system":
        system = messages.pop(0)["content"]
    definitions = [tool.get("function", tool) for tool in fields.pop("tools", ())]
    tools = {tool.get("name") or tool["type"]: _json(tool, indent=1) for tool in definitions}
    names: dict[str, str] = {}
    parts = [part for message in messages for part in _message(message, names)]
    return RequestParts(fields, tools, _text(system), parts)


def _json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _text(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text", "[image]") for block in content)


def _message(message: Json, names: dict[str, str]) -> Iterator[MessagePart]:
    role, content = message.get("role"), message.get("content")
    if role is None:
        yield _block("", message, names)
        return
    if role == "tool":
        yield _result(message["tool_call_id"], message["content"], names)
        return
    if thought := message.get("reasoning_content"):
        yield MessagePart("thinking", str(thought))
    if isinstance(content, str):
        yield MessagePart(role, content)
    else:
        yield from (_block(role, block, names) for block in content or ())
    for call in message.get("tool_calls", ()):
        yield _call(call["id"], call["function"]["name"], call["function"]["arguments"], names)


def _block(role: str, block: Json, names: dict[str, str]) -> MessagePart:
    match kind := block.get("type", ""):
        case "text" | "input_text" | "output_text":
            return MessagePart(role, block["text"])
        case "tool_use":
            return _call(block["id"], block["name"], _json(block["input"]), names)
        case "function_call":
            return _call(block["call_id"], block["name"], block["arguments"], names)
        case "tool_result":
            return _result(block["tool_use_id"], block["content"], names)
        case "function_call_output":
            return _result(block["call_id"], block["output"], names)
        case "thinking" | "redacted_thinking" | "reasoning":
            return MessagePart(
                "thinking", block.get("thinking") or _text(block.get("summary", "")), "", _digest(block)
            )
    return MessagePart("image" if "image" in kind else kind, "", "", _digest(block))


def _call(call: str, name: str, arguments: str, names: dict[str, str]) -> MessagePart:
    names[call] = name
    return MessagePart(f"{name} call", arguments, call)


def _result(call: str, content: str | list[Json], names: dict[str, str]) -> MessagePart:
    mark = "" if isinstance(content, str) else _digest(content)
    return MessagePart(f"{names.get(call, 'tool')} result", _text(content), call, mark)
