"""Pairs a session's events into timed calls: to the model, to tools, to the user and to sub-agents."""

from dataclasses import dataclass, field
from typing import Literal

from eventstore.records import StoredEvent
from orchestrator.model.items import Call
from orchestrator.model.text import brief, one_line
from orchestrator.session import events as e

_WIDTH = 120


@dataclass(slots=True)
class TimedCall:
    kind: Literal["model", "summary", "tool", "wait", "child"]
    name: str
    detail: str
    seq: int
    start: float
    end: float | None = None
    """None while it is open."""
    failed: bool = False
    request: int | None = None
    child: str | None = None
    result_seq: int | None = None


@dataclass
class Waterfall:
    calls: list[TimedCall] = field(default_factory=list)
    _open: dict[tuple[str, object], TimedCall] = field(default_factory=dict)
    _asked: dict[str, Call] = field(default_factory=dict)

    def note(self, stored: StoredEvent, event: e.Event) -> None:
        seq, at = stored.seq, stored.at
        match event:
            case e.RequestSent(number=number):
                name, detail = f"Request {number}", event.label or event.model
                call = TimedCall("summary" if event.job else "model", name, detail, seq, at, request=number)
                self._begin(("request", number), call)
            case e.ReplyReceived():
                self._asked |= {call.id: call for call in event.reply.calls}
                if not event.ongoing:
                    self._end(("request", event.request), stored)
            case e.SummaryReceived():
                self._end(("request", event.request), stored, bool(event.problem))
            case e.RequestFailed():
                self._end(("request", event.request), stored, failed=True)
            case e.ApprovalRequested() if not event.again:
                name = "Question" if event.question else "Approval"
                self._begin(
                    ("approval", event.call), TimedCall("wait", name, self._tool(event.call)[0], seq, at)
                )
            case e.ApprovalAnswered():
                self._end(("approval", event.call), stored, not event.approved)
            case e.ToolStarted() | e.ProgramCalled() | e.MapStarted() | e.WaitStarted() if event.call:
                kind: Literal["wait", "tool"] = "wait" if isinstance(event, e.WaitStarted) else "tool"
                self._begin(("tool", event.call), TimedCall(kind, *self._tool(event.call), seq, at))
            case e.ToolFinished(result=result):
                self._begin(("tool", result.call), TimedCall("tool", *self._tool(result.call), seq, at))
                self._end(("tool", result.call), stored, result.error)
                self._end(("approval", result.call), stored, failed=True)
            case e.ChildStarted():
                task = one_line(event.task, _WIDTH)
                self._begin(
                    ("child", event.child), TimedCall("child", event.called, task, seq, at, child=event.child)
                )
            case e.ChildFinished():
                self._end(("child", event.child), stored, event.outcome not in ("done", "interrupted"))

    def _tool(self, id: str) -> tuple[str, str]:
        return (call.name, brief(call.arguments, _WIDTH)) if (call := self._asked.get(id)) else ("tool", "")

    def _begin(self, key: tuple[str, object], call: TimedCall) -> None:
        if self._open.setdefault(key, call) is call:
            self.calls.append(call)

    def _end(self, key: tuple[str, object], stored: StoredEvent, failed: bool = False) -> None:
        if call := self._open.pop(key, None):
            call.end, call.failed, call.result_seq = stored.at, failed, stored.seq
