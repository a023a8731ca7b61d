"""Purging by a filter, and expiry."""

import asyncio
import time

import pytest

from orchestrator.engine.expiry import Expiry
from orchestrator.engine.hub import Hub
from orchestrator.model.engine import Erase
from orchestrator.model.filters import SessionFilter
from orchestrator.queries.purge import perform
from orchestrator.queries.purge_plan import plan_matching, worktree
from orchestrator.session import commands as c
from orchestrator.system.home import unscrubbed
from tests.fake_model import use
from tests.verbs.maintenance.traces import files_with

ALICE = {"user": "alice-4471"}


def idle(scene, labels=ALICE):
    return scene.reading(setup={"labels": labels})


def waiting(scene):
    scene.serve([use("shell", cmd="true")])
    return scene.run(toolsets=[{"type": "shell"}], setup={"yolo": False, "labels": ALICE})


def fork_for_nobody(scene, source):
    copy, state = f"{next(scene.ids):04x}".ljust(12, "e"), scene.state(source)
    scene.post(copy, c.Start(setup=state.setup.model_copy(update={"labels": {}})))
    scene.apply(copy, c.Adopt(move="fork", source=source, at=state.seq))
    return copy


def stop_the_clock(monkeypatch):
    """Returns the time. From now on no session ages into a filter, however slow the machine is."""
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    return now


def left(scene):
    return [info.session for _, info in scene.archive.tree()]


@pytest.mark.parametrize(
    "given",
    [(), ("--older-than", "0s"), ("--older-than", "30"), ("--label", "user="), ("--status", ""), ("",)],
)
def test_a_purge_that_names_nothing_is_refused(scene, given):
    session = idle(scene)
    scene.cli("purge", *given, "--yes", code=2)
    assert "not both" in scene.cli("purge", session, "--status", "idle", code=2)
    assert left(scene) == [session]


def test_those_that_run_or_that_others_depend_on_are_skipped_and_named(scene):
    plain, forked, source, his = idle(scene), idle(scene), idle(scene), idle(scene, {"user": "bob"})
    own_fork, middle = scene.fork(forked), scene.fork(source)
    outsider = fork_for_nobody(scene, middle)
    scene.serve(["Done."])
    scene.before_reply = lambda _: asyncio.Event().wait()
    running = scene.begin(setup={"labels": ALICE})
    scene.settle(until=lambda: scene.model.requests)
    planned = scene.json("purge", "--label", "user=alice-4471", "--dry-run")
    assert planned["sessions"] == [plain, forked, own_fork] and set(planned["skipped"]) == {
        source,
        middle,
        running,
    }
    assert outsider in planned["skipped"][source] and "running" in planned["skipped"][running]
    assert f"Skipped {running}" in scene.printed.err.decode()
    assert scene.json("purge", "--label", "user=alice-4471", "--dry-run", "--cascade")["dependants"] == [
        outsider
    ]
    assert perform(scene.writer, planned["sessions"], scene.home, SessionFilter(ALICE)) == 3
    assert left(scene) == [source, his, middle, outsider, running]


def test_what_changed_since_the_preview_stays(scene, monkeypatch):
    spoken_to, forked, quiet = (idle(scene) for _ in range(3))
    time.sleep(0.5)
    wanted = SessionFilter(older_than=0.5)
    planned = plan_matching(scene.writer, wanted).sessions
    assert set(planned) == {spoken_to, forked, quiet}
    scene.send(spoken_to, "More.")
    copy = scene.fork(forked)
    since = stop_the_clock(monkeypatch) - scene.state(quiet).updated
    assert perform(scene.writer, planned, scene.home, SessionFilter(older_than=since - 0.01)) == 1
    assert left(scene) == [spoken_to, forked, copy]
    assert perform(scene.writer, [spoken_to], scene.home, SessionFilter(ALICE)) == 1
    assert left(scene) == [forked, copy]


def test_a_sub_agent_goes_only_with_its_parent(scene, monkeypatch):
    scene.serve([use("transfer_task", agent="helper", task="Count."), "Counted.", "Done.", "Again."])
    parent = scene.run(sub_agents=["helper"], agents={"helper": {}})
    [child] = scene.state(parent).family.children
    time.sleep(0.1)
    scene.send(parent, "More.")
    only_child = SessionFilter(older_than=stop_the_clock(monkeypatch) - scene.state(child).updated - 0.01)
    assert [it.session for _, it in scene.archive.page(only_child)[0]] == [child]
    assert not plan_matching(scene.writer, only_child).sessions
    assert plan_matching(scene.writer, SessionFilter(status="idle"))[:2] == ([parent, child], [child])


def test_many_sessions_cost_a_fixed_number_of_queries_each_and_one_scrub(scene, monkeypatch):
    source, counts, scrubs = idle(scene, {}), [], []
    rows, scrub = scene.writer.db.rows, scene.writer.scrub
    monkeypatch.setattr(scene.writer, "scrub", lambda: scrubs.append(scrub()))
    for size in (4, 16):
        for _ in range(size):
            scene.send(scene.fork(source), "Mine.")
        labelled = [it for it in left(scene) if it != source]
        for session in labelled:
            scene.apply(session, c.Send(message=c.Message(origin="user", text="Hi"), labels=ALICE))
        read = []
        with monkeypatch.context() as patched:
            patched.setattr(
                scene.writer.db, "rows", lambda *it, read=read: read.extend(got := rows(*it)) or got
            )
            assert perform(scene.writer, labelled, scene.home, SessionFilter(ALICE)) == size
        counts.append(len(read))
    assert counts[1] <= 4 * counts[0] and len(scrubs) == 2 and not files_with(scene.home, "alice-4471")


def expire(scene, settings):
    (scene.home / "settings.toml").write_text(settings)

    async def check():
        await Expiry(scene.home, scene.archive.location, Hub(scene.writer)).check()

    asyncio.run(check())
    return left(scene)


def test_expiry_takes_only_what_its_rules_name(scene):
    asking, hers, working, his = waiting(scene), idle(scene), idle(scene), idle(scene, {"user": "bob"})
    worktree(scene.home, working).mkdir(parents=True)
    rule = '[[expire]]\nolder_than = "1ms"\n'
    assert expire(scene, "") == expire(scene, rule.replace("1ms", "1d")) == [asking, hers, working, his]
    assert expire(scene, rule + 'labels = { user = "alice-4471" }') == [asking, working, his]
    assert expire(scene, rule) == [asking, working]
    assert expire(scene, rule + 'status = "waiting"') == [working]


@pytest.mark.parametrize(
    "rest",
    [
        'lables = { user = "bob" }',
        'labels = "user=bob"',
        "labels = { user = 7 }",
        'status = "done"',
        "[[expire]]\nolder_than = 30",
        '[[expire]]\nolder_than = "0d"',
        "[[expire]]",
        "labels = {",
    ],
)
def test_settings_that_cannot_be_read_expire_nothing(scene, rest, caplog):
    session = idle(scene)
    assert expire(scene, f'[[expire]]\nolder_than = "1ms"\n{rest}') == [session]
    assert "settings.toml" in caplog.text


@pytest.mark.sqlite
def test_patient_purges_share_a_scrub_that_the_engine_does_later(scene):
    scene.sql("PRAGMA secure_delete = OFF")
    first, second = idle(scene, {}), idle(scene)

    async def purge_both():
        hub = Hub(scene.writer)
        for session in (first, second):
            await hub.maintain(Erase([session], scene.home, patient=True))

    asyncio.run(purge_both())
    assert not left(scene) and unscrubbed(scene.home).exists() and files_with(scene.home, "alice-4471")
    expire(scene, "")
    assert not unscrubbed(scene.home).exists() and not files_with(scene.home, "alice-4471")
