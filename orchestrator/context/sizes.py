"""Estimates and caches the size of entries, views and prompts, before calibration against the provider."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from orchestrator.context.tokens import BYTES, Tokenizer, from_bytes
from orchestrator.model.items import (
    Bulk,
    Call,
    Entry,
    Item,
    Message,
    Prompt,
    Reply,
    Text,
    Thinking,
    ToolResult,
)
from orchestrator.model.text import utf8

IMAGE_TOKENS = 1600
"""About what providers charge for a screenshot, once they have scaled it down."""

_MESSAGE_TOKENS = 4
_CALL_TOKENS = 20
_RESULT_TOKENS = 12
_TOOL_TOKENS = 12
_SAMPLE_TOKENS = 60_000


def _contents(item: Item) -> tuple[str, int]:
    """Returns an item's text, and the tokens that it costs beyond its text."""
    match item:
        case Message():
            return item.framed, _MESSAGE_TOKENS + IMAGE_TOKENS * len(item.images)
        case ToolResult():
            return item.text, _RESULT_TOKENS + IMAGE_TOKENS * len(item.images)
        case Reply():
            texts, beyond = [], _MESSAGE_TOKENS
            for block in item.blocks:
                match block:
                    case Text():
                        texts.append(block.text)
                    case Call():
                        texts += [block.name, block.arguments]
                        beyond += _CALL_TOKENS
                    case Thinking():
                        # The model is charged for the encrypted thought, not for its readable summary.
                        beyond += len(block.block_json) // 5
            return "\n".join(texts), beyond


def size(entry: Entry, tokenizer: Tokenizer) -> int:
    if tokenizer is BYTES:
        return bulk(entry).tokens
    if entry.size is None:
        text, beyond = _contents(entry.item)
        entry.size = tokenizer.count(text) + beyond
    return entry.size


def exact(entries: Iterable[Entry], tokenizer: Tokenizer) -> int:
    return sum(size(entry, tokenizer) for entry in entries)


def total(entries: Iterable[Entry], tokenizer: Tokenizer) -> int:
    """Counts tokens. For speed, a large list is estimated from bytes and corrected by tokenising a sample."""
    listed = list(entries)
    guess = sum(bulk(entry).tokens for entry in listed)
    if guess <= _SAMPLE_TOKENS:
        return exact(listed, tokenizer)
    stride = (guess // _SAMPLE_TOKENS + 1) | 1  # Odd, because replies and results alternate.
    sample = [entry for entry in listed[::stride] if bulk(entry).tokens <= _SAMPLE_TOKENS]
    counted, guessed = exact(sample, tokenizer), sum(bulk(entry).tokens for entry in sample)
    return counted + round((guess - guessed) * (counted + 1000) / (guessed + 1000))


def bulk(entry: Entry) -> Bulk:
    if entry.bulk is None:
        text, beyond = _contents(entry.item)
        data, shown = utf8(text), entry.item.images
        entry.bulk = Bulk(
            tokens=from_bytes(data) + beyond,
            text_bytes=len(data) + 2 * (beyond - IMAGE_TOKENS * len(shown)),
            images=len(shown),
            image_bytes=sum(image.size for image in shown),
        )
    return entry.bulk


def bulk_of(entries: Iterable[Entry]) -> Bulk:
    return sum(map(bulk, entries), Bulk())


def view_bulk(view: Sequence[Entry]) -> Bulk:
    """Like `bulk_of`, for an append-only list. It measures only what was added since the last call."""
    start, so_far = 0, Bulk()
    for at in range(len(view) - 1, -1, -1):
        running = view[at].running
        if running is not None and running[0] is view:
            if at == len(view) - 1:
                return running[1]
            start, so_far = at + 1, running[1]
            view[at].running = None
            break
    so_far += bulk_of(view[start:])
    if view:
        view[-1].running = (view, so_far)
    return so_far


def prompt_sizes(prompt: Prompt | None, tokenizer: Tokenizer) -> dict[str, int]:
    system, tools, files = _prompt_texts(prompt)
    return {
        "system_prompt": _counted(system, tokenizer),
        "tool_definitions": _counted(tools, tokenizer) + _TOOL_TOKENS * len(prompt.tools if prompt else ()),
        "prompt_files": _counted(files, tokenizer),
    }


def prompt_bulk(prompt: Prompt | None) -> Bulk:
    framing = _TOOL_TOKENS * len(prompt.tools if prompt else ())
    return sum(map(_text_bulk, _prompt_texts(prompt)), Bulk(framing, framing))


def _prompt_texts(prompt: Prompt | None) -> tuple[str, str, str]:
    if prompt is None:
        return "", "", ""
    tools = [f"{tool.name}\n{tool.description}\n{tool.parameters_json}" for tool in prompt.tools]
    if prompt.output is not None:
        tools.append(prompt.output.model_dump_json())
    return prompt.system, "\n".join(tools), "\n".join(f"{file.path}\n{file.text}" for file in prompt.files)


@lru_cache(maxsize=64)
def _counted(text: str, tokenizer: Tokenizer) -> int:
    return tokenizer.count(text) if text else 0


@lru_cache(maxsize=64)
def _text_bulk(text: str) -> Bulk:
    data = utf8(text)
    return Bulk(from_bytes(data), len(data))
