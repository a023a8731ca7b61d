"""What one request or one token can take from the server."""

import json
import socket
import tracemalloc
from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.config.task_file import MAX_TASKS
from orchestrator.serve.bodies import BatchBody
from orchestrator.serve.catalogue import VERBS
from orchestrator.serve.limits import Limits, Slots
from orchestrator.serve.parsing import MAX_BULK_VALUES, count_values, parse
from orchestrator.serve.problems import Refused
from orchestrator.tokens.register import Token
from orchestrator.verbs.run.follow import WatchSessions
from tests.harness import eventually
from tests.serve.test_permissions import AGENT, ANY_TOKEN, BATCH, RUN_OR_ADMIN, SECOND, SESSION, TEAM

NEW = {"agent": "agent", "prompt": "Hello"}


def answer_to_headers(api, token, path):
    """Announces a body, and never sends it."""
    with socket.create_connection(("127.0.0.1", api.http.base_url.port), timeout=60) as line:
        head = f"POST {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer secret-{token}\r\n"
        line.sendall(f"{head}Content-Length: 3000000\r\n\r\n".encode())
        return int(line.recv(1000).split()[1])


def test_the_token_and_its_scope_are_checked_before_any_body_is_read(serve):
    api = serve()
    paths = api("read", "GET", "/openapi.json").json()["paths"]
    posts = [path.format(session="a", id="a", batch="a", name="a") for path in paths if "post" in paths[path]]
    posts.remove("/v1/hooks/a")  # Its signature covers the body.
    posts = [path + "?label=a=b" * path.startswith("/v1/signals") for path in posts]
    assert len(posts) > 8
    for path in [*posts, *(f"/v1/verbs/{name}" for name in RUN_OR_ADMIN)]:
        assert (answer_to_headers(api, "wrong", path), answer_to_headers(api, "read", path)) == (401, 403)
    assert answer_to_headers(api, "run", "/v1/verbs/create_token") == 403
    assert answer_to_headers(api, "admin", "/v1/verbs/back_up") == 403


def test_a_million_attachments_are_refused_without_being_built(serve):
    api = serve()
    for path, body in [("/v1/sessions", NEW), ("/v1/verbs/send", {"session": "a", "text": "Hi"})]:
        content = json.dumps(body | {"attachments": [{}] * 1_000_000}).encode()
        tracemalloc.start()
        try:
            status, peak = (
                api("run", "POST", path, content=content).status_code,
                tracemalloc.get_traced_memory()[1],
            )
        finally:
            tracemalloc.stop()
        assert status == 413 and peak < 10 * len(content)
        fewer = api("run", "POST", path, body | {"attachments": [{}] * 5_000})
        assert fewer.status_code == 422 and len(fewer.content) < 3000
    many = {"agent": "agent", "name": "b", "tasks": [{}] * 100_001}
    assert "100000" in api("run", "POST", "/v1/batches", many).json()["reason"]
    assert api("run", "POST", "/v1/sessions", content=json.dumps(NEW).encode("utf-16")).status_code == 422


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"sessions": [{}] * 100_000}, 422),
        ({"sessions": ["a"] * 90_000 + [{}]}, 422),
        ({"sessions": [[1] * 100_000]}, 413),
        ({"sessions": []} | dict.fromkeys(map(str, range(100_000))), 413),
    ],
    ids=["every item", "the last item", "one item", "unknown fields"],
)
def test_a_bulk_body_never_has_all_its_errors_collected(body, status):
    text = json.dumps(body).encode()
    with pytest.raises(Refused) as refused:
        parse(WatchSessions, text, count_values(text, 10**6))
    assert refused.value.status == status and "100,000" not in refused.value.reason


@pytest.mark.long
@pytest.mark.parametrize(
    ("verb", "body"),
    [
        ("run_batch", lambda: {"tasks": [{}] * 499_000}),
        ("run_batch", lambda: {"tasks": [{f"{n}-{key}": "ab" for key in range(8)} for n in range(30_000)]}),
        ("watch_cursors", lambda: {"cursors": dict.fromkeys(map(str, range(300_000)), "ab")}),
        ("change_cursors", lambda: {"watch": "a", "dropped": [[[]] * 4] * 50_000}),
    ],
    ids=["too many items", "wide items", "too many keys", "nested items"],
)
def test_an_invalid_bulk_body_is_refused_without_being_built(serve, verb, body):
    api, content = serve(), json.dumps(body()).encode()
    api("run", "POST", f"/v1/verbs/{verb}", {"unknown": 1})  # Builds the verb's validator.
    tracemalloc.start()
    try:
        status = api("run", "POST", f"/v1/verbs/{verb}", content=content).status_code
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert status == 422 and peak < 3 * len(content) + 15_000_000


@pytest.mark.parametrize(
    "text", ['{"sessions": [%s', '{"sessions": [%s], "sessions": []}', "[[%s]]", '{"a": [%s}}']
)
def test_a_malformed_bulk_body_is_refused(text):
    body = (text % ",".join(['"a"'] * 30_000)).encode()
    with pytest.raises(Refused) as refused:
        parse(WatchSessions, body, count_values(body, 10**6))
    assert refused.value.status == 422


def test_the_largest_batch_fits():
    tasks = [{"id": str(number), "prompt": 'Go "],{\\', "cwd": "."} for number in range(MAX_TASKS)]
    text = json.dumps({"agent": "a", "name": "b", "tasks": tasks}).encode()
    assert parse(BatchBody, text, count_values(text, MAX_BULK_VALUES), MAX_TASKS).tasks == tasks


def test_a_prompt_may_be_full_of_json(serve):
    prompt = json.dumps([{"a": "\\"}] * 21_000)
    assert serve()("run", "POST", "/v1/sessions", NEW | {"prompt": prompt, "detach": True}).status_code == 200


def size(value):
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(size, inside))


TRICKY = st.text('"\\,[{}]:a\n', max_size=6)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.recursive(TRICKY | st.none(), lambda it: st.lists(it) | st.dictionaries(TRICKY, it), max_leaves=20))
def test_the_count_of_values_is_close_and_never_too_low(value):
    assert size(value) <= count_values(json.dumps(value).encode(), 10_000) <= 2 * size(value)


def test_no_number_or_nesting_fails_the_server(serve):
    api = serve()
    session = api("run", "POST", "/v1/sessions", NEW).json()["session"]
    team = api("admin", "POST", "/v1/verbs/read_served", {"name": "agent"}).json()
    marks = {SESSION: session, SECOND: session, BATCH: "batch-0", TEAM: team, AGENT: team["agents"]["root"]}
    tried = 0
    for name, body in (ANY_TOKEN | RUN_OR_ADMIN).items():
        body = {
            key: marks.get(value, value) if isinstance(value, str) else value for key, value in body.items()
        }
        for field, about in VERBS[name].model_fields.items():
            if about.annotation not in (int, int | None):
                continue
            for number in (10**30, str(10**30), -(10**30), 2**62 - 1, 1 - 2**62):
                sent = body | {field: number}
                with api.stream("admin", f"/v1/verbs/{name}", method="POST", json=sent) as response:
                    status, tried = response.status_code, tried + 1
                assert status == 422 if abs(int(number)) > 2**62 else status < 500, (name, field, number)
    assert tried > 75
    for number in (10**30, 2**62 - 1, -5):
        for path in (f"requests/{number}", f"diff?since={number}", f"log?after={number}"):
            assert api("run", "GET", f"/v1/sessions/{session}/{path}").status_code < 500, path
        assert api("run", "POST", f"/v1/approvals/{session}:{number}/approve").status_code < 500
    for number in (float("nan"), float("inf")):
        assert api("run", "POST", "/v1/sessions", NEW | {"max_cost": number}).status_code == 422
    deep = json.loads("[" * 200 + "]" * 200)
    tasks = [{"id": "a", "prompt": deep}]
    refused = api("run", "POST", "/v1/batches", {"agent": "agent", "name": "b", "tasks": tasks})
    assert refused.status_code == 422 and "nested" in refused.text


def test_an_unknown_parameter_is_refused(serve):
    refused = serve()("read", "GET", "/v1/sessions?staus=idle")
    assert refused.status_code == 422 and "`staus`" in refused.text and "limit" in refused.text


@pytest.mark.parametrize("kind", ["calls", "streams"])
def test_a_token_that_holds_all_it_can_leaves_room_for_the_others(serve, kind):
    api = serve(limits=Limits(calls=8, streams=8))
    session = api("run", "POST", "/v1/sessions", NEW).json()["session"]

    def hold(token):
        if kind == "calls":
            opened = api.stream(token, "/v1/verbs/follow", method="POST", json={"session": session})
        else:
            opened = api.stream(token, f"/v1/sessions/{session}/events")
        response = held.enter_context(opened)
        pieces.append(response.iter_bytes())
        next(pieces[-1])
        return response.status_code

    with ExitStack() as held:
        pieces = []
        assert [hold("read") for _ in range(6)] == [200] * 4 + [429] * 2
        assert api("run", "POST", "/v1/sessions", NEW).json()["reply"] == "Fine."
        assert (hold("run"), hold("admin")) == (200, 200)
    with ExitStack() as held:
        eventually(lambda: hold("read") == 200)


def test_an_admin_gets_in_when_the_others_have_taken_everything():
    slots = Slots("calls", 20)
    with ExitStack() as held:
        for number in range(20):
            held.enter_context(slots.take(Token(f"t{number}", "t", "run", 0)))
        with pytest.raises(Refused, match="limit of 20"):
            slots.require_room(Token("late", "late", "run", 0))
        held.enter_context(slots.take(Token("admin", "admin", "admin", 0)))
    assert slots.taken == 0


def test_bodies_in_flight_take_only_a_share_of_the_memory(serve, monkeypatch):
    monkeypatch.setattr(Limits, "bytes_held", 1_000_000)
    api = serve()
    session = api("run", "POST", "/v1/sessions", NEW).json()["session"]
    padded = json.dumps({"session": session}) + " " * 300_000
    with api.stream("read", "/v1/verbs/follow", method="POST", content=padded) as first:
        assert first.status_code == 200
        assert api("read", "POST", "/v1/verbs/find_session", content=padded).status_code == 429
        assert api("run", "POST", "/v1/verbs/find_session", content=padded).status_code == 200
    eventually(lambda: api("read", "POST", "/v1/verbs/find_session", content=padded).status_code == 200)
