"""Trims old tool calls and messages to the agent's `max_old_tool_call_tokens` and `num_history_items`.

When a limit is crossed, the context is cut back to half of it. The start of the request then stays the same
for many steps, which keeps the provider's prompt cache valid.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from orchestrator.context import gauge
from orchestrator.context.exchanges import cut_points, is_skill, latest_reply
from orchestrator.context.sizes import IMAGE_TOKENS
from orchestrator.context.view import Context, Replacement, Rewrite
from orchestrator.model.items import Call, Entry, Item, Message, Ref, Reply, ToolResult, handle

_PLACEHOLDER = r'\[Trimmed: recall \S+\]|\{"trimmed": "recall \S+"\}'


def trim(context: Context, *, max_old_tool_call_tokens: int, num_history_items: int) -> Rewrite | None:
    if max_old_tool_call_tokens <= 0 and num_history_items <= 0:
        return None
    view = context.view
    old = _without_skills(view[: latest_reply(view)])
    reasons, drop, replace = [], [], []
    if num_history_items > 0 and (drop := _surplus(old, view[latest_reply(view) :], num_history_items)):
        reasons.append(f"num_history_items is {num_history_items}")
    if max_old_tool_call_tokens > 0:
        dropped = set(drop)
        left = [entry for entry in old if entry.ref not in dropped]
        if replace := _cleared(left, 4 * max_old_tool_call_tokens):
            reasons.append(f"max_old_tool_call_tokens is {max_old_tool_call_tokens}")
    if not reasons:
        return None
    rewrite = Rewrite(kind="trim", reason=" and ".join(reasons), drop=tuple(drop), replace=tuple(replace))
    return gauge.with_sizes(context, rewrite)


def trimmed_arguments(ref: Ref) -> str:
    """Providers require a JSON object as a call's arguments."""
    return f'{{"trimmed": "recall {handle(ref)}"}}'


def _without_skills(entries: Sequence[Entry]) -> Sequence[Entry]:
    """An exchange that loaded a skill is neither counted nor trimmed."""
    if not any(is_skill(entry.item) for entry in entries):
        return entries
    exchanges = (entries[start:end] for start, end in pairwise([*cut_points(entries), len(entries)]))
    return [entry for part in exchanges if not any(is_skill(each.item) for each in part) for entry in part]


def _surplus(old: Sequence[Entry], new: Sequence[Entry], limit: int) -> list[Ref]:
    count = sum(not isinstance(entry.item, Message) for entry in (*old, *new))
    if count <= limit:
        return []
    drop: list[Ref] = []
    for entry in old:
        if isinstance(entry.item, Reply) and count - len(drop) <= (limit + 1) // 2:
            break
        if not isinstance(entry.item, Message):
            drop.append(entry.ref)
    return drop


def _cleared(old: Sequence[Entry], limit: int) -> list[Replacement]:
    weights = [_characters(entry.item) for entry in old]
    left = sum(weights)
    if left <= limit:
        return []
    changes = []
    for entry, weight in zip(old, weights, strict=True):
        if isinstance(entry.item, Reply) and left <= limit // 2:
            break
        if weight:
            changes.append(Replacement(ref=entry.ref, item=_emptied(entry)))
            left -= weight
    return changes


def _characters(item: Item) -> int:
    match item:
        case Message():
            return 0
        case Reply():
            return sum(_length(call.arguments) for call in item.calls)
        case ToolResult():
            return _length(item.text) + 4 * IMAGE_TOKENS * len(item.images)


def _length(text: str) -> int:
    return 0 if len(text) < 64 and re.fullmatch(_PLACEHOLDER, text) else len(text)


def _emptied(entry: Entry) -> Item:
    if isinstance(entry.item, Reply):
        update = {"arguments": trimmed_arguments(entry.ref)}
        blocks = (b.model_copy(update=update) if isinstance(b, Call) else b for b in entry.item.blocks)
        return Reply(blocks=tuple(blocks))
    return entry.item.model_copy(update={"text": f"[Trimmed: recall {handle(entry.ref)}]", "images": ()})
