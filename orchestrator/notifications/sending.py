"""Sends one notification through Apprise."""

import logging
import re
from typing import TYPE_CHECKING

from orchestrator.model.errors import BadInput, SegueError

if TYPE_CHECKING:
    import apprise


def service_of(url: str) -> str:
    """Returns the scheme, which is all of a URL that is surely no secret."""
    return f"{scheme[0]}://" if (scheme := re.match(r"[\w+.-]{1,30}(?=://)", url)) else "a URL"


def service_at(url: str) -> "apprise.Apprise":
    import apprise

    # Its messages quote URLs and replies.
    logging.getLogger("apprise").propagate = False
    services = apprise.Apprise()
    if not services.add(url):
        raise BadInput(f"Apprise cannot use the {service_of(url)} URL in [notify].")
    return services


def send(url: str, title: str, body: str) -> None:
    """It blocks."""
    from apprise import NotifyFormat

    if not service_at(url).notify(body, title, body_format=NotifyFormat.TEXT):
        raise SegueError(f"The {service_of(url)} service in [notify] did not take a notification.")
