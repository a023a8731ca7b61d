"""This module sends a session's trace spans to the collector that the standard OTEL_* variables name."""

import hashlib
import json
import ssl
from collections.abc import Callable, Mapping, Sequence
from urllib.parse import unquote

from orchestrator.config.keys import Keys
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.queries.archive import Archive
from orchestrator.queries.traces import Span, Tracing
from orchestrator.transcripts.redact import Redaction
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.verb import SessionRequest

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_SPANS_A_POST = 256
_LONGEST_TEXT = 16_000
_CONTENT_TYPES = {"http/protobuf": "application/x-protobuf", "http/json": "application/json"}


def _pairs(text: str) -> dict[str, str]:
    split = (each.partition("=") for each in text.split(","))
    return {key.strip(): unquote(value.strip()) for key, equals, value in split if equals}


def _setting(env: Mapping[str, str], name: str) -> str:
    return (env.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or env.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()


def endpoint(env: Mapping[str, str]) -> str:
    """Returns the collector's URL, or an empty string if tracing is off."""
    off = env.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if off or "otlp" not in (env.get("OTEL_TRACES_EXPORTER") or "otlp").lower():
        return ""
    base = env.get("OTEL_EXPORTER_OTLP_ENDPOINT", "").strip().rstrip("/")
    return env.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip() or (base and f"{base}/v1/traces")


def destination(env: Mapping[str, str]) -> str:
    """Returns a digest of the settings that decide where spans go and what they hold."""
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


def encode(spans: Sequence[Span], env: Mapping[str, str], *, as_json: bool) -> bytes:
    from orchestrator.verbs.share import otlp_encoding

    resource = {"service.name": "segue"} | _pairs(env.get("OTEL_RESOURCE_ATTRIBUTES", ""))
    resource["service.name"] = env.get("OTEL_SERVICE_NAME") or resource["service.name"]
    return otlp_encoding.encode(spans, resource, as_json=as_json)


class SpansRejected(SegueError):
    """Sending the same spans again would not help."""


def send(spans: Sequence[Span], env: Mapping[str, str]) -> None:
    """Posts spans to the collector that `env` names.

    `OTLPSpanExporter` does not fit. It adds the process's own OTEL_* headers to each session's, takes a
    redirect for success, and does not say whether a failure is worth a retry.
    """
    import httpx2

    protocol, url = _setting(env, "PROTOCOL") or "http/protobuf", endpoint(env)
    if protocol not in _CONTENT_TYPES:
        remedy = "Set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf, and use the collector's HTTP port."
        raise BadInput(f"Traces cannot be sent by `{protocol}`.", remedy)
    headers = _pairs(_setting(env, "HEADERS")) | {"content-type": _CONTENT_TYPES[protocol]}
    for some in (spans[start : start + _SPANS_A_POST] for start in range(0, len(spans), _SPANS_A_POST)):
        body = encode(some, env, as_json=protocol == "http/json")
        try:
            trusted = _setting(env, "CERTIFICATE") or None
            trust = url.lower().startswith("https") and ssl.create_default_context(cafile=trusted)
            status = httpx2.post(url, content=body, headers=headers, verify=trust, timeout=10).status_code
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
            # The error's text may quote a header, which may be a key.
            raise SegueError(f"The trace collector cannot be reached: {type(error).__name__}.") from None
        if status == 413 and len(some) > 1:
            send(some[: len(some) // 2], env)
            send(some[len(some) // 2 :], env)
        elif status >= 300:
            kind = SpansRejected if status in (400, 413) else SegueError
            raise kind(f"The trace collector answered with HTTP {status}.")


class SendTraces(SessionRequest):
    """Sends every span of a session and its sub-agents, and returns how many there were."""

    def handle(self, connection: Connection) -> int:
        if not endpoint(connection.env):
            where = " for the server" * bool(connection.token)
            raise BadInput("No trace collector is configured.", f"Set OTEL_EXPORTER_OTLP_ENDPOINT{where}.")
        spans = spans_of_tree(connection.archive, connection.archive.resolve(self.session), connection.env)
        send(spans, connection.env)
        return len(spans)
