"""Shrinks a conversation without a model, by removing repeated content and shortening long tool output."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import groupby

from orchestrator.context.calls import COLOURS, action
from orchestrator.context.clip import clip
from orchestrator.context.exchanges import is_pin, is_skill, latest_reply, with_calls
from orchestrator.context.sizes import total
from orchestrator.context.tokens import Tokenizer
from orchestrator.context.view import Replacement, Rewrite, rewritten
from orchestrator.model.items import Call, Entry, Item, Message, Ref, Reply, Text, ToolResult, handle

VERBOSE = 3000
"""The most characters of output that are kept."""
VERBOSE_FILE = 24_000
"""A higher limit for the latest read of a file, so that the next agent need not read it again."""

_WORTH_A_MARKER = 80


def clean(entries: Sequence[Entry], tokenizer: Tokenizer) -> Rewrite | None:
    """Keeps the latest copy of anything repeated. Pins and unread results are left alone."""
    latest: dict[Hashable, Ref] = {}
    counts: Counter[str] = Counter()
    drop: list[Ref] = []
    changes: list[Replacement] = []
    unread = latest_reply(entries)
    for at, (entry, call) in reversed(list(enumerate(with_calls(entries)))):
        item = entry.item
        if is_pin(item):
            continue
        if isinstance(item, Message) and at + 1 < len(entries) and entries[at + 1].item == item:
            drop.append(entry.ref)
            counts["repeated messages"] += 1
            continue
        read = call if call is not None and action(call).only_reads else None
        later = [latest.setdefault(key, entry.ref) for key in _duplicate_keys(item, read)]
        if at >= unread and not isinstance(item, Message):
            continue
        twin = next((ref for ref in later if ref != entry.ref), None)
        if twin is not None and (len(item.text) > _WORTH_A_MARKER or item.images):
            kind = "file reads" if read else "output" if isinstance(item, ToolResult) else "messages"
            marker = f"[Repeated later, at {handle(twin)}. This one: recall {handle(entry.ref)}]"
            changes.append(Replacement(ref=entry.ref, item=_with_marker(item, marker)))
            counts[f"repeated {kind}"] += 1
        elif is_skill(item):
            continue
        elif (
            isinstance(item, ToolResult)
            and (text := _shortened(item.text, entry.ref, bool(read))) != item.text
        ):
            changes.append(Replacement(ref=entry.ref, item=item.model_copy(update={"text": text})))
            counts["verbose output"] += 1
    if not counts:
        return None
    reason = ", ".join(f"{kind}: {count}" for kind, count in sorted(counts.items()))
    rewrite = Rewrite(kind="clean", reason=reason, drop=tuple(drop[::-1]), replace=tuple(changes[::-1]))
    after = total(rewritten(entries, rewrite, ""), tokenizer)
    return rewrite.model_copy(update={"tokens_before": total(entries, tokenizer), "tokens_after": after})


def _duplicate_keys(item: Item, read: Call | None) -> list[Hashable]:
    match item:
        case Message():
            return [(item.origin, item.text, item.images)]
        case Reply():
            return [("reply", item.text)]
        case ToolResult():
            same_text: list[Hashable] = [("result", item.text, item.images)]
            # A later read replaces an earlier one only if it really returned the file.
            whole = read is not None and not item.error and len(item.text) > 3 * _WORTH_A_MARKER
            return [*same_text, ("read", read.name, read.arguments)] if read and whole else same_text


def _with_marker(item: Item, marker: str) -> Item:
    if isinstance(item, Reply):
        return Reply(blocks=(Text(text=marker), *item.calls))
    return item.model_copy(update={"text": marker, "images": ()})


def _shortened(text: str, ref: Ref, is_file: bool) -> str:
    if is_file:
        return clip(text, VERBOSE_FILE, handle(ref))
    lines: list[str] = []
    for line, run in groupby(re.sub(COLOURS, "", text).split("\n")):
        count = len(list(run))
        lines += [line, f"[{count - 1} more of the same line]"] if count > 3 and line else [line] * count
    quiet = "\n".join(lines)
    if len(quiet) > VERBOSE:
        return clip(quiet, VERBOSE, handle(ref))
    quiet += f"\n[Cleaned: recall {handle(ref)}]"
    return quiet if len(quiet) < 0.9 * len(text) and len(quiet) <= VERBOSE else text
