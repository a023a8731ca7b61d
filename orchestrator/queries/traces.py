"""Converts a session's events into OpenTelemetry spans, by the conventions for generative AI.

Ids come from the log, so a span that is sent twice is the same span.
"""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from eventstore.records import StoredEvent
from orchestrator.model.fingerprint import Fingerprint
from orchestrator.model.items import Call, Usage
from orchestrator.model.team import ModelConfig
from orchestrator.model.trace_context import SpanContext, parse_traceparent
from orchestrator.queries.archive import Archive
from orchestrator.session import events as e
from orchestrator.session.fold import decode

AttributeValue = str | int | float | list[str]
_CLOUDS = {"bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai", "azure": "azure.ai.openai"}
_PROVIDERS = {
    "amazon-bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "xai": "x_ai",
    **_CLOUDS,
}
_HOSTS = {
    "api.anthropic.com": "anthropic",
    "api.openai.com": "openai",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral_ai",
    "api.x.ai": "x_ai",
    "api.cohere.ai": "cohere",
    "api.perplexity.ai": "perplexity",
    "generativelanguage.googleapis.com": "gcp.gemini",
}


def provider_name(model: ModelConfig) -> str:
    """Returns the conventions' name for the service, whatever the agent file calls it, if they have one."""
    if model.cloud and model.cloud.kind in _CLOUDS:
        return _CLOUDS[model.cloud.kind]
    known = (name for host, name in _HOSTS.items() if f"//{host}/" in f"{model.base_url}/")
    return next(known, _PROVIDERS.get(model.provider, model.provider))


@dataclass
class Span:
    name: str
    context: SpanContext
    parent: str
    start: float
    attributes: dict[str, AttributeValue]
    end: float = 0
    error: str = ""
    outgoing: bool = False
    fingerprint: Fingerprint | None = None
    """The session's when the span ended. It decides which collector gets the span, and is not sent."""


@dataclass
class Tracing:
    """Converts one session incrementally. Each turn of a top-level session is one trace."""

    archive: Archive
    session: str
    content: Callable[[str], str] | None = None
    """Redacts text for export. Without it, spans hold no text."""
    parents: dict[str, "Tracing"] = field(default_factory=dict)
    """Share it among sub-agents, so that their parent's events are read once."""
    seq: int = 0
    _setup: e.Setup | None = None
    _fingerprint: Fingerprint | None = None
    _agent: str = ""
    _provider: str = ""
    _turn: Span | None = None
    _compaction: Span | None = None
    _requests: dict[int, Span] = field(default_factory=dict)
    _tools: dict[str, Span] = field(default_factory=dict)
    _calls: dict[str, Call] = field(default_factory=dict)
    _child_parents: dict[str, SpanContext] = field(default_factory=dict)
    """The parent span of each sub-agent's turns."""
    _parent: SpanContext | None = None

    def advance(self, upto: int | None = None) -> list[Span]:
        """Returns the spans that have ended since the last call."""
        ended: list[Span] = []
        for stored in self.archive.reader.events(self.session, self.seq, upto):
            event = decode(stored)
            self._fingerprint = e.fingerprint_in(event) or self._fingerprint
            for span, error in self._apply(stored, event):
                if span:
                    span.end, span.error, span.fingerprint = stored.at, error, self._fingerprint
                    ended.append(span)
            self.seq = stored.seq
        return ended

    def _open(self, stored: StoredEvent, operation: str, subject: str, under: SpanContext | None) -> Span:
        digest = hashlib.sha256(f"{self.session}:{stored.seq}:{operation}".encode()).hexdigest()
        attributes: dict[str, AttributeValue] = {
            "gen_ai.operation.name": operation,
            "gen_ai.conversation.id": self.session,
            "gen_ai.agent.name": self._agent,
            "session.id": (self._setup and self._setup.root) or self.session,
            "segue.seq": stored.seq,
        }
        context = SpanContext(under.trace if under else digest[:32], digest[-16:])
        name = f"{operation} {subject}".strip()
        return Span(name, context, under.span if under else "", stored.at, attributes)

    def _turn_context(self, stored: StoredEvent, sender: SpanContext | None = None) -> SpanContext:
        if self._turn is None:
            self._turn = self._open(stored, "invoke_agent", self._agent, sender or self._parent)
        return self._turn.context

    def _record_text(self, span: Span | None, key: str, text: str, role: str = "") -> None:
        if span and self.content and text:
            text = self.content(text)
            message = {"role": role, "parts": [{"type": "text", "content": text}]}
            span.attributes[key] = json.dumps([message], ensure_ascii=False) if role else text

    def _apply(self, stored: StoredEvent, event: e.Event) -> Iterator[tuple[Span | None, str]]:
        """Yields the spans that this event ends, each with its error type."""
        match event:
            case e.SessionStarted(setup=setup):
                self._setup, self._agent = setup, setup.agent
                self._parent = self._parent_span(setup.parent) if setup.parent else None
            case e.SessionChanged() if event.agent:
                self._agent = event.agent
            case e.PromptFrozen():
                self._provider = provider_name(event.prompt.facts.model)
            case e.MessageAdded() if event.starts_turn:
                self._turn_context(stored, parse_traceparent([event.traceparent or ""]))
                self._record_text(self._turn, "gen_ai.input.messages", event.message.text, "user")
            case e.TurnContinued():
                self._turn_context(stored)
            case e.RequestSent():
                self._request(stored, event)
            case e.ReplyReceived():
                self._calls |= {call.id: call for call in event.reply.calls}
                span = self._requests.get(event.request)
                for each in (span, self._turn):
                    self._record_text(each, "gen_ai.output.messages", event.reply.text, "assistant")
                if span and not event.ongoing:
                    span.attributes["gen_ai.response.finish_reasons"] = [event.stop]
                    yield self._answered(event.request, event.usage, event.cost), ""
            case e.SummaryReceived():
                self._record_text(
                    self._requests.get(event.request), "gen_ai.output.messages", event.text, "assistant"
                )
                yield self._answered(event.request, event.usage, event.cost), event.problem and "unusable"
            case e.RequestFailed():
                yield self._answered(event.request, None, event.cost), event.failure.kind
            case e.ToolStarted():
                span = self._tool(stored, event.call)
                self._child_parents |= dict.fromkeys(event.waits_for, span.context)
            case e.ToolFinished(result=result):
                self._record_text(self._tool(stored, result.call), "gen_ai.tool.call.result", result.text)
                self._calls.pop(result.call, None)
                yield self._tools.pop(result.call), result.verdict if result.error else ""
            case e.ChildStarted() if self._turn:
                self._child_parents.setdefault(event.child, self._turn.context)
            case e.CompactionStarted():
                under = self._turn.context if self._turn else self._parent
                self._compaction = self._open(stored, "compact", "", under)
            case e.ContextRewritten() | e.CompactionFailed() if span := self._compaction:
                self._compaction = None
                if isinstance(event, e.ContextRewritten):
                    span.attributes["segue.tokens_before"] = event.rewrite.tokens_before
                    span.attributes["segue.tokens_after"] = event.rewrite.tokens_after
                yield span, event.kind if isinstance(event, e.CompactionFailed) else ""
            case e.TurnEnded():
                span, self._turn = self._turn, None
                if span and self._provider:
                    span.attributes["gen_ai.provider.name"] = self._provider
                yield span, "" if event.outcome == "done" else event.outcome

    def _parent_span(self, parent: str) -> SpanContext | None:
        if self.archive.reader.head(parent) is None:
            return None
        above = self.parents.setdefault(parent, Tracing(self.archive, parent, None, self.parents))
        above.advance()
        return above._child_parents.get(self.session)

    def _request(self, stored: StoredEvent, event: e.RequestSent) -> None:
        under = self._compaction.context if event.job and self._compaction else self._turn_context(stored)
        span = self._requests[event.number] = self._open(stored, "chat", event.model, under)
        span.outgoing = True
        span.attributes |= {
            "gen_ai.provider.name": self._provider,
            "gen_ai.request.model": event.model,
            "segue.request": event.number,
            "segue.request.sha256": event.sha256,
        }

    def _answered(self, request: int, usage: Usage | None, cost: float | None) -> Span | None:
        if (span := self._requests.pop(request, None)) and usage:
            span.attributes |= {
                "gen_ai.usage.input_tokens": usage.context,
                "gen_ai.usage.output_tokens": usage.output,
                "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
                # Back ends differ on the name.
                "gen_ai.usage.cache_write.input_tokens": usage.cache_write,
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
            }
        if span and cost is not None:
            span.attributes["gen_ai.usage.cost"] = float(cost)
        return span

    def _tool(self, stored: StoredEvent, id: str) -> Span:
        """A call that was denied ends without having started."""
        if id not in self._tools:
            call = self._calls.get(id) or Call(id=id, name="", arguments="")
            span = self._tools[id] = self._open(stored, "execute_tool", call.name, self._turn_context(stored))
            span.attributes |= {"gen_ai.tool.name": call.name, "gen_ai.tool.call.id": id}
            self._record_text(span, "gen_ai.tool.call.arguments", call.arguments)
        return self._tools[id]
