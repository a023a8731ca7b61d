"""One prompt in progress: the agent's process, and what it reported that the log does not hold yet."""

from typing import TYPE_CHECKING

from orchestrator.model.credentials import redacted
from orchestrator.model.items import Call, Reply, Text
from orchestrator.model.tools import Output
from orchestrator.providers.acp_reports import Asked, Json, Measured, Said, ToolUse
from orchestrator.session import outcomes as o
from orchestrator.session.state import State

if TYPE_CHECKING:
    from orchestrator.providers.acp import Adapter
    from orchestrator.runtime.active import ActiveSession

_RESULT_CHARACTERS = 50_000


class Work:
    def __init__(self, adapter: "Adapter") -> None:
        self.adapter = adapter
        self.request: int | None = None
        self.asking: Asked | None = None
        self.closed: set[str] = set()
        """Calls that have their result."""
        self.judged: set[str] = set()
        """Calls that the agent asked about."""
        self.denied = False
        self.spent: float | None = None
        self.warnings: list[str] = []
        self._uses: dict[str, ToolUse] = {}
        self._words: list[str] = []
        self._message: str | None = None
        self._typed = 0
        self._gauge: Measured | None = None

    @property
    def text(self) -> str:
        return "".join(self._words)

    def wanted(self, state: State) -> bool:
        """Whether its prompt is still open or, between prompts, the turn goes on."""
        if self.request is None:
            return bool(self.adapter.session and state.turn and not state.turn.paused)
        return self.request in state.requests.open

    def hear(self, active: "ActiveSession", said: Said) -> None:
        assert self.request
        text = "\n\n" + said.text if self._words and said.message != self._message else said.text
        self._words.append(text)
        self._message = said.message
        if active.journal.watched:
            active.journal.store.show(active.state.id, self.request, self._typed, text)
        self._typed += len(text)

    def measure(self, active: "ActiveSession", gauge: Measured) -> None:
        self._gauge = gauge
        if gauge.spent is not None:
            self.spent = gauge.spent
        if not self._words:
            self.record_gauge(active)

    def record_gauge(self, active: "ActiveSession", *, final: bool = False) -> None:
        """The agent's count covers its own words, so it is recorded after them."""
        gauge, self._gauge = self._gauge, None
        reading, spent = active.state.prompting.reading, self.spent if final else None
        if gauge:
            active.report(o.Measured(gauge.used, gauge.size, spent))
        elif spent is not None and reading:
            active.report(o.Measured(reading.usage.context, 0, spent))

    def update(self, fields: Json) -> ToolUse:
        use = self._uses.setdefault(fields["toolCallId"], ToolUse())
        use.add(fields)
        return use

    def reply(self, active: "ActiveSession", *calls: Call) -> o.Heard:
        """Takes the words so far."""
        assert self.request
        text, warning = active.keys.scrub(self.text), active.keys.scrub("\n".join(self.warnings))
        self._words, self.warnings = [], []
        return o.Heard(self.request, Reply(blocks=(Text(text=text), *calls) if text else calls), warning)

    def flush(self, active: "ActiveSession") -> None:
        if self._words:
            active.report(self.reply(active))

    def begin(self, active: "ActiveSession", use: ToolUse) -> Call:
        call = use.call
        call = call.model_copy(update={"arguments": active.keys.scrub(call.arguments)})
        if call.id not in active.state.calls:
            self.closed.discard(call.id)
            active.report(self.reply(active, call))
            self.record_gauge(active)
        return call

    def end(self, active: "ActiveSession", call: Call, output: Output) -> None:
        text = active.keys.scrub(output.text)
        text = text if active.state.agent.redaction == "off" else redacted(text)
        active.report(o.Ran(call, Output(text, output.error), limit=_RESULT_CHARACTERS))
        self.forget(call.id)

    def forget(self, call: str) -> None:
        self.closed.add(call)
        self._uses.pop(call, None)
