"""Hides agents' definitions from a `run` token: the system prompt, the model's address and the agent file.

This is the one place that says what such a token is shown. It works by type, on every event that a verb
reads for the token and on everything that the verb sends back, so no verb has to know of it.
"""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Annotated, Any, TypeVar, cast
from urllib.parse import urlsplit

from pydantic import BaseModel

from eventstore.reader import Reader
from eventstore.records import StoredEvent
from orchestrator.config.endpoints import with_credentials
from orchestrator.config.withholding import WITHHELD
from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.items import Message, ModelFacts, Prompt, Reply, ToolDef, ToolResult
from orchestrator.model.record import Record, signed, signer
from orchestrator.model.team import (
    AgentConfig,
    Choice,
    Hook,
    ModelConfig,
    OutputSchema,
    Permissions,
    SlashCommand,
    Team,
    Toolset,
)
from orchestrator.session import events as e
from orchestrator.session.fold import decode

T = TypeVar("T")

_PRIVATE = "private"
Private = Annotated[T | None, _PRIVATE]
"""Marks a reply's field that holds part of a definition as plain text. A `run` token gets None."""

_SHOWN: dict[type, set[str]] = {
    Team: {"agents", "default_agent", "sandbox"},
    AgentConfig: {
        "name",
        "choices",
        "description",
        "welcome_message",
        "commands",
        "sub_agents",
        "handoffs",
        "version",
    },
    Choice: {"model", "summariser", "threshold"},
    ModelConfig: {"api", "provider", "model", "context_size", "max_tokens", "price"},
    SlashCommand: {"name", "description", "agent"},
    Prompt: {"facts", "tools"},
    ModelFacts: {"model", "max_tokens", "window", "window_source", "price"},
    ToolDef: {"name"},
    OutputSchema: {"name"},
    Toolset: {"type"},
    Hook: {"event"},
    Permissions: set(),
}
"""The fields of a definition that front ends need. The rest are emptied, so a new field starts hidden."""
_CONVERSATION = {"message_added", "reply_received", "tool_started", "tool_finished", "item_imported"}
_DIAGNOSTICS = {"reason", "message", "problem", "warning", "warnings"}
"""Text in these fields may quote what a provider or a tool's server said, or where it is."""
_ADDRESS = re.compile(r"\b[a-z][a-z0-9+]*://[^\s'\"`<>]*[^\s'\"`<>.,:;)]|\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?")
_SHORTEST = 8


def outline(definition: T) -> T:
    """Returns what a `run` token may see of a team, or of a part of one."""
    return Concealer((), {}).value(definition)


def served_outline(name: str, team: Team) -> Team:
    """Two teams may have the same outline, so it carries the name that this one is served as."""
    return outline(team.model_copy(update={"path": name}))


class Concealer:
    def __init__(self, served: Iterable[Team], env: Mapping[str, str]) -> None:
        texts = {text.strip() for team in served for text in _texts(team, env)}
        self._texts = sorted((text for text in texts if len(text) >= _SHORTEST), key=len, reverse=True)

    def text(self, diagnostic: str) -> str:
        """Removes addresses, and whatever is quoted from a served agent's file."""
        diagnostic = _ADDRESS.sub(WITHHELD, diagnostic)
        for text in self._texts if diagnostic else ():
            diagnostic = diagnostic.replace(text, WITHHELD)
        return diagnostic

    def value(self, value: T) -> T:
        return cast(T, self._walk(value, diagnostic=False))

    def event(self, stored: StoredEvent) -> StoredEvent:
        if stored.type not in e.EVENTS.kinds or (
            stored.type in _CONVERSATION and b"warning" not in stored.body
        ):
            return stored
        event = decode(stored)
        if isinstance(event, e.RequestSent):
            event = event.model_copy(update={"parts": (), "sha256": "", "base": None, "prefix": 0})
        _, version, body = e.EVENTS.encode(self.value(event))
        token = signer(stored.body)
        return stored._replace(version=version, body=signed(body, token) if token else body)

    def _walk(self, value: Any, diagnostic: bool) -> Any:
        if isinstance(value, str):
            return self.text(value) if diagnostic else value
        if isinstance(value, list | tuple):
            items = [self._walk(each, diagnostic) for each in value]
            return getattr(value, "_make", type(value))(items)
        if isinstance(value, dict):
            return {key: self._walk(each, diagnostic=False) for key, each in value.items()}
        if isinstance(value, Message | Reply | ToolResult):
            return value
        if isinstance(value, Record) and type(value) in _SHOWN:
            return self._outline(value)
        if isinstance(value, BaseModel):
            fields = type(value).model_fields
            hidden = {name: None for name in fields if _PRIVATE in fields[name].metadata}
            if isinstance(value, e.Setup):
                hidden["check"] = None
            return value.model_copy(update=self._fields(value, fields) | hidden)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = [each.name for each in dataclasses.fields(value) if each.init]
            return dataclasses.replace(value, **self._fields(value, names))
        return value

    def _fields(self, value: Any, names: Iterable[str]) -> dict[str, Any]:
        # An approval's reason is the model's question, or names the very host that is asked about.
        remedy = getattr(value, "remedy", None)
        asks = hasattr(value, "question") or (
            isinstance(remedy, Remedy) and remedy.action in ("answer", "approve")
        )
        return {name: self._walk(getattr(value, name), name in _DIAGNOSTICS and not asks) for name in names}

    def _outline(self, whole: Record) -> Record:
        kind = type(whole)
        fields: dict[str, Any] = {
            name: "" for name, field in kind.model_fields.items() if field.is_required()
        }
        fields |= self._fields(whole, _SHOWN[kind])
        if isinstance(whole, Team):
            fields["path"] = PurePath(whole.path).name
        elif isinstance(whole, ModelConfig) and whole.external:
            fields["command"] = (WITHHELD,)
        return kind(**fields)


def _texts(team: Team, env: Mapping[str, str]) -> Iterator[str]:
    yield team.path
    for agent in team.agents.values():
        yield from agent.instruction.splitlines()
        for model in (each for choice in agent.choices for each in (choice.model, choice.summariser)):
            with suppress(BadInput):
                model = with_credentials(model, env)[0]
            yield from (value for _, value in model.headers)
            with suppress(ValueError):
                address = urlsplit(model.base_url or "")
                yield from (address.netloc, address.hostname or "", address.path)


class ConcealingReader:
    """Stands in for a `Reader`, and conceals the events that it reads."""

    def __init__(self, reader: Reader, concealer: Concealer) -> None:
        self._reader, self._conceal = reader, concealer.event

    def events(self, *arguments: Any, **named: Any) -> list[StoredEvent]:
        return list(map(self._conceal, self._reader.events(*arguments, **named)))

    def scan(self, *arguments: Any, **named: Any) -> Iterator[StoredEvent]:
        return map(self._conceal, self._reader.scan(*arguments, **named))

    def last_of(self, stream: str, type: str) -> StoredEvent | None:
        return (last := self._reader.last_of(stream, type)) and self._conceal(last)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)
