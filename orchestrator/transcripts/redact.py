"""Removes credentials from a conversation that is about to be shared."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate
from typing import Any
from urllib.parse import quote

from orchestrator.model.credentials import MARK, SECRET_NAME, SHORTEST, found, is_secret
from orchestrator.model.errors import BadInput
from orchestrator.model.items import Call, Item, Reply, Text, Thinking, ToolDef
from orchestrator.transcripts.contract import Marker, SessionHistory
from orchestrator.transcripts.source import parse
from orchestrator.transcripts.values import json_text

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}[mK]")


def redact(text: str, secrets: Iterable[str] = ()) -> tuple[str, int]:
    """Returns the text without credentials or the known `secrets`, and how many were removed."""
    redaction = Redaction(secrets)
    return redaction.text(text), redaction.count


def redact_conversation(
    conversation: SessionHistory, secrets: Iterable[str] = ()
) -> tuple[SessionHistory, int]:
    """Removes secrets from a conversation's text. It does not look inside images."""
    redaction = Redaction(secrets)
    clean = replace(
        conversation,
        title=redaction.text(conversation.title),
        agent=redaction.text(conversation.agent),
        model=conversation.model and redaction.text(conversation.model),
        cwd=redaction.text(conversation.cwd),
        lines=[replace(line, content=redaction.content(line.content)) for line in conversation.lines],
    )
    return clean, redaction.count


class Redaction:
    """Counts the secrets removed from all the texts that it is given."""

    def __init__(self, secrets: Iterable[str]) -> None:
        known = [secret.strip() for secret in secrets if len(secret.strip()) >= SHORTEST]
        spellings = {s for k in known for s in (k, json.dumps(k)[1:-1], quote(k, safe="", errors="replace"))}
        self.known = [re.compile(re.escape(spelling)) for spelling in spellings]
        self.count = 0

    def text(self, text: str) -> str:
        # Match without colour codes: coloured grep output can split a key, which exports would rejoin.
        parts, codes = _COLOUR.split(text), _COLOUR.findall(text)
        plain, edges = "".join(parts), list(accumulate(map(len, parts[:-1])))
        shifts = [0, *accumulate(map(len, codes))]
        spans = [match.span() for pattern in self.known for match in pattern.finditer(plain)]
        pieces, done = [], 0
        for first, last in sorted([*spans, *found(plain)]):
            start, end = first + shifts[bisect_right(edges, first)], last + shifts[bisect_left(edges, last)]
            if start >= done and text[start:end] != MARK:
                pieces += [text[done:start], MARK]
                self.count += 1
                done = end
            elif start < done:
                done = max(done, end)
        return "".join([*pieces, text[done:]])

    def content(self, content: Item | Marker) -> Item | Marker:
        if isinstance(content, Marker):
            return replace(content, text=self.text(content.text))
        return self.item(content)

    def item(self, item: Item) -> Item:
        if isinstance(item, Reply):
            return self.reply(item)
        return item.model_copy(update={"text": self.text(item.text)})

    def reply(self, reply: Reply) -> Reply:
        return Reply(blocks=tuple(map(self._block, reply.blocks)))

    def tool(self, tool: ToolDef) -> ToolDef:
        description, parameters = self.text(tool.description), self._arguments(tool.parameters_json)
        return ToolDef(name=tool.name, description=description, parameters_json=parameters)

    def _block(self, block: Text | Call | Thinking) -> Text | Call | Thinking:
        match block:
            case Text():
                return Text(text=self.text(block.text))
            case Call():
                return block.model_copy(update={"arguments": self._arguments(block.arguments)})
            case Thinking():
                # The opaque block repeats the readable text.
                return Thinking(model=block.model, block_json="{}", readable=self.text(block.readable))

    def _arguments(self, arguments: str) -> str:
        """Strings are searched unescaped, and the result is still JSON."""
        try:
            value = parse(arguments, "A call")
        except (ValueError, BadInput):
            return self.text(arguments)
        before, clean = self.count, self._value(value)
        return json_text(clean) if self.count > before else arguments

    def _value(self, value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            return {self.text(key): self._value(member, key) for key, member in value.items()}
        if isinstance(value, list):
            return [self._value(member, name) for member in value]
        if not isinstance(value, str):
            return value
        if (named := SECRET_NAME.search(name)) and is_secret(named[0], value):
            self.count += 1
            return MARK
        if name.lower() == "authorization":
            return self.text(f"{name}: {value}").removeprefix(f"{name}: ")
        return self.text(value)


class NoRedaction(Redaction):
    """Leaves everything as it is."""

    def text(self, text: str) -> str:
        return text

    def _arguments(self, arguments: str) -> str:
        return arguments
