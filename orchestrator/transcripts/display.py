"""What the HTML and Markdown exports both show, in plain text."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from orchestrator.context.items import Call, Origin
from orchestrator.errors import BadInput
from orchestrator.transcripts.contract import Conversation
from orchestrator.transcripts.source import parse
from orchestrator.transcripts.values import headline, text

SPEAKERS: dict[Origin, str] = {
    "user": "User",
    "pin": "Pinned by the user",
    "parent": "Task from the parent agent",
    "imported": "User (imported)",
    "summary": "Summary",
    "child": "Report from a sub-agent",
    "notice": "Notice",
}
LONGEST_MARKDOWN = 100_000
"""Longer texts are shown as they are, because parsing is slow on some of them."""

_COLOURING = re.compile(r"\x1b\[[0-9;]{0,40}[mK]|\r(?=\n)")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def visible(words: str) -> str:
    """Control characters become their pictures, so that printing an export cannot drive a terminal."""
    plain = _COLOURING.sub("", text(words))
    return _CONTROL.sub(lambda found: chr(0x2400 + ord(found[0])) if found[0] < " " else "\ufffd", plain)


def clock(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


def facts(conversation: Conversation) -> list[tuple[str, str]]:
    usage, cost = conversation.usage, conversation.cost_usd
    rows = [
        ("Agent", conversation.agent),
        ("Model", conversation.model or "unknown"),
        ("Directory", conversation.cwd),
        ("Session", conversation.session),
        ("Started", clock(conversation.started)),
        ("Updated", clock(conversation.updated)),
        ("Tokens", f"{usage.context:,} in, {usage.output:,} out"),
        ("Cost", "unknown" if cost is None else f"${cost:,.2f}" if cost >= 1 else f"${cost:.4f}"),
    ]
    return [(name, headline(text(value), 1000)) for name, value in rows]


def arguments(call: Call) -> Iterator[tuple[str, str]]:
    """Each argument by name, with strings unescaped so that a script or a file reads as one."""
    value = None
    with suppress(ValueError, BadInput):
        value = parse(call.arguments, "A call")
    if not isinstance(value, dict):
        yield "arguments", call.arguments
        return
    for name, member in value.items():
        yield name, member if isinstance(member, str) else json.dumps(member, ensure_ascii=False)
