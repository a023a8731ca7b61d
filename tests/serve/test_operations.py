"""What an operator relies on: the drain, the readiness check, the access log and the metrics."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from orchestrator.agent_file.load import load_team
from orchestrator.model.items import Usage
from orchestrator.queries.usage import FinishedCall
from orchestrator.serve import access_log, usage_metrics
from orchestrator.transport.local import Local
from orchestrator.verbs.admin.purging import Purge
from orchestrator.verbs.read.conversation import ReadCosts
from orchestrator.verbs.run.sessions import Start
from orchestrator.verbs.share.bundles import PackBundle
from orchestrator.verbs.share.imports import ImportBundle
from tests import servers
from tests.fake_model import FakeModel, error, use
from tests.harness import Segue, agent_file, eventually
from tests.serve.in_process import serving

NEW = {"agent": "agent", "prompt": "Hello"}


def held_until(released):
    return lambda request: released.wait(60) and "Done."


def test_sigterm_lets_running_requests_finish_and_takes_no_new_work(server, tmp_path):
    released = threading.Event()
    with FakeModel(held_until(released)) as model, ThreadPoolExecutor() as threads:
        server.start(agent_file(tmp_path, model), "--drain-seconds", 600)
        waiting = threads.submit(server, "run", "POST", "/v1/sessions", NEW)
        [row] = eventually(lambda: model.count and server("run", "GET", "/v1/sessions").json())
        endless = f"{server.url}/v1/verbs/follow"
        with (
            server.stream("run", f"/v1/sessions/{row['session']}/events") as events,
            server.http.stream(
                "POST", endless, json={"session": row["session"]}, headers=server.headers("run")
            ),
        ):
            server.process.terminate()
            eventually(lambda: server(None, "GET", "/readyz").status_code == 503)
            assert server(None, "GET", "/healthz").status_code == 200
            late = server("run", "POST", "/v1/sessions", NEW)
            assert late.status_code == 503 and late.json()["retry"]
            released.set()
            assert waiting.result().json()["reply"] == "Done."
            *_, last = httpx2.EventSource(events)
            assert last.event == "problem" and json.loads(last.data)["retry"]
            assert server.process.wait(60) == 0
    assert model.count == 1
    lines = [json.loads(line) for line in server.process.stdout]
    assert [it["status"] for it in lines if it["method"] == "POST" and it["route"] == "/v1/sessions"] == [
        503,
        200,
    ]


def test_a_request_that_outlasts_the_drain_is_resumed_by_its_key(server, tmp_path):
    released, key = threading.Event(), {"Idempotency-Key": "ticket-7"}
    with FakeModel(held_until(released)) as model, ThreadPoolExecutor() as threads:
        server.start(file := agent_file(tmp_path, model), "--drain-seconds", 0.5)
        waiting = threads.submit(server, "run", "POST", "/v1/sessions", NEW, key)
        eventually(lambda: model.count)
        server.process.terminate()
        assert waiting.result().status_code == 503 and waiting.result().headers["retry-after"]
        assert server.process.wait(60) == 0
        server.close()
        server.start(file)
        released.set()
        assert server("run", "POST", "/v1/sessions", NEW, key).json()["reply"] == "Done."
    assert model.count == 1


@pytest.mark.skipif(not servers.INSTALLED, reason="SEGUE_POSTGRES names no PostgreSQL.")
@pytest.mark.parametrize("how", ["killed", "frozen"])
def test_without_its_database_the_server_is_not_ready_and_recovers(tmp_path, how):
    own = Segue(tmp_path, tmp_path)
    with closing(servers.Postgres()) as database, FakeModel(lambda request: "Fine.") as model:
        env = own.env | {"SEGUE_DATABASE_URL": database.new_database()}
        agents = {"agent": load_team(agent_file(tmp_path, model), env=env)}
        with closing(Local(own.home, env, in_process=True)) as local, serving(local, agents) as api:
            assert api(None, "GET", "/readyz").status_code == 200
            database.kill() if how == "killed" else database.send(signal.SIGSTOP)
            # A verb's own reads would wait 30 s for the database.
            refused = [
                api(None, "GET", "/readyz", timeout=20),
                api("run", "POST", "/v1/sessions", NEW, timeout=20),
            ]
            assert [(it.status_code, it.json()["retry"]) for it in refused] == [(503, True)] * 2
            assert str(database.port) not in refused[0].text
            eventually(lambda: figures(api)["segue_ready"] == 0)
            assert api("wrong", "GET", "/metrics").status_code == 401
            database.start() if how == "killed" else database.send(signal.SIGCONT)
            eventually(lambda: api(None, "GET", "/readyz").status_code == 200)
            assert api("run", "POST", "/v1/sessions", NEW).json()["reply"] == "Fine."


def test_the_access_log_has_no_secret_and_no_text_of_a_user(serve):
    api = serve()
    trace = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    session = api("run", "POST", "/v1/sessions", NEW | {"prompt": "heron"}, trace).json()["session"]
    assert api("run", "GET", "/v1/sessions/heron").status_code == 200
    api("run", "GET", "/v1/search?text=heron")
    api("heron", "GET", "/heron%0A%1B?token=secret-run", headers={"traceparent": "heron"})
    api("run", "POST", "/v1/verbs/heron")
    eventually(lambda: len(api.lines) == 5)
    assert not any(word in line for line in api.lines for word in ("heron", "secret", "\n"))
    lines = [json.loads(line) for line in api.lines]
    expected = {"token": "run", "route": "/v1/sessions", "verb": "start", "session": session, "status": 200}
    assert lines[0].items() >= (expected | {"trace_id": "a" * 32, "client": "127.0.0.1"}).items()
    assert (lines[3]["status"], lines[3]["token"]) == (401, None)


def test_an_access_log_that_nobody_reads_drops_lines_and_never_blocks():
    reading, writing = os.pipe()
    with closing(access_log.LineWriter(writing)) as log:
        assert {log.write("x" * 200) for _ in range(20_000)} == {True, False}
        os.close(reading)
    eventually(lambda: log.close() or not log._thread.is_alive())
    os.close(writing)


def figures(api, token="read"):
    families = text_string_to_metric_families(api(token, "GET", "/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {" ".join([it.name, *map(it.labels.get, sorted(it.labels))]): it.value for it in samples}


def test_metrics_cover_sessions_that_the_server_never_saw(serve, local, tmp_path):
    api = serve()
    with FakeModel([error(529), "Fine.", use("shell", cmd="true")]) as model:
        file = agent_file(tmp_path, model, toolsets=[{"type": "shell"}], name="elsewhere.yaml")
        start = Start(team=load_team(file, env=local.env), prompt="Go", cwd=tmp_path)
        done, waiting = local.call(start), local.call(start)
    calls = [call for each in (done, waiting) for call in local.call(ReadCosts(session=each.session)).calls]
    bundle = local.call(PackBundle(session=done.session)).data
    got, model = figures(api), "anthropic/scripted"
    assert got[f"segue_model_cost_usd_total {model}"] == pytest.approx(done.cost_usd + waiting.cost_usd)
    assert got[f"segue_model_tokens_total output {model}"] == sum(call.output for call in calls) > 0
    assert got[f"segue_model_errors_total transient {model}"] == 1
    assert (got[f"segue_model_calls_total {model}"], got["segue_approvals_waiting"]) == (3, 1)
    assert not any(name.startswith(("segue_model", "segue_approvals")) for name in figures(api, "run"))

    local.call(Purge(session=done.session))
    local.call(ImportBundle(data=bundle))
    api("admin", "POST", f"/v1/sessions/{waiting.session}/interrupt")
    eventually(lambda: figures(api)["segue_approvals_waiting"] == 0)
    assert figures(api)[f"segue_model_calls_total {model}"] == 3


def test_the_names_of_models_make_a_bounded_set_of_labels():
    metrics = usage_metrics.UsageMetrics(None)
    for number in range(500):
        metrics._count(FinishedCall(f'{number}"\n\ud800' + "x" * 1000, Usage(input=1), None))
    [calls] = (
        it for it in text_string_to_metric_families(metrics.text().decode()) if it.name == "segue_model_calls"
    )
    counts = {it.labels["model"]: it.value for it in calls.samples}
    assert len(counts) == usage_metrics.MAX_MODELS + 1 and max(map(len, counts)) <= 100
    assert sum(counts.values()) == 500
