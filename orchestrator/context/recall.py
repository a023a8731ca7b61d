"""Implements the `recall` tool, which searches and reads messages that were compacted or trimmed away."""

import json
import re
from collections.abc import Callable, Iterator, Sequence

from orchestrator.context.calls import action
from orchestrator.context.exchanges import is_briefing
from orchestrator.model.items import Entry, Message, Reply, ToolDef, ToolResult, handle
from orchestrator.model.text import without_surrogates

RECALL = ToolDef(
    name="recall",
    description=(
        "Get back anything in this session that was summarised, trimmed or truncated. "
        "Give `query` to search the originals, `handle` to read one, or both to search within one."
    ),
    parameters_json=json.dumps(
        {
            "type": "object",
            "properties": {
                "query": {"type": "string", "description": "Text to find, in any letter case."},
                "handle": {"type": "string", "description": "From a marker or a search, like 3fa9c2:41."},
                "offset": {"type": "integer", "description": "Where to go on, as the last answer said."},
            },
        }
    ),
)

PIECE = 8000
"""The most characters in one answer."""

_AROUND = 100
_HITS_IN_AN_ITEM = 3
_FOOTER = 40


def recall(
    history: Sequence[Entry], arguments_json: str, full_text: Callable[[str], str], limit: int
) -> tuple[str, bool]:
    """Returns the answer, of at most `limit` characters, and whether it is an error."""
    limit = min(limit, PIECE)
    text, error = _answer(history, arguments_json, full_text, limit)
    return without_surrogates(text[:limit]), error


def _answer(
    history: Sequence[Entry], arguments_json: str, full_text: Callable[[str], str], limit: int
) -> tuple[str, bool]:
    try:
        arguments = json.loads(arguments_json)
        query, name = (arguments.get("query") or "").strip(), (arguments.get("handle") or "").strip(" []`")
        offset = int(arguments.get("offset") or 0)
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return "Give a JSON object in which `query` and `handle` are text and `offset` is a number.", True
    if offset < 0:
        return "`offset` cannot be negative.", True
    if not name:
        if not query:
            return "Give `query` to search or `handle` to read.", True
        # The tool's own answers and the briefings only repeat the originals.
        originals = [entry for entry in reversed(history) if not _is_recalled(entry)]
        originals.sort(key=lambda entry: is_briefing(entry.item))
        return _search(originals, query, offset, full_text, limit, _HITS_IN_AN_ITEM), False
    name = name.removeprefix("recall ").lower()
    found = [entry for entry in history if name in (handle(entry.ref).lower(), entry.ref.lower())]
    if not found:
        return f"Nothing has the handle {name[:40]}. Search with `query` to find one.", True
    if query:
        return _search(found, query, offset, full_text, limit, None), False
    return _read(found, offset, full_text, limit)


def _is_recalled(entry: Entry) -> bool:
    return isinstance(entry.item, ToolResult) and entry.item.name == RECALL.name


def _original(entry: Entry, full_text: Callable[[str], str]) -> str:
    match item := entry.item:
        case Reply():
            calls = (f"{call.name}: {action(call).text}" for call in item.calls if call.name != RECALL.name)
            return "\n".join(filter(None, [item.text, *calls]))
        case ToolResult() if item.full is not None:
            return full_text(item.full)
        case _:
            return item.text


def _label(entry: Entry) -> str:
    match item := entry.item:
        case Reply():
            return f"{handle(entry.ref)} agent"
        case Message():
            return f"{handle(entry.ref)} {item.origin} message"
        case ToolResult():
            return f"{handle(entry.ref)} {item.name[:40]} result"


def _read(found: list[Entry], offset: int, full_text: Callable[[str], str], limit: int) -> tuple[str, bool]:
    text = "\n".join(_original(entry, full_text) for entry in found)
    if offset and offset >= len(text):
        return f"`offset` is past the end: there are {len(text)} characters.", True
    unseen = f"; {len(images)} images not shown" if (images := found[0].item.images) else ""
    header = f"[{_label(found[0])}, {len(text)} characters{unseen}]\n"
    if limit < 2 * (len(header) + _FOOTER):
        header = ""
    end = offset + max(1, limit - len(header) - _FOOTER)
    return header + text[offset:end] + (f"\n[More: offset {end}]" if end < len(text) else ""), False


def _search(
    entries: list[Entry],
    query: str,
    skip: int,
    full_text: Callable[[str], str],
    limit: int,
    each: int | None,
) -> str:
    words = query.split()
    # A query is often a few keywords, which need not stand together.
    for terms in [[query], words] if len(words) > 1 else [[query]]:
        lines: list[str] = []
        room, seen = limit - _FOOTER, 0
        for line in _hits(entries, terms, full_text, each, min(_AROUND, limit // 8)):
            seen += 1
            if seen <= skip:
                continue
            if lines and len(line) >= room:
                return "\n".join([*lines, f"[More matches: offset {seen - 1}]"])
            lines.append(line[: max(room, 1)])
            room -= len(line) + 1
        if seen:
            return "\n".join(lines) or f"There are only {seen} matches."
    return "No match. Try a shorter or a different `query`."


def _hits(
    entries: list[Entry], terms: list[str], full_text: Callable[[str], str], each: int | None, around: int
) -> Iterator[str]:
    first, *others = (re.compile(re.escape(term), re.IGNORECASE) for term in sorted(terms, key=len)[::-1])
    for entry in entries:
        text = _original(entry, full_text)
        if not all(other.search(text) for other in others):
            continue
        at = shown = 0
        while found := first.search(text, at):
            if shown == each:
                yield f"[{handle(entry.ref)}] has more matches: search again with this handle."
                break
            earliest = max(0, found.start() - around)
            start = max(earliest, text.rfind("\n", earliest, found.start()) + 1)
            end = text.find("\n", found.end(), found.end() + 2 * around)
            at, shown = end if end >= 0 else found.end() + 2 * around, shown + 1
            yield f"[{_label(entry)}, offset {start}] {text[start:at].strip()}"
