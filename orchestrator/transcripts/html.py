"""Exports a conversation as one self-contained HTML file, with no scripts or network requests."""

import base64
import hashlib
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files
from typing import assert_never

from orchestrator.model.errors import BadInput
from orchestrator.model.items import (
    IMAGE_TYPES,
    Call,
    Image,
    Message,
    ReadBlob,
    Reply,
    Text,
    Thinking,
    ToolResult,
)
from orchestrator.transcripts.context_chart import fill_chart
from orchestrator.transcripts.contract import Line, Marker, SessionHistory
from orchestrator.transcripts.display import SPEAKERS, arguments, clock, facts, split_patches
from orchestrator.transcripts.rendering import coloured_patch, rendered, verbatim
from orchestrator.transcripts.values import headline

DEFAULT_THEME = "textual-dark"
_ROLES = ("background", "foreground", "surface", "primary", "accent", "success", "warning", "error")
_MIN_CONTENTS = 6
"""With this many prompts and compactions, the page gets a table of contents."""
_HEX = re.compile(r"#[0-9a-fA-F]{6}")


def theme_colours(name: str | None = None) -> dict[str, str]:
    from textual.color import Color
    from textual.theme import BUILTIN_THEMES

    theme = BUILTIN_THEMES.get((name or DEFAULT_THEME).strip().lower())
    if theme is None:
        raise BadInput(f"There is no theme '{headline(name or '')}'. Use one of {', '.join(BUILTIN_THEMES)}.")
    if theme.ansi:
        # Its colours are the terminal's own, which a page cannot know.
        theme = BUILTIN_THEMES[DEFAULT_THEME if theme.dark else "textual-light"]
    generated = theme.to_color_system().generate()
    return {role: Color.parse(generated[role]).hex6 for role in _ROLES}


def to_html(conversation: SessionHistory, colours: Mapping[str, str]) -> str:
    style = _style(colours)
    allowed = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    title = _label(conversation.title or conversation.session, 300)
    rows = "".join(
        f"<div><dt>{name}</dt><dd>{escape(value)}</dd></div>" for name, value in facts(conversation)
    )
    body = "\n".join(_sections(conversation.lines, conversation.blob))
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; \
style-src 'sha256-{allowed}'; base-uri 'none'; form-action 'none'">
<meta http-equiv="x-dns-prefetch-control" content="off">
<meta name="referrer" content="no-referrer">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="generator" content="Segue">
<title>{title} · Segue</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
<header><p class="brand">Segue</p><h1 dir="auto">{title}</h1><dl>{rows}</dl>
{fill_chart(conversation.fills)}{_contents(conversation.lines)}</header>
<main>
{body}
</main>
<footer>Exported from Segue</footer>
</body>
</html>
"""


def _style(colours: Mapping[str, str]) -> str:
    for role in _ROLES:
        if not _HEX.fullmatch(colours.get(role, "")):
            raise BadInput(f"The theme's {role} colour must be written like #1a2b3c.")
    scheme = "dark" if sum(bytes.fromhex(colours["background"][1:])) < 384 else "light"
    variables = "".join(f" --{role}: {colours[role]};" for role in _ROLES)
    sheet = files("orchestrator.transcripts").joinpath("page.css").read_text(encoding="utf-8")
    return f":root {{ color-scheme: {scheme};{variables} }}\n{sheet}"


def _contents_labels(lines: Sequence[Line]) -> dict[int, str]:
    found = {}
    for position, line in enumerate(lines):
        match line.content:
            case Message(origin="user" | "imported" | "parent", text=words):
                found[position] = _label(words, 160) or "An image"
            case Marker(kind="compaction" | "merge" | "transfer", text=words):
                found[position] = f"<em>{_label(words, 160)}</em>"
    return found if len(found) >= _MIN_CONTENTS else {}


def _contents(lines: Sequence[Line]) -> str:
    links = "".join(f'<a href="#line-{at}">{words}</a>' for at, words in _contents_labels(lines).items())
    return links and _details("", "Contents", "", f"<nav>{links}</nav>")


def _sections(lines: Sequence[Line], blob: ReadBlob) -> Iterator[str]:
    answers = _answers(lines)
    shown, landmarks = set(answers.values()), _contents_labels(lines)
    replying = False
    for position, line in enumerate(lines):
        if position in shown:
            continue
        if position in landmarks:
            yield f'<div id="line-{position}"></div>'
        match content := line.content:
            case Message(origin="notice" | "summary"):
                inside = (rendered if content.origin == "summary" else verbatim)(content.text)
                inside += _images(content.images, blob)
                yield _section(line, "aside", _details("", SPEAKERS[content.origin], content.text, inside))
            case Message():
                inside = _with_patches(content.text, _prose) + _images(content.images, blob)
                kind = "report" if content.origin == "child" else "prompt"
                yield _section(line, kind, _heading(SPEAKERS[content.origin], line) + inside)
            case Reply():
                inside = "" if replying else _heading("Assistant", line)
                for index, block in enumerate(content.blocks):
                    answer = lines[answers[position, index]].content if (position, index) in answers else None
                    inside += _block(block, answer if isinstance(answer, ToolResult) else None, blob)
                yield _section(line, "reply more" if replying else "reply", inside)
            case ToolResult():
                yield _section(
                    line, "aside", _details("", content.name, content.text, _result(content, blob))
                )
            case Marker():
                yield _section(line, "marker", _heading(content.kind, line) + _prose(content.text))
            case _:
                assert_never(content)
        replying = isinstance(content, Reply)


def _answers(lines: Sequence[Line]) -> dict[tuple[int, int], int]:
    """Maps each call's (line, block) to the line of its result. Call ids may repeat between replies."""
    answers: dict[tuple[int, int], int] = {}
    waiting: dict[str, deque[tuple[int, int]]] = {}
    for position, line in enumerate(lines):
        if isinstance(line.content, Reply):
            waiting.update((call.id, deque()) for call in line.content.calls)
            for index, block in enumerate(line.content.blocks):
                if isinstance(block, Call):
                    waiting[block.id].append((position, index))
        elif isinstance(line.content, ToolResult) and waiting.get(line.content.call):
            answers[waiting[line.content.call].popleft()] = position
    return answers


def _block(block: Text | Call | Thinking, result: ToolResult | None, blob: ReadBlob) -> str:
    match block:
        case Text():
            return _prose(block.text)
        case Thinking():
            return block.readable and _details("", "Thinking", block.readable, verbatim(block.readable))
        case Call():
            named = list(arguments(block))
            inside = "".join(f"<h3>{_label(name, 1000)}</h3>{verbatim(value)}" for name, value in named)
            inside += _result(result, blob) if result else "<h3>No result was recorded</h3>"
            state = "unanswered" if result is None else result.verdict
            return _details(state, block.name, named[0][1] if named else "", inside)


def _result(result: ToolResult, blob: ReadBlob) -> str:
    label = ("Denied" if result.denied else "Error" if result.error else "Result") + (
        ", clipped" if result.full else ""
    )
    return (
        f'<h3 class="result">{label}</h3>{_with_patches(result.text, verbatim)}{_images(result.images, blob)}'
    )


def _images(images: Sequence[Image], blob: ReadBlob) -> str:
    return "".join(
        f'<img alt="Image" src="{i.data_url(blob)}">'
        if i.media_type in IMAGE_TYPES
        else f"<p>[Image of type {_label(i.media_type)}]</p>"
        for i in images
    )


def _details(state: str, name: str, preview: str, inside: str) -> str:
    flag = f"<em>{state}</em>" if state in ("failed", "denied", "unanswered") else ""
    summary = f"<summary><b>{_label(name)}</b><span>{_label(preview, 160)}</span>{flag}</summary>"
    return f'<details class="{state}">{summary}<div>{inside}</div></details>'


def _section(line: Line, kind: str, inside: str) -> str:
    return f'<section class="{kind}" data-seq="{line.seq}">{inside}</section>'


def _heading(name: str, line: Line) -> str:
    return f"<h2>{_label(name)} <time>{clock(line.at)}</time></h2>"


def _with_patches(words: str, draw: Callable[[str], str]) -> str:
    return "".join((coloured_patch if is_patch else draw)(part) for part, is_patch in split_patches(words))


def _prose(words: str) -> str:
    return f'<div class="prose" dir="auto">{rendered(words)}</div>'


def _label(words: str, width: int = 80) -> str:
    return escape(headline(words, width))
