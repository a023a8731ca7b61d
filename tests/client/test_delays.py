"""A call that waits for a slot or a predicate has not begun, and a crash does not make it unknown."""

import asyncio
import subprocess
import threading
from contextlib import closing

import pytest

import segue
from orchestrator.verbs.run.python_tools import DelayCall
from segue.testing import ScriptedModel, call
from tests.client.test_parallel_tools import HUNG, events
from tests.client.test_tools import results
from tests.fake_model import FakeModel, say, use
from tests.harness import agent_file, eventually, model_entry
from tests.serve.conftest import Server

PROGRAM = """
import sys, time, segue

def hang(n):
    time.sleep(600 if "hang" in sys.argv and n else 0)

def pay(n: int) -> str:
    print(f"paid {{n}}\\n", end="", flush=True)  # One write, since calls run in several threads.
    hang(n == {hangs})
    return "Paid."

agent = segue.Agent("a", model=segue.Model(**{entry}), tools=[segue.tool({option})(pay)])
with segue.Client() as client:
    client.run(agent, "Go.", id="job")
"""


@pytest.mark.parametrize(
    ("option", "hangs", "waiting", "first", "second", "told"),
    [
        ("approval=hang", None, 2, "0", "12", ["Paid.", "Paid.", "Paid."]),
        ("concurrency=1", 1, 1, "01", "2", ["Paid.", "Outco", "Paid."]),
        ("approval=lambda n: time.sleep(n == 1)", 1, 0, "012", "", ["Paid.", "Outco", "Paid."]),
    ],
    ids=["predicate", "slot", "begun after a delay"],
)
def test_after_a_kill_only_a_call_that_had_begun_is_unknown(
    place, client, option, hangs, waiting, first, second, told
):
    client.up()
    with FakeModel([use("pay", n=0) + use("pay", n=1) + use("pay", n=2), say("Done.")]) as model:
        (place.cwd / "job.py").write_text(
            PROGRAM.format(entry=model_entry(model), option=option, hangs=hangs)
        )
        how = {"env": place.env, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([*place.python(), "job.py", "hang"], **how) as job:
            try:
                assert sorted(job.stdout.readline()[5] for _ in first) == list(first)
                eventually(lambda: sum(-1 if over else 1 for over in delays(client, "job")) == waiting)
                eventually(lambda: "tool_finished" in events(client, "job"))
            finally:
                job.kill()
        again = subprocess.run([*place.python(), "job.py"], **how, check=True, timeout=HUNG)
    assert sorted(line[5] for line in again.stdout.splitlines()) == list(second)
    assert [text[:5] for text, _ in results(client, "job")] == told
    assert delays(client, "job")
    client.verify("job")


def delayed(client, asynchronous=False):
    go, ran = threading.Event(), []

    def work() -> None:
        ran.append(True)

    async def work_async() -> None:
        work()

    async def slow():
        await asyncio.to_thread(go.wait, HUNG)

    tool = segue.tool(name="work", approval=slow)(work_async if asynchronous else work)
    agent = segue.Agent("a", model=ScriptedModel([call("work"), "Done."]), tools=[tool])
    session = client.run(agent, "Go.", detach=True).session
    eventually(lambda: "call_delayed" in events(client, session))
    called = max(it.seq for it in client.events(session, follow=False) if it.type == "program_called")
    return agent, session, called, go, ran


def delays(client, session):
    return [it.event.over for it in client.events(session, follow=False) if it.type == "call_delayed"]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_delayed_call_runs_once_and_reruns_the_same(client, asynchronous):
    agent, session, _, go, ran = delayed(client, asynchronous)
    go.set()
    assert (client.wait(session).reply, ran, delays(client, session)) == ("Done.", [True], [False, True])
    assert client.rerun(session, agent=agent).same


@pytest.mark.long
def test_a_call_is_delayed_through_a_server(place, tmp_path):
    with FakeModel([]) as model, closing(Server(place)) as server, server.http:
        server.start(agent_file(tmp_path, model))
        with segue.Client(url=server.url, token=server.tokens["admin"], env={}) as client:
            _, session, _, go, ran = delayed(client)
            go.set()
            assert client.wait(session).reply == "Done."
            assert (ran, delays(client, session)) == ([True], [False, True])


def test_a_late_report_does_not_open_a_delay_again(client):
    _, session, called, go, _ = delayed(client)
    for over in (True, False, True):
        client._call(DelayCall(session=session, called=called, over=over))
    go.set()
    client.wait(session)
    assert delays(client, session) == [False, True]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_program_that_has_lost_a_delayed_call_unawares_does_not_begin_it(client, monkeypatch, asynchronous):
    _, session, _, go, ran = delayed(client, asynchronous)
    monkeypatch.setattr(client._tools, "_update", lambda *_: None)
    client.interrupt(session)
    go.set()
    eventually(lambda: not client._tools._running)
    assert not ran


def test_a_call_that_is_interrupted_while_it_waits_for_a_slot_is_said_not_to_have_run(client):
    go, ran = threading.Event(), []

    @segue.tool(concurrency=1)
    def pay(n: int) -> None:
        ran.append(n)
        go.wait(HUNG)

    agent = segue.Agent("a", model=ScriptedModel([[call("pay", n=0), call("pay", n=1)]]), tools=[pay])
    session = client.run(agent, "Go.", detach=True).session
    eventually(lambda: ran and delays(client, session))
    client.interrupt(session)
    go.set()
    eventually(lambda: not client._tools._running)
    assert [text[:8] for text, _ in results(client, session)] == ["Outcome ", "Not run."]
    assert ran == [0]
