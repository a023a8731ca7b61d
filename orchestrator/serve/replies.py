"""These models describe the HTTP routes' replies and events, for OpenAPI. No reply passes through them.

Where a reply is made from one of the product's types, its model is derived from that type.
"""

from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import Annotated, Any, Literal, get_type_hints

from pydantic import BaseModel, Field, create_model
from pydantic.json_schema import WithJsonSchema

from orchestrator.context.gauge import Gauge
from orchestrator.display.json_output import CHILD_KEYS, SESSION_KEYS
from orchestrator.model.items import Call, Message, ToolResult
from orchestrator.model.listing import Info
from orchestrator.model.record import SIGNATURE, Record
from orchestrator.session.events import EVENTS, RequestSent
from orchestrator.verbs.admin.purging import Purged
from orchestrator.verbs.context.compaction import Compacted
from orchestrator.verbs.context.usage import ContextUsage


def _fields(kind: type, names: Iterable[str] | None = None) -> dict[str, Any]:
    """Returns the types of a dataclass's or a model's fields. `create_model` makes them all required."""
    hints = get_type_hints(kind)
    every = kind.model_fields if issubclass(kind, BaseModel) else hints
    return {name: hints[name] for name in (every if names is None else names)}


def _tagged(kinds: Iterable[type[BaseModel]]) -> Any:
    return Annotated[reduce(or_, kinds), Field(discriminator="type")]


def _variant(name: str, tag: str, /, **fields: Any) -> type[BaseModel]:
    common: dict[str, Any] = {"seq": int, "at": float, "type": Literal[tag]}
    return create_model(name, **common, **fields)


SessionResponse = create_model(
    "SessionResponse",
    __doc__="A session, with the keys of `segue ls --json`.",
    **_fields(Info, SESSION_KEYS),
    state=str,
    cost_usd=float | None,
)
_Item = _tagged(
    [
        _variant("MessageItem", "message", **_fields(Message)),
        _variant("ReplyItem", "reply", text=str, calls=list[Call]),
        _variant("ResultItem", "result", **_fields(ToolResult)),
        _variant("MarkerItem", "marker", kind=str, text=str),
    ]
)
_COUNTS: dict[str, Any] = dict.fromkeys(
    ("prompts", "replies", "tool_calls", "tool_results", "compactions", "requests"), int
)
Conversation = create_model(
    "Conversation",
    __doc__="A session with its whole conversation, as `segue show --json` has it.",
    __base__=SessionResponse,
    **_COUNTS,
    items=list[_Item],  # type: ignore[valid-type]
)

_SubAgent = create_model("SubAgentContext", **_fields(Info, CHILD_KEYS), state=str)
Context = create_model(
    "Context",
    **_fields(Gauge),
    **_fields(ContextUsage, (it for it in ContextUsage.model_fields if it not in ("gauge", "children"))),
    children=list[_SubAgent],  # type: ignore[valid-type]
)
Compaction = create_model("Compaction", **_fields(Compacted), dry_run=bool)
Purge = create_model("Purge", **_fields(Purged, (it for it in Purged.model_fields if it != "titles")))


class QueuedCompaction(BaseModel):
    session: str
    queued: Literal[True]


class RemovedSchedule(BaseModel):
    name: str
    removed: Literal[True]


def _event(name: str, kind: type[Record]) -> type[BaseModel]:
    more: dict[str, Any] = {SIGNATURE: (str | None, Field(None, description="The token that caused it."))}
    if kind is RequestSent:  # It is sent without the request's bytes.
        more["parts"] = (Annotated[None, WithJsonSchema(None)], None)
    data = create_model(f"{kind.__name__}Data", __base__=kind, __doc__=kind.__doc__, **more)
    return _variant(f"{kind.__name__}Event", name, version=int, data=data)


SessionEvent = _tagged(_event(name, kind) for name, kind in EVENTS.kinds.items())


class EventPage(BaseModel):
    """An event's `data` leaves out the fields that have their default value."""

    session: str
    events: list[SessionEvent]  # type: ignore[valid-type]
