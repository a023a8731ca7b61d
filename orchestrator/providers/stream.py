"""Reads a model's server-sent events and collects them into one answer. Each API has a subclass."""

import json
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Literal

from orchestrator.model.answers import Failure, ModelResponse, OnDelta, Piece, Stop
from orchestrator.model.items import Call, Reply, Text, Thinking, Usage
from orchestrator.model.team import ModelConfig
from orchestrator.model.text import fix_surrogates
from orchestrator.providers import failures
from orchestrator.providers.turns import Json

ContentBlock = Text | Call | Thinking

# The limit is the second field of a request, after the name of the model.
_LIMIT_WITHIN = 500


def openai_usage(total: int | None, output: int | None, details: Json | None) -> Usage:
    """OpenAI counts cached tokens inside the input."""
    read = (details or {}).get("cached_tokens") or 0
    write = (details or {}).get("cache_write_tokens") or 0
    fresh = max((total or 0) - read - write, 0)
    return Usage(input=fresh, output=output or 0, cache_read=read, cache_write=write)


class ReplyStream(ABC):
    """Reads server-sent events as plain JSON, at a fraction of the cost of the SDKs' typed events."""

    def __init__(self, model: ModelConfig, on_delta: OnDelta) -> None:
        self.model = model
        self.stop: Stop | None = None
        self.detail = ""
        self.events = 0
        self.counts: Json = {}
        self.on_delta = on_delta
        self._failure: Failure | None = None
        self._unfinished: list[bytes] = []

    @abstractmethod
    def take(self, event: Json) -> None: ...

    @abstractmethod
    def blocks(self) -> Iterable[ContentBlock]: ...

    @abstractmethod
    def usage(self) -> Usage | None: ...

    def feed(self, chunk: bytes) -> None:
        self._unfinished.append(chunk)
        if b"\n" not in chunk:
            return
        *lines, rest = b"".join(self._unfinished).split(b"\n")
        self._unfinished = [rest]
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()) not in (b"", b"[DONE]"):
                self.events += 1
                self.take(json.loads(data.decode(errors="replace")))

    def check_limit(self, body: bytes) -> None:
        """Detects a Responses reply cut at the token limit, which llama.cpp reports as complete."""
        if self.stop == "end" and (usage := self.usage()):
            limit = b'"max_output_tokens":%d,' % usage.output
            self.stop = "length" if limit in body[:_LIMIT_WITHIN] else "end"

    def show(self, text: str, kind: Literal["text", "thinking"] = "text") -> None:
        if text:
            self.on_delta(Piece(fix_surrogates(text), kind))

    def fail(self, error: object) -> None:
        self._failure = self._failure or failures.in_stream(error)

    def thinking(self, block: Json, readable: str = "") -> Thinking:
        return Thinking(
            model=self.model.name, block_json=json.dumps(block), readable=fix_surrogates(readable)
        )

    def call(self, id: str | None, name: str | None, arguments: str) -> Call:
        # A call cut off before its first byte must not look like a call with no arguments.
        blank = "{}" if self.stop in ("end", "tools") else "{"
        return Call(
            id=fix_surrogates(id or ""),
            name=fix_surrogates(name or ""),
            arguments=fix_surrogates(arguments.strip() or blank),
        )

    def outcome(self, why: str = "The stream ended before the reply did.") -> ModelResponse | Failure:
        if self._failure:
            return self._failure.model_copy(update={"usage": self.usage()})
        if self.stop is None:
            return Failure(kind="transient", message=why, usage=self.usage())
        blocks: list[ContentBlock] = []
        ids: set[str] = set()
        for block in self.blocks():
            if isinstance(block, Call):
                # Some compatible servers leave ids out, or give every call the same one.
                if not block.id or block.id in ids:
                    block = block.model_copy(update={"id": f"call_{uuid.uuid4().hex[:24]}"})
                ids.add(block.id)
            blocks.append(block)
        stop = self.stop
        if stop in ("end", "tools"):
            stop = "tools" if ids else "end"
        return ModelResponse(
            reply=Reply(blocks=tuple(blocks)),
            stop=stop,
            usage=self.usage(),
            detail=fix_surrogates(self.detail),
        )
