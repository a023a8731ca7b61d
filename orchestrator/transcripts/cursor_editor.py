"""Reads the chats in the Cursor editor's `state.vscdb`. Other rows hold credentials, and are not read."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sqlite_utils import Database

from orchestrator.model.errors import BadInput
from orchestrator.transcripts.content import Content, call, plain, usage_from
from orchestrator.transcripts.contract import Events, Transcript
from orchestrator.transcripts.event_builder import EventBuilder, new_transcript
from orchestrator.transcripts.opencode import seconds
from orchestrator.transcripts.source import parse_object
from orchestrator.transcripts.sqlite_source import SessionRow, json_in, opened
from orchestrator.transcripts.values import (
    Json,
    Warnings,
    fields,
    headline,
    json_text,
    objects,
    text,
    timestamp,
)

FORMAT = "cursor-editor"
TABLE = "cursorDiskKV"

_USER = 1
_CHATS = f"""
    select substr(key, length('composerData:') + 1), json_extract(
        chat, '$.name', '$.subagentInfo.parentComposerId', '$.workspaceIdentifier.uri.fsPath',
        '$.lastUpdatedAt', '$.createdAt'
    )
    from (select key, cast(value as text) as chat from {TABLE} where key glob 'composerData:*')
    where case when json_valid(chat) then
        json_array_length(chat, '$.fullConversationHeadersOnly') or json_array_length(chat, '$.conversation')
    end
"""


def sessions(path: Path) -> list[SessionRow]:
    with opened(path) as db:
        chats = [(id, json_in(facts, Warnings())) for id, facts in db.execute(_CHATS)]
        parents = _parents(db)
    found = []
    for id, facts in chats:
        match facts:
            case [name, parent, cwd, updated, created]:
                parent, at = text(parent) or parents.get(id, ""), seconds(updated or created) or 0
                found.append(SessionRow(id, parent, FORMAT, headline(text(name)) or id, text(cwd), at))
    folders = {} if all(it.cwd for it in found) else dict(_folders(path))
    return [it._replace(cwd=it.cwd or folders.get(it.id, "")) for it in found]


def _parents(db: Database) -> dict[str, str]:
    if "composerHeaders" not in db.table_names():
        return {}
    rows = db.execute("select composerId, value from composerHeaders")
    infos = ((id, fields(fields(json_in(value, Warnings())).get("subagentInfo"))) for id, value in rows)
    return {id: text(info.get("parentComposerId")) for id, info in infos}


def _folders(path: Path) -> Iterator[tuple[str, str]]:
    """Early versions list a folder's chats only in that folder's own database."""
    for file in path.absolute().parent.parent.glob("workspaceStorage/*/workspace.json"):
        with suppress(OSError, ValueError, BadInput), opened(file.with_name(path.name)) as db:
            folder = urlsplit(text(fields(parse_object(file.read_text())).get("folder")))
            chats = _value(db, "composer.composerData", Warnings(), "ItemTable").get("allComposers")
            if folder.scheme == "file":
                yield from ((text(it.get("composerId")), unquote(folder.path)) for it in objects(chats))


def _value(db: Database, key: str, warnings: Warnings, table: str = TABLE) -> Json:
    row = db.execute(f"select value from {table} where key = ?", [key]).fetchone()
    return fields(json_in(row and row[0], warnings))


def read(path: Path, info: SessionRow) -> Transcript:
    warnings = Warnings()
    events, title = partial(_events, path, info.id, warnings), "" if info.title == info.id else info.title
    return new_transcript(FORMAT, info.id, title, info.cwd, events, warnings)


def _bubbles(db: Database, id: str, chat: Json, warnings: Warnings) -> Iterator[Json]:
    """A bubble is a prompt, or a piece of a reply. The table also has some that the chat no longer shows."""
    if not (headers := objects(chat.get("fullConversationHeadersOnly"))):
        yield from objects(chat.get("conversation"))
    for header in headers:
        if bubble := _value(db, f"bubbleId:{id}:{text(header.get('bubbleId'))}", warnings):
            yield header | bubble
        else:
            warnings.add("Skipped messages that Cursor no longer has.")


def _events(path: Path, id: str, warnings: Warnings) -> Events:
    reader = _Chat(EventBuilder(warnings))
    with opened(path) as db:
        chat = _value(db, f"composerData:{id}", warnings)
        for position, bubble in enumerate(_bubbles(db, id, chat, warnings), 1):
            reader.bubble(position, bubble)
            yield from reader.out.ready()
    reader.compact(fields(chat.get("latestConversationSummary")).get("summary"))
    yield from reader.out.finish()


class _Chat:
    def __init__(self, out: EventBuilder) -> None:
        self.out, self.model, self.summarised_to = out, "", 0
        self.positions: dict[str, int] = {}
        self.content = Content()
        """Thinking has bubbles of its own, and goes with the next text or call."""

    def bubble(self, position: int, bubble: Json) -> None:
        out, name = self.out, text(bubble.get("bubbleId"))
        self.positions |= dict.fromkeys(filter(None, (name, text(bubble.get("serverBubbleId")))), position)
        out.at = timestamp(bubble.get("createdAt")) or seconds(bubble.get("createdAt"))
        out.place, self.model = position, text(fields(bubble.get("modelInfo")).get("modelName")) or self.model
        if bubble.get("type") == _USER:
            simulated = bubble.get("isSimulatedMsg") or fields(bubble.get("grouping")).get("isSimulatedMsg")
            out.message("notice" if simulated else "imported", plain(bubble.get("text")), name)
            self.content = Content()
            if bubble.get("images"):
                out.warnings.add("Skipped the images that were attached to prompts.")
        else:
            self._reply(bubble, name)
        self.compact(bubble.get("conversationSummary"))

    def _reply(self, bubble: Json, name: str) -> None:
        content = self.content
        tool, tokens = fields(bubble.get("toolFormerData")), fields(bubble.get("tokenCount"))
        content.add_thinking(fields(bubble.get("thinking")).get("text"))
        content.add_text(bubble.get("text"))
        if tool.get("name"):
            arguments = tool.get("rawArgs") or tool.get("params")
            content.blocks.append(call(tool.get("toolCallId"), tool["name"], arguments))
        usage = usage_from(tokens.get("inputTokens"), tokens.get("outputTokens"), 0)
        if content.blocks or usage:
            self.out.reply(content, name, "" if self.model == "default" else self.model, usage)
            self.content = Content()
            _result(self.out, tool)

    def compact(self, stored: object) -> None:
        """A summary names the last bubble that it replaces. Several bubbles may repeat it."""
        summary = fields(parse_object(stored) if isinstance(stored, str) else stored)
        last = text(summary.get("truncationLastBubbleIdInclusive"))
        if (end := self.positions.get(last, 0)) > self.summarised_to and text(summary.get("summary")):
            self.summarised_to = end
            self.out.compact("Done by Cursor.", text(summary["summary"]), lambda it: int(it) > end, last)


def _result(out: EventBuilder, tool: Json) -> None:
    status = "rejected" if tool.get("userDecision") == "rejected" else tool.get("status")
    failed = status in ("error", "cancelled", "rejected")
    if tool.get("name") and (failed or status == "completed" or tool.get("result")):
        said = tool.get("result") or tool.get("error") or f"[{status}]"
        out.result(text(tool.get("toolCallId")), plain(text(said) or json_text(said)), error=failed)
