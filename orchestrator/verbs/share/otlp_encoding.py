"""These functions encode spans as OTLP with OpenTelemetry's own encoder, which is slow to import."""

import base64
import json
from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode

from orchestrator.model.text import without_surrogates
from orchestrator.queries.traces import Span


def _for_sdk(span: Span, resource: Resource) -> ReadableSpan:
    trace = int(span.context.trace, 16)
    attributes = span.attributes | ({"error.type": span.error} if span.error else {})
    return ReadableSpan(
        without_surrogates(span.name),
        SpanContext(trace, int(span.context.span, 16), is_remote=False),
        SpanContext(trace, int(span.parent, 16), is_remote=False) if span.parent else None,
        resource,
        {key: without_surrogates(it) if isinstance(it, str) else it for key, it in attributes.items()},
        kind=SpanKind.CLIENT if span.outgoing else SpanKind.INTERNAL,
        status=Status(StatusCode.ERROR, span.error) if span.error else Status(),
        start_time=int(span.start * 1e9),
        end_time=int(span.end * 1e9),
        instrumentation_scope=InstrumentationScope("segue"),
    )


def encode(spans: Sequence[Span], resource: Mapping[str, str], *, as_json: bool) -> bytes:
    shared = Resource({key: without_surrogates(value) for key, value in resource.items()})
    request = encode_spans([_for_sdk(span, shared) for span in spans])
    if not as_json:
        return bytes(request.SerializeToString())
    document: dict[str, Any] = {"resourceSpans": []} | MessageToDict(request, use_integers_for_enums=True)
    for group in document["resourceSpans"]:
        for span in group["scopeSpans"][0]["spans"]:
            # OTLP's JSON has ids in hex, where protobuf's own has base64.
            for key in ("traceId", "spanId", "parentSpanId"):
                span[key] = base64.b64decode(span.get(key, "")).hex()
    return json.dumps(document).encode()
