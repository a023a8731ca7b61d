"""These are the updates that `stream` yields. Their literal `type` tells them apart."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Literal

from orchestrator.client.running import Approval, parsed_arguments
from orchestrator.display import events as d
from orchestrator.display.projection import Projection
from orchestrator.model.items import Reply
from orchestrator.model.typed_output import Output
from orchestrator.verbs.run.cursors import Progress
from orchestrator.verbs.run.follow import Result, live_update
from orchestrator.verbs.verb import Notice

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TextUpdate:
    """The next piece of a reply."""

    session: str
    text: str
    type: Literal["text"] = field(default="text", init=False)


@dataclass(frozen=True)
class ThinkingUpdate:
    """The next piece of the model's reasoning, if its provider shows that."""

    session: str
    text: str
    type: Literal["thinking"] = field(default="thinking", init=False)


@dataclass(frozen=True)
class DiscardUpdate:
    """The pieces since the last reply belong to none, as when a request fails. `text` is those pieces."""

    session: str
    text: str
    type: Literal["discard"] = field(default="discard", init=False)


@dataclass(frozen=True)
class ReplyUpdate:
    """A reply is complete, and `text` is the sum of its pieces. A turn has one for each model call."""

    session: str
    text: str
    type: Literal["reply"] = field(default="reply", init=False)


@dataclass(frozen=True)
class ToolCallUpdate:
    session: str
    id: str
    tool: str
    arguments: dict[str, Any]
    type: Literal["tool_call"] = field(default="tool_call", init=False)


@dataclass(frozen=True)
class ToolResultUpdate:
    session: str
    id: str
    """The id of its call."""
    tool: str
    text: str
    error: bool
    type: Literal["tool_result"] = field(default="tool_result", init=False)


@dataclass(frozen=True)
class ApprovalUpdate:
    """The session, or a sub-agent, has stopped for this request."""

    session: str
    approval: Approval
    type: Literal["approval"] = field(default="approval", init=False)


@dataclass(frozen=True)
class ResultUpdate(Generic[Output]):
    """The last update. It has what `run` would return."""

    session: str
    result: Result[Output]
    type: Literal["result"] = field(default="result", init=False)


Update = (
    TextUpdate
    | ThinkingUpdate
    | DiscardUpdate
    | ReplyUpdate
    | ToolCallUpdate
    | ToolResultUpdate
    | ApprovalUpdate
    | ResultUpdate[Output]
)


class Updates:
    """Turns one session's progress into updates."""

    def __init__(self) -> None:
        self._session, self._projection = "", Projection()
        self._pieces: list[str] = []
        self._seq = 0

    def of(self, progress: Progress) -> Iterator[Update]:
        for update in (
            *map(live_update, progress.text),
            *(it for it in progress.events if it.seq > self._seq),
        ):
            if isinstance(update, Notice):
                log.warning("%s", update.text)
            else:
                self._session = update.session
                for event in self._projection.apply(update):
                    yield from self._convert(event)
        self._seq = max([self._seq, *(each.seq for each in progress.events)])

    def discard(self) -> Iterator[Update]:
        """Takes back the text that no reply has completed."""
        if pieces := self._pieces:
            self._pieces = []
            yield DiscardUpdate(self._session, "".join(pieces))

    def _convert(self, event: d.DisplayEvent) -> Iterator[Update]:
        session = self._session
        match event:
            case d.TextAdded():
                self._pieces.append(event.text)
                yield TextUpdate(session, event.text)
            case d.ThinkingAdded():
                yield ThinkingUpdate(session, event.text)
            case d.TextDiscarded():
                yield from self.discard()
            case Reply():
                self._pieces = []
                yield ReplyUpdate(session, event.text)
            case d.CallRequested(open=d.TrackedCall(call=call)):
                yield ToolCallUpdate(session, call.id, call.name, parsed_arguments(call.arguments))
            case d.CallFinished(result=result):
                tool = event.open.call.name if event.open else ""
                yield ToolResultUpdate(session, result.call, tool, result.text, result.error)
