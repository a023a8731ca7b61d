"""These helpers style the workspace's lines, labels and gauges."""

from collections.abc import Iterable

from textual.content import Content
from textual.css.styles import RulesMap
from textual.strip import Strip
from textual.style import Style
from textual.visual import RenderOptions, Visual

from orchestrator.display.content import MUTED, muted, plain
from orchestrator.display.items import Passage, Role
from orchestrator.model.listing import Info
from orchestrator.model.text import fill, one_line

ORANGE = "#ff8700"
GAUGE_STYLES = {"warning": ORANGE, "critical": "$text-error", "compacting": "$text-primary"}
ROLE_STYLES: dict[Role, str] = {
    "heading": "bold $text-accent",
    "failure": "bold $text-error",
    "notice": "$text-warning",
    "text": "",
    "label": "$text-primary",
    "quiet": MUTED,
    "added": "$text-success",
    "removed": "$text-error",
}
_SHOWN = 100_000
_STATUS = {
    "running": ("●", "busy", "$text-success"),
    "waiting": ("◆", "waiting", "$text-warning"),
    "failed": ("✗", "failed", "$text-error"),
    "idle": ("○", "idle", MUTED),
}


def line(text: str, width: int = 200, style: str = "") -> Content:
    return plain(one_line(text, width), style).truncate(width, ellipsis=True)


def clipped(text: str) -> str:
    if len(text) <= _SHOWN:
        return text
    return f"{text[:_SHOWN]}\n… {len(text) - _SHOWN:,} more characters. `segue show --full` prints them."


def passages(lines: Iterable[Passage]) -> Content:
    """Returns the lines in the colours of their roles, clipped like any other long text."""
    whole = Content("\n").join(plain(text, ROLE_STYLES[role]) for text, role in lines)
    return whole if len(whole) <= _SHOWN else whole[:_SHOWN] + muted(clipped(whole.plain)[_SHOWN:])


def dot(status: str) -> Content:
    sign, _, style = _STATUS[status]
    return plain(sign, style)


def status_label(status: str) -> Content:
    sign, word, style = _STATUS[status]
    return plain(f"{sign} {word}", style)


def gauge_label(info: Info) -> Content:
    return plain(fill(info.tokens, info.window, info.compacting), GAUGE_STYLES.get(info.gauge, ""))


def bar(share: float, width: int, style: str = "") -> Content:
    used = min(width, max(round(share * width), share > 0))
    return plain("━" * used, style or "$text-primary") + plain("━" * (width - used), "$foreground 15%")


def branch(depth: int) -> str:
    return "  " * (depth - 1) + "└ " if depth else ""


def short_path(path: str, home: str | None, width: int) -> str:
    """Shortens a path from the left, because its end says the most."""
    if home and home != "/" and (path + "/").startswith(home + "/"):
        path = "~" + path[len(home) :]
    return path if len(path) <= width else "…" + path[1 - width :]


def justified(left: Content, right: Content, width: int) -> Content:
    return left.truncate(max(1, width - right.cell_length - 1), ellipsis=True, pad=True) + " " + right


class Justified(Visual):
    """Draws `justified` text at whatever width the widget has."""

    def __init__(self, left: Content, right: Content) -> None:
        self._left, self._right = left, right

    def render_strips(
        self, width: int, height: int | None, style: Style, options: RenderOptions
    ) -> list[Strip]:
        return justified(self._left, self._right, width).render_strips(width, 1, style, options)

    def get_optimal_width(self, rules: RulesMap, container_width: int) -> int:
        return container_width

    def get_height(self, rules: RulesMap, width: int) -> int:
        return 1
