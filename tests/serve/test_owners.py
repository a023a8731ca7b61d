"""Memories, plans and tasks belong to the `run` token and the labels of the session that wrote them."""

import pytest

from orchestrator.agent_file.load import load_team
from orchestrator.runtime import active
from orchestrator.tokens.register import digest_of
from orchestrator.transport.host import VerbServer
from orchestrator.verbs.admin.tokens import CreateToken
from orchestrator.verbs.run.sessions import Send, Start
from tests.fake_model import FakeModel, use
from tests.harness import agent_file

KINDS = {
    "memory": (lambda text: use("add_memory", memory=text), use("get_memories")),
    "plan": (lambda text: use("write_plan", name=text, content="Steps"), use("list_plans")),
    "tasks": (lambda text: use("create_task", title=text), use("list_tasks")),
}
BIRDS = ("heron", "kestrel", "wren")


class Notes:
    def __init__(self, local, model, tmp_path):
        self.local, self.model, self.directory, self.next = local, model, tmp_path, None
        scopes = {"a": "run", "b": "run", "admin": "admin"}
        self.tokens = {
            name: local.call(CreateToken(name=name, scope=scope, digest=digest_of(name)))
            for name, scope in scopes.items()
        }

    def serve(self, kind="memory", **more):
        file = agent_file(self.directory, self.model, toolsets=[{"type": kind} | more])
        self.kind, self.team = kind, load_team(file, env=self.local.env)
        self.host = VerbServer(self.local, {"agent": self.team})

    def ask(self, call, token=None, caller=(), **labels):
        self.next, start = call, Start(team=self.team, prompt="Go", labels=labels, caller=dict(caller))
        self.result = self.host.call(self.tokens[token], start) if token else self.local.call(start)
        assert not self.model.requests[-1].results[-1].error, self.result
        return self.result.reply

    def write(self, text, token=None, **labels):
        return self.ask(KINDS[self.kind][0](text), token, **labels)

    def read(self, token=None, **labels):
        listed = self.ask(KINDS[self.kind][1], token, **labels)
        return [bird for bird in BIRDS if bird in listed]


@pytest.fixture
def notes(local, tmp_path):
    with FakeModel(lambda request: request.results[-1].text if request.results else made.next) as model:
        yield (made := Notes(local, model, tmp_path))


@pytest.mark.parametrize("kind", KINDS)
def test_each_run_token_and_each_labelled_user_has_notes_of_their_own(notes, kind):
    notes.serve(kind)
    notes.write("heron", "a")
    notes.write("kestrel", "a", user="alice")
    notes.write("wren")
    assert notes.read("a") == ["heron"] and notes.read("a", user="alice") == ["kestrel"]
    assert notes.read() == notes.read("admin") == ["wren"]
    assert notes.read("b") == notes.read("b", user="alice") == notes.read("a", user="bob") == []
    assert notes.read(user="alice") == []


def test_a_caller_owns_notes_as_a_label_does(notes):
    notes.serve()
    notes.write("heron", caller={"user": "alice"})
    assert notes.read(caller={"user": "bob"}) == notes.read() == []
    assert notes.read(user="alice") == notes.read(user="alice", caller={"user": "staff"}) == ["heron"]


def test_the_toolset_says_which_labels_own_its_notes_and_warns_until_it_does(notes):
    def warnings():
        return notes.local.connection.archive.state(notes.result.session).prompting.frozen.warnings

    notes.serve()
    notes.write("heron", user="alice")
    assert not warnings()
    assert notes.read(user="alice", ticket="7") == [] and "owner_labels" in warnings()[0]
    notes.serve(owner_labels=["user"])
    assert notes.read(user="alice", ticket="7") == ["heron"] and not warnings()
    assert notes.read(user="bob", ticket="7") == []
    notes.serve(owner_labels=[])
    notes.write("wren", ticket="7")
    assert notes.read(ticket="8") == notes.read() == ["wren"]


def test_a_label_that_a_message_adds_counts_from_then_on(local, tmp_path):
    with FakeModel([use("add_memory", memory="heron"), "Done.", use("get_memories"), "Done."]) as model:
        team = load_team(agent_file(tmp_path, model, toolsets=[{"type": "memory"}]), env=local.env)
        session = local.call(Start(team=team, prompt="Go")).session
        local.call(Send(session=session, text="Again", labels={"user": "alice"}))
    assert model.requests[-1].results[-1].text == "No memories."


def test_a_token_keeps_the_notes_that_it_wrote_when_all_were_in_one_scope(notes, monkeypatch):
    async def nobody(self):
        return None

    notes.serve()
    with monkeypatch.context() as released:
        released.setattr(active.ActiveSession, "_run_token", nobody)
        key = notes.write("heron", "a").removesuffix(".").split()[-1]
        notes.write("kestrel", "b")
    assert notes.read("a") == ["heron"] and notes.read("b") == ["kestrel"]
    assert notes.read("a", user="alice") == []
    notes.ask(use("update_memory", id=key, memory="wren"), "a")
    assert notes.read("a") == ["wren"] and notes.read() == ["heron", "kestrel"]
