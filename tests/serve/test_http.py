import hashlib
import json
import ssl
import subprocess
from itertools import islice

import httpx2
import pytest

from tests.fake_model import FakeModel, say, use
from tests.harness import KEY, agent_file, eventually

NEW = {"agent": "agent", "prompt": "Hello"}
BODIES = {
    "/v1/sessions": NEW,
    "/v1/sessions/{session}/messages": {"text": "More"},
    "/v1/sessions/{session}/children": {"agent": "helper", "task": "Help"},
    "/v1/sessions/{session}/upgrade": {"agent": "agent"},
    "/v1/schedules": {**NEW, "name": "a", "every": "1d", "replace": True},
    "/v1/batches": {"agent": "agent", "name": "b", "tasks": [{"id": "a", "prompt": "Go"}]},
}


def log_of(segue, session):
    return [json.loads(line) for line in segue("log", session, "--json").stdout.splitlines()]


def team(directory, model):
    return agent_file(
        directory, model, toolsets=[{"type": "shell"}], sub_agents=["helper"], agents={"helper": {}}
    )


def test_every_route_with_no_token_and_with_each_scope(server, tmp_path):
    with FakeModel(lambda request: "Fine.") as model:
        server.start(team(tmp_path, model))
        session = server("run", "POST", "/v1/sessions", NEW).json()["session"]
        batch = server("run", "POST", "/v1/batches", BODIES["/v1/batches"]).json()["batch"]
        paths = server("read", "GET", "/openapi.json").json()["paths"]
        routes = [(method.upper(), path) for path in paths for method in paths[path]]
        routes.remove(("POST", "/v1/hooks/{name}"))  # It takes a signature in place of a token.
        routes.sort(key=lambda route: (route[0] == "DELETE", route[1] == "/v1/sessions/{session}"))
        assert len(routes) > 25

        def status(token, method, route):
            path = route.format(
                session=session, number=1, id=f"{session}:1", batch=batch, name="a", message="a"
            )
            path += {"/v1/search": "?text=Fine", "/v1/signals/{name}": "?label=a=b"}.get(route, "")
            headers, body = server.headers(token), BODIES.get(route)
            with server.http.stream(method, server.url + path, headers=headers, json=body) as response:
                if response.status_code >= 400:
                    assert response.headers["content-type"] == "application/problem+json"
                return response.status_code

        for method, route in [("GET", "/openapi.json"), *routes]:
            got = {
                token: status(token, method, route)
                for token in (None, "wrong", "read", "other", "run", "admin")
            }
            if route in ("/healthz", "/readyz"):
                assert set(got.values()) == {200}
                continue
            # Nothing waits for an approval, and there is nothing to compact or to undo.
            fine = (
                (400, 404, 409) if "/approvals/" in route else (200, 400) if "/compact" in route else (200,)
            )
            fine = (404,) if route.endswith(("{message}", "/v1/signals/{name}")) else fine  # Nothing matches.
            assert (got[None], got["wrong"]) == (401, 401), route
            assert got["read"] == (200 if method == "GET" else 403), route
            if route.endswith("/upgrade") or route.startswith("/v1/schedules") or "/requests/" in route:
                assert (got["run"], got["other"], got["admin"]) == (403, 403, 200)
                continue
            assert got["run"] in fine and got["admin"] in fine, (route, got)
            assert got["other"] == (404 if "{" in route else 200), route
    assert session not in server("other", "GET", "/v1/sessions").text
    assert session not in server("other", "GET", "/v1/search?text=Fine").text


def test_a_run_token_has_no_say_over_where_and_how(server, tmp_path, tmp_path_factory):
    with FakeModel(lambda request: "Fine.") as model:
        server.start(file := team(tmp_path, model))
        for more in ({"cwd": "/"}, {"yolo": True}, {"sandbox": False}):
            assert server("run", "POST", "/v1/sessions", NEW | more).status_code == 403
        checked = BODIES["/v1/batches"] | {"tasks": [{"id": "a", "prompt": "Go", "check": "touch made"}]}
        assert server("run", "POST", "/v1/batches", checked).status_code == 403
        away = server.client(tmp_path_factory.mktemp("away"))
        own = agent_file(away.cwd, model, instruction="Mine.", name="mine.yaml")
        assert "may not" in away("run", own, "Hi", code=2).stderr
        assert model.count == 0
        session = away.json("run", file.stem, "Hi")["session"]
        for arguments in (("send", session, "Go", "--yolo"), ("reindex",), ("token", "ls")):
            away(*arguments, code=2)
        assert "server" in away("down", code=2).stderr
    log = log_of(server.segue, session)
    assert next(it for it in log if it["type"] == "message_added")["data"]["token"] == "run"


def test_a_client_elsewhere_does_a_whole_job_across_a_restart(server, tmp_path, tmp_path_factory):
    def script(request):
        if "You are helper" in request.system:
            return "A long report. " * 3000
        if request.last_text == "Start":
            return use("shell", cmd="echo ran >> ran; until [ -e go ]; do sleep 0.1; done")
        return "Done."

    with FakeModel(script) as model:
        server.start(file := team(tmp_path, model), "--run-approves")
        away = server.client(tmp_path_factory.mktemp("away"))
        session = away.json("run", "agent", "Start", code=3)["session"]
        away.prepare = lambda: None
        approving = away.start("approve", away.json("approvals")[0]["id"], "--json")
        eventually((tmp_path / "ran").exists)
        with server.stream("run", f"/v1/sessions/{session}/events") as response:
            before = list(islice((it for it in httpx2.EventSource(response) if it.data), 3))
        server.close()
        server.start(file, "--run-approves")
        (tmp_path / "go").touch()
        assert json.loads(approving.communicate(timeout=60)[0])["reply"] == "Done."
        log = log_of(away, session)
        with server.stream(
            "run", f"/v1/sessions/{session}/events", {"Last-Event-ID": before[-1].id}
        ) as response:
            after = list(islice((it for it in httpx2.EventSource(response) if it.data), len(log) - 3))
        assert [json.loads(each.data) for each in before + after] == log
        assert [int(each.id) for each in before + after] == [each["seq"] for each in log]

        child = away.json("spawn", session, "helper", "Report")["session"]
        away("send", child, "More")
        done = away.json("compact", child, "--no-model", "--force", "--budget", 1000)
        assert done["tokens_after"] < done["tokens_before"]
    assert (tmp_path / "ran").read_text() == "ran\n"
    assert server("read", "GET", f"/v1/sessions/{session}/requests/1").content == model.requests[0].body
    reading = {"SEGUE_TOKEN": server.tokens["read"]}
    assert away("replay", session, "--request", 2, text=False, env=reading).stdout == model.requests[1].body
    assert not away.home.exists()


def test_python_tools_run_in_a_remote_program(server, tmp_path):
    import base64

    import segue
    from tests.client.test_odd_tools import picture
    from tests.harness import model_entry

    def double(n: int) -> list:
        """Double a number, and draw it."""
        return [str(2 * n), picture()]

    with FakeModel([use("double", n=21), lambda request: request.results[0].text]) as model:
        server.start(agent_file(tmp_path, model))
        agent = segue.Agent(
            "sums", model=segue.Model(**model_entry(model)), instruction="Add.", tools=[double]
        )
        with segue.Client(url=server.url, token=server.tokens["admin"], env={}) as client:
            assert client.run(agent, "Go").reply == "42\n[Image 1]"
    assert base64.b64encode(picture()) in model.requests[1].body
    assert KEY in str(model.requests[0].headers)


def test_a_remote_predicate_asks_and_a_result_over_the_servers_limit_is_an_error(server, tmp_path):
    import segue
    from tests.harness import model_entry

    @segue.tool(approval=lambda size: size > 10)
    def dump(size: int) -> str:
        return "x" * size

    with FakeModel([use("dump", size=1_500_000), lambda request: request.results[0].text]) as model:
        server.start(agent_file(tmp_path, model), "--max-body-mb", 1)
        agent = segue.Agent("dumps", model=segue.Model(**model_entry(model)), tools=[dump])
        with segue.Client(url=server.url, token=server.tokens["admin"], env={}) as client:
            result = client.run(agent, "Go")
            assert result.status == "waiting"
            assert "The tool ran, but its result was refused" in client.approve(result.session).reply


@pytest.mark.long
def test_live_text_has_no_id_and_a_revoked_token_loses_its_stream(server, tmp_path):
    with FakeModel(["Hi.", say("One two three four.").after(0.5).slowly(0.2)]) as model:
        server.start(agent_file(tmp_path, model))
        session = server("run", "POST", "/v1/sessions", NEW).json()["session"]
        with server.stream("read", f"/v1/sessions/{session}/events") as response:
            server("run", "POST", f"/v1/sessions/{session}/messages", {"text": "Count", "detach": True})
            text = ""
            for piece in (pieces := response.iter_text()):
                if (text := text + piece).count("turn_ended") == 2:
                    break
            server.segue("token", "revoke", "read")
            last, data = "".join(pieces).strip().splitlines()
            assert last == "event: problem" and json.loads(data.removeprefix("data:"))["status"] == 401
    live = [frame for frame in text.split("\n\n") if "event: wrote" in frame]
    assert live and not any("id:" in frame for frame in live)
    assert server("read", "GET", "/v1/sessions").status_code == 401


def test_an_idempotency_key_makes_a_write_happen_once(server, tmp_path):
    with FakeModel(lambda request: "Fine.") as model:
        server.start(agent_file(tmp_path, model))
        key = {"Idempotency-Key": "ticket-7"}
        first, again, other = (
            server(it, "POST", "/v1/sessions", NEW, key).json() for it in ("run", "run", "other")
        )
        changed = server("run", "POST", "/v1/sessions", NEW | {"prompt": "Else"}, key)
    assert first == again and other["session"] != first["session"] and model.count == 2
    assert changed.status_code == 409


def test_limits_origins_and_bad_bodies(server, tmp_path):
    with FakeModel(["Fine."]) as model:
        limits = ("--max-body-mb", 0.01, "--max-streams", 1, "--requests-per-minute", 10)
        server.start(agent_file(tmp_path, model), *limits, "--allow-origin", "https://app.test")
        events = f"/v1/sessions/{server('run', 'POST', '/v1/sessions', NEW).json()['session']}/events"
    assert server("run", "POST", "/v1/sessions", NEW | {"prompt": "x" * 20_000}).status_code == 413
    assert server("run", "POST", "/v1/sessions", content=iter([b"x" * 6000] * 2)).status_code == 413
    for content in (b"{", b"[" * 9000, b"\xff", b"{}"):
        for path in ("/v1/sessions", "/v1/verbs/send"):
            assert server("admin", "POST", path, content=content).status_code in (400, 422)
    assert server("run", "GET", "/v1/sessions", headers={"Origin": "http://pages.test"}).status_code == 403
    allowed = server("other", "GET", "/v1/sessions", headers={"Origin": "https://app.test"})
    assert allowed.is_success and allowed.headers["access-control-allow-origin"] == "https://app.test"
    with server.stream("run", events) as held:
        next(pieces := held.iter_bytes())
        assert server("run", "GET", events).status_code == 429
        assert "segue_open_streams 1" in server("other", "GET", "/metrics").text
        pieces.close()
    answers = [server("read", "GET", "/v1/agents") for _ in range(14)]
    assert (
        answers[9].status_code == 200
        and answers[-1].status_code == 429
        and answers[-1].headers["retry-after"]
    )


def test_tokens_are_stored_hashed(server):
    stored = b"".join(each.body for each in server.segue.connection().archive.reader.events("tokens"))
    secret = server.tokens["admin"]
    assert secret.encode() not in stored and hashlib.sha256(secret.encode()).hexdigest().encode() in stored
    assert secret not in server.segue("token", "ls").stdout


def test_plain_http_stays_on_loopback_and_a_certificate_is_taken(server, tmp_path, tmp_path_factory):
    with FakeModel([]) as model:
        file = agent_file(tmp_path, model)
    assert "--cert" in server.segue("serve", file, "--host", "0.0.0.0", code=2).stderr
    made = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=segue -addext"
    subprocess.run(
        [*made.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True, capture_output=True
    )
    server.start(file, "--cert", "cert.pem", "--key", "key.pem")
    trust = ssl.create_default_context(cafile=tmp_path / "cert.pem")
    assert httpx2.get(f"{server.url}/healthz", verify=trust).text == "ok"
    away = server.client(tmp_path_factory.mktemp("away"))
    assert "SSL_CERT_FILE" in away("ls", code=1).stderr
    assert away.json("ls", env={"SSL_CERT_FILE": str(tmp_path / "cert.pem")}) == []


def test_an_approval_sees_queued_messages_and_may_change_the_arguments(server, tmp_path):
    with FakeModel([use("shell", cmd="touch made"), "Done."]) as model:
        server.start(team(tmp_path, model))
        session = server("admin", "POST", "/v1/sessions", NEW).json()["session"]
        server("admin", "POST", f"/v1/sessions/{session}/messages", {"text": "Stop", "detach": True})
        assert server("admin", "POST", f"/v1/approvals/{session}/approve").status_code == 409
        [request] = server("admin", "GET", "/v1/approvals").json()
        path = f"/v1/approvals/{request['id']}/approve"
        assert request["queued"] == ["Stop"]
        assert server("admin", "POST", path, {"arguments": {"cmd": []}}).is_client_error
        assert server("admin", "POST", path, {"arguments": {"cmd": "touch mine"}}).json()["reply"] == "Done."
    assert [path.name for path in tmp_path.glob("m*e")] == ["mine"]


def test_a_run_token_cannot_approve_by_racing_the_request(server, tmp_path):
    with FakeModel(lambda request: use("shell", cmd="touch made")) as model:
        server.start(team(tmp_path, model), "--admin-approves")
        for _ in range(8):
            session = server("run", "POST", "/v1/sessions", NEW | {"detach": True}).json()["session"]
            path = f"/v1/approvals/{session}/approve"
            while (status := server("run", "POST", path, {"detach": True}).status_code) == 404:
                pass
            assert status == 403
    assert not (tmp_path / "made").exists()
