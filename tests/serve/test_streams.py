"""An event stream reports its errors, and outlasts those of the server's background work."""

import json
import socket
from contextlib import contextmanager

import httpx2
import pytest

from eventstore.errors import Unavailable
from orchestrator.agent_file.load import load_team
from orchestrator.model.errors import SegueError
from orchestrator.serve import app
from orchestrator.transport.host import VerbServer
from orchestrator.transport.remote import Remote
from orchestrator.verbs.admin.tokens import RevokeToken
from orchestrator.verbs.context.compaction import Pin
from orchestrator.verbs.read.conversation import ReadLog
from orchestrator.verbs.run.cursors import Follower
from orchestrator.verbs.run.follow import Follow, WatchSessions
from orchestrator.verbs.run.sessions import Start
from orchestrator.verbs.verb import Tick
from segue import Client
from tests.fake_model import FakeModel
from tests.harness import agent_file, eventually
from tests.serve.in_process import serving


@pytest.fixture
def session(local, tmp_path):
    with FakeModel(["Hello."]) as model:
        team = load_team(agent_file(tmp_path, model), env=local.env)
        return local.call(Start(team=team, prompt="Go.", cwd=tmp_path)).session


@pytest.fixture
def url(local):
    with serving(local) as api:
        yield api.url


@contextmanager
def events(url, session):
    headers = {"Authorization": "Bearer secret-read"}
    with httpx2.stream("GET", f"{url}/v1/sessions/{session}/events", headers=headers, timeout=60) as response:
        yield (each for each in httpx2.EventSource(response) if each.data)


def failing(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    ("error", "reason"),
    [(SegueError("The log is damaged."), "The log is damaged."), (KeyError("bug"), "The server failed.")],
)
def test_a_stream_that_fails_ends_with_the_reason(url, session, monkeypatch, caplog, error, reason):
    monkeypatch.setattr(ReadLog, "handle", failing(error))
    with events(url, session) as stream:
        [last] = stream
    assert last.event == "problem" and json.loads(last.data)["reason"].startswith(reason)
    assert ("KeyError" in caplog.text) == isinstance(error, KeyError)


def test_a_remote_call_that_fails_midway_raises_and_is_not_retried(url, session, monkeypatch):
    calls = []

    def handle(self, connection) -> None:
        calls.append(self)
        assert len(calls) == 1
        connection.tell(Tick())
        raise KeyError("bug")

    monkeypatch.setattr(Follow, "handle", handle)
    with pytest.raises(SegueError, match="The server failed"):
        Remote(url, "secret-read").call(Follow(session=session))
    assert len(calls) == 1


@pytest.mark.long
def test_events_and_revocation_arrive_though_the_watchers_fail(local, url, session, monkeypatch, caplog):
    eventually(lambda: httpx2.get(f"{url}/readyz").status_code == 200)
    monkeypatch.setattr(WatchSessions, "handle", failing(KeyError("watching")))
    monkeypatch.setattr(VerbServer, "tend", failing(KeyError("tending")))
    with events(url, session) as stream:
        assert any("turn_ended" in each.data for each in stream)
        eventually(lambda: "watching" in caplog.text and "tending" in caplog.text)
        local.call(Pin(session=session, text="Be kind."))
        assert any("Be kind." in each.data for each in stream)
        local.call(RevokeToken(name="read"))
        assert json.loads(list(stream)[-1].data)["status"] == 401


def test_a_remote_follower_outlasts_a_database_that_is_briefly_down(local, url, session, monkeypatch):
    look, errors = Follower.look, [Unavailable("It is down.")]

    def fail_once(self):
        if errors:
            local.call(Pin(session=session, text="Be kind."))
            raise errors.pop()
        return look(self)

    monkeypatch.setattr(Follower, "look", fail_once)
    with Client(url=url, token="secret-read", env={}) as client:
        assert any("Be kind." in str(each.data) for each in client.events(session))
    assert not errors


def test_small_writes_are_not_held_back():
    with (
        app.listen("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
