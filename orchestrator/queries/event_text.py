"""Extracts and normalises the searchable text of stored events."""

import json
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from eventstore.codec import unpack
from eventstore.errors import Damaged
from orchestrator.model.errors import BadInput

INDEX_VERSION = 1
"""Increase it when this module gives other text for the same event, so that indexes are rebuilt."""
MAX_QUERY = 10_000
_AROUND = 50

_ITEM_FIELDS = {
    "message_added": "message",
    "reply_received": "reply",
    "tool_finished": "result",
    "item_imported": "item",
}
SEARCHED = frozenset({*_ITEM_FIELDS, "summary_received", "context_rewritten"})


def _flat(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def normalised(text: str) -> str:
    """Ignores letter case, white space and the encoding of accents."""
    return _flat(text).casefold()


def search_term(text: str) -> str:
    if len(text) > MAX_QUERY:
        raise BadInput(f"The text is over {MAX_QUERY:,} characters. Look for a part of it.")
    if needle := normalised(text.removeprefix("\ufeff")):
        return needle
    raise BadInput("The text is blank. Give something to look for.")


def excerpt(text: str, needle: str) -> str:
    """Returns one line around the first match."""
    flat = _flat(text)
    folded = flat.casefold()
    at = max(folded.find(needle), 0)
    if len(folded) != len(flat):
        at = bisect_left(range(len(flat)), at, key=lambda end: len(flat[:end].casefold()))
    start, end = max(0, at - _AROUND // 2), at + min(len(needle), 4 * _AROUND) + _AROUND
    if start:
        start = flat.find(" ", start - 1, at) + 1 or start
    return ("…" if start else "") + flat[start:end] + ("…" if end < len(flat) else "")


def strings_in(value: object) -> Iterator[str]:
    """Yields every string in decoded JSON or msgpack, in order."""
    pending = [value]
    while pending:
        match pending.pop():
            case str(text):
                yield text
            case bytes(data):
                yield data.decode(errors="ignore")
            case dict(fields):
                pending += reversed(fields.values())
            case list(values):
                pending += reversed(values)


def call_text(name: str, arguments: str) -> str:
    """Returns a call's name and raw arguments, and also the unescaped strings if they differ."""
    parts = [name, arguments]
    if "\\" in arguments:
        with suppress(ValueError, RecursionError):
            parts += strings_in(json.loads(arguments))
    return " ".join(parts)


def source_and_text(kind: str, body: bytes, blob: Callable[[str], bytes]) -> tuple[str, str]:
    """Returns an event's source and text. A clipped result gives its whole original."""
    if kind not in SEARCHED:
        return "", ""
    try:
        event = unpack(body)
        if kind == "summary_received":
            return "summary", event["text"]
        if kind == "context_rewritten":
            return "briefing", event["rewrite"].get("briefing", {}).get("text", "")
        return _item(event[_ITEM_FIELDS[kind]], blob)
    except (ValueError, TypeError, LookupError, AttributeError):
        # One bad event must not end a search of every session, and what is left of it may be wanted.
        return "damaged event", body.decode(errors="replace") if isinstance(body, bytes) else str(body)


def _item(item: Mapping[str, Any], blob: Callable[[str], bytes]) -> tuple[str, str]:
    if "origin" in item:
        return item["origin"], item["text"]
    if "blocks" in item:
        return "assistant", "\n".join(map(block_text, item["blocks"]))
    if "full" in item:
        with suppress(Damaged):
            return f"{item['name']} result", blob(item["full"]).decode(errors="replace")
    return f"{item['name']} result", item["text"]


def block_text(block: Mapping[str, str]) -> str:
    if "arguments" in block:
        return call_text(block["name"], block["arguments"])
    return block.get("text") or block.get("readable", "")
