"""These are the base classes of verbs. A verb is a user's request, with a method that executes it.

Requests, replies and progress updates are all plain data that survive JSON, so the same verb runs in the
caller or behind a server.
"""

from collections.abc import Callable
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from orchestrator.verbs.permission import Access, Allowed


class Data(BaseModel):
    """A reply, or a part of a request or a reply."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, ser_json_bytes="base64", val_json_bytes="base64"
    )


class Request(Data):
    """A subclass adds its fields and `handle(self, connection)`, whose return type is the reply's."""

    access: ClassVar[Access] = "admin"
    repeatable: ClassVar[bool] = True
    """Whether a remote client may send it again, when it does not know what became of it."""

    def __init_subclass__(cls, access: Access = "admin") -> None:
        # A subclass may do more than its base, so it does not inherit the base's access.
        cls.access = access


class SessionRequest(Request):
    session: Allowed[str]
    """An id, a unique id prefix or a title."""


class Write(Request):
    id: Allowed[str | None] = None
    """An idempotency key. A repeat of the request returns the first one's result, and changes nothing."""

    def key(self) -> str | None:
        """Returns the key under which the store knows the write."""
        return self.id

    def input(self) -> object:
        """Returns what a repeat under the same id must have in common with the first request."""
        passing: dict[str, Any] = dict.fromkeys(
            ("id", "detach", "live", "ticket", "binding", "code", "traceparent"), True
        )
        return self.model_dump(exclude_defaults=True, exclude=passing | {"team": {"code"}})


class SessionWrite(SessionRequest, Write):
    """A write to one session."""


class Update(Data):
    """A progress report to the caller of a verb. An observer ignores the kinds that it does not know."""


class Notice(Update):
    """Something that the user should know, such as why a wait makes no progress."""

    text: str


class Tick(Update):
    """A heartbeat, sent about once a second while a verb waits, so that an observer can end the wait."""


Observer = Callable[[Update], None]
