"""Spans as OTLP, and the collector that the standard OTEL_* variables name."""

import base64
import hashlib
import json
import ssl
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from orchestrator.config.keys import Keys
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.text import without_surrogates
from orchestrator.queries.archive import Archive
from orchestrator.queries.traces import Span, Tracing, Value
from orchestrator.system.extras import require
from orchestrator.transcripts.redact import Redaction
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.verb import SessionRequest

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_SPANS_A_POST = 256
_LONGEST_TEXT = 16_000


def _pairs(text: str) -> dict[str, str]:
    split = (each.partition("=") for each in text.split(","))
    return {key.strip(): unquote(value.strip()) for key, equals, value in split if equals}


def _setting(env: Mapping[str, str], name: str) -> str:
    return (env.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or env.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()


def endpoint(env: Mapping[str, str]) -> str:
    """Empty if traces are not wanted."""
    off = env.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if off or "otlp" not in (env.get("OTEL_TRACES_EXPORTER") or "otlp").lower():
        return ""
    base = env.get("OTEL_EXPORTER_OTLP_ENDPOINT", "").strip().rstrip("/")
    return env.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip() or (base and f"{base}/v1/traces")


def destination(env: Mapping[str, str]) -> str:
    """A digest of where spans go, and of what they hold."""
    return hashlib.sha256(
        json.dumps([endpoint(env), _setting(env, "HEADERS"), env.get(CAPTURE)]).encode()
    ).hexdigest()[:16]


def content_for(archive: Archive, session: str, env: Mapping[str, str]) -> Callable[[str], str] | None:
    if env.get(CAPTURE, "").strip().lower() not in ("true", "span_only", "span_and_event"):
        return None
    setup = archive.state(session).setup
    redaction = Redaction(Keys(setup.team, env, folders=[setup.cwd]).values)
    return lambda text: redaction.text(text)[:_LONGEST_TEXT]


def spans_of_tree(archive: Archive, session: str, env: Mapping[str, str]) -> list[Span]:
    family = [session, *(info.session for _, info in archive.tree(session) if info.seq)]
    parents: dict[str, Tracing] = {}
    tracings = (Tracing(archive, each, content_for(archive, each, env), parents) for each in family)
    return [span for tracing in tracings for span in tracing.advance()]


def _value(value: Value) -> dict[str, Any]:
    match value:
        case list():
            return {"arrayValue": {"values": [*map(_value, value)]}}
        case str():
            return {"stringValue": without_surrogates(value)}
    return {"intValue": str(value)} if isinstance(value, int) else {"doubleValue": value}


def _attributes(values: Mapping[str, Value]) -> list[dict[str, Any]]:
    return [{"key": key, "value": _value(value)} for key, value in values.items()]


def document(spans: Sequence[Span], env: Mapping[str, str], id: Callable[[str], str] = str) -> dict[str, Any]:
    resource = {"service.name": "segue"} | _pairs(env.get("OTEL_RESOURCE_ATTRIBUTES", ""))
    resource["service.name"] = env.get("OTEL_SERVICE_NAME") or resource["service.name"]
    written = [
        {
            "traceId": id(span.context.trace),
            "spanId": id(span.context.span),
            "parentSpanId": id(span.parent),
            "name": without_surrogates(span.name),
            "kind": 3 if span.outgoing else 1,
            "startTimeUnixNano": str(int(span.start * 1e9)),
            "endTimeUnixNano": str(int(span.end * 1e9)),
            "attributes": _attributes(span.attributes | ({"error.type": span.error} if span.error else {})),
            "status": {"code": 2, "message": span.error} if span.error else {},
        }
        for span in spans
    ]
    scope = {"scope": {"name": "segue"}, "spans": written}
    return {"resourceSpans": [{"resource": {"attributes": _attributes(resource)}, "scopeSpans": [scope]}]}


class Rejected(SegueError):
    """Sending the same spans again would not help."""


@dataclass(frozen=True)
class Collector:
    env: Mapping[str, str]

    def _encoded(self, spans: Sequence[Span]) -> tuple[str, bytes]:
        protocol = _setting(self.env, "PROTOCOL") or "http/protobuf"
        if protocol == "http/json":
            return "application/json", json.dumps(document(spans, self.env)).encode()
        if protocol != "http/protobuf":
            remedy = "Set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf, and use the collector's HTTP port."
            raise BadInput(f"Traces cannot be sent by `{protocol}`.", remedy)
        require("otel", "Sending traces", "opentelemetry.proto")
        from google.protobuf.json_format import ParseDict
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

        # OTLP's JSON has ids in hex, where protobuf's own has base64.
        fields = document(spans, self.env, lambda id: base64.b64encode(bytes.fromhex(id)).decode())
        return "application/x-protobuf", ParseDict(fields, ExportTraceServiceRequest()).SerializeToString()

    def send(self, spans: Sequence[Span]) -> None:
        import httpx2

        for start in range(0, len(spans), _SPANS_A_POST):
            kind, body = self._encoded(spans[start : start + _SPANS_A_POST])
            headers, url = _pairs(_setting(self.env, "HEADERS")) | {"content-type": kind}, endpoint(self.env)
            try:
                trusted = _setting(self.env, "CERTIFICATE") or None
                trust = url.lower().startswith("https") and ssl.create_default_context(cafile=trusted)
                status = httpx2.post(url, content=body, headers=headers, verify=trust, timeout=10).status_code
            except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
                # Its text may quote a header, which may be a key.
                raise SegueError(
                    f"The collector of traces cannot be reached: {type(error).__name__}."
                ) from None
            if status == 413 and len(some := spans[start : start + _SPANS_A_POST]) > 1:
                self.send(some[: len(some) // 2])
                self.send(some[len(some) // 2 :])
            elif status >= 300:
                kind_of_error = Rejected if status in (400, 413) else SegueError
                raise kind_of_error(f"The collector of traces answered with HTTP {status}.")


class SendTraces(SessionRequest):
    """Sends every span of a session and its sub-agents, and returns how many there were."""

    def handle(self, connection: Connection) -> int:
        if not endpoint(connection.env):
            where = " for the server" * bool(connection.token)
            raise BadInput("No collector is named.", f"Set OTEL_EXPORTER_OTLP_ENDPOINT{where}.")
        spans = spans_of_tree(connection.archive, connection.archive.resolve(self.session), connection.env)
        Collector(connection.env).send(spans)
        return len(spans)
