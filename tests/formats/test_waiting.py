"""The work in a frozen state directory goes on. Never regenerate `waiting/`.

It is in format 2, with checkpoints of format 3, and has each kind of event that `2/` lacks. Its dump holds
the same log, in PostgreSQL's schema 1 with the tables `alarms`, `bookmarks` and `terms`. Tests that depend on
the time set the clock by the moment of freezing.
"""

import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

import segue
from orchestrator.queries.tokens import Tokens
from orchestrator.system.home import database
from orchestrator.tokens.register import credential, digest_of
from orchestrator.transport.link import Link
from tests.fake_model import FakeModel
from tests.formats import frozen
from tests.harness import eventually

BASE = Path("/tmp/segue-format-waiting")
MODEL_PORT, NOTIFY_PORT = 28473, 28474
"""The store names these. They are below the ports that the system hands out."""
FROZEN_AT = 1_798_789_642
HOUR, DAY = 3600, 86_400
SETTINGS = "checkpoint_days = 365_000\n"
"""Or the checkpoints would be pruned, once they are a month old."""


@pytest.fixture
def model(place):
    with FakeModel(lambda _: "Going on.", port=MODEL_PORT) as made:
        yield made
    assert not made.refused


@pytest.fixture(params=["directory", "dump"])
def place(request, own_segue, monkeypatch):
    """The command, on the frozen state directory."""
    server = request.param == "dump" and request.getfixturevalue("postgres_server")
    with frozen.unpacked("waiting/state.tar.xz", BASE), monkeypatch.context() as patch:
        patch.setattr(own_segue, "home", BASE / "state")
        patch.setitem(own_segue.env, "SEGUE_HOME", str(own_segue.home))
        (own_segue.home / "settings.toml").write_text(SETTINGS)
        if server:
            database(own_segue.home).unlink()
            frozen.load_dump(own_segue, server, "waiting/postgres.sql.xz")
        else:
            frozen.migrate_if_on_postgres(own_segue)
        yield own_segue
        Link(own_segue.home).down()


@pytest.fixture
def after(place, model, monkeypatch):
    """Gives a client whose engine has started so many seconds after the freezing, with the same keys."""
    real = time.time

    @contextmanager
    def start(seconds):
        shift = FROZEN_AT + seconds - real()
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: real() + shift)
            with segue.Client(place.home, env=place.env, in_process=True) as client:
                client.up()
                yield client

    return start


def said(client, session):
    return [entry.text for entry in client.history(session)]


def goes_on(client, session):
    """Returns what the model was told last. Only reading, it leaves the waking to the engine."""
    eventually(lambda: said(client, session)[-1] == "Going on.")
    client.verify(session)
    return said(client, session)[-2]


def outcomes(client, schedule):
    return [firing.outcome for firing in client.show_schedule(schedule).firings]


def test_it_reads_as_it_did(place):
    then = frozen.expected("waiting")
    assert len(frozen.kinds_in(then) | frozen.kinds_in(frozen.expected("2"))) == 101
    frozen.assert_reads_as_then(place, then)


def test_a_signal_ends_its_wait_and_an_approval_is_answered(after):
    with after(60) as client:
        client.signal("watcher", "ci", "All green.")
        assert "All green." in goes_on(client, "watcher")

        asker = next(it.session for it in client.sessions() if it.title == "asker")
        [request] = (it for it in client.approvals() if it.session == asker)
        assert client.approve(request.id).reply == "Going on."
        assert (BASE / "work/approved.txt").read_text() == "approved\n"

        assert client.wait("sleeper").status == "waiting" and client.queued("reminded")
        assert not outcomes(client, "daily")


def test_a_batch_finishes_and_a_parked_session_takes_a_message(after, model):
    with after(60) as client:
        assert goes_on(client, "unfinished/b") == "Slow."
        eventually(lambda: any(it.last_text == "Hello again." for it in model.requests))
        assert goes_on(client, "unfinished/c") == "Hello again."
        assert model.count == 2, "Neither the finished task nor the parked session ran."

        assert client.send("parked", "Try again.").reply == "Going on."
        assert "Are you there?" in said(client, "parked")


def test_a_timer_a_message_for_later_and_a_schedule_come_at_their_times(after):
    with after(DAY + HOUR) as client:
        assert goes_on(client, "sleeper").startswith("The time has come.")
        assert goes_on(client, "reminded") == "Any news?"
        eventually(lambda: outcomes(client, "daily") == ["done"])
        assert goes_on(client, client.show_schedule("daily").firings[0].session) == "Report."
        assert client.wait("watcher").status == "waiting"
        assert {it.name: it.status for it in client.schedules()} == {"daily": "active", "busy": "paused"}


def test_years_later_a_wait_has_run_out_and_a_schedule_fires_once(after):
    with after(3650 * DAY + HOUR) as client:
        assert goes_on(client, "watcher").startswith("The time limit passed while waiting for the signal ci.")
        eventually(lambda: sorted(outcomes(client, "daily")) == ["done", "missed"])


def test_a_browser_stays_signed_in_for_its_month(after, place):
    def known(browser):
        secrets = (digest_of(f"dummy-{part}-{browser}") for part in ("cookie", "write"))
        return credential(*secrets) in Tokens(place.connection().archive).by_digest()

    with after(29 * DAY):
        assert known("kept") and not known("gone")
    with after(31 * DAY):
        assert not known("kept")
        assert Tokens(place.connection().archive).by_digest()[digest_of("dummy-token")].scope == "run"


@pytest.mark.long
def test_only_the_notification_that_was_owed_is_sent(after, place):
    sent = []

    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            sent.append(self.rfile.read(int(self.headers["content-length"])).decode())
            self.send_response(200), self.end_headers()

    notify = f'[notify]\nurls = ["json://127.0.0.1:{NOTIFY_PORT}"]\non = ["waiting"]\ntext = true\n'
    (place.home / "settings.toml").write_text(SETTINGS + notify)
    with HTTPServer(("127.0.0.1", NOTIFY_PORT), Service) as service:
        Thread(target=service.serve_forever, daemon=True).start()
        try:
            with after(60):
                first = eventually(lambda: sent)[0]
        finally:
            service.shutdown()
    assert "unannounced" in first and "asker" not in first


def test_a_checkpoint_is_shown_and_taken_back(place, model):
    work = BASE / "work"
    assert "+three" in place("diff", "editor").stdout
    assert not place.json("rewind", "editor")["missed"]
    assert (work / "app.py").read_text() == "one\ntwo\n" and (work / "run.sh").stat().st_mode == 0o100750
    assert (work / "app.env").read_text() == "MODE=old\n" and not (work / "made").exists()


@pytest.mark.long
def test_work_in_a_worktree_lands_and_an_earlier_landing_is_undone(place, model):
    def changed():
        lines = (BASE / "repo/notes.txt").read_text().splitlines()
        return [number for number, line in enumerate(lines, 1) if line == "changed"]

    assert changed() == [1, 9]
    assert place.json("land", "night")["landed"] == ["first", "second"]
    assert changed() == [1, 5, 9]
    place("land", "night", "--undo")
    assert changed() == [9]
