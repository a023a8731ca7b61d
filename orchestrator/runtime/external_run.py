"""This module tracks one prompt to an external agent, and buffers its reports until they are recorded."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from orchestrator.model.credentials import redacted
from orchestrator.model.items import Call, Reply, Text
from orchestrator.model.tools import Output
from orchestrator.providers.acp_reports import Json, PermissionRequest, TextChunk, ToolUse, UsageUpdate
from orchestrator.runtime.journal import Journal
from orchestrator.session import outcomes as o
from orchestrator.session.events import ExternalMeasured
from orchestrator.session.state import State

if TYPE_CHECKING:
    from orchestrator.providers.acp import Adapter

_RESULT_CHARACTERS = 50_000


class ExternalRun:
    def __init__(self, adapter: "Adapter", journal: Journal, scrub: Callable[[str], str]) -> None:
        self.adapter, self._journal, self._scrub = adapter, journal, scrub
        self.request: int | None = None
        self.asking: PermissionRequest | None = None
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
        self._gauge: UsageUpdate | None = None

    @property
    def text(self) -> str:
        return "".join(self._words)

    def wanted(self, state: State) -> bool:
        """Whether its prompt is still open or, between prompts, the turn goes on."""
        if self.request is None:
            return bool(self.adapter.session and state.turn and not state.turn.paused)
        return self.request in state.requests.open

    def hear(self, said: TextChunk) -> None:
        assert self.request
        text = "\n\n" + said.text if self._words and said.message != self._message else said.text
        self._words.append(text)
        self._message = said.message
        # Sent whether or not anyone watched at the last commit, since a viewer may have come since.
        self._journal.store.show(self._journal.state.id, self.request, self._typed, text)
        self._typed += len(text)

    def measure(self, gauge: UsageUpdate) -> None:
        self._gauge = gauge
        if gauge.spent is not None:
            self.spent = gauge.spent
        if not self._words:
            self.record_gauge()

    def record_gauge(self, *, final: bool = False) -> None:
        """Records the agent's context usage. That counts its buffered text, so it comes after the text."""
        gauge, self._gauge = self._gauge, None
        reading, spent = self._journal.state.prompting.reading, self.spent if final else None
        if gauge:
            self._journal.decide(ExternalMeasured(used=gauge.used, size=gauge.size, spent=spent))
        elif spent is not None and reading:
            self._journal.decide(ExternalMeasured(used=reading.usage.context, size=0, spent=spent))

    def next_run(self) -> "ExternalRun":
        return ExternalRun(self.adapter, self._journal, self._scrub)

    def update(self, fields: Json) -> ToolUse:
        use = self._uses.setdefault(fields["toolCallId"], ToolUse())
        use.add(fields)
        return use

    def reply(self, *calls: Call) -> o.ExternalReplied:
        """Turns the buffered text into a reply, and clears the buffer."""
        assert self.request
        text, warning = self._scrub(self.text), self._scrub("\n".join(self.warnings))
        self._words, self.warnings = [], []
        return o.ExternalReplied(
            self.request, Reply(blocks=(Text(text=text), *calls) if text else calls), warning
        )

    def flush(self) -> None:
        if self._words:
            self._journal.decide(self.reply())

    def begin(self, use: ToolUse) -> Call:
        call = use.call
        call = call.model_copy(update={"arguments": self._scrub(call.arguments)})
        if call.id not in self._journal.state.calls:
            self.closed.discard(call.id)
            self._journal.decide(self.reply(call))
            self.record_gauge()
        return call

    def end(self, call: Call, output: Output) -> None:
        text = self._scrub(output.text)
        text = text if self._journal.state.agent.redaction == "off" else redacted(text)
        self._journal.decide(o.ToolRan(call, Output(text, output.error), limit=_RESULT_CHARACTERS))
        self.forget(call.id)

    def forget(self, call: str) -> None:
        self.closed.add(call)
        self._uses.pop(call, None)
