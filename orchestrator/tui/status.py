"""This module builds the workspace's status lines: current activity, key hints and command completions."""

from textual.content import Content

from orchestrator.client.slash import COMMANDS
from orchestrator.display.content import MUTED, muted, plain
from orchestrator.display.projection import Projection
from orchestrator.model.listing import Info
from orchestrator.tui.text import dot, line
from orchestrator.tui.widgets.composer import completions
from orchestrator.verbs.workspace.overview import Overview

_QUEUED_SHOWN, _TAIL_LINES = 3, 5
_REMEDIES = {
    "key": "Set it, start `segue ui` again and type /resume.",
    "budget": "Raise it with `segue budget {}`.",
    "credit": "/resume tries again.",
    "remote": "/resume tries again.",
    "wait": "A message ends the wait sooner.",
    "directory": "Give it another with `segue wait {} --cwd DIR`.",
}


def keys(*pairs: tuple[str, str], gap: str = "  ") -> Content:
    return Content(gap).join(plain(key, "bold $text-accent") + muted(f" {what}") for key, what in pairs)


_HINTS = (
    ("^K", "Commands"),
    ("^Q", "Quit"),
    ("^N", "New"),
    ("^O", "Open"),
    ("^G", "Tab menu"),
    ("F7/F8", "Tabs"),
    ("F5", "Timeline"),
    ("F4", "Context"),
    ("F6", "Cost"),
    ("F3", "Unread only"),
    ("F12", "Settings"),
)
WELCOME = Content("\n\n").join(
    [
        plain("Segue", "bold"),
        muted("No tab is open. Sessions that ") + "segue run" + muted(" starts appear here too."),
        keys(("Ctrl+N", "starts a session from an agent file"), ("Ctrl+O", "opens an earlier one"), gap="\n"),
    ]
)


def hints(width: int) -> Content:
    """Returns as many key hints as fit, the most useful first."""
    rows = (keys(*_HINTS[:many]) for many in range(len(_HINTS), 0, -1))
    return next((row for row in rows if row.cell_length <= width), Content())


def commands(text: str) -> list[Content]:
    return [plain(f"/{name:<10}", "$text-accent") + muted(COMMANDS[name].about) for name in completions(text)]


def activity(overview: Overview, info: Info, projection: Projection, problem: str) -> list[Content]:
    lines = []
    below = overview.below(info.session)
    stopped = [each for each in (info, *below) if each.parked or each.need in _REMEDIES]
    if problem:
        lines.append(plain(problem, "$text-error"))
    elif stopped:
        first = stopped[0]
        remedy = _REMEDIES.get(first.need or "", "/resume tries again.").format(first.session)
        lines.append(dot(first.status) + plain(f" {first.called}: {first.reason} {remedy}", "$text-warning"))
    elif overview.status(info) == "running":
        awaited = ", ".join(dict.fromkeys(each.called for each in below if each.session in info.awaits))
        doing = f"Waiting for {awaited}…" if awaited else projection.activity or "Starting…"
        if tail := projection.tail[-2000:].rstrip():
            last = tail.split("\n")[-_TAIL_LINES:]
            lines += [line("│ " + text.rstrip().rpartition("\r")[2][-200:], 202, MUTED) for text in last]
        lines.append(Content.assemble(dot("running"), " ", line(doing), muted("  Esc interrupts")))
    if info.sandbox:
        lines.append(plain("sandbox", "bold $text-success") + muted(" Its commands are confined."))
    if info.plan_mode:
        lines.append(plain("plan", "bold $text-accent") + muted(" The agent only reads. /plan ends that."))
    if info.yolo:
        lines.append(
            plain("yolo", "bold $text-warning") + muted(" Tools run without asking. /ask ends that.")
        )
    shown = {each.session for each in overview.tabs}
    if unseen := sum(shown.isdisjoint(request.concerns) for request in overview.requests):
        lines.append(
            dot("waiting") + muted(f" Waiting in sessions with no tab: {unseen}. Ctrl+O lists them.")
        )
    if overview.session == info.session:
        lines += [
            line(f"Queued: {text}", 50, MUTED) + muted("  /withdraw")
            for text in overview.queued[-_QUEUED_SHOWN:]
        ]
    return lines
