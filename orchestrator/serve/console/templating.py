"""This module sets up Jinja, with the filters and the verbs that templates may name."""

import re
import time
from datetime import UTC, datetime
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.requests import Request

from orchestrator.display import experiments, landing
from orchestrator.display.approvals import approval_text
from orchestrator.display.diffs import file_by_file
from orchestrator.display.remedies import with_advice
from orchestrator.model import text
from orchestrator.model.listing import Info
from orchestrator.serve.catalogue import VERBS
from orchestrator.serve.console import assets
from orchestrator.transcripts.display import clock
from orchestrator.transcripts.sections import prose

_UNITS = (("d", 86_400), ("h", 3600), ("min", 60))


def render(template: str, request: Request, /, **context: Any) -> str:
    theme = request.cookies.get("segue-theme")
    shared = {"request": request, "theme": theme if theme in ("light", "dark") else "system"}
    return _environment().get_template(template).render(shared | context)


def link(path: str, /, **query: object) -> str:
    """Leaves out the values that are None or empty. A list repeats its name."""
    given = {name: value for name, value in query.items() if value not in (None, "", [], False)}
    return quote(path, safe="/:", errors="replace") + f"?{urlencode(given, True, errors='replace')}" * bool(
        given
    )


def address_of(request: Request, /, **changes: object) -> str:
    """Returns the page's own address, with changes to its query."""
    query = {name: request.query_params.getlist(name) for name in request.query_params}
    return link(request.scope["path"], **query | changes)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
    unit, size = next(it for it in _UNITS if seconds >= 2 * it[1])
    return f"{seconds / size:.0f} {unit}"


def relative(at: float) -> str:
    gap = time.time() - at
    if not (found := next((it for it in _UNITS if abs(gap) >= it[1]), None)):
        return "just now" if gap > -1 else "in a moment"
    amount = f"{abs(gap) // found[1]:.0f} {found[0]}"
    return f"{amount} ago" if gap > 0 else f"in {amount}"


def moment(at: float) -> Markup:
    """The browser rewrites it in its own time zone."""
    stamp = datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")
    return Markup('<time datetime="{}" data-local>{}</time>').format(stamp, clock(at))


def state_of(info: Info) -> str:
    """Tells apart what `status` does not: a wait for the user from one for a time."""
    if info.status == "waiting":
        return "sleeping" if info.need == "wait" else "waiting"
    if info.status == "idle" and info.outcome == "interrupted":
        return "interrupted"
    return "queued" if info.status == "running" and not info.seq else info.status


def agent_of(info: Info) -> str:
    """Most files call their first agent `root`, which tells the user nothing."""
    return info.file if info.called == "root" and info.file else info.called or "imported"


def with_code(sentence: str) -> Markup:
    """Draws what is in backticks as code, and all else as text."""
    parts = text.visible(sentence).split("`")
    if not len(parts) % 2:
        return escape(text.visible(sentence))
    return Markup().join(Markup("<code>{}</code>").format(it) if n % 2 else it for n, it in enumerate(parts))


def marked(excerpt: str, words: str) -> Markup:
    """Highlights the words, and keeps all else as text."""
    pattern = "|".join(map(re.escape, sorted({words, *words.split()}, key=len, reverse=True)))
    parts = re.split(f"({pattern})", text.visible(excerpt), flags=re.IGNORECASE)
    return Markup().join(Markup("<mark>{}</mark>").format(it) if n % 2 else it for n, it in enumerate(parts))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


@cache
def _environment() -> Environment:
    made = Environment(
        loader=PackageLoader("orchestrator.serve.console"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=lambda value: text.visible(value) if type(value) is str else value,
    )
    made.filters |= {
        **{
            it.__name__: it
            for it in (duration, relative, moment, state_of, agent_of, with_code, marked, counted)
        },
        **{it.__name__: it for it in (text.usd, text.one_line, text.as_typed, experiments.percent)},
        "approval_text": lambda ask: approval_text(
            ask.request.model_copy(update={"agent": agent_of(ask.info)})
        ),
        "tokens": text.count,
        "number": "{:,}".format,
        "prose": lambda words: Markup(prose(words)),
        "patch_lines": lambda patch: list(file_by_file(patch.decode(errors="replace"))),
        "advice": lambda info: with_advice(info.reason, info.remedy, "web"),
    }
    made.globals |= {"link": link, "address_of": address_of, "asset": assets.address, "verbs": VERBS}
    made.globals |= {"experiment_words": experiments, "landing_words": landing}
    return made
