"""What a `run` token may not see of an agent, and may not approve."""

import base64
import json
import re
import socket
from contextlib import closing, suppress

import httpx2
import pytest

import segue
from orchestrator.agent_file.load import load_team
from orchestrator.model.errors import BadInput
from orchestrator.tokens.register import Token
from orchestrator.transport.host import VerbServer
from orchestrator.verbs.agents.served import ReadServed
from orchestrator.verbs.agents.skills import ListSkills
from orchestrator.verbs.run.approvals import Answer
from orchestrator.verbs.run.sessions import Start
from tests.fake_model import FakeModel, error, use
from tests.files.confined import needs_sandbox
from tests.harness import COMMAND, agent_file, model_entry
from tests.serve.test_permissions import EXPECTED, SESSION, Scene

MARK = "planted"
RUN = Token("ci", "ci", "run", 0)


def marked_file(directory, model, **entry):
    """Every part of it that a `run` token must not see holds the mark."""
    (folder := directory / f"{MARK}-folder").mkdir()
    (folder / "rules.md").write_text(f"A {MARK} rule.")
    main = (
        model_entry(model, base_url=f"{model.url}/{MARK}-path", headers={"x-team": f"{MARK}-header"}) | entry
    )
    script = {"look": {"cmd": f"echo {MARK}", "description": f"A {MARK} tool."}}
    return agent_file(
        folder,
        model,
        instruction=f"The {MARK} instruction.",
        add_prompt_files=[str(folder / "rules.md")],
        commands={"go": f"A {MARK} command."},
        toolsets=[{"type": "script", "shell": script}],
        hooks={"turn_end": [{"type": "command", "command": f"true {MARK}"}]},
        fallback={"retries": 1},
        sub_agents=["helper"],
        agents={"helper": {"instruction": f"A {MARK} helper."}},
        top={"models": {"main": main}, "permissions": {"deny": [f"look:x={MARK}"]}},
    )


def readable(text):
    """Replies carry bytes in base64."""
    parts = [text]
    for found in re.findall(r"[\w+/=-]{40,}", text):
        with suppress(ValueError):
            parts.append(base64.urlsafe_b64decode(found).decode(errors="replace"))
    return "\n".join(parts)


def first_events(server, token, session):
    with server.stream(token, f"/v1/sessions/{session}/events") as response:
        seen = ""
        for event in httpx2.EventSource(response):
            if "turn_ended" in (seen := seen + event.data):
                break
    return seen


@pytest.mark.long
def test_no_verb_route_or_stream_shows_a_run_token_the_agents_definition(server, tmp_path):
    def script(request):
        if request.last_text == "Fail":
            return error(400, f"Cannot read `The {MARK} instruction.` from {model.url}, for {MARK}-header")
        return "Done."

    with FakeModel(script) as model:
        server.start(marked_file(tmp_path, model))
        scene, shown = Scene(server), {"run": {}, "read": {}}
        session, live = scene.values[SESSION], {"live": True}
        failed = scene.call("run", "send", {"session": session, "text": "Fail"} | live)[1]
        assert "Cannot read" in failed
        shown["run"]["failed"] = failed
        with segue.Client(url=server.url, token=server.tokens["run"], env={}) as client:
            records = {type(it.event).__name__ for it in client.events(session, follow=False)}
        assert records >= {"SessionStarted", "PromptFrozen", "RequestSent", "RequestFailed", "TurnEnded"}
        calls = [(name, name, body) for name, (_, body) in EXPECTED.items()]
        calls += [
            (it, "render", {"session": SESSION, "format": it})
            for it in ("html", "json", "otlp", "atif", "openai")
        ]
        calls += [
            (f"live {name}", name, EXPECTED[name][1] | live) for name in ("start", "send", "spawn", "wait")
        ]
        calls += [("gists", "read_log", {"session": SESSION, "gists": True})]
        calls += [
            (f"{it} for it", it, {"session": SESSION, "text": "instruction"}) for it in ("search", "why")
        ]
        for token, answers in shown.items():
            answers["stream"] = first_events(server, token, session)
            for path in ("", "/log", "/context", "/requests/1", "/export", "/export?format=bundle"):
                answers[path] = server(token, "GET", f"/v1/sessions/{session}{path}").text
            for label, name, body in calls:
                reads = "read" in EXPECTED[name][0]
                if reads or token == "run":
                    answers[label] = scene.call(token, name, body, {} if reads else {SESSION: scene.start()})[
                        1
                    ]
    leaks = {
        token: {
            name for name, text in answers.items() if MARK in readable(text) or model.url in readable(text)
        }
        for token, answers in shown.items()
    }
    assert leaks["run"] == set()
    assert leaks["read"] >= {"stream", "read_served", "read_agent", "read_request", "view_context", "follow"}
    assert all(
        f"The {MARK} instruction." in it.system or f"A {MARK} helper." in it.system
        for it in model.requests
        if it.tools
    )


def test_a_model_that_cannot_be_reached_is_reported_without_its_address(local, tmp_path):
    with closing(socket.create_server(("127.0.0.1", 0))) as listener, FakeModel() as model:
        port = listener.getsockname()[1]
    team = load_team(marked_file(tmp_path, model, base_url=f"http://localhost:{port}/v1"), env=local.env)
    host, updates = VerbServer(local, {"agent": team}), []
    result = host.call(RUN, Start(team=team, prompt="Go", live=True), updates.append)
    assert result.status == "failed" and "[withheld]" in result.reason
    assert "localhost" not in result.reason + json.dumps([each.model_dump(mode="json") for each in updates])


def test_a_remote_command_runs_a_served_agent_and_its_slash_command_by_name(
    server, tmp_path, tmp_path_factory
):
    with FakeModel(lambda request: f"You said: {request.last_text}") as model:
        server.start(marked_file(tmp_path, model))
        away = server.client(tmp_path_factory.mktemp("away"))
        result = away.json("run", "agent", "/go")
        copy = away.json("fork", result["session"])["session"]
        away("send", copy, "More")
        away("replay", copy, "--verify")
    assert result["reply"] == f"You said: A {MARK} command."
    assert [f"The {MARK} instruction." in request.system for request in model.requests] == [True, True]


def test_a_run_token_lists_the_skills_of_a_served_agent_and_cannot_choose_toolsets(
    local, tmp_path, monkeypatch
):
    (skill := tmp_path / "open" / ".agents" / "skills" / "open").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: open\ndescription: A skill.\n---\nDo it.\n")
    monkeypatch.chdir(tmp_path / "open")
    with FakeModel() as model:
        skilled = load_team(agent_file(tmp_path, model, skills=True), env=local.env)
        plain = load_team(agent_file(tmp_path, model, description="plain"), env=local.env)
    host = VerbServer(local, {"skilled": skilled, "plain": plain})
    assert host.call(RUN, ListSkills(agent=host.call(RUN, ReadServed(name="skilled")).agents["root"])) == [
        "open"
    ]
    forged = plain.agents["root"].model_copy(update={"toolsets": skilled.agents["root"].toolsets})
    assert local.call(ListSkills(agent=forged)) == ["open"] and host.call(RUN, ListSkills(agent=forged)) == []


def waiting(local, tmp_path, model, toolset, sandbox=None, top=None, **options):
    team = load_team(agent_file(tmp_path, model, toolsets=[toolset], top=top), env=local.env)
    host = VerbServer(local, {"agent": team}, **options)
    result = host.call(RUN, Start(team=team, prompt="Go", sandbox=sandbox))
    assert result.status == "waiting"
    return host, result.session


@pytest.mark.parametrize(
    ("toolset", "call"),
    [("shell", use("shell", cmd="touch made")), ("filesystem", use("write_file", path="made", content=""))],
)
def test_a_run_token_approves_an_unconfined_call_only_if_the_server_allows_it(
    local, tmp_path, monkeypatch, toolset, call
):
    monkeypatch.chdir(tmp_path)
    with FakeModel([call, "Done."]) as model:
        host, session = waiting(local, tmp_path, model, {"type": toolset})
        with pytest.raises(BadInput, match="outside the sandbox"):
            host.call(RUN, Answer(request=session))
        assert not (tmp_path / "made").exists()
        assert VerbServer(local, {}, run_approves=True).call(RUN, Answer(request=session)).reply == "Done."
    assert (tmp_path / "made").exists()


def test_a_run_token_answers_questions_and_approves_python_tools(local, tmp_path):
    program = {"type": "program", "functions": {"refund": {"description": "Refunds.", "approval": True}}}
    with FakeModel(
        [use("user_prompt", message="See https://example.com/a?"), "Done.", use("refund")]
    ) as model:
        team = load_team(agent_file(tmp_path, model, toolsets=[{"type": "user_prompt"}]), env=local.env)
        host = VerbServer(local, {"agent": team})
        asked = host.call(RUN, Start(team=team, prompt="Go"))
        assert "https://example.com/a" in asked.reason
        assert host.call(RUN, Answer(request=asked.session, text="Yes")).reply == "Done."
        host, session = waiting(local, tmp_path, model, program)
        host.call(RUN, Answer(request=session, detach=True))
    assert not local.connection.archive.info(session).approvals


@needs_sandbox
def test_a_run_token_approves_a_confined_command(local, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with FakeModel([use("shell", cmd="touch made"), "Done."]) as model:
        asks = {"permissions": {"ask": ["shell"]}}
        host, session = waiting(local, tmp_path, model, {"type": "shell"}, sandbox=True, top=asks)
        assert host.call(RUN, Answer(request=session)).reply == "Done."
    assert (tmp_path / "made").exists()


@pytest.mark.sqlite  # A tool is not given PostgreSQL's URL, so there it fails sooner.
def test_a_tools_process_cannot_manage_tokens(own_segue, tmp_path):
    own_segue("token", "create", "ci", "--scope", "run")
    commands = ["create x --scope admin", "rotate ci", "revoke ci"]
    line = "; ".join(f"env -u SEGUE_TOOL_OF {COMMAND} token {each}" for each in commands)
    with FakeModel([use("shell", cmd=line), "Done."]) as model:
        own_segue("run", agent_file(tmp_path, model, toolsets=[{"type": "shell"}]), "Go", "--yolo")
    assert " ".join(model.requests[1].results[0].text.split()).count("cannot manage tokens") == 3
    assert [token["name"] for token in own_segue.json("token", "ls")] == ["ci"]
