"""These helpers turn text into styled Textual content, so that it is never parsed as markup."""

from textual.content import Content

from orchestrator.model.text import visible

MUTED = "$foreground 60%"


def plain(text: str, style: str = "") -> Content:
    return Content.styled(visible(text).expandtabs(4), style)


def muted(text: str) -> Content:
    return plain(text, MUTED)
