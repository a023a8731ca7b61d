"""Who may call each verb. The tables here are written from docs/serving.md, and read no declaration."""

import json
from itertools import takewhile
from pathlib import Path

import httpx2
import pytest

from eventstore.codec import pack, unpack
from orchestrator.agent_file.load import load_team
from orchestrator.model.errors import BadInput
from orchestrator.serve.catalogue import VERBS
from orchestrator.session.events import EVENTS, ApprovalRequested
from orchestrator.tokens.register import Token
from orchestrator.transport.host import VerbServer
from orchestrator.verbs.permission import Allowed, Caller, authorize
from orchestrator.verbs.run.approvals import Answer
from orchestrator.verbs.run.sessions import Send, Start
from orchestrator.verbs.verb import Request
from tests.fake_model import FakeModel, use
from tests.files.confined import needs_sandbox
from tests.harness import agent_file

# In a body, these stand for the session under test, a second one of the same token, and so on.
SESSION, SECOND, BATCH, TEAM, AGENT = "<session>", "<second>", "<batch>", "<team>", "<agent>"
ON = {"session": SESSION}
TASKS = [[1, {"id": "a", "prompt": "Go"}]]

ANY_TOKEN = {
    "change_cursors": {"watch": "closed"},
    "create_link": {"digest": "c" * 64},
    "inspect_event": ON | {"seq": 3},
    "list_attention": ON,
    "list_batches": {},
    "list_team": ON,
    "read_course": ON,
    "read_image": ON | {"seq": 2, "blob": "none"},
    "read_tabs": {},
    "view_batch": {"batch": BATCH},
    "watch_store": ON,
    "explain_file": ON | {"path": "a.txt"},
    "find_latest": {},
    "find_session": ON,
    "follow": ON,
    "list_approvals": ON,
    "list_families": {"sessions": [SESSION]},
    "sum_costs": {"sessions": [SESSION]},
    "list_prompts": {},
    "list_queued": ON,
    "list_rules": ON,
    "list_served": {},
    "list_sessions": {"under": SESSION},
    "list_skills": ON | {"agent": AGENT},
    "list_tabs": {},
    "measure_context": ON,
    "preview_compaction": ON | {"force": True, "use_model": False},
    "read_agent": ON,
    "read_batch": {"batch": BATCH},
    "read_budgets": ON,
    "read_conversation": ON,
    "read_costs": ON,
    "read_diff": ON,
    "read_replaced": ON | {"path": "a.txt", "seq": 1},
    "read_overwritten": ON | {"path": "a.txt"},
    "read_fills": ON,
    "read_log": ON,
    "read_page": ON,
    "read_served": {"name": "agent"},
    "read_timeline": ON,
    "render": ON | {"format": "markdown"},
    "search": ON | {"text": "heron"},
    "survey": ON,
    "verify": ON,
    "view_context": ON,
    "watch_cursors": {"cursors": {"1": {"session": SESSION, "after": 0}}},
    "watch_sessions": {"sessions": [SESSION]},
    "watch_tabs": {},
}
READ_OR_ADMIN = {
    "diff_requests": ON | {"first": 1, "second": 1},
    "inspect_request": ON | {"number": 1},
    "list_schedules": {},
    "read_schedule": {"name": "none"},
    "pack_bundle": ON,
    "read_agent_file": ON,
    "read_engine_status": {},
    "read_request": ON | {"number": 1},
    "why": ON | {"text": "heron"},
}
RUN_OR_ADMIN = {
    "add_tab": ON,
    "answer": {"request": SESSION},
    "clear": ON,
    "close_tabs": ON,
    "compact": ON | {"force": True, "use_model": False},
    "fork": ON,
    "interrupt": ON,
    "keep_going": ON,
    "mark_printed": ON,
    "mark_tab": ON | {"starred": True},
    "merge": ON | {"target": SECOND},
    "move_tab": ON | {"to": "first"},
    "pin": ON | {"text": "Be kind."},
    "purge": ON | {"dry_run": True},
    "purge_matching": {"filter": {"status": "idle"}, "dry_run": True},
    "queue_compaction": ON | {"use_model": False},
    "rename_tab": ON | {"title": "New"},
    "resume": ON,
    "revoke": {"rule": SESSION},
    "rewind": ON,
    "run_batch": {"batch": "batch-0123456789ab", "team": TEAM, "tasks": TASKS, "file": "tasks"},
    "send": ON | {"text": "More"},
    "send_signal": ON | {"name": "ci"},
    "spawn": ON | {"agent": "helper", "task": "Help"},
    "start": {"team": TEAM, "prompt": "Hello"},
    "stop_batch": {"batch": BATCH},
    "stop_yolo": ON,
    "transfer_to_session": ON | {"target": SECOND},
    "undo_compaction": ON,
    "unpin": ON,
    "wait": ON,
    "withdraw": ON,
}
ADMIN = {
    "add_schedule": {"name": "none"},
    "bisect": ON,
    "evaluate": {"contenders": []},
    "what_if": ON,
    "pause_schedule": {"name": "none"},
    "remove_schedule": {"name": "none"},
    "resume_schedule": {"name": "none"},
    "run_schedule": {"name": "none"},
    "try_notifying": {},
    "change_and_send": ON | {"text": "More"},
    "change_budget": ON | {"limits": {"max_cost": 5}},
    "clean_worktrees": {},
    "create_token": {"name": "spare", "scope": "read", "digest": "a" * 64},
    "doctor": {},
    "find_call": ON,
    "find_unused": {"bindings": {}},
    "give_verdict": ON | {"verdict": "accepted"},
    "import_bundle": {"data": ""},
    "land": {"target": SESSION},
    "leave": {"program": "p", "bindings": {}},
    "list_tokens": {},
    "move_and_wait": ON | {"cwd": "."},
    "read_review": {"target": SESSION},
    "reindex": {},
    "reopen_tab": {},
    "return_call": ON | {"called": 1},
    "rotate_token": {"name": "spare", "digest": "b" * 64},
    "revoke_token": {"name": "spare"},
    "run_command": ON | {"command": "true"},
    "send_traces": ON,
    "set_plan_mode": ON | {"on": True},
    "start_yolo": ON,
    "switch_model": ON | {"model": "main"},
    "delay_call": ON | {"called": 1},
    "take_call": ON | {"called": 1, "program": "p"},
    "transfer_to_agent": ON | {"team": TEAM},
    "upgrade": ON | {"team": TEAM},
    "watch_calls": {"program": "p"},
}
NO_TOKEN = {
    "back_up": {"path": "copy.db"},
    "deliver_webhook": {"name": "none", "headers": {}, "body": ""},
    "install_service": {},
    "keep_engine_up": {},
    "uninstall_service": {},
    "export_native": ON | {"format": "codex"},
    "import_transcript": {"path": "a.jsonl"},
    "migrate": {"to": "other.db"},
    "read_coder": {},
    "rerun": ON | {"team": TEAM},
    "sign_in_browser": {"proof": "a", "cookie": "b", "write_key": "c"},
    "sign_out_browser": {"name": "run", "cookie": "b"},
    "sign_in": {"team": TEAM},
    "start_engine": {},
    "stop_engine": {},
    "transfer_to_native": ON | {"format": "codex"},
}
EXPECTED = {
    name: (scopes, body)
    for scopes, table in [
        ({"read", "run", "admin"}, ANY_TOKEN),
        ({"read", "admin"}, READ_OR_ADMIN),
        ({"run", "admin"}, RUN_OR_ADMIN),
        ({"admin"}, ADMIN),
        (set(), NO_TOKEN),
    ]
    for name, body in table.items()
}
# These get as far as their handlers, which find nothing to work on in a short, idle session.
HANDLER_SAYS = {
    "read_image": "no such image",
    "read_replaced": "No earlier text",
    "read_overwritten": "No version of",
    "bisect": "A check must say",
    "evaluate": "needs an agent",
    "what_if": "Nothing is changed",
    "add_schedule": "needs a cron expression",
    **{f"{it}_schedule": "no schedule" for it in ("pause", "read", "remove", "resume", "run")},
    "try_notifying": "has no `urls`",
    "answer": "No request",
    "give_verdict": "no worktree",
    "import_bundle": "damaged bundle",
    "land": "no worktree",
    "resume": "Nothing here has stopped",
    "revoke": "no such rule",
    "send_traces": "OTEL_EXPORTER_OTLP_ENDPOINT",
    "undo_compaction": "undo",
    "unpin": "pin",
    "withdraw": "No such message",
}
BINDING = {"binding": {"program": "p"}}
ADMIN_FIELDS = {
    "create_link": {"name": "admin"},
    "close_tabs": {"which": "others"},
    "fork": {"worktree": True, "team": TEAM, "model": "openai/gpt-5", "resume": True},
    "rewind": {"force": True},
    "run_batch": {
        **BINDING,
        "agent": "helper",
        "cwd": "/",
        "patches": True,
        "requests_per_minute": 5,
        "sandbox": False,
        "sessions_per_actor": 2,
        "tries": 1,
        "until": "true",
        "worktree": True,
        "worktree_files": [".env"],
        "yolo": True,
    },
    "send": BINDING,
    "spawn": {"worktree": True, "code": {"id": "c"}, **BINDING},
    "start": {
        "agent": "helper",
        "cwd": "/",
        "sandbox": False,
        "yolo": True,
        "until": "true",
        "tries": 1,
        **BINDING,
    },
    "wait": BINDING,
}


class Scene:
    """A server, and sessions and a batch that belong to the token `run`."""

    def __init__(self, server):
        self.server = server
        team = server("run", "POST", "/v1/verbs/read_served", {"name": "agent"}).json()
        self.values = {TEAM: team, AGENT: team["agents"]["root"]}
        self.values[SECOND] = self.start()
        batch = {"agent": "agent", "name": "heron", "tasks": [{"id": "a", "prompt": "Find the heron."}]}
        self.values[BATCH] = server("run", "POST", "/v1/batches", batch).json()["batch"]
        self.values[SESSION] = self.start()

    def start(self, token="run"):
        body = {"team": TEAM, "prompt": "Find the heron.", "max_cost": 9}
        return json.loads(self.call(token, "start", body)[1].splitlines()[-1])["session"]

    def call(self, token, name, body, values=None):
        """Returns the status and the answer. A verb that never ends is read up to its first tick."""
        text = json.dumps(body)
        for mark, value in (self.values | (values or {})).items():
            text = text.replace(json.dumps(mark), json.dumps(value))
        url, headers = f"{self.server.url}/v1/verbs/{name}", self.server.headers(token)
        with self.server.http.stream("POST", url, content=text, headers=headers) as response:
            if "event-stream" not in response.headers["content-type"]:
                return response.status_code, response.read().decode()
            endless = name.startswith(("follow", "watch_"))
            events = list(
                takewhile(lambda it: not endless or it.event != "tick", httpx2.EventSource(response))
            )
        failed = events and events[-1].event == "problem"
        status = json.loads(events[-1].data)["status"] if failed else 200
        return status, "\n".join(each.data for each in events if each.event not in ("tick", "opened"))

    def heads(self):
        reader = self.server.segue.connection().archive.reader
        streams = [self.values[mark] for mark in (SESSION, SECOND, BATCH)] + ["tokens"]
        return [(reader.head(each).seq, list(reader.inbox(each))) for each in streams]


@pytest.fixture
def scene(server, tmp_path):
    with FakeModel(lambda request: f"You said: {request.last_text}") as model:
        server.start(agent_file(tmp_path, model, sub_agents=["helper"], agents={"helper": {}}))
        yield Scene(server)


@pytest.mark.long
def test_every_verb_with_no_token_and_with_each_scope(scene):
    assert set(EXPECTED) == set(VERBS)
    before = scene.heads()
    for name, (scopes, body) in EXPECTED.items():
        assert scene.call(None, name, body)[0] == 401, name
        for scope in {"read", "run", "admin"} - scopes:
            status, text = scene.call(scope, name, body)
            assert status == 403 and ("may not" if scopes else "through a server") in text, (
                name,
                scope,
                text,
            )
    assert scene.heads() == before
    # A `run` token reads only an outline of the team, whose model cannot be reached.
    whole = scene.server("admin", "POST", "/v1/verbs/read_served", {"name": "agent"}).json()
    for name, (scopes, body) in EXPECTED.items():
        for scope in sorted(scopes):
            own = {} if "read" in scopes else {SESSION: scene.start()}
            own |= {TEAM: whole} if scope == "admin" else {}
            status, text = scene.call(scope, name, body, own)
            if name in HANDLER_SAYS:
                assert status in (400, 404, 409) and HANDLER_SAYS[name] in text, (name, scope, text)
            else:
                assert status == 200, (name, scope, text)


def test_a_run_token_finds_no_sign_of_another_tokens_work(scene):
    theirs = {mark: scene.values[mark] for mark in (SESSION, SECOND, BATCH)}
    absent = {SESSION: "0" * 12, SECOND: "1" * 12, BATCH: "batch-" + "2" * 12}
    before = scene.heads()
    for name, body in (ANY_TOKEN | RUN_OR_ADMIN).items():
        if name == "create_link":  # It is about the caller's own token, whose stream this test watches.
            continue
        status, text = scene.call("other", name, body)
        assert "heron" not in text, name
        if any(mark in json.dumps(body) for mark in theirs):
            for mark in theirs:
                text = text.replace(theirs[mark], absent[mark])
            assert (status, text) == scene.call("other", name, body, absent), name
        else:
            assert status == 200 and not any(each in text for each in theirs.values()), name
    own = scene.start("other")
    for name in ("merge", "transfer_to_session"):
        assert scene.call("other", name, {"session": own, "target": SESSION})[0] == 404
        assert scene.call("other", name, {"session": SESSION, "target": own})[0] == 404
    assert scene.call("other", "run_batch", RUN_OR_ADMIN["run_batch"] | {"batch": BATCH})[0] == 200
    assert scene.heads() == before


def test_a_run_token_may_not_set_the_fields_that_choose_code_or_reach_other_work(scene):
    for name, fields in ADMIN_FIELDS.items():
        for field, value in fields.items():
            status, text = scene.call("run", name, EXPECTED[name][1] | {field: value})
            assert status == 403 and f"`{field}`" in text, (name, field, text)
    for field in ("check", "cwd"):
        tasks = [[1, {"id": "a", "prompt": "Go", field: "."}]]
        status, text = scene.call("run", "run_batch", RUN_OR_ADMIN["run_batch"] | {"tasks": tasks})
        assert status == 403 and f"`{field}`" in text
    changed = json.loads(
        json.dumps(scene.values[TEAM]).replace('"instruction": ""', '"instruction": "Mine."')
    )
    for name in ("start", "run_batch"):
        assert scene.call("run", name, RUN_OR_ADMIN[name], {TEAM: changed})[0] == 403
        assert scene.call("run", name, RUN_OR_ADMIN[name] | {"cwd": "."})[0] == 200


def admits(verb, scope):
    try:
        return bool(authorize(verb, verb.access, Caller(Token("t", "t", scope, 0), None, {}, False)))
    except BadInput as error:
        assert error.code == "forbidden"
        return False


def test_every_other_field_of_a_verb_is_open_to_the_tokens_that_may_call_it():
    for name in ANY_TOKEN | RUN_OR_ADMIN:
        kind = VERBS[name]
        defaults = {field: about.default for field, about in kind.model_fields.items()}
        # What these three may hold is tested through the server.
        for field in defaults.keys() - {"team", "tasks", "batch"}:
            verb = kind.model_construct(**defaults | {field: object()})
            assert admits(verb, "run") == (field not in ADMIN_FIELDS.get(name, {})), (name, field)


def test_a_new_verb_or_field_is_for_admins_until_it_is_declared():
    class Undeclared(Request):
        pass

    class Derived(Send):
        pass

    class Grown(Request, access="read"):
        declared: Allowed[int] = 0
        added: Path | None = None

    for verb in (Undeclared(), Derived(session="a", text="b"), Grown(added=Path("/"))):
        assert [admits(verb, scope) for scope in ("read", "run", "admin")] == [False, False, True]
    assert admits(Grown(declared=1), "read") and admits(Grown(declared=1), "run")


@needs_sandbox
def test_only_an_admin_lets_a_command_out_of_the_sandbox(server, tmp_path):
    with FakeModel([use("shell", cmd="touch made", outside_sandbox=True), "Done."]) as model:
        server.start(agent_file(tmp_path, model, toolsets=[{"type": "shell"}]))
        server("run", "POST", "/v1/sessions", {"agent": "agent", "prompt": "Go", "sandbox": True})
        [request] = server("run", "GET", "/v1/approvals").json()
        assert request["leaves_sandbox"]
        refused = server("run", "POST", f"/v1/approvals/{request['id']}/approve")
        assert refused.status_code == 403 and "out of the sandbox" in refused.text
        assert not (tmp_path / "made").exists()
        assert server("admin", "POST", f"/v1/approvals/{request['id']}/approve").json()["reply"] == "Done."
    assert (tmp_path / "made").exists()


LEAVING_IN_VERSION_1 = "This command asks to run OUTSIDE the sandbox, with all your rights."


@pytest.mark.parametrize(
    ("version", "more", "leaves"),
    [
        (1, {}, True),
        (1, {"reason": "A rule asks."}, False),
        (1, {"question": True}, False),
        (2, {}, False),
        (2, {"reason": "In other words.", "leaves_sandbox": True}, True),
    ],
)
def test_the_sentence_means_leaving_the_sandbox_only_in_version_1(version, more, leaves):
    stored = pack({"call": "c", "reason": LEAVING_IN_VERSION_1} | more)
    assert EVENTS.decode("approval_requested", version, stored).leaves_sandbox is leaves


def test_a_run_token_cannot_approve_a_request_to_leave_that_is_stored_in_version_1(
    local, tmp_path, monkeypatch
):
    def as_released(event, encode=EVENTS.encode):
        name, version, body = encode(event)
        if isinstance(event, ApprovalRequested):
            return name, 1, pack(unpack(body) | {"reason": LEAVING_IN_VERSION_1})
        return name, version, body

    monkeypatch.setattr(EVENTS, "encode", as_released)
    with FakeModel([use("shell", cmd="true"), "Denied."]) as model:
        team = load_team(agent_file(tmp_path, model, toolsets=[{"type": "shell"}]), env=local.env)
        host, token = VerbServer(local, {"agent": team}), Token("ci", "ci", "run", 0)
        session = host.call(token, Start(team=team, prompt="Go")).session
        with pytest.raises(BadInput, match="out of the sandbox"):
            host.call(token, Answer(request=session))
        assert host.call(token, Answer(request=session, approved=False)).reply == "Denied."
