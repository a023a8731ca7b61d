"""A session runs with the keys that it had, or with those that someone gives it on purpose."""

import threading
from contextlib import closing

import pytest

from eventstore.codec import unpack
from eventstore.opening import open_writer
from orchestrator.agent_file.load import load_team
from orchestrator.config.fingerprints import own_among, take, variables_of
from orchestrator.config.task_file import from_mappings
from orchestrator.engine.environments import Environments, unpacked
from orchestrator.model.fingerprint import HOLDER
from orchestrator.model.team import AgentConfig, Choice, Cloud, ModelConfig, Team, Toolset
from orchestrator.verbs.run.batches import RunBatch
from orchestrator.verbs.run.sessions import Start
from orchestrator.verbs.share import bundle_file
from orchestrator.verbs.share.bundles import PackBundle
from orchestrator.verbs.verb import Tick
from tests.fake_model import FakeModel, error, say, use
from tests.harness import KEY_NAME, agent_file, eventually

ALICE = {KEY_NAME: "key-of-alice", "WHO": "alice"}
BOB = {KEY_NAME: "key-of-bob", "WHO": "bob"}
SHELL = [{"type": "shell"}]
LOST = say("Lost.").after(600)


def payers(model):
    return [request.headers["authorization"].removeprefix("Bearer key-of-") for request in model.requests]


def printed(request):
    return request.results[0].text.splitlines()[0]


def waits(segue, session):
    return eventually(lambda: (it := segue.json("show", session))["status"] == "waiting" and it)


@pytest.fixture
def cut_off(own_segue, tmp_path):
    """Alice's model call was open when the engine stopped, and Bob has started it again."""
    with FakeModel([LOST, "Done."], key=None) as model:
        session = own_segue.json("run", agent_file(tmp_path, model), "Go", "-d", env=ALICE)["session"]
        eventually(lambda: model.count)
        own_segue("down")
        own_segue("up", env=BOB)
        yield model, session


def test_after_a_restart_by_another_caller_a_session_waits_for_its_own_key(own_segue, cut_off):
    model, session = cut_off
    assert KEY_NAME in waits(own_segue, session)["reason"]
    for command in ("wait", "attach"):
        assert f"segue wait {session} --use-my-keys" in own_segue(command, session, env=BOB, code=3).stderr
    assert own_segue.json("wait", session, env=ALICE)["reply"] == "Done."
    assert payers(model) == ["alice", "alice"]
    own_segue("replay", session, "--verify")


@pytest.mark.parametrize("command", [["wait", "--use-my-keys"], ["send", "Go on"]])
def test_a_rotated_key_is_given_on_purpose(own_segue, cut_off, command):
    model, session = cut_off
    assert own_segue.json(command[0], session, command[1], env=BOB)["reply"] == "Done."
    assert payers(model) == ["alice", "bob"]


def restart_by_bob(segue, when):
    """Returns an observer. While it holds up Alice's call, Bob restarts the engine and her work pauses."""
    done = threading.Event()

    def observe(update):
        if isinstance(update, Tick) and when() and not done.is_set():
            segue("down")
            done.set()
            segue("up", env=BOB)
            eventually(segue.connection().archive.waiting)

    segue.env |= ALICE
    segue("up")
    return observe, done


def test_a_client_that_waits_brings_its_key_back_by_itself(own_segue, tmp_path):
    with FakeModel([LOST, "Done."], key=None) as model:
        observe, _ = restart_by_bob(own_segue, lambda: model.count)
        start = Start(team=load_team(agent_file(tmp_path, model), env=ALICE), prompt="Go")
        assert own_segue.call(start, observe).reply == "Done."
    assert payers(model) == ["alice", "alice"]


def test_an_approval_lends_no_secrets_to_the_call_of_another(own_segue, tmp_path):
    with FakeModel([use("shell", cmd="echo $WHO"), "Done."], key=None) as model:
        file = agent_file(tmp_path, model, toolsets=SHELL)
        session = own_segue.json("run", file, "Go", env=ALICE, code=3)["session"]
        own_segue("down")
        assert "--use-my-keys" in own_segue("approve", session, env=BOB).stderr
        assert own_segue.json("wait", session, env=ALICE)["reply"] == "Done."
    assert printed(model.requests[1]) == "alice" and payers(model) == ["alice", "alice"]


def test_a_session_that_waits_for_its_keys_can_be_interrupted(own_segue, tmp_path):
    with FakeModel([use("shell", cmd="touch ran")], key=None) as model:
        hooks = {"turn_end": [{"type": "command", "command": "echo $WHO > hooked"}]}
        file = agent_file(tmp_path, model, toolsets=SHELL, hooks=hooks)
        session = own_segue.json("run", file, "Go", env=ALICE, code=3)["session"]
        own_segue("down")
        own_segue("approve", session, env=BOB)
        own_segue("interrupt", session, env=BOB)
        eventually(lambda: own_segue.json("show", session)["status"] == "idle")
    assert not (tmp_path / "ran").exists()
    assert "bob" not in "".join(each.read_text() for each in tmp_path.glob("hooked"))


def test_a_queued_message_changes_the_keys_only_once_it_is_taken(segue, tmp_path):
    with FakeModel(
        [use("shell", cmd="echo $WHO"), use("shell", cmd="echo $WHO"), "Done."], key=None
    ) as model:
        file = agent_file(tmp_path, model, toolsets=SHELL)
        session = segue.json("run", file, "Go", env=ALICE, code=3)["session"]
        segue("send", session, "And more", "-d", env=BOB)
        [request] = [it["id"] for it in segue.json("approvals") if it["session"] == session]
        segue("approve", request, env=BOB)
        segue("approve", session, env=ALICE)
    assert [printed(request) for request in model.requests[1:]] == ["alice", "bob"]
    assert payers(model) == ["alice", "bob", "bob"]


def test_waiting_does_not_replace_the_key_of_a_running_turn(segue, tmp_path):
    watched = threading.Event()
    with FakeModel([lambda _: watched.wait(60) and use("think", thought="Hm"), "Done."], key=None) as model:
        file = agent_file(tmp_path, model, toolsets=[{"type": "think"}])
        session = segue.json("run", file, "Go", "-d", "--max-cost", 1, env=ALICE)["session"]
        eventually(lambda: model.count)
        link = (bob := segue.transport().connection).link
        link.resume(session, {**bob.env, **BOB})
        with segue.start("budget", session, "--max-cost", 5, env=BOB) as budget:
            eventually(lambda: list(bob.archive.reader.inbox(session)))  # It waits for the model's reply.
            watched.set()
            said = budget.communicate(timeout=60)
        assert budget.returncode == 0, said
        segue("wait", session, env=BOB)
    assert payers(model) == ["alice", "alice"]


def test_a_key_that_was_refused_is_replaced_by_waiting(segue, tmp_path):
    with FakeModel([error(401), "Done."], key=None) as model:
        session = segue.json("run", agent_file(tmp_path, model), "Go", env=ALICE, code=3)["session"]
        assert segue.json("wait", session, env=BOB)["reply"] == "Done."
    assert payers(model) == ["alice", "bob"]


def test_a_first_message_that_the_engine_never_began_keeps_its_key(own_segue, tmp_path, monkeypatch):
    with FakeModel(["Done."], key=None) as model:
        own_segue("up")
        own_segue("down")
        own_segue.env |= ALICE
        transport = own_segue.transport()

        def store_and_die(envelopes, **_):
            with closing(open_writer(transport.connection.archive.location)) as writer, writer.transaction():
                writer.enqueue(envelopes)

        monkeypatch.setattr(transport.connection.link, "send", store_and_die)
        team = load_team(agent_file(tmp_path, model), env=ALICE)
        session = transport.call(Start(team=team, prompt="Go", detach=True)).session
        own_segue("up", env=BOB)
        own_segue("wait", session, env=BOB, code=3)
        assert own_segue.json("wait", session)["reply"] == "Done."
    assert payers(model) == ["alice"]


def test_sub_agents_and_batch_tasks_keep_the_key_too(own_segue, tmp_path):
    def script(request):
        if "You are helper" in request.system:
            return "Found." if restarted.is_set() else LOST
        return "Done." if request.results else use("transfer_task", agent="helper", task="Look")

    with FakeModel(script, key=None) as model:
        observe, restarted = restart_by_bob(own_segue, lambda: model.count == 2)
        team = load_team(agent_file(tmp_path, model, sub_agents=["helper"], agents={"helper": {}}), env=ALICE)
        tasks = from_mappings("tasks", [{"id": "a", "prompt": "A"}, {"id": "b", "prompt": "B"}])
        batch = RunBatch(batch="batch-0123456789ab", team=team, tasks=tasks, file="tasks", concurrency=1)
        own_segue.call(batch, observe)
    assert payers(model) == ["alice"] * 7


def test_a_fingerprint_is_in_no_export_and_a_bundle_still_comes_home(segue, tmp_path):
    with FakeModel(["One.", "Two."], key=None) as model:
        session = segue.json("run", agent_file(tmp_path, model), "Go", env=ALICE)["session"]
        segue("send", session, "More", env=BOB)
    archive = segue.connection().archive
    prints = [archive.state(session, at).setup.fingerprint for at in (1, None)]
    packed = segue.call(PackBundle(session=session, allow_secrets=True)).data
    shown = [repr([unpack(it.body) for it in bundle_file.decode(packed, "bundle").sessions[session]])]
    shown += [segue("export", session, "--format", it, "-o", "-").stdout for it in ("json", "otlp")]
    shown += [segue(command, session, "--json").stdout for command in ("log", "show")]
    assert prints[0].keys != prints[1].keys
    assert not any(it in text for each in prints for it in (each.keys, each.salt) for text in shown)
    (tmp_path / "a.segue").write_bytes(packed)
    segue("import", "a.segue")


def test_the_fingerprint_covers_addresses_headers_clouds_other_models_and_tool_secrets():
    def model(**more):
        return ModelConfig(api="anthropic", provider="anthropic", model="m", **more)

    first = model(token_key="KEY", base_url="${env.URL}/v1", headers=(("x-team", "${TEAM}"),))
    choices = (
        Choice(model=first, summariser=model(token_key="SUMMARY_KEY")),
        Choice(model=model(cloud=Cloud(kind="bedrock")), summariser=first),
    )
    tools = Toolset(
        type="mcp", env={"TOKEN": "${env.GH}", "PATH": "${env.PATH}"}, headers={"a": "Bearer $MCP"}
    )
    team = Team(path="a", agents={"root": AgentConfig(name="root", choices=choices, toolsets=(tools,))})
    names = ["KEY", "URL", "TEAM", "SUMMARY_KEY", "ANTHROPIC_BASE_URL", "AWS_SECRET_ACCESS_KEY", "GH", "MCP"]
    env = dict.fromkeys(names, "mine")
    had = take(env | {HOLDER: "me"}, variables_of(team), "KEY")
    assert [name for name in names if own_among(had, [env | {name: "theirs"}])] == []
    assert own_among(had, [env | {"PATH": "/opt/bin", "EDITOR": "vi"}])
    assert "mine" not in had.model_dump_json()


def test_a_session_whose_environment_was_evicted_gets_no_other():
    environments = Environments(BOB, lambda _: None, max_streams=1)
    had = take(alice := ALICE | {HOLDER: "alice"}, [KEY_NAME], KEY_NAME)
    environments.give(["a"], alice)
    assert own_among(had, unpacked(environments.of("a"))) == alice
    environments.give(["b"], BOB | {HOLDER: "bob"})
    assert own_among(had, unpacked(environments.of("a"))) is None
