"""Parses message content (text, images, calls, thinking) and usage in Anthropic's and OpenAI's formats."""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from orchestrator.model.items import IMAGE_TYPES, Call, Image, Text, Usage, blob_name
from orchestrator.transcripts.values import Json, Warnings, count, fields, json_text, text

_DATA_URL = re.compile(r"data:([\w/+.-]+);base64,")
_TEXT = ("text", "input_text", "output_text", "refusal")
_IMAGE = ("image", "image_url", "input_image")
_CALL = ("tool_use", "toolCall")
_THINKING = ("thinking", "redacted_thinking", "reasoning")


@dataclass(slots=True)
class Content:
    blocks: list[Text | Call] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)
    blobs: dict[str, bytes] = field(default_factory=dict)
    results: list[Json] = field(default_factory=list)
    """Anthropic's `tool_result` blocks, not yet parsed."""
    thinking: str = ""
    """It was signed for another program's requests, so it can be shown but never sent."""

    @property
    def text(self) -> str:
        return "\n".join(block.text for block in self.blocks if isinstance(block, Text))

    def add_text(self, value: object) -> None:
        if words := text(value):
            self.blocks.append(Text(text=words))

    def add_thinking(self, value: object) -> None:
        self.thinking = "\n\n".join(filter(None, (self.thinking, text(value).strip())))


def plain(value: object) -> Content:
    content = Content()
    content.add_text(value)
    return content


def call(call_id: object, name: object, arguments: object) -> Call:
    written = text(arguments) if isinstance(arguments, str) else json_text(arguments or {})
    return Call(id=text(call_id), name=text(name) or "unknown", arguments=written)


def read_content(value: object, warnings: Warnings) -> Content:
    content = Content()
    for block in _blocks(value):
        kind = block.get("type", "text" if "text" in block else None)
        if kind in _TEXT:
            content.add_text(block.get("text") or block.get("refusal"))
        elif kind in _IMAGE:
            add_image(content, block, warnings)
        elif kind in _CALL:
            arguments = block.get("input", block.get("arguments"))
            content.blocks.append(call(block.get("id"), block.get("name"), arguments))
        elif kind == "tool_result":
            content.results.append(block)
        elif kind == "tool_reference":
            content.add_text(f"[Tool made available: {text(block.get('tool_name'))}]")
        elif kind is None:
            content.add_text(json_text(block))
        elif kind in _THINKING:
            content.add_thinking(block.get("thinking") or block.get("text"))
        else:
            warnings.unknown("content block", kind)
    return content


def _blocks(value: object) -> Iterable[Json]:
    for block in value if isinstance(value, list) else [value]:
        if isinstance(block, dict):
            yield block
        elif block is not None:
            yield {"text": block if isinstance(block, str) else json_text(block)}


def add_image(content: Content, block: Json, warnings: Warnings) -> None:
    source = fields(block.get("source")) or block
    link = block.get("image_url")
    url = text(link) or text(fields(link).get("url")) or text(source.get("url"))
    media_type, encoded = text(source.get("media_type") or source.get("mimeType")), text(source.get("data"))
    if inline := _DATA_URL.match(url):
        media_type, encoded = inline[1], url[inline.end() :]
    elif url:
        content.add_text(f"[Image at {url}]")
        return
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        data = b""
    if not data or media_type.lower() not in IMAGE_TYPES:
        warnings.add("Skipped an image that is damaged, or is not PNG, JPEG, GIF or WebP.")
        content.add_text("[Unreadable image]")
        return
    image = Image(blob=blob_name(data), media_type=media_type.lower(), size=len(data))
    content.images.append(image)
    content.blobs[image.blob] = data


def read_usage(value: object) -> Usage | None:
    """Anthropic's `input_tokens` excludes cached tokens; OpenAI's `prompt_tokens` includes them."""
    usage = fields(value)
    if not usage:
        return None
    written = count(usage.get("cache_creation_input_tokens"))
    if "prompt_tokens" in usage:
        cached = count(fields(usage.get("prompt_tokens_details")).get("cached_tokens"))
        fresh = max(0, count(usage["prompt_tokens"]) - cached - written)
    else:
        cached, fresh = count(usage.get("cache_read_input_tokens")), count(usage.get("input_tokens"))
    output = count(usage.get("output_tokens", usage.get("completion_tokens")))
    return Usage(input=fresh, output=output, cache_read=cached, cache_write=written)


def usage_from(fresh: object, output: object, cache_read: object, cache_write: object = 0) -> Usage | None:
    """Returns None if every count is zero or missing."""
    usage = Usage(
        input=count(fresh), output=count(output), cache_read=count(cache_read), cache_write=count(cache_write)
    )
    return usage if usage != Usage() else None
