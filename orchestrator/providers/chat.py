"""Encodes requests for OpenAI-compatible Chat Completions servers and parses their streamed replies."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from orchestrator.config.claude import claude
from orchestrator.config.services import BUILT_IN, is_openai_itself, serves
from orchestrator.config.tuning import caches, tuning
from orchestrator.model.answers import OnDelta
from orchestrator.model.items import Image, ReadBlob, Text, Usage
from orchestrator.model.team import ModelConfig
from orchestrator.model.text import fix_surrogates
from orchestrator.providers.encoding import Body, json_text
from orchestrator.providers.stream import ContentBlock, ReplyStream, openai_usage
from orchestrator.providers.turns import CallBlock, ContentPart, Json, ModelTurn, UserTurn

_MISTRAL_ID = re.compile(r"[a-zA-Z0-9]{9}")
# Gemini requires a signature on each reply's first call. This is its placeholder for a missing one.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_CLAUDE_CACHING: dict[str, Json] = {
    "openrouter": {"cache_control": {"type": "ephemeral"}},
    "vercel": {"providerOptions": {"gateway": {"caching": "auto"}}},
}
"""Claude caches only on request, and each gateway has its own field for that."""


def _demands_reasoning(model: ModelConfig) -> bool:
    """Returns whether replies must have `reasoning_content`. Most other servers reject that field."""
    relayed = model.provider not in BUILT_IN or model.provider.startswith(("openai", "opencode"))
    named = relayed and any(name in model.model.lower() for name in ("deepseek", "kimi"))
    return named or serves("deepseek", model) or serves("moonshot", model)


def user_messages(turn: UserTurn, read_image: ReadBlob) -> list[Json]:
    messages: list[Json] = []
    parts: list[ContentPart] = []
    for output in turn.outputs:
        messages.append({"role": "tool", "tool_call_id": output.id, "content": output.marked})
        if output.images:
            # A tool message holds only text.
            parts += [f"[Images from the tool call {output.id}, not from the user.]", *output.images]
    parts += turn.parts
    if any(isinstance(part, Image) for part in parts):
        messages.append({"role": "user", "content": [_part(part, read_image) for part in parts]})
    elif parts:
        messages.append({"role": "user", "content": "\n\n".join(map(str, parts))})
    return messages


def assistant_message(turn: ModelTurn) -> Json:
    """Returns the text and the calls, without the fields that only some servers want."""
    text = "\n".join(block.text for block in turn.blocks if isinstance(block, Text))
    calls = [_tool_call(block) for block in turn.blocks if isinstance(block, CallBlock)]
    return {"role": "assistant", "content": text or None} | ({"tool_calls": calls} if calls else {})


def _tool_call(block: CallBlock) -> Json:
    function = {"name": block.name, "arguments": json_text(block.arguments)}
    return {"id": block.id, "type": "function", "function": function}


def _part(part: ContentPart, read_image: ReadBlob) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": part.data_url(read_image)}}


class ChatBody(Body):
    THINKING = ("reasoning_content", "reasoning_details", "extra_content", "think_tags")

    @classmethod
    def legal_id(cls, model: ModelConfig) -> re.Pattern[str]:
        return _MISTRAL_ID if model.provider == "mistral" else super().legal_id(model)

    def fields(self) -> Json:
        prompt, model, limit = self.prompt, self.model, self.prompt.facts.max_tokens
        name, cloud = model.model, model.cloud
        if cloud and cloud.kind == "vertex" and "/" not in name:
            name = f"{cloud['publisher'] or 'google'}/{name}"
        newer = is_openai_itself(model) or (cloud and cloud.kind == "azure")
        fields: Json = {
            "model": name,
            "max_completion_tokens" if newer else "max_tokens": limit,
            "stream": True,
        }
        for gateway, asking in _CLAUDE_CACHING.items():
            if claude(name) and serves(gateway, model) and caches(model):
                fields |= asking
        # Mistral always reports usage, and rejects unknown fields.
        if model.track_usage and model.provider != "mistral":
            fields["stream_options"] = {"include_usage": True}
        if prompt.tools:
            fields["tools"] = [{"type": "function", "function": self.function(tool)} for tool in prompt.tools]
        if prompt.output:
            fields["response_format"] = {"type": "json_schema", "json_schema": self.schema(prompt.output)}
        fields |= self.cache_key()
        if system := prompt.system_text:
            fields["messages"] = [{"role": "system", "content": system}]
        return tuning(model, limit, bool(prompt.tools)).merged(fields)

    def user(self, turn: UserTurn) -> list[Json]:
        messages = user_messages(turn, self.read_image)
        if turn.outputs and messages[-1]["role"] == "user" and self.model.provider == "mistral":
            # Mistral refuses a user message directly after a result.
            messages.insert(-1, {"role": "assistant", "content": "I have the results."})
        return messages

    def assistant(self, turn: ModelTurn) -> list[Json]:
        text = "\n".join(block.text for block in turn.blocks if isinstance(block, Text))
        message: Json = {"role": "assistant", "content": text or None}
        gemini = self.model.provider in ("google", "gemini", "vertex")
        extra: object = _UNSIGNED if gemini else None
        if _demands_reasoning(self.model):
            # A compaction has dropped it, another model wrote the reply, or there was none.
            message["reasoning_content"] = " "
        for block in turn.blocks:
            match block:
                case CallBlock():
                    call = _tool_call(block)
                    if extra:
                        call["extra_content"], extra = extra, None
                    message.setdefault("tool_calls", []).append(call)
                case {"type": "extra_content", "value": value}:
                    extra = value
                case {"type": "think_tags", "value": value}:
                    message["content"] = f"<think>\n{value}\n</think>\n\n{text}"
                case {"type": "reasoning_content" | "reasoning_details" as key, "value": value}:
                    message[key] = value
        return [message]


@dataclass
class _PartialCall:
    id: str | None
    name: str | None = None
    extra: Json | None = None
    arguments: list[str] = field(default_factory=list)
    repeats_name: bool = False
    """It may be only the previous call's name again. Without arguments, that is what it is."""

    @property
    def complete(self) -> bool:
        if not "".join(self.arguments[-2:]).rstrip().endswith("}"):
            return False
        try:
            json.loads("".join(self.arguments))
        except (ValueError, RecursionError):
            return False
        return True


class ChatStream(ReplyStream):
    def __init__(self, model: ModelConfig, on_delta: OnDelta) -> None:
        super().__init__(model, on_delta)
        self._text: list[str] = []
        self._reasoning: dict[str, list[str]] = {"reasoning_content": [], "reasoning": []}
        self._details: list[Json] = []
        self._calls: list[_PartialCall] = []
        self._at: dict[int | None, _PartialCall] = {}
        self._refused = False

    def take(self, event: Json) -> None:
        if event.get("error"):
            self.fail(event["error"])
        self.counts = event.get("usage") or self.counts
        for choice in event.get("choices") or ():
            self._take_delta(choice.get("delta") or {})
            if reason := choice.get("finish_reason"):
                self.finish(str(reason), str(choice.get("native_finish_reason") or ""))
                if self._refused:
                    self.stop, self.detail = "refusal", "".join(self._text)

    def _take_delta(self, delta: Json) -> None:
        self._refused = self._refused or bool(delta.get("refusal"))
        if text := delta.get("content") or delta.get("refusal"):
            if isinstance(text, list):
                # Mistral's reasoning models stream typed parts.
                text = "".join(part["text"] for part in text if part.get("type") == "text")
            self._text.append(text)
            self.show(text)
        for key, pieces in self._reasoning.items():
            if piece := delta.get(key):
                pieces.append(piece)
        # Some servers send the same words under both names.
        self.show(delta.get("reasoning_content") or delta.get("reasoning") or "", "thinking")
        for detail in delta.get("reasoning_details") or ():
            self._take_detail(detail)
        for part in delta.get("tool_calls") or ():
            self._take_call(part)

    def _take_call(self, part: Json) -> None:
        """Gemini gives all calls one index, or none. Other servers repeat a call's name in every chunk."""
        function, index, id = part.get("function") or {}, part.get("index"), part.get("id")
        name, arguments = function.get("name"), function.get("arguments") or ""
        arguments = arguments if isinstance(arguments, str) else json_text(arguments)
        call = self._at.get(index)
        again = bool(call and name and name == call.name and call.complete)
        if call and again and id and id == call.id and arguments == "".join(call.arguments):
            return
        if call is None or again or (name and call.name and name != call.name):
            call = self._at[index] = _PartialCall(id, repeats_name=again)
            self._calls.append(call)
        call.id, call.name = call.id or id, call.name or name
        call.extra = call.extra or part.get("extra_content")
        call.arguments += filter(None, [arguments])

    def _take_detail(self, detail: Json) -> None:
        """Reassembles a signed reasoning block, which OpenRouter streams in parts and wants back whole."""
        last = self._details[-1] if self._details else {}
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if key and not last.get("signature") and all(last.get(n) == detail.get(n) for n in ("type", "index")):
            text = (last.get(key) or "") + (detail.get(key) or "")
            last |= {name: value for name, value in detail.items() if value} | {key: text}
        else:
            self._details.append(detail)

    def blocks(self) -> Iterator[ContentBlock]:
        if self._details:
            yield self.thinking({"type": "reasoning_details", "value": self._details})
        for key, pieces in self._reasoning.items():
            if reasoning := fix_surrogates("".join(pieces)):
                # Servers that send `reasoning_content` may insist on getting it back. The others never do.
                kind = key if key in ChatBody.THINKING else "shown_only"
                yield self.thinking({"type": kind, "value": reasoning}, reasoning)
                break
        if text := "".join(self._text):
            yield Text(text=fix_surrogates(text))
        for call in self._calls:
            if call.repeats_name and not "".join(call.arguments).strip():
                continue
            if call.extra:
                yield self.thinking({"type": "extra_content", "value": call.extra})
            yield self.call(call.id, call.name, "".join(call.arguments))

    def usage(self) -> Usage | None:
        if not (counts := self.counts):
            return None
        total = counts.get("prompt_tokens") or 0
        # Gemini and xAI bill reasoning, but count it only in the total.
        output = max(counts.get("completion_tokens") or 0, (counts.get("total_tokens") or 0) - total)
        return openai_usage(total, output, counts.get("prompt_tokens_details"))
