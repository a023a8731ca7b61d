"""Reads Cursor CLI's `store.db`: JSON messages, stored by hash and put in order by protobuf records."""

import base64
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from sqlite_utils import Database

from orchestrator.model.errors import BadInput
from orchestrator.transcripts.content import Content, add_image, call, plain
from orchestrator.transcripts.contract import Events, Transcript
from orchestrator.transcripts.cursor import add_prompt
from orchestrator.transcripts.event_builder import EventBuilder, delegated, new_transcript
from orchestrator.transcripts.source import parse_object
from orchestrator.transcripts.sqlite_source import json_in, opened
from orchestrator.transcripts.values import Json, Warnings, digest, fields, json_text, objects, text

FORMAT = "cursor-cli"
TABLES = {"meta", "blobs"}

_MESSAGES, _SUMMARY, _FOLDERS, _ARCHIVES = 1, 2, 9, 13
"""Protobuf field numbers. An archive has the messages that one compaction replaced, and its summary."""
_Record = dict[int, list[bytes]]


def read(path: Path) -> Transcript:
    with opened(path) as db:
        row, meta = db.execute("select value from meta where key = '0'").fetchone(), Json()
        with suppress(ValueError):
            meta = fields(parse_object(bytes.fromhex(text(row and row[0])).decode()))
        if not (root := _record(db, text(meta.get("latestRootBlobId")))):
            raise BadInput(f"{path} holds no messages, or its list of them is damaged.")
    warnings, title = Warnings(), None if meta.get("name") == "New Agent" else meta.get("name")
    folders = (unquote(it.decode(errors="replace").removeprefix("file://")) for it in root[_FOLDERS])
    id = text(meta.get("agentId")) or digest(str(path.resolve()))
    events = partial(_events, path, root, warnings)
    transcript = new_transcript(FORMAT, id, title, next(folders, None), events, warnings)
    return delegated(transcript) if meta.get("subagentInfo") else transcript


def _blob(db: Database, name: str) -> bytes:
    row = db.execute("select cast(data as blob) from blobs where id = ?", [name]).fetchone()
    return (row and row[0]) or b""


def _record(db: Database, name: str) -> _Record:
    found: _Record = defaultdict(list)
    with suppress(DecodeError):
        for each in UnknownFieldSet(Empty.FromString(_blob(db, name))):
            if isinstance(each.data, bytes):
                found[each.field_number].append(each.data)
    return found


def _events(path: Path, root: _Record, warnings: Warnings) -> Events:
    out, summary = EventBuilder(warnings), ""
    with opened(path) as db:
        archives = [_record(db, name.hex()) for name in root[_ARCHIVES]]
        if not all(archives):
            warnings.add("Skipped messages that Cursor no longer has.")
        for number, window in enumerate([*archives, root]):
            out.place = number
            for name in window[_MESSAGES]:
                message = fields(json_in(_blob(db, name.hex()), warnings))
                if _options(message).get("isSummary"):
                    summary = _content(message, warnings).text
                else:
                    _message(out, message)
                yield from out.ready()
            # A compaction comes after the messages that it kept, which an earlier import may have already.
            if number or summary:
                out.compact("Done by Cursor.", summary, {number}.__contains__)
            summary = b"".join(window[_SUMMARY]).decode(errors="replace")
    yield from out.finish()


def _options(message: Json) -> Json:
    return fields(fields(message.get("providerOptions")).get("cursor"))


def _message(out: EventBuilder, message: Json) -> None:
    match message.get("role"):
        case "user":
            add_prompt(out, _content(message, out.warnings))
        case "assistant":
            out.reply(_content(message, out.warnings))
        case "tool":
            failed = fields(_options(message).get("highLevelToolCallResult")).get("isError")
            for part in objects(message.get("content")):
                said = part.get("result")
                content = plain(said if isinstance(said, str) else json_text(said))
                out.result(text(part.get("toolCallId")), content, error=bool(failed or part.get("isError")))
        case None:
            out.warnings.add("Skipped messages that Cursor no longer has.")
        case role if role != "system":
            out.warnings.unknown("message", role)


def _content(message: Json, warnings: Warnings) -> Content:
    content = plain(message.get("content"))
    for part in objects(message.get("content")):
        match part.get("type"):
            case "text":
                content.add_text(part.get("text"))
            case "reasoning" | "redacted-reasoning":
                content.add_thinking(part.get("text"))
            case "tool-call":
                content.blocks.append(call(part.get("toolCallId"), part.get("toolName"), part.get("args")))
            case "image":
                data = ""
                with suppress(ValueError):
                    data = base64.b64encode(
                        bytes.fromhex(text(fields(part.get("image")).get("hex")))
                    ).decode()
                add_image(content, {"mimeType": part.get("mimeType"), "data": data}, warnings)
            case kind:
                warnings.unknown("content block", kind)
    return content
