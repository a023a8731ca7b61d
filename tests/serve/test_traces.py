import json
import os
import signal
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.semconv._incubating.attributes.gen_ai_attributes import GenAiProviderNameValues as Names

from eventstore.codec import pack
from orchestrator.config.services import BUILT_IN
from orchestrator.engine.tracer import Tracer
from orchestrator.model.errors import SegueError
from orchestrator.model.team import Cloud, ModelConfig
from orchestrator.model.text import without_surrogates
from orchestrator.model.trace_context import SpanContext, parse_traceparent
from orchestrator.queries.traces import Span, Tracing, provider_name
from orchestrator.verbs.share import otlp
from orchestrator.verbs.share.otlp import CAPTURE, endpoint
from tests.fake_model import FakeModel, use
from tests.harness import KEY, agent_file, eventually


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.tries.append(self.headers["x-team"])
            if self.headers["content-type"] == "application/json":
                server.documents.append(json.loads(body))
            elif server.status == 200:
                server.spans += (
                    ExportTraceServiceRequest.FromString(body).resource_spans[0].scope_spans[0].spans
                )
            self.send_response_only(server.status)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans, server.documents, server.tries, server.status = [], [], [], 200
        server.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "OTEL_EXPORTER_OTLP_HEADERS": "x-team=a%20b",
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def delegate(segue, tmp_path, env=None):
    with FakeModel([use("transfer_task", agent="helper", task="Look"), "A heron.", "Found."]) as model:
        file = agent_file(tmp_path, model, sub_agents=["helper"], agents={"helper": {}})
        return segue.json("run", file, "Find the bird. " * 2000, env=env)["session"]


def exported(segue, session, env=None):
    text = segue("export", session, "--format", "otlp", env=env).stdout
    return text, json.loads(text)["resourceSpans"][0]["scopeSpans"][0]["spans"]


def test_an_old_session_becomes_a_tree_of_spans_with_no_content(segue, tmp_path):
    session = delegate(segue, tmp_path)
    segue("compact", session, "--no-model", "--force", "--budget", 1000)
    text, spans = exported(segue, session)
    names = {span["spanId"]: span["name"] for span in spans}
    assert sorted((names.get(span["parentSpanId"], ""), span["name"]) for span in spans) == [
        ("", "compact"),
        ("", "invoke_agent root"),
        ("execute_tool transfer_task", "invoke_agent helper"),
        ("invoke_agent helper", "chat anthropic/scripted"),
        ("invoke_agent root", "chat anthropic/scripted"),
        ("invoke_agent root", "chat anthropic/scripted"),
        ("invoke_agent root", "execute_tool transfer_task"),
    ]
    assert len({span["traceId"] for span in spans}) == 2
    costs = [
        it["value"]["doubleValue"]
        for span in spans
        for it in span["attributes"]
        if it["key"].endswith("cost")
    ]
    assert sum(costs) == pytest.approx(segue.json("cost", session)["tree_usd"])
    assert "heron" not in text and "bird" not in text and "cache_creation" in text and "cache_write" in text
    text, _ = exported(segue, session, {CAPTURE: "true"})
    assert "heron" in text and KEY not in text


@pytest.mark.long
def test_spans_outlast_a_dead_collector_and_a_killed_engine(own_segue, tmp_path, collector):
    collector.status = 503
    session = delegate(own_segue, tmp_path, collector.env)
    eventually(lambda: "HTTP 503" in (own_segue.json("status")["warning"] or ""))
    os.kill(own_segue.json("status")["pid"], signal.SIGKILL)
    collector.status = 200
    other = delegate(own_segue, tmp_path, collector.env | {"OTEL_EXPORTER_OTLP_HEADERS": "x-team=other"})
    eventually(lambda: len(collector.spans) == 6 and len(list(own_segue.home.glob("traces/*/*"))) == 2)
    assert {it.span_id.hex() for it in collector.spans} == {
        it["spanId"] for it in exported(own_segue, other)[1]
    }
    del collector.spans[:], collector.tries[:]
    later = delegate(own_segue, tmp_path, collector.env)
    wanted = sorted(span["spanId"] for each in (session, later) for span in exported(own_segue, each)[1])
    eventually(lambda: len(collector.spans) >= len(wanted) and not any(own_segue.home.glob("traces/*/*")))
    assert sorted(span.span_id.hex() for span in collector.spans) == wanted and set(collector.tries) == {
        "a b"
    }
    assert own_segue.json("export", session, "-f", "otlp", "--send", env=collector.env) == {"spans": 6}


def test_the_standard_variables_turn_it_on_and_off():
    on = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://collector.test:4318/"}
    assert endpoint(on) == "http://collector.test:4318/v1/traces"
    assert endpoint(on | {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://a.test/x"}) == "http://a.test/x"
    assert not any(
        map(endpoint, [{}, on | {"OTEL_SDK_DISABLED": "True"}, on | {"OTEL_TRACES_EXPORTER": "none"}])
    )


@pytest.mark.long
def test_an_unexpected_exception_holds_spans_back_and_loses_none(own_segue, tmp_path, collector, monkeypatch):
    session, advance = delegate(own_segue, tmp_path, collector.env), Tracing.advance
    own_segue("down")
    collector.spans.clear()

    def failing_midway(self, upto=None):
        if advance(self, upto):
            raise KeyError("a bug")
        return []

    archive = own_segue.connection().archive
    (marks := own_segue.home / "traces" / otlp.destination(collector.env)).mkdir(parents=True, exist_ok=True)
    (marks / session).write_text("0")
    monkeypatch.setattr(Tracing, "advance", failing_midway)
    with closing(Tracer(archive, archive.reader)) as tracer:
        tracer.follow("", pack(collector.env))
        assert "a bug" in eventually(lambda: tracer.problem)
        monkeypatch.undo()
        eventually(lambda: tracer.problem is None)
    assert len(collector.spans) == 4


def test_json_is_sent_as_otlp_spells_it_and_a_redirect_is_no_success(collector):
    attributes = {"text": "half \ud83d", "tokens": 3, "cost": 0.5, "reasons": ["stop"]}
    span = Span("chat", SpanContext("0a" * 16, "0b" * 8), "0c" * 8, 1, attributes, 2, "timeout", True)
    env = collector.env | {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json", "OTEL_SERVICE_NAME": "shop"}
    otlp.send([span], env)
    [group] = collector.documents[0]["resourceSpans"]
    [sent] = group["scopeSpans"][0]["spans"]
    assert group["resource"]["attributes"] == [{"key": "service.name", "value": {"stringValue": "shop"}}]
    assert (sent["traceId"], sent["spanId"], sent["parentSpanId"]) == ("0a" * 16, "0b" * 8, "0c" * 8)
    assert (sent["kind"], sent["endTimeUnixNano"]) == (3, "2000000000")
    assert sent["status"] == {"code": 2, "message": "timeout"}
    assert {each["key"]: each["value"] for each in sent["attributes"]} == {
        "text": {"stringValue": without_surrogates("half \ud83d")},
        "tokens": {"intValue": "3"},
        "cost": {"doubleValue": 0.5},
        "reasons": {"arrayValue": {"values": [{"stringValue": "stop"}]}},
        "error.type": {"stringValue": "timeout"},
    }
    collector.status = 308
    with pytest.raises(SegueError, match="HTTP 308"):
        otlp.send([span], env)


def test_a_collector_gets_only_the_turns_of_the_caller_that_named_it(own_segue, tmp_path, collector):
    with FakeModel([use("shell", cmd="true"), "Untraced.", "Traced."]) as model:
        file = agent_file(tmp_path, model, toolsets=[{"type": "shell"}])
        session = own_segue.json("run", file, "Go", code=3)["session"]
        own_segue("down")
        own_segue("approve", session, env=collector.env)
        own_segue("send", session, "More", env=collector.env)
        eventually(lambda: len(collector.spans) >= 2)
        own_segue("down")
    assert sorted(span.name.split()[0] for span in collector.spans) == ["chat", "invoke_agent"]


TRACE, SENDER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def test_an_incoming_traceparent_is_the_parent_of_its_own_turn(serve, local):
    api = serve(
        [use("transfer_task", agent="helper", task="Look"), "A heron.", "Found.", "A.", "B.", "C.", "D."]
    )
    body, key = {"agent": "agent", "prompt": "Find"}, {"Idempotency-Key": "k"}
    good = {"traceparent": f"00-{TRACE}-{SENDER}-01"}
    session = api("run", "POST", "/v1/sessions", body, good | key).json()["session"]
    retried = api("run", "POST", "/v1/sessions", body, {"traceparent": f"00-{TRACE}-{'1' * 16}-01"} | key)
    assert retried.json()["session"] == session
    for headers in ({"traceparent": "00-zz"}, {}, {"traceparent": f"00-{'2' * 32}-{'3' * 16}-00"}):
        assert api("run", "POST", f"/v1/sessions/{session}/messages", {"text": "More"}, headers).is_success
    child = api("run", "POST", f"/v1/sessions/{session}/children", {"agent": "helper", "task": "Go"}, good)

    archive = local.connection.archive
    [(_, helper), _] = archive.tree(session)
    turns = [it for it in Tracing(archive, session).advance() if it.name == "invoke_agent root"]
    assert [it.parent for it in turns[:4]] == [SENDER, "", "", "3" * 16]
    assert [it.context.trace == TRACE for it in turns[:4]] == [True, False, False, False]
    assert {it.context.trace for it in Tracing(archive, helper.session).advance()} == {TRACE}
    assert Tracing(archive, child.json()["session"]).advance()[-1].parent == SENDER


def test_an_incoming_traceparent_is_the_parent_of_a_batchs_tasks(serve, local):
    tasks = [{"id": it, "prompt": "Go"} for it in "ab"]
    body = {"agent": "agent", "name": "b", "tasks": tasks, "concurrency": 1}
    headers = {"traceparent": f"00-{TRACE}-{SENDER}-01"}
    done = serve(["A.", "B."])("run", "POST", "/v1/batches", body, headers).json()["tasks"]
    turns = [Tracing(local.connection.archive, task["session"]).advance()[-1] for task in done]
    assert [(it.context.trace, it.parent) for it in turns] == [(TRACE, SENDER)] * 2


@pytest.mark.parametrize(
    ("headers", "valid"),
    [
        ([f"01-{TRACE}-{SENDER}-09-later"], True),
        ([f"00-{TRACE}-{SENDER}-01-later"], False),
        ([f"ff-{TRACE}-{SENDER}-01"], False),
        ([f"00-{TRACE.upper()}-{SENDER}-01"], False),
        ([f"00-{'0' * 32}-{SENDER}-01"], False),
        ([f"00-{TRACE}-{'0' * 16}-01"], False),
        ([f"00-{TRACE}-{SENDER}-01"] * 2, False),
    ],
)
def test_which_traceparents_count(headers, valid):
    assert parse_traceparent(headers) == ((TRACE, SENDER) if valid else None)


@pytest.mark.parametrize(
    ("service", "name"),
    [
        *[("amazon-bedrock", Names.AWS_BEDROCK), ("vertex", Names.GCP_VERTEX_AI), ("xai", Names.X_AI)],
        *[("azure", Names.AZURE_AI_OPENAI), ("google", Names.GCP_GEMINI), ("gemini", Names.GCP_GEMINI)],
        *[("mistral", Names.MISTRAL_AI), ("groq", Names.GROQ), ("deepseek", Names.DEEPSEEK)],
    ],
)
def test_a_service_has_the_conventions_name_whatever_the_agent_file_calls_it(service, name):
    known = BUILT_IN[service]
    cloud = known.cloud and Cloud(kind=known.cloud)
    named = ModelConfig(api=known.api, provider=service, model="m")
    renamed = ModelConfig(api=known.api, provider="mine", model="m", base_url=known.base_url, cloud=cloud)
    assert provider_name(named) == provider_name(renamed) == name.value


def test_turns_and_model_calls_name_their_provider(segue, tmp_path):
    _, spans = exported(segue, delegate(segue, tmp_path))
    named = [it["name"] for it in spans if any(a["key"] == "gen_ai.provider.name" for a in it["attributes"])]
    assert sorted(it.split()[0] for it in named) == ["chat"] * 3 + ["invoke_agent"] * 2
