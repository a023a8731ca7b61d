"""Sessions on a real engine, whose actors are killed."""

import os
import signal
import threading

import psutil
import pytest

from orchestrator.model.errors import SegueError
from orchestrator.session.commands import Compact, Interrupt
from tests.actors.rig import KEY, alive, until
from tests.fake_model import FakeModel, say, use
from tests.harness import disposed

pytestmark = pytest.mark.ray

LONG_COMMAND = "echo ran >> {0}.runs; echo $$ > {0}.tmp; mv {0}.tmp {0}.pid; exec sleep 600"


def running_shell(rig, name):
    file = rig.work / f"{name}.pid"
    until(file.exists)
    return psutil.Process(int(file.read_text()))


@pytest.mark.long
def test_a_watch_opened_before_the_engine_starts_sees_the_reply_as_it_is_written(shared):
    text = "One two three four five six seven eight nine ten. " * 3
    with FakeModel([say(text).slowly(0.05)], key=KEY) as model:
        envelope = shared.opening(model, "Count.")
        with shared.link.watch([envelope.stream]) as watch:
            assert watch.poll(0) == []
            shared.link.send([envelope], env=shared.env)
            deltas = []
            until(lambda: deltas.extend(watch.poll(1)) or not shared.head(envelope.stream).due)
    seen = "".join(delta.text for delta in deltas)
    assert seen and text.startswith(seen)


def test_a_letter_sent_twice_is_applied_once(shared):
    with FakeModel(["Once."], key=KEY) as model:
        envelope = shared.opening(model, "Go.")
        for _ in range(2):
            shared.link.send([envelope], env=shared.env)
            assert shared.finish(envelope.stream)["status"] == "idle"
    assert model.count == 1


def test_a_child_gets_the_key_of_its_parents_caller(shared):
    script = [use("transfer_task", agent="helper", task="Help."), "Helped.", "Done."]
    with FakeModel(script, key="another-key") as model:
        session = shared.start(model, env={**shared.env, "FAKE_KEY": "another-key"})
        until(lambda: model.count == 3)
        assert shared.finish(session)["status"] == "idle"
    assert "Helped." in model.requests[2].results[0].text


@pytest.mark.long
def test_tools_get_the_callers_environment_and_ordinary_signals(rig):
    command = (
        'echo "${#LARGE} $(nice) $RAY_AUTH_TOKEN_PATH$FAKE_KEY."; ulimit -c 0; '
        'for name in HUP INT QUIT TERM; do sh -c "kill -$name \\$\\$; echo survived $name"; done'
    )
    with FakeModel([use("shell", cmd=command), "Done."], key=KEY) as model:
        # As in `nohup segue run ... &`.
        with disposed(signal.SIG_IGN, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
            session = rig.start(model, env={**rig.env, "LARGE": "x" * 120_000})
        rig.finish(session)
    output = model.requests[1].results[0].text
    assert f"120000 {os.nice(0)} ." in output
    assert [line for line in output.splitlines() if line.startswith("survived")] == []


def test_killing_an_actor_in_a_shell_command_ends_the_command_and_does_not_repeat_it(shared):
    with FakeModel([use("shell", cmd=LONG_COMMAND.format("actor")), "Done."], key=KEY) as model:
        session = shared.start(model)
        shell, before = running_shell(shared, "actor"), shared.events(session)
        shared.actor(session).kill()
        assert shared.finish(session)["status"] == "idle"
    until(lambda: not alive(shell))
    assert shared.events(session)[: len(before)] == before
    assert (shared.work / "actor.runs").read_text() == "ran\n"
    assert "unknown" in model.requests[1].results[0].text


def test_an_interrupt_reaches_a_running_session(shared):
    with FakeModel([use("shell", cmd=LONG_COMMAND.format("interrupt"))], key=KEY) as model:
        session = shared.start(model)
        shell = running_shell(shared, "interrupt")
        shared.command(session, Interrupt())
        assert shared.finish(session)["outcome"] == "interrupted"
    until(lambda: not alive(shell))


def test_sessions_that_may_share_run_in_one_actor(shared):
    together = threading.Barrier(7)

    def script(_):
        together.wait(60)
        together.wait(60)
        return "Done."

    with FakeModel(script, key=KEY) as model:
        sessions = [shared.start(model, share=6) for _ in range(6)]
        together.wait(60)
        actors = shared.link.status().actors
        together.wait(60)
        assert [shared.finish(session)["status"] for session in sessions] == ["idle"] * 6
    assert {actor.session for actor in actors} == set(sessions)
    assert len({actor.pid for actor in actors}) == 1


@pytest.mark.long
def test_the_store_actor_comes_back_when_it_is_killed(shared):
    go_on = threading.Event()
    with FakeModel(lambda _: go_on.wait(60) and "Done.", key=KEY) as model:
        first = shared.start(model)
        until(lambda: model.count)
        store = shared.link.status().store_pid
        os.kill(store, signal.SIGKILL)
        go_on.set()
        second = shared.start(model)
        assert [shared.finish(session)["status"] for session in (first, second)] == ["idle", "idle"]
    assert shared.link.status().store_pid != store


@pytest.mark.long
def test_chunks_are_summarised_at_once_by_ray_tasks(shared):
    callers, overlap = set(), threading.Barrier(2)

    def script(request):
        if request.tools:
            return f"Noted {request.round}. " + "word " * 4000
        if model.count <= turns + 2:
            overlap.wait(40)
            for process in shared.processes():
                if any(link.raddr and link.raddr.port == model.port for link in process.net_connections()):
                    callers.add(process.cmdline()[0].strip())
        return "The user said things, and the agent noted them."

    turns = 26
    with FakeModel(script, key=KEY, window=200_000) as model:
        session = shared.start(model)
        for number in range(turns - 1):
            shared.finish(session)
            shared.tell(session, f"Message {number}.")
        before = shared.finish(session)["tokens"]
        shared.command(session, Compact())
        assert shared.finish(session)["tokens"] < before / 2
    assert "ray::_make_calls" in callers


@pytest.mark.long
def test_an_interrupted_compaction_hangs_up_on_its_calls(shared):
    over, turns = threading.Event(), 26

    def script(request):
        if not request.tools:
            over.wait(120)
        return f"Noted {request.round}. " + "word " * 4000

    def open_calls():
        links = psutil.net_connections()
        return {
            it.laddr
            for it in links
            if it.raddr and it.raddr.port == model.port and it.status == "ESTABLISHED"
        }

    with FakeModel(script, key=KEY, window=200_000) as model:
        try:
            session = shared.start(model)
            for number in range(turns - 1):
                shared.finish(session)
                shared.tell(session, f"Message {number}.")
            shared.finish(session)
            before = open_calls()
            shared.command(session, Compact())
            until(lambda: model.count >= turns + 2)
            assert open_calls() - before
            shared.command(session, Interrupt())
            until(lambda: not open_calls() - before, 60)
        finally:
            over.set()


def test_a_running_engine_is_not_moved_to_a_cluster(shared):
    shared.link.up()
    with pytest.raises(SegueError, match="already running on this machine alone"):
        shared.link.up("127.0.0.1:1")


def test_a_session_that_keeps_crashing_its_actor_is_parked_and_its_neighbour_finishes(shared):
    def script(request):
        if "Stop that." in request.text:
            return "Stopped."
        if "Crash." in request.text:
            return use("shell", cmd="kill -9 $PPID; sleep 60")
        return "Done." if shared.head(crasher.stream).seq > 15 else use("shell", cmd="sleep 1")

    with FakeModel(script, key=KEY) as model:
        neighbour, crasher = (shared.opening(model, prompt, share=2) for prompt in ("Work.", "Crash."))
        shared.link.send([neighbour, crasher], env=shared.env)
        assert "keeps crashing its actor" in until(lambda: shared.head(crasher.stream).parked, 300)
        assert shared.finish(neighbour.stream)["outcome"] == "done"
        shared.link.resume(crasher.stream, shared.env)
        assert not shared.head(crasher.stream).due
        shared.command(crasher.stream, Interrupt())
        shared.tell(crasher.stream, "Stop that.")
        until(lambda: shared.listing_row(crasher.stream)["outcome"] == "done")
