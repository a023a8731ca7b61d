"""Exports a conversation as one self-contained HTML file, with no scripts or network requests."""

import base64
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files

from orchestrator.model.errors import BadInput
from orchestrator.model.items import (
    Message,
    ReadBlob,
)
from orchestrator.transcripts.context_chart import fill_chart
from orchestrator.transcripts.contract import Line, Marker, SessionHistory
from orchestrator.transcripts.display import facts
from orchestrator.transcripts.sections import Sections, details, label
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
    title = label(conversation.title or conversation.session, 300)
    rows = "".join(
        f"<div><dt>{name}</dt><dd>{escape(value)}</dd></div>" for name, value in facts(conversation)
    )
    body = "\n".join(_sections(conversation.lines, conversation.blob))
    return f"""<!doctype html>
<html lang="en" class="conversation">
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
    folder = files("orchestrator.transcripts")
    sheet = "".join((folder / name).read_text(encoding="utf-8") for name in ("conversation.css", "page.css"))
    return f":root {{ color-scheme: {scheme};{variables} }}\n{sheet}"


def _contents_labels(lines: Sequence[Line]) -> dict[int, str]:
    found = {}
    for position, line in enumerate(lines):
        match line.content:
            case Message(origin="user" | "imported" | "parent", text=words):
                found[position] = label(words, 160) or "An image"
            case Marker(kind="compaction" | "merge" | "transfer", text=words):
                found[position] = f"<em>{label(words, 160)}</em>"
    return found if len(found) >= _MIN_CONTENTS else {}


def _contents(lines: Sequence[Line]) -> str:
    links = "".join(f'<a href="#line-{at}">{words}</a>' for at, words in _contents_labels(lines).items())
    return links and details("", "Contents", "", f"<nav>{links}</nav>")


def _sections(lines: Sequence[Line], blob: ReadBlob) -> Iterator[str]:
    landmarks = _contents_labels(lines)
    for position, section in Sections(lambda _, image: image.data_url(blob)).of(lines):
        if position in landmarks:
            yield f'<div id="line-{position}"></div>'
        yield section
