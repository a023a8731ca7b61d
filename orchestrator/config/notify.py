"""Reads the `[notify]` table of the settings."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

from orchestrator.config.problems import quoted, suggest
from orchestrator.model.errors import BadInput
from orchestrator.model.filters import age

Occasion = Literal["waiting", "finished", "failed", "budget"]
OCCASIONS: tuple[Occasion, ...] = get_args(Occasion)


@dataclass(frozen=True)
class NotifySettings:
    urls: tuple[str, ...] = ()
    on: tuple[Occasion, ...] = OCCASIONS
    long_turn: float = 300
    text: bool = False
    console: str | None = None
    """The address to link to, in place of that of the console on this machine."""


def notify_settings(table: Mapping[str, Any]) -> NotifySettings:
    """No error quotes a URL, which holds a secret."""
    known = [it.name for it in fields(NotifySettings)]
    if unknown := [name for name in table if name not in known]:
        raise BadInput(
            f"unknown setting {quoted(unknown[0])}.",
            suggest(unknown[0], known, "Move it above the line [notify]."),
        )
    urls, on, long_turn = (
        table.get("urls", []),
        table.get("on", list(OCCASIONS)),
        table.get("long_turn", "5m"),
    )
    urls = [urls] if isinstance(urls, str) else urls
    if not (isinstance(urls, list) and all(isinstance(it, str) and "://" in it for it in urls)):
        raise BadInput('`urls` is a list of Apprise URLs, such as ["ntfys://ntfy.sh/my-topic"].')
    if not (isinstance(on, list) and all(str(it).strip().lower() in OCCASIONS for it in on)):
        raise BadInput(f"`on` is a list of: {', '.join(OCCASIONS)}.")
    if not isinstance(long_turn, str):
        raise BadInput('`long_turn` is a duration in quotes, such as "5m".')
    if not isinstance(text := table.get("text", False), bool):
        raise BadInput("`text` is true or false, without quotes.")
    console = table.get("console")
    if not (
        console is None or (isinstance(console, str) and re.fullmatch(r"(?i)https?://\S+", console.strip()))
    ):
        raise BadInput('`console` is the address of the console, such as "https://segue.example.com".')
    wanted = tuple(it for it in OCCASIONS if it in [each.strip().lower() for each in on])
    services = tuple(dict.fromkeys(it.strip() for it in urls))
    return NotifySettings(
        services, wanted, age(long_turn) or 0, text, console and console.strip().rstrip("/")
    )
