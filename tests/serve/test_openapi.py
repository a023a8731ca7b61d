"""Real replies of every route fit the OpenAPI document, with no key that it leaves out."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import httpx2
import pytest
from jsonschema import Draft202012Validator, ValidationError

from orchestrator.model.listing import is_session
from orchestrator.session.events import EVENTS
from orchestrator.transport.local import Local
from tests.fake_model import say, use
from tests.harness import Segue
from tests.schedule.test_http import as_github
from tests.serve.in_process import serving

NEW = {"agent": "agent", "prompt": "Hello"}
SESSION = "/v1/sessions/{session}"


class Checked:
    def __init__(self, api):
        self.api, self.seen = api, set()
        self.document = api("read", "GET", "/openapi.json").json()
        self.schemas = self.document["components"]["schemas"]
        for schema in self.schemas.values():
            if "properties" in schema:
                schema["additionalProperties"] = False

    def validate(self, schema, data):
        Draft202012Validator(schema | {"components": self.document["components"]}).validate(data)

    def content(self, method, route, response):
        responses = self.document["paths"][route][method.lower()]["responses"]
        self.seen.add((method.lower(), route, response.status_code))
        return responses[str(response.status_code)]["content"][response.headers["content-type"].split(";")[0]]

    def __call__(self, token, method, route, body=None, query=None, headers=None, **names):
        response = self.api(token, method, route.format(**names), body, headers, params=query)
        schema = self.content(method, route, response)["schema"]
        data = response.json() if "json" in response.headers["content-type"] else response.text
        assert schema, route
        self.validate(schema, data)
        return data


def script(request):
    match request.last_text.rpartition("\n")[2]:
        case "Run":
            return use("shell", cmd="echo made | tee -a made; sleep 0.3")
        case "Slowly":
            return say("One two three four.").after(0.5).slowly(0.2)
    return "A long report. " * 500


@pytest.mark.long
def test_every_route_replies_as_the_document_says(serve):
    api = serve(script)
    call = Checked(api)
    session = call("run", "POST", "/v1/sessions", NEW)["session"]
    for answer in ("approve", "deny"):
        waiting = call("run", "POST", f"{SESSION}/messages", {"text": "Run"}, session=session)
        [asked] = call("run", "GET", "/v1/approvals")
        assert waiting["remedy"]
        call("admin", "POST", f"/v1/approvals/{{id}}/{answer}", id=asked["id"])
    child = call("run", "POST", f"{SESSION}/children", {"agent": "helper", "task": "Help"}, session=session)
    shrink = {"use_model": False, "force": True, "budget": 1000}
    for more in ({"dry_run": True}, {}):
        assert call("run", "POST", f"{SESSION}/compact", shrink | more, session=session)["tokens_after"]
    call("run", "POST", f"{SESSION}/compact/undo", session=session)
    assert call("run", "POST", f"{SESSION}/compact", shrink | {"detach": True}, session=session)["queued"]
    call("admin", "POST", f"{SESSION}/upgrade", {"agent": "agent"}, session=session)
    for action in ("wait", "interrupt"):
        call("run", "POST", f"{SESSION}/{action}", session=session)
    tasks = [{"id": "a", "prompt": "Go"}]
    batch = call("run", "POST", "/v1/batches", {"agent": "agent", "name": "b", "tasks": tasks})["batch"]
    call("run", "POST", "/v1/batches/{batch}/stop", batch=batch)
    call("run", "POST", f"{SESSION}/signals/{{name}}", session=session, name="a")
    call("run", "POST", f"{SESSION}/messages", {"text": "Later", "after": "1h"}, session=session)
    [later] = call("run", "GET", f"{SESSION}/messages", session=session)
    call("run", "DELETE", f"{SESSION}/messages/{{message}}", session=session, message=later["id"])
    call("run", "POST", "/v1/sessions", NEW | {"labels": {"a": "b"}})
    call("run", "POST", "/v1/signals/{name}", query={"label": "a=b"}, name="a")
    secret = call("admin", "POST", "/v1/schedules", NEW | {"name": "a", "every": "1d", "webhook": True})[
        "secret"
    ]
    call(None, "POST", "/v1/hooks/{name}", headers=as_github(secret, b""), name="a")
    for action in ("pause", "resume", "run"):
        call("admin", "POST", f"/v1/schedules/{{name}}/{action}", name="a")

    names = {"session": session, "number": 1, "batch": batch, "id": "none", "name": "a", "message": "a"}
    routes = [(method, route) for route, methods in call.document["paths"].items() for method in methods]
    for token in ("run", "admin"):
        for route in (route for method, route in routes if method == "get" and not route.endswith("/events")):
            call(token, "GET", route, query={"text": "report"} if route == "/v1/search" else None, **names)
    for kind in ("html", "json", "otlp", "atif", "openai", "bundle"):
        call("admin", "GET", f"{SESSION}/export", query={"format": kind}, session=session)
    call("run", "GET", SESSION, session=child["session"])

    with api.stream("run", f"/v1/sessions/{session}/events") as response:
        schemas, kinds, begun = call.content("GET", f"{SESSION}/events", response)["x-events"], set(), False
        call("run", "POST", f"{SESSION}/messages", {"text": "Slowly", "detach": True}, session=session)
        for event in (each for each in httpx2.EventSource(response) if each.data):
            call.validate(schemas[event.event], json.loads(event.data))
            kinds.add(event.event)
            begun = begun or "Slowly" in event.data
            if event.event == "message" and json.loads(event.data)["type"] == "turn_ended" and begun:
                api("admin", "POST", "/v1/verbs/revoke_token", {"name": "run"})
    assert kinds >= {"message", "wrote", "problem"}

    for method, route in routes:
        call(None, method.upper(), route, headers={"Origin": "null"}, **names)
        call("wrong", method.upper(), route, **names)
        call("other", method.upper(), route, query={"unknown": 1}, **names)
        if "{" in route:
            assert call("other", method.upper(), route, **names)["status"] in (401, 403, 404, 422), route
    for prompt in "ab":
        call("other", "POST", "/v1/sessions", NEW | {"prompt": prompt}, headers={"Idempotency-Key": "k"})
    (
        call("admin", "DELETE", SESSION, session=session),
        call("admin", "DELETE", "/v1/schedules/{name}", name="a"),
    )
    assert {(method, route) for method, route, status in call.seen if status == 200} == set(routes)
    assert {status for *_, status in call.seen} >= {401, 403, 404, 409, 422}


@pytest.mark.long
@pytest.mark.sqlite
@pytest.mark.parametrize("release", ["1", "2"])
def test_what_earlier_releases_stored_fits_the_document(tmp_path, release):
    own = Segue(tmp_path, tmp_path)
    own.home.mkdir(mode=0o700, exist_ok=True)
    shutil.copy(Path(__file__).parents[1] / "formats" / release / "segue.db", own.home)
    with closing(Local(own.home, own.env, in_process=True)) as local, serving(local) as api:
        call, kinds = Checked(api), set()
        for session in filter(is_session, local.connection.archive.reader.streams()):
            call("read", "GET", SESSION, session=session)
            page = call("read", "GET", f"{SESSION}/log", query={"limit": 2000}, session=session)
            kinds |= {event["type"] for event in page["events"]}
    assert len(kinds) > 12


def test_the_document_has_every_kind_of_event_and_refuses_a_wrong_one(serve):
    call = Checked(serve())
    event = call.schemas["SessionEvent"]
    assert event["discriminator"]["mapping"].keys() == EVENTS.kinds.keys()
    ended = {"seq": 1, "type": "turn_ended", "version": 1, "at": 0.5, "data": {"outcome": "done"}}
    call.validate(event, ended)
    for data in ({}, {"outcome": "fine"}, {"outcome": "done", "more": 1}):
        with pytest.raises(ValidationError):
            call.validate(event, ended | {"data": data})
