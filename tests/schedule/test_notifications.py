"""Notifications, through the real Apprise to a server on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from orchestrator.batch.events import Task
from orchestrator.config.notify import NotifySettings
from orchestrator.config.settings import load_settings
from orchestrator.model.errors import BadInput
from orchestrator.model.team import Budget
from orchestrator.notifications.news import News, message, news_in
from orchestrator.session import commands as c
from tests.fake_model import FakeModel, error, use
from tests.harness import agent_file, eventually
from tests.schedule.test_firing import ASKS, HOUR, TOOLSETS, add


def news(world, **settings):
    return news_in(world.writer, 0, world.writer.position(), NotifySettings(**settings))


def test_each_occasion_is_told_without_the_conversation(world):
    world.serve([ASKS, error(400), use("wait_for", seconds=600), "Quick.", "Slow."])
    asks, fails, slow, _ = (world.run("Private.", toolsets=TOOLSETS) for _ in range(4))
    poor = world.run(setup={"pots": {"a/max-cost": Budget(max_cost=1e-9)}})
    world.pass_time(600)
    expected = [("waiting", asks), ("failed", fails), ("budget", poor), ("finished", slow)]
    assert [(it.occasion, it.line.split()[1]) for it in news(world)] == expected
    title, body = message(news(world), with_text=False)
    assert title == "Segue needs you" and not any(it in body for it in ("Test", "Private", "Well?", "Slow."))
    assert all(it in message(news(world), with_text=True)[1] for it in ("Well?", "Slow."))
    assert [it.occasion for it in news(world, on=("failed",))] == ["failed"]
    world.apply(asks, c.Interrupt())
    assert "waiting" not in [it.occasion for it in news(world)]


def test_a_batch_is_told_once_and_so_is_a_schedule_that_pauses(world):
    world.serve(lambda _: error(400)), add(world, tasks=tuple(Task(id=it, prompt=it) for it in "abcd"))
    world.pass_time(HOUR)
    assert [it.line.partition(" ")[2] for it in news(world)] == [
        "ended: 0 done, 4 failed.",
        "firing of the schedule job failed. 4 of 4 tasks failed.",
    ]
    world.pass_time(HOUR), world.pass_time(HOUR)
    assert news(world)[-1].line == "The schedule job is paused after 3 failures in a row."


def test_a_session_that_keeps_crashing_is_told_and_fails_its_firing(world):
    def crash():
        for stream in list(world.tasks):
            world.crash(stream)

    world.serve(lambda _: "Done."), add(world)
    world.ahead += HOUR
    world.do(world.alarms.ring()), world.settle(each_tick=crash)
    assert sorted(it.line.split(" ", 2)[2] for it in news(world)) == [
        "kept crashing, and is set aside.",
        "of the schedule job failed. Its session kept crashing.",
    ]


def test_a_flood_is_cut_and_calls_nobody():
    _, body = message(
        [News("waiting", f"Line {n}", "@everyone <!channel> \x1b[2J") for n in range(500)], True
    )
    assert body.endswith("And 485 more.") and not any(it in body for it in ("@everyone", "<!channel", "\x1b"))


@pytest.mark.parametrize(
    "line",
    ['urls = ["s3cret"]', "url = []", 'on = ["always"]', "long_turn = 5", 'text = "yes"', 'long_turn = "5"'],
)
def test_bad_settings_are_refused_without_quoting_a_url(tmp_path, line):
    (tmp_path / "settings.toml").write_text(f"[notify]\n{line}")
    with pytest.raises(BadInput, match="notify") as refusal:
        load_settings(tmp_path)
    assert "s3cret" not in str(refusal.value)


@pytest.fixture
def phone(own_segue):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            (server.got if server.works else server.refused).append(body["message"])
            self.send_response(200 if server.works else 500), self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.refused, server.works = [], [], True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        own_segue.home.mkdir(mode=0o700, exist_ok=True)
        url = f"json://127.0.0.1:{server.server_port}/s3cret"
        (own_segue.home / "settings.toml").write_text(f'[notify]\nurls = ["{url}"]')
        yield server
        server.shutdown()


def test_the_urls_can_be_tried(own_segue, phone):
    assert own_segue("notify").stdout == "Sent to json://.\n" and phone.got
    phone.works = False
    failed = own_segue("notify", code=1)
    assert "did not take" in failed.stdout and "s3cret" not in failed.stdout + failed.stderr


@pytest.mark.long
def test_a_burst_outlasts_a_dead_service_and_a_restart_and_comes_once(own_segue, phone, tmp_path):
    phone.works = False
    with FakeModel(lambda _: ASKS) as model:
        file = agent_file(tmp_path, model, toolsets=TOOLSETS)
        sessions = [own_segue.json("run", file, "Ask.", code=3)["session"] for _ in range(3)]
        eventually(lambda: "held back" in (own_segue.json("status")["warning"] or ""))
        own_segue("down")
        phone.works = True
        own_segue("up"), eventually(lambda: phone.got)
        own_segue("down")
        last = own_segue.json("run", file, "Ask.", code=3)["session"]
        eventually(lambda: phone.got[1:])
    assert [[line.split()[1] for line in it.splitlines()] for it in phone.got] == [sessions, [last]]
    assert "s3cret" not in (own_segue.home / "engine.log").read_text()
