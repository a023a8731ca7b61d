"""Converts a history to a form that any model API accepts, for hand-over, and lists what was lost."""

import re
from collections import Counter
from collections.abc import Iterable

from orchestrator.model.items import (
    IMAGE_TYPES,
    MAX_IMAGE_BYTES,
    Call,
    Image,
    Item,
    Message,
    Reply,
    Text,
    Thinking,
    ToolResult,
)
from orchestrator.transcripts.source import MAX_DEPTH, parse_object
from orchestrator.transcripts.values import json_text

_VALID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
UNANSWERED = "[No result was recorded for this call. Its outcome is unknown.]"
_OPENING = Message(origin="notice", text="The conversation began before this point.")

_THINKING = "Thinking blocks left out, because only the model that wrote them can read them"
_IDS = "Tool call ids replaced, in both call and result"
_NAMES = "Tool names respelled"
_ARGUMENTS = "Tool calls whose arguments were not a JSON object, and are quoted as text"
_UNANSWERED = "Tool calls with no result, marked as having an unknown outcome"
_CLIPPED = "Tool results sent in their clipped form; the whole output stays in Segue"
_IMAGES = "Images left out for their size or type"


def portable(items: Iterable[Item]) -> tuple[list[Item], list[str]]:
    """Returns the history, which is empty or starts with a message, and a line for each kind of loss."""
    lost: Counter[str] = Counter()
    history: list[Item] = []
    taken: set[str] = set()
    waiting: dict[str, list[Call]] = {}
    for item in paired(items):
        if isinstance(item, Reply):
            blocks: list[Text | Call] = []
            for block in item.blocks:
                if isinstance(block, Thinking):
                    lost[_THINKING] += 1
                elif isinstance(block, Call):
                    blocks.append(call := _call(block, taken, lost))
                    waiting.setdefault(block.id, []).append(call)
                elif block.text.strip():
                    blocks.append(block)
            if blocks:
                history.append(Reply(blocks=tuple(blocks)))
            continue
        words, images = _body(item, lost)
        if isinstance(item, ToolResult):
            call = waiting[item.call].pop(0)
            lost[_UNANSWERED] += item.text == UNANSWERED
            lost[_CLIPPED] += item.full is not None
            history.append(
                ToolResult(call=call.id, name=call.name, text=words, error=item.error, images=images)
            )
        elif words.strip() or images:
            history.append(Message(origin=item.origin, text=words, images=images))
    if history and isinstance(history[0], Reply):
        history.insert(0, _OPENING)
    return history, [f"{kind}: {number}" for kind, number in lost.items() if number]


def paired(items: Iterable[Item]) -> list[Item]:
    """Puts one result directly after every call. A missing one is made up; a stray one becomes a notice."""
    history: list[Item] = []
    waiting: dict[str, list[Call]] = {}
    later: list[Item] = []

    def close() -> None:
        for calls in waiting.values():
            history.extend(
                ToolResult(call=call.id, name=call.name, text=UNANSWERED, error=True) for call in calls
            )
        history.extend(later)
        waiting.clear()
        later.clear()

    for item in items:
        if isinstance(item, Reply):
            close()
            history.append(item)
            for call in item.calls:
                waiting.setdefault(call.id, []).append(call)
        elif isinstance(item, Message):
            later.append(item)
        elif waiting.get(item.call):
            waiting[item.call].pop()
            history.append(item)
        else:
            words = f"Output of an earlier call of {item.name}:\n{item.text}"
            later.append(Message(origin="notice", text=words, images=item.images))
    close()
    return history


def _call(call: Call, taken: set[str], lost: Counter[str]) -> Call:
    call_id, number = call.id, len(taken)
    while call_id in taken or not _VALID.fullmatch(call_id):
        call_id, number = f"call_segue_{number}", number + 1
    taken.add(call_id)
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", call.name[:64]) or "unknown"
    lost[_IDS] += call_id != call.id
    lost[_NAMES] += name != call.name
    # The record around the arguments needs a few levels of its own.
    arguments = parse_object(call.arguments.strip() or "{}", MAX_DEPTH // 2)
    if arguments is None:
        lost[_ARGUMENTS] += 1
        arguments = {"arguments": call.arguments}
    return Call(id=call_id, name=name, arguments=json_text(arguments))


def _body(item: Message | ToolResult, lost: Counter[str]) -> tuple[str, tuple[Image, ...]]:
    images = tuple(i for i in item.images if i.media_type in IMAGE_TYPES and i.size <= MAX_IMAGE_BYTES)
    missing = len(item.images) - len(images)
    lost[_IMAGES] += missing
    return item.text + "\n[An image was left out here.]" * missing, images
