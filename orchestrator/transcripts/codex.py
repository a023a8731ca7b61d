"""Codex's rollouts: Responses API items, mixed with the events that its interface showed."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

from orchestrator.model.errors import BadInput
from orchestrator.model.items import Call, Text, Usage
from orchestrator.transcripts.assembly import REWOUND, Assembly, first_prompt
from orchestrator.transcripts.content import Content, call, plain, read_content
from orchestrator.transcripts.contract import Boundary, Said, Transcript
from orchestrator.transcripts.source import Lines, parse
from orchestrator.transcripts.values import (
    Json,
    count,
    digest,
    fields,
    headline,
    json_text,
    listed,
    moment,
    text,
    warn,
    warn_unknown,
)

FORMAT = "codex"
FAILED = "[The tool reported an error.]"
"""The first line of a failed result in a rollout that Segue wrote."""

_INJECTED = re.compile(r"\s*(# AGENTS\.md instructions|<(\w+_\w+|permissions|skill|INSTRUCTIONS)[ >])")
_IMAGE_LABEL = re.compile(r"</?image\b[^>]*>")
_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,9})$", re.MULTILINE)
_UUID7 = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7")
_BOOKKEEPING = ("world_state", "token_usage_record")
_UNSPOKEN = ("ghost_snapshot", "web_search_call", "tool_search_call", "tool_search_output")
_STORES = ("sessions", "archived_sessions")
_MOST_BASES = 1000
_COPYING_SECONDS = 2
"""A fork copies its parent's lines in one burst."""


def recognises(record: Json) -> bool:
    kinds = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
    return record.get("type") in kinds and "payload" in record


def read(lines: Lines) -> Transcript:
    meta: Json = {}
    title = ""
    for record in lines:
        payload = fields(record.get("payload"))
        if record.get("type") == "session_meta":
            meta = meta or payload
        elif payload.get("type") == "thread_name_updated":
            title = headline(text(payload.get("thread_name")))
    source_id = text(meta.get("id")) or digest(json_text(next(iter(lines), {})))
    events = partial(_events, lines, source_id, _bases(lines, meta))
    cwd = text(meta.get("cwd")) or None
    return Transcript(FORMAT, source_id, title or first_prompt(events()), cwd, events, lines.warnings)


def _bases(lines: Lines, meta: Json) -> list[Lines]:
    """A fork, or a later page of a long thread, only refers to its history. Oldest first."""
    stores = [each.parent for each in lines.path.absolute().parents if each.name in _STORES]
    roots = [lines.path.parent, *(home / name for home in stores[:1] for name in _STORES)]
    found, seen = list[Lines](), {lines.path.resolve()}
    while (base := fields(meta.get("history_base"))) and len(found) < _MOST_BASES:
        name = text(base.get("thread_id"))
        pattern = f"*{name}.jsonl*" if re.fullmatch(r"[\w-]{8,}", name) else "-"
        paths = chain(roots[0].glob(pattern), *(root.rglob(pattern) for root in roots[1:]))
        if (path := next((path for path in paths if path.resolve() not in seen), None)) is None:
            missing = f"Its earlier history is in the rollout {headline(name)}, which was not found."
            warn(lines.warnings, f"{missing} Only what came later is imported.")
            break
        seen.add(path.resolve())
        whole = Lines.of(path, lines.warnings)
        found.insert(
            0, replace(whole, size=min(whole.size, count(base.get("end_byte_offset")) or whole.size))
        )
        meta = fields(next(iter(whole), {}).get("payload"))
    return found


def _events(lines: Lines, session: str, bases: list[Lines]) -> Iterator[Said | Boundary]:
    rollout = Rollout(Assembly(lines.warnings), session)
    for part in (*bases, lines):
        rollout.inherited, rollout.forked_at = part is not lines, None
        for record in part:
            rollout.record(record)
            yield from rollout.out.ready()
    rollout.settle()
    yield from rollout.out.finish()


class Rollout:
    """What must be remembered from one line to the next."""

    def __init__(self, out: Assembly, session: str = "") -> None:
        self.out, self.session = out, session
        self.model = ""
        self.forked_at: float | None = None
        """Set while the lines are those inherited from a parent."""
        self.inherited = False
        """The lines are those of another file, which this one goes on from."""
        self.thinking: list[str] = []
        self.total: object = None
        self.early_usage: Usage | None = None
        self.unconfirmed: Content | None = None
        """A message in the user's role, which was typed if an event now says so."""
        self.announced: str | None = None
        """A prompt whose event came first."""

    def record(self, record: Json) -> None:
        kind, payload = record.get("type"), fields(record.get("payload"))
        at = moment(record.get("timestamp"))
        self._track_inheritance(kind, payload, at or 0)
        if kind == "event_msg":
            self._event(payload, at)
        elif kind == "response_item":
            self.settle()
            self.out.at = at
            self.item(payload)
        elif kind == "compacted":
            self.settle()
            self.out.at = at
            self._compacted(payload)
        elif kind == "turn_context":
            self.model = text(payload.get("model"))
        elif kind != "session_meta" and kind not in _BOOKKEEPING:
            warn_unknown(self.out.warnings, "record", kind)

    def item(self, item: Json) -> None:
        kind, call_id = item.get("type"), text(item.get("call_id"))
        if kind == "message":
            self._message(item)
        elif kind == "function_call":
            self._blocks([call(call_id, item.get("name"), item.get("arguments"))], call_id)
        elif kind == "custom_tool_call":
            self._blocks([call(call_id, item.get("name"), {"input": item.get("input")})], call_id)
        elif kind == "local_shell_call":
            self._blocks([call(call_id, "local_shell", item.get("action"))], call_id)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            content = read_content(item.get("output"), self.out.warnings)
            if flagged := content.text.startswith(FAILED + "\n"):
                content.blocks = [Text(text=content.text.removeprefix(FAILED + "\n"))]
            self.out.result(call_id, content, error=flagged or _failed(content.text))
        elif kind == "reasoning":
            parts = [*listed(item.get("summary")), *listed(item.get("content"))]
            self.thinking += [text(fields(part).get("text")) for part in parts]
        elif kind not in _UNSPOKEN:
            warn_unknown(self.out.warnings, "item", kind)

    def settle(self) -> None:
        """No event came for the last message in the user's role, so its looks decide."""
        content, self.unconfirmed = self.unconfirmed, None
        if content:
            self._say(content, typed=not _INJECTED.match(content.text))

    def _say(self, content: Content, *, typed: bool) -> None:
        self.out.place = digest(content.text)
        self.out.message("imported" if typed else "notice", content)

    def _content(self, message: Json) -> Content:
        content = read_content(message.get("content"), self.out.warnings)
        words = [b for b in content.blocks if not (isinstance(b, Text) and _IMAGE_LABEL.fullmatch(b.text))]
        return replace(content, blocks=words)

    def _message(self, message: Json) -> None:
        content = self._content(message)
        if message.get("role") == "assistant":
            self._blocks(content.blocks, digest(content.text))
        elif message.get("role") != "user":
            # Codex's instructions to its own model, about a sandbox and tools that do not travel.
            self.out.message("notice", content, live=False)
        elif content.text.strip() == self.announced:
            self.announced = None
            self._say(replace(content, blocks=[]), typed=False)
        else:
            self.unconfirmed = content

    def _blocks(self, blocks: list[Text | Call], place: str) -> None:
        """Nothing marks where a response ends: calls join the text before them until results come."""
        self.announced = None
        held = self.out.exchange
        if not blocks:
            return
        thinking, self.thinking = "\n\n".join(filter(None, self.thinking)), []
        if held and not held.later and (held.waiting or (not held.results and isinstance(blocks[0], Call))):
            self.out.extend(blocks)
            held.thinking = "\n\n".join(filter(None, (held.thinking, thinking)))
            return
        self.out.place = place
        self.out.reply(blocks, model=self.model, usage=self.early_usage, thinking=thinking)
        self.early_usage = None

    def _event(self, event: Json, at: float | None) -> None:
        kind, item = event.get("type"), fields(event.get("item"))
        if kind == "token_count":
            self._usage(fields(event.get("info")))
        elif kind == "thread_rolled_back":
            self.settle()
            self.out.at = at
            self.out.roll_back(REWOUND, count(event.get("num_turns")))
        elif kind == "user_message":
            self._typed(text(event.get("message")), at)
        elif kind == "item_completed" and item.get("type") == "UserMessage":
            self._typed("\n".join(text(fields(part).get("text")) for part in listed(item.get("content"))), at)

    def _typed(self, words: str, at: float | None) -> None:
        # The item is what the model got. The event may spell the same prompt differently.
        held = self.unconfirmed
        if held and (words.strip() in held.text or not _INJECTED.match(held.text)):
            self._say(held, typed=True)
            self.unconfirmed = None
            return
        self.settle()
        self.out.at, self.announced = at, words.strip()
        self._say(plain(words), typed=True)

    def _usage(self, info: Json) -> None:
        last, total = fields(info.get("last_token_usage")), info.get("total_token_usage", info)
        if not last or total == self.total:
            return
        self.total = total
        cached, written = count(last.get("cached_input_tokens")), count(last.get("cache_write_input_tokens"))
        fresh = max(0, count(last.get("input_tokens")) - cached - written)
        usage = Usage(
            input=fresh, output=count(last.get("output_tokens")), cache_read=cached, cache_write=written
        )
        if self.inherited or self.forked_at is not None or usage == Usage():
            return
        # Early versions report usage before the items of the response, and later ones after them.
        held = self.out.exchange
        if held and held.usage is None and not held.later and not self.unconfirmed:
            held.usage = usage
        else:
            self.early_usage = usage

    def _track_inheritance(self, kind: object, payload: Json, at: float) -> None:
        turn = text(payload.get("turn_id"))
        if kind == "session_meta" and payload.get("id") != self.session:
            self.forked_at = at
        elif self.forked_at is not None:
            # Ids of version 7 sort by time, so the session's own turns sort after its id.
            own_turn = _UUID7.match(turn) and _UUID7.match(self.session) and turn > self.session
            if own_turn or at > self.forked_at + _COPYING_SECONDS:
                self.forked_at = None

    def _compacted(self, payload: Json) -> None:
        summary, known = text(payload.get("message")), self.out.places()
        kept: set[str] = set()
        added: list[Content] = []
        for item in map(fields, listed(payload.get("replacement_history"))):
            content = self._content(item)
            place = text(item.get("call_id")) or digest(content.text)
            if place in known:
                kept.add(place)
            elif item.get("role") in ("user", "assistant") and not (summary and summary in content.text):
                added.append(content)
        if not summary:
            warn(self.out.warnings, "A compaction's summary is encrypted; what it covers is only in the log.")
            summary = "Codex compacted the conversation here. Its summary is encrypted and cannot be read."
        self.out.compact("Done by Codex.", summary, kept.__contains__)
        self.early_usage = None
        for content in added:
            self._say(content, typed=False)


def _failed(output: str) -> bool:
    """Codex has no error flag: a command's exit code is part of its output."""
    if output.startswith('{"output":'):
        with suppress(ValueError, BadInput):
            return bool(fields(parse(output, "An output").get("metadata")).get("exit_code"))
    code = _EXIT_CODE.search(output[:300])
    return bool(code and int(code[1]))
