"""Normalises any conversation into alternating user and model turns that every API accepts.

The turns start and end with the user, nothing in them is blank, and each call has a unique, legal id and one
result directly after it. Filler added to end one request is added again in the same place in later requests,
because caches and thinking signatures depend on an unchanged prefix.
"""

import hashlib
import json
import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from orchestrator.model.items import (
    IMAGE_TYPES,
    MAX_IMAGE_BYTES,
    Call,
    Image,
    Item,
    Message,
    Reply,
    Text,
    Thinking,
    ToolResult,
)
from orchestrator.model.text import utf8

Json = dict[str, Any]
ContentPart = str | Image

_GO_ON = Message(origin="notice", text="Continue.").framed
_RESUMED = Message(origin="notice", text="The conversation so far follows.").framed
_UNANSWERED = "No result was recorded for this call. It may or may not have run."
_ILLEGAL = re.compile(r"[^a-zA-Z0-9_-]")


@dataclass(frozen=True, slots=True)
class CallBlock:
    id: str
    name: str
    arguments: Json


@dataclass(frozen=True, slots=True)
class ResultBlock:
    id: str
    text: str
    error: bool = False
    images: tuple[Image, ...] = ()

    @property
    def marked(self) -> str:
        """The text for an API that has no field for a failed call."""
        return f"[Error]\n{self.text}" if self.error else self.text


@dataclass(frozen=True, slots=True)
class UserTurn:
    """The results of the preceding calls, followed by any other input."""

    outputs: list[ResultBlock]
    parts: list[ContentPart]


@dataclass(frozen=True, slots=True)
class ModelTurn:
    blocks: list[Text | CallBlock | Json]
    """Text, calls and this model's own thinking blocks."""


ApiTurn = UserTurn | ModelTurn


@dataclass(frozen=True)
class TurnRules:
    """What one model accepts."""

    thinking: Callable[[Thinking], Json | None]
    legal_id: re.Pattern[str]
    has_tools: bool
    loops_need_thinking: bool
    sees_images: bool


def sendable(image: Image) -> bool:
    return image.media_type in IMAGE_TYPES and 0 < image.size <= MAX_IMAGE_BYTES


def arguments(call: Call) -> Json | None:
    """Parses a call's arguments. Returns None unless they are a valid JSON object."""
    try:
        value = from_json(utf8(call.arguments).strip() or b"{}")
        json.dumps(value, allow_nan=False)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


class TurnBuilder:
    """Items must be added in order."""

    def __init__(self, rules: TurnRules) -> None:
        self._rules = rules
        self._ids: set[str] = set()
        self._outputs: list[ResultBlock] = []
        self._open: dict[str, deque[int]] = {}
        self._parts: list[ContentPart] = []
        self._filler = _RESUMED
        self._thought = False

    def add(self, item: Item) -> list[ApiTurn]:
        """Returns the turns that `item` completes."""
        match item:
            case Message():
                if item.text.strip() or item.images:
                    text, images = self._split(item.framed, item.images)
                    self._parts += [text, *images] if text.strip() else images
            case ToolResult():
                self._add_result(item)
            case Reply():
                return self._add_reply(item)
        return []

    def last(self) -> UserTurn:
        """Returns the turn that would end a request made now."""
        return UserTurn(self._outputs, self._parts if self._parts or self._outputs else [self._filler])

    def _add_result(self, result: ToolResult) -> None:
        text, images = self._split(result.text, result.images)
        text = text if text.strip() else "(no output)"
        if waiting := self._open.get(result.call):
            at = waiting.popleft()
            self._outputs[at] = ResultBlock(self._outputs[at].id, text, result.error, images)
        else:
            kind = "Error from" if result.error else "Output of"
            self._parts += [
                f"[{kind} the tool {legal_name(result.name)}, not from the user.]\n{text}",
                *images,
            ]

    def _add_reply(self, reply: Reply) -> list[ApiTurn]:
        kept: list[Text | Call | Json] = []
        for block in reply.blocks:
            if isinstance(block, Thinking):
                if own := self._rules.thinking(block):
                    kept.append(own)
            elif isinstance(block, Call) or block.text.strip():
                kept.append(block)
        # APIs reject a reply that ends with thinking.
        while kept and isinstance(kept[-1], dict):
            kept.pop()
        if not kept:
            return []
        before = self.last()
        self._outputs, self._open, self._parts, self._filler = [], {}, [], _GO_ON
        self._thought = isinstance(kept[0], dict) or (self._thought and bool(before.outputs))
        quote = not self._rules.has_tools or (self._rules.loops_need_thinking and not self._thought)
        blocks: list[Text | CallBlock | Json] = []
        for part in kept:
            if isinstance(part, Call):
                quoted = f"[Called the tool {legal_name(part.name)} with {part.arguments}]"
                blocks.append(Text(text=quoted) if quote else self._tool_use(part))
            else:
                blocks.append(part)
        return [before, ModelTurn(blocks)]

    def _split(self, text: str, images: tuple[Image, ...]) -> tuple[str, tuple[Image, ...]]:
        """Returns the text, with a note for each image that cannot be sent, and the other images."""
        sent = tuple(filter(sendable, images)) if self._rules.sees_images else ()
        for image in images:
            if image not in sent:
                text += f"\n[An image that cannot be sent: {image.media_type}, {image.size} bytes.]"
        return text, sent

    def _tool_use(self, call: Call) -> CallBlock:
        id = call.id
        while id in self._ids or not self._rules.legal_id.fullmatch(id):
            # Nine letters and digits suit every API, Mistral's included.
            id = hashlib.sha256(utf8(f"{len(self._ids)}:{id}")).hexdigest()[:9]
        self._ids.add(id)
        self._open.setdefault(call.id, deque()).append(len(self._outputs))
        self._outputs.append(ResultBlock(id, _UNANSWERED, error=True))
        parsed = arguments(call)
        return CallBlock(
            id, legal_name(call.name), {"malformed_arguments": call.arguments} if parsed is None else parsed
        )


def legal_name(name: str) -> str:
    return _ILLEGAL.sub("_", name[:64]) or "unnamed"
