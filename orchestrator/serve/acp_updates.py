"""A session's events and items as the updates that an editor draws."""

import os
import re
from collections.abc import Iterator
from typing import Any

from acp import schema as s

from orchestrator.display.calls import arguments_of, edits_in, headline, todos_after
from orchestrator.model.items import Call, Item, Message, Reply, Result, Text, Thinking
from orchestrator.model.text import without_surrogates
from orchestrator.model.tools import Note
from orchestrator.session import events as e
from orchestrator.verbs.read.pages import marker
from orchestrator.verbs.run.follow import Happened, Printed, Thought, Wrote
from orchestrator.verbs.verb import Notice, Update

_KINDS: dict[str, Any] = {
    **dict.fromkeys(
        ("read_file", "read_multiple_files", "list_directory", "directory_tree", "recall"), "read"
    ),
    **dict.fromkeys(("search_files_content", "find_files"), "search"),
    **dict.fromkeys(("write_file", "edit_file"), "edit"),
    **dict.fromkeys(("shell", "run_background_job"), "execute"),
    "fetch": "fetch",
    "think": "think",
}
_STATUS: dict[str, Any] = {"pending": "pending", "in-progress": "in_progress", "completed": "completed"}
_OUTPUT = 20_000


def text(words: str) -> s.TextContentBlock:
    return s.TextContentBlock(type="text", text=without_surrogates(words))


def said(words: str) -> s.AgentMessageChunk:
    return s.AgentMessageChunk(content=text(words))


def fenced(words: str) -> list[Any]:
    fence = "`" * (1 + max(map(len, ["``", *re.findall("`+", words)])))
    return [s.ContentToolCallContent(type="content", content=text(f"{fence}\n{words}\n{fence}"))]


def described(call: Call, cwd: str) -> dict[str, Any]:
    given = arguments_of(call)
    path = os.path.join(cwd, given["path"]) if isinstance(given.get("path"), str) else None
    diffs = [
        s.FileEditToolCallContent(type="diff", path=path, old_text=old, new_text=new)
        for old, new in edits_in(call)
        if path
    ]
    return {
        "title": headline(call),
        "kind": _KINDS.get(call.name, "other"),
        "content": diffs or None,
        "locations": [s.ToolCallLocation(path=path)] if path else None,
        "raw_input": given,
    }


class Translator:
    """For one session, whose sub-agents' calls show among its own."""

    def __init__(self, session: str, cwd: str) -> None:
        self.session, self.cwd = session, cwd
        self._typed = self._thought = ""
        self._calls: dict[tuple[str, str], tuple[str, Call]] = {}
        self._printed: dict[str, str] = {}
        self._todos: dict[str, Note] = {}
        self._count = 0

    def id_of(self, session: str, tool: str) -> str | None:
        """That of the session's first open call to the tool."""
        return next(
            (id for (of, _), (id, call) in self._calls.items() if (of, call.name) == (session, tool)), None
        )

    def history(self, item: Item) -> Iterator[Any]:
        if isinstance(item, Message) and item.origin in ("user", "imported", "parent"):
            yield s.UserMessageChunk(content=text(item.text))
        elif not isinstance(item, Message):
            yield from self._item(self.session, item)

    def live(self, update: Update) -> Iterator[Any]:
        match update:
            case Wrote() if update.session == self.session and update.offset == len(self._typed):
                self._typed += update.text
                yield said(update.text)
            case Thought() if update.session == self.session and update.offset == len(self._thought):
                self._thought += update.text
                yield s.AgentThoughtChunk(content=text(update.text))
            case Printed() if known := self._calls.get((update.session, update.call)):
                shown = self._printed[known[0]] = (self._printed.get(known[0], "") + update.text)[-_OUTPUT:]
                yield s.ToolCallProgress(tool_call_id=known[0], content=fenced(shown))
            case Notice():
                yield s.AgentThoughtChunk(content=text(f"{update.text}\n"))
            case Happened():
                yield from self._event(update.session, update.event)

    def _event(self, session: str, event: e.Event) -> Iterator[Any]:
        match event:
            case e.ReplyReceived(reply=item) | e.ToolFinished(result=item):
                yield from self._item(session, item)
            case e.ToolStarted() if known := self._calls.get((session, event.call)):
                yield s.ToolCallProgress(tool_call_id=known[0], status="in_progress")
            case e.RequestFailed(ahead=False) if session == self.session:
                self._typed = self._thought = ""
            case e.NoteWritten(note=note) if note.kind == "todo" and session == self.session:
                todos = todos_after(self._todos, note)
                entries = [
                    s.PlanEntry(content=it.text, priority="medium", status=_STATUS[it.status]) for it in todos
                ]
                yield s.AgentPlanUpdate(entries=entries)
            case e.ContextRewritten() if session == self.session and (found := marker(event)):
                yield s.AgentThoughtChunk(content=text(f"{found.text}\n"))

    def _item(self, session: str, item: Reply | Result) -> Iterator[Any]:
        if isinstance(item, Result):
            if known := self._calls.pop((session, item.call), None):
                self._printed.pop(known[0], None)
                content = None if edits_in(known[1]) and not item.error else fenced(item.text[:_OUTPUT])
                yield s.ToolCallProgress(
                    tool_call_id=known[0], status="failed" if item.error else "completed", content=content
                )
            return
        if session == self.session:
            thinking = "".join(block.readable for block in item.blocks if isinstance(block, Thinking))
            if rest := thinking[len(self._thought) :]:
                yield s.AgentThoughtChunk(content=text(rest))
            if any(isinstance(block, Text) for block in item.blocks) and (
                rest := item.text[len(self._typed) :]
            ):
                yield said(rest)
            self._typed = self._thought = ""
        for call in item.calls:
            self._count += 1  # Models reuse their ids.
            self._calls[session, call.id] = (id := f"{session}-{self._count}"), call
            yield s.ToolCallStart(tool_call_id=id, status="pending", **described(call, self.cwd))
