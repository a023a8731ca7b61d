"""This widget is the workspace's sidebar, which shows context usage, cost and the tree of sub-agents."""

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import OptionList, Static
from textual.widgets.option_list import Option

from orchestrator.display.content import MUTED, muted, plain
from orchestrator.model.listing import Info
from orchestrator.model.text import count, usd
from orchestrator.tui.text import GAUGE_STYLES, bar, branch, dot, justified, line, short_path
from orchestrator.verbs.workspace.overview import Overview

_MOST_AGENTS = 100


class Sidebar(Vertical):
    def __init__(self, home: str | None) -> None:
        super().__init__()
        self._home = home
        self._shown: tuple[Overview, Info] | None = None
        self._rows: list[tuple[str, Content]] = []

    def compose(self) -> ComposeResult:
        yield Static(id="figures")
        yield OptionList(id="agents", compact=True)

    def on_resize(self) -> None:
        if self._shown:
            self.show(*self._shown)

    def show(self, overview: Overview, info: Info) -> None:
        self._shown, width = (overview, info), self.size.width or 20
        below = overview.below(info.session)
        style = GAUGE_STYLES.get(info.gauge, "")
        share = info.tokens / info.window if info.window else 0
        percent = "compacting…" if info.compacting else f"{share:.0%}" if info.window else "?"
        lines = [
            justified(plain("Context", "bold"), plain(percent, style), width),
            bar(share, width, style),
            muted(f"{count(info.tokens)}{f' of {count(info.window)}' if info.window else ''} tokens"),
            Content(),
            justified(plain("Cost", "bold"), plain(usd(info.cost)), width),
        ]
        if below:
            lines.append(justified(muted("with agents"), muted(usd(overview.tree_cost(info))), width))
        lines += [
            Content(),
            line(info.model or "no model", width),
            muted(short_path(info.cwd, self._home, width)),
            muted(info.session),
            Content(),
            plain("Agents", "bold"),
        ]
        self.query_one("#figures", Static).update(Content("\n").join(lines))
        family = overview.family if overview.session == info.session else ((0, info),)
        members = [*family[:1], *family[1:][-_MOST_AGENTS:]]
        rows = [
            (each.session, self._row(overview, depth, each, each == info, width)) for depth, each in members
        ]
        if not _same(rows, self._rows):
            self._rows, agents = rows, self.query_one(OptionList)
            at = agents.highlighted
            agents.set_options(Option(content, id=session) for session, content in rows)
            agents.highlighted = min(at or 0, len(rows) - 1)

    def _row(self, overview: Overview, depth: int, info: Info, shown: bool, width: int) -> Content:
        name = line(info.called or "imported", 40, "bold" * shown)
        size = f"{info.tokens / info.window:.0%}" if info.window else count(info.tokens)
        size = "…" if info.compacting else size
        left = Content.assemble(muted(branch(depth)), dot(overview.status(info)), " ", name)
        return justified(left, plain(size, GAUGE_STYLES.get(info.gauge, MUTED)), width)


def _same(new: list[tuple[str, Content]], old: list[tuple[str, Content]]) -> bool:
    """Compares colours too, which `Content.__eq__` ignores."""
    return new == old and all(a.is_same(b) for (_, a), (_, b) in zip(new, old, strict=True))
