"""Stored text as something to draw. Textual reads markup in a plain string, so none is ever given one."""

from textual.content import Content

from orchestrator.client.archive import Info
from orchestrator.text import fill, one_line, visible

ORANGE = "#ff8700"
GAUGE_STYLES = {"warning": ORANGE, "critical": "$text-error", "compacting": "$text-primary"}
_STATUS = {
    "running": ("●", "busy", "$text-success"),
    "waiting": ("◆", "waiting", "$text-warning"),
    "failed": ("✗", "failed", "$text-error"),
    "idle": ("○", "idle", "$text-muted"),
}


def plain(text: str, style: str = "") -> Content:
    return Content.styled(visible(text).expandtabs(4), style)


def line(text: str, width: int = 200, style: str = "") -> Content:
    return plain(one_line(text, width), style).truncate(width, ellipsis=True)


def muted(text: str) -> Content:
    return plain(text, "$text-muted")


def dot(status: str) -> Content:
    sign, _, style = _STATUS[status]
    return plain(sign, style)


def standing(status: str) -> Content:
    sign, word, style = _STATUS[status]
    return plain(f"{sign} {word}", style)


def gauge(info: Info) -> Content:
    return plain(fill(info.tokens, info.window, info.compacting), GAUGE_STYLES.get(info.gauge, ""))


def bar(share: float, width: int, style: str = "") -> Content:
    used = min(width, max(round(share * width), share > 0))
    return plain("━" * used, style or "$text-primary") + plain("━" * (width - used), "$foreground 15%")


def branch(depth: int) -> str:
    return "  " * (depth - 1) + "└ " if depth else ""


def short_path(path: str, home: str | None, width: int) -> str:
    """The end of a path says the most."""
    if home and home != "/" and (path + "/").startswith(home + "/"):
        path = "~" + path[len(home) :]
    return path if len(path) <= width else "…" + path[1 - width :]
