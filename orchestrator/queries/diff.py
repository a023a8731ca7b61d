"""Compares two model requests, and explains what broke the provider's prompt cache between them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice
from typing import Literal

from eventstore.reader import Reader
from orchestrator.model.gc_pause import gc_paused
from orchestrator.model.items import Entry, Prompt, Usage
from orchestrator.model.text import shared_length
from orchestrator.queries.gist import gist
from orchestrator.queries.request_parts import MessagePart, RequestParts, split_request
from orchestrator.queries.requests import rebuild, recorded
from orchestrator.session import events as e
from orchestrator.session.fold import Lineage, decode
from orchestrator.session.state import State

RequestSection = Literal["settings", "tools", "system", "messages"]
# Settings that are no part of the prompt as a provider caches it.
_OUTSIDE_CACHE = {"max_tokens", "max_completion_tokens", "max_output_tokens", "temperature", "top_p", "top_k"}


@dataclass(frozen=True)
class RequestChange:
    section: RequestSection
    change: Literal["added", "removed", "changed"]
    name: str
    """The setting, the tool, or the kind of message."""
    before: str
    after: str
    number: int | None = None
    """A message's position: in the second request if it was added, otherwise in the first."""


@dataclass(frozen=True)
class Cause:
    seq: int
    type: str
    text: str


@dataclass(frozen=True)
class Cache:
    """Describes how much of the earlier request the later one could reuse."""

    broke_at: str | None
    """None if the earlier request is a prefix of the later."""
    cause: Cause | None
    shared_messages: int
    shared_bytes: int
    usage: Usage | None
    """The provider's own count for the later request."""
    known: bool = True
    """False for an external agent, whose own requests are not in the log."""


@dataclass(frozen=True)
class Difference:
    session: str
    requests: tuple[int, int]
    sizes: tuple[int, int]
    changes: list[RequestChange]
    cache: Cache


def diff(
    reader: Reader, session: str, first: int, second: int, requests: Mapping[int, e.RequestSent] = {}
) -> Difference:
    """`requests` are the recorded ones, if the caller has read them already."""
    requests = requests or recorded(reader, session)
    bodies = {number: rebuild(requests, number, reader.blob) for number in (first, second)}
    parts = {number: split_request(body) for number, body in bodies.items()}
    early, late = sorted((first, second))
    known = not (parts[early].external or parts[late].external)
    broke_at, shared = _first_break(parts[early], parts[late]) if known else (None, 0)
    cause = _cause(reader, session, early, late) if broke_at else None
    usage = _usage(reader, session, late)
    cache = Cache(broke_at, cause, shared, shared_length(bodies[early], bodies[late]), usage, known)
    sizes = len(bodies[first]), len(bodies[second])
    return Difference(session, (first, second), sizes, changes(parts[first], parts[second]), cache)


def _own_settings(request: RequestParts) -> dict[str, object]:
    """Leaves out the cache key, which only mirrors a change to the system prompt or the tools."""
    return {name: value for name, value in request.settings.items() if name != "prompt_cache_key"}


def changes(old: RequestParts, new: RequestParts) -> list[RequestChange]:
    def settings(request: RequestParts) -> dict[str, str]:
        own = _own_settings(request)
        return {name: json.dumps(value, ensure_ascii=False) for name, value in own.items()}

    def system(request: RequestParts) -> dict[str, str]:
        return {"system prompt": request.system} if request.system else {}

    tools = list(_by_name("tools", old.tools, new.tools))
    if not tools and list(old.tools) != list(new.tools):
        tools = [RequestChange("tools", "changed", "order", ", ".join(old.tools), ", ".join(new.tools))]
    return [
        *_by_name("settings", settings(old), settings(new)),
        *tools,
        *_by_name("system", system(old), system(new)),
        *_messages(old.parts, new.parts),
    ]


def _by_name(
    section: RequestSection, old: Mapping[str, str], new: Mapping[str, str]
) -> Iterator[RequestChange]:
    for name in {**old, **new}:
        if name not in new:
            yield RequestChange(section, "removed", name, old[name], "")
        elif name not in old:
            yield RequestChange(section, "added", name, "", new[name])
        elif old[name] != new[name]:
            yield RequestChange(section, "changed", name, old[name], new[name])


def _shared(old: Sequence[MessagePart], new: Sequence[MessagePart]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(old), len(new)))


def _messages(old: Sequence[MessagePart], new: Sequence[MessagePart]) -> Iterator[RequestChange]:
    start = _shared(old, new)
    one, other = ([(p.kind, p.call) if p.call else p for p in parts[start:]] for parts in (old, new))
    for tag, *span in SequenceMatcher(None, one, other).get_opcodes():
        removed, added = range(start + span[0], start + span[1]), range(start + span[2], start + span[3])
        if tag == "equal" or [old[at].kind for at in removed] == [new[at].kind for at in added]:
            for at, to in zip(removed, added, strict=True):
                if (was := old[at]) != new[to]:
                    yield RequestChange("messages", "changed", was.kind, was.text, new[to].text, at + 1)
        else:
            for at in removed:
                yield RequestChange("messages", "removed", old[at].kind, old[at].text, "", at + 1)
            for to in added:
                yield RequestChange("messages", "added", new[to].kind, "", new[to].text, to + 1)


def _first_break(early: RequestParts, late: RequestParts) -> tuple[str | None, int]:
    """Returns the first difference, in the order that providers cache, and the count of shared messages."""
    if early.settings.get("model") != late.settings.get("model"):
        return "the model", 0
    if list(early.tools.items()) != list(late.tools.items()):
        return "the tools", 0
    if early.system != late.system:
        return "the system prompt", 0
    for name in _own_settings(early) | _own_settings(late):
        if name not in _OUTSIDE_CACHE and early.settings.get(name) != late.settings.get(name):
            return f"the setting {name}", 0
    shared = _shared(early.parts, late.parts)
    if shared < len(early.parts):
        return f"message {shared + 1} ({early.parts[shared].kind})", shared
    return None, shared


def _seq(reader: Reader, session: str, request: int) -> int:
    return list(islice(reader.scan(session, ["request_sent"]), request))[-1].seq


def _usage(reader: Reader, session: str, request: int) -> Usage | None:
    answers = reader.scan(session, ["reply_received", "summary_received"], _seq(reader, session, request))
    for answer in map(decode, answers):
        if isinstance(answer, e.ReplyReceived | e.SummaryReceived) and answer.request == request:
            return answer.usage
    return None


def _cause(reader: Reader, session: str, early: int, late: int) -> Cause | None:
    """Finds the event after which the earlier request stopped being a prefix of the context."""
    lineage, state = Lineage(lambda stream, at: reader.events(stream, upto=at)), State(session)
    sent: tuple[Prompt | None, list[Entry]] | None = None
    cause, trigger = None, ""
    with gc_paused():
        for stored in reader.events(session, upto=_seq(reader, session, late)):
            event, view, frozen = decode(stored), state.view, state.prompting.frozen
            lineage.apply(state, stored, event)
            prompt = state.prompting.frozen.prompt if state.prompting.frozen else None
            match event:
                case e.RequestSent(number=number, job=str()) if number in (early, late):
                    what = f"Request {number} asks for a summary, with a prompt of its own."
                    return Cause(stored.seq, stored.type, what)
                case e.RequestSent(number=number) if number == early:
                    sent = prompt, list(state.view)
                case e.SessionChanged() | e.ToolFinished(add_tools=[_, *_]) if state.prompting.stale:
                    trigger = f" It follows from event {stored.seq} ({stored.type})."
            if sent and (state.view is not view or state.prompting.frozen is not frozen):
                if prompt == sent[0] and state.view[: len(sent[1])] == sent[1]:
                    cause = None
                elif cause is None and state.prompting.frozen is not frozen:
                    cause = Cause(stored.seq, stored.type, f"The prompt changed: {gist(event)}.{trigger}")
                elif cause is None:
                    cause = Cause(stored.seq, stored.type, gist(event, 300))
            if state.prompting.frozen is not frozen:
                trigger = ""
    return cause
