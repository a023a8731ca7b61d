"""Provides the labels, header facts and call arguments that the HTML and Markdown exports share."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime

from orchestrator.model.items import Call, Origin, Usage
from orchestrator.model.text import usd
from orchestrator.transcripts.contract import SessionHistory
from orchestrator.transcripts.source import parse_object
from orchestrator.transcripts.values import headline

SPEAKERS: dict[Origin, str] = {
    "user": "User",
    "pin": "Pinned by the user",
    "parent": "Task from the parent agent",
    "imported": "User (imported)",
    "summary": "Summary",
    "child": "Report from a sub-agent",
    "notice": "Notice",
}
MAX_MARKDOWN = 100_000
"""Longer texts are shown unformatted, because some are slow to parse."""
# A patch has no empty line, except around the parts of a binary file. A code block's closing fence ends it.
_PATCH = re.compile(r"(?m)^diff --git .*(?:\n(?!```).+|\n(?=\n(?:literal|delta|diff --git) ))*+")


def split_patches(text: str) -> Iterator[tuple[str, bool]]:
    """Yields the parts of a text, and whether each is a git patch. One that has its own fences is prose."""
    at = 0
    for found in _PATCH.finditer(text):
        if not text.startswith("\n```", found.end()):
            yield from ((text[at : found.start()], False), (found[0], True))
            at = found.end()
    if at < len(text) or not at:
        yield text[at:], False


def clock(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


def facts(conversation: SessionHistory) -> list[tuple[str, str]]:
    usage = conversation.usage
    rows = [
        ("Agent", conversation.agent or "none"),
        ("Model", conversation.model or "unknown"),
        ("Directory", conversation.cwd),
        ("Session", conversation.session),
        ("Started", clock(conversation.started)),
        ("Updated", clock(conversation.updated)),
        ("Tokens", f"{usage.context:,} in, {usage.output:,} out" if usage != Usage() else "none recorded"),
        ("Cost", usd(conversation.cost_usd)),
    ]
    return [(name, headline(value, 1000)) for name, value in rows]


def arguments(call: Call) -> Iterator[tuple[str, str]]:
    """Yields each argument's name and value. Strings are unescaped, so that scripts are readable."""
    if (value := parse_object(call.arguments)) is None:
        yield "arguments", call.arguments
        return
    for name, member in value.items():
        yield name, member if isinstance(member, str) else json.dumps(member, ensure_ascii=False)
