"""Exports a conversation as Markdown, for files, gists and the clipboard."""

import re
from collections.abc import Iterator, Sequence
from typing import assert_never

from markdown_it import MarkdownIt

from orchestrator.model.items import Call, Image, Item, Message, Reply, Text, Thinking, ToolResult
from orchestrator.model.text import visible
from orchestrator.transcripts.contract import Marker, SessionHistory
from orchestrator.transcripts.display import MAX_MARKDOWN, SPEAKERS, arguments, facts
from orchestrator.transcripts.values import headline

_PARSER = MarkdownIt("commonmark")


def to_markdown(conversation: SessionHistory) -> str:
    parts = [
        f"# {_inline(conversation.title or conversation.session)}",
        "\n".join(f"- **{name}:** {_inline(value)}" for name, value in facts(conversation)),
    ]
    replying = False
    for line in conversation.lines:
        if isinstance(line.content, Reply) and not replying:
            parts.append("## Assistant")
        replying = isinstance(line.content, Reply | ToolResult)
        parts += _parts(line.content)
    return "\n\n".join([*filter(None, parts), "---", "Exported from Segue."]) + "\n"


def _parts(content: Item | Marker) -> Iterator[str]:
    match content:
        case Message():
            yield f"## {SPEAKERS[content.origin]}"
            yield _prose(content.text)
            yield from _images(content.images)
        case Reply():
            for block in content.blocks:
                yield from _block(block)
        case ToolResult():
            lead = {"done": "Result of", "failed": "Error from", "denied": "Denied:"}[content.verdict]
            yield f"**{lead} {_inline(content.name)}**"
            yield _fenced(content.text)
            yield from _images(content.images)
        case Marker():
            yield "---"
            yield f"**{_inline(content.kind.capitalize())}**"
            yield _prose(content.text)
        case _:
            assert_never(content)


def _block(block: Text | Call | Thinking) -> Iterator[str]:
    match block:
        case Text():
            yield _prose(block.text)
        case Call():
            yield f"**Call of {_inline(block.name)}**"
            yield _fenced("\n".join(f"{name}: {value}" for name, value in arguments(block)))
        case Thinking():
            if block.readable:
                yield "**Thinking**"
                yield _fenced(block.readable)
        case _:
            assert_never(block)


def _images(images: Sequence[Image]) -> Iterator[str]:
    return (f"*Image not included: {_inline(image.media_type)}, {image.size:,} bytes*" for image in images)


def _prose(words: str) -> str:
    """Fences text that has HTML or an image, or would swallow what follows it. Other text is unchanged."""
    words = visible(words).strip("\n")
    if len(words) <= MAX_MARKDOWN:
        seen: dict[str, object] = {}
        blocks = _PARSER.parse(words + "\n\n---", seen)
        kinds = {token.type for block in blocks for token in [block, *(block.children or [])]}
        nested = any(block.level >= _PARSER.options["maxNesting"] - 1 for block in blocks)
        if blocks[-1].type == "hr" and not (kinds & {"html_block", "html_inline", "image"} or seen or nested):
            return words
    return _fenced(words)


def _fenced(words: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", words))])
    return "\n".join([fence, visible(words).rstrip("\n"), fence])


def _inline(words: str) -> str:
    return re.sub(r"[\\`*\[\]<>&#~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", headline(words, 1000))
