"""A tool's time limit and its concurrency limit."""

import asyncio
import threading

import pytest

import segue
from segue.testing import ScriptedModel, call
from tests.client.test_parallel_tools import HUNG, events
from tests.client.test_tools import add, once, results
from tests.harness import eventually


def test_an_async_tool_is_cancelled_at_its_limit(client):
    cancelled = []

    @segue.tool(timeout=0.05)
    async def sleep() -> None:
        try:
            await asyncio.sleep(HUNG)
        finally:
            cancelled.append(True)

    text, error = once(client, sleep)
    assert error and cancelled and "cancelled at its limit of 0.05 s" in text


def test_a_tools_own_timeout_error_is_not_taken_for_the_limit(client):
    @segue.tool(timeout=HUNG)
    def fetch() -> None:
        raise TimeoutError("no route")

    assert once(client, fetch) == ("TimeoutError: no route", True)


def test_a_plain_function_past_its_limit_runs_once_keeps_its_slot_and_reports_late(client):
    go, ran = threading.Event(), []

    @segue.tool(timeout=0.5, repeatable=True, concurrency=1)
    def pay(n: int) -> str:
        ran.append(n)
        go.wait(HUNG)
        return f"Paid {n}."

    def start(n, **how):
        model = ScriptedModel([call("pay", n=n), "Done."])
        return client.run(segue.Agent("a", model=model, tools=[pay]), "Go.", **how).session

    first = start(1)
    ((text, error),) = results(client, first)
    assert error and "may still take effect" in text
    second = start(2, detach=True)
    eventually(lambda: client._tools._limited)
    assert ran == [1]
    go.set()
    client.wait(second)
    eventually(lambda: any("Paid 1." in each.text for each in client.history(first)))
    assert (ran, results(client, second)) == ([1, 2], [("Paid 2.", False)])
    client.verify(first)


def test_closing_does_not_wait_for_a_function_past_its_limit(client):
    go, ended = threading.Event(), []

    @segue.tool(timeout=0.05)
    def hang() -> None:
        ended.append(go.wait(HUNG))

    assert once(client, hang)[1]
    client.close()
    assert not ended
    go.set()


def test_the_limit_holds_across_sessions_and_closures_and_waiting_takes_no_thread_or_time(client):
    go, active, most = threading.Event(), [], []

    def agent_for(user):
        @segue.tool(concurrency=2, timeout=HUNG if user == 0 else 0.5)
        def work(n: int) -> int:
            active.append(n)
            most.append(len(active))
            go.wait(HUNG)
            active.remove(n)
            return n

        model = ScriptedModel([[call("work", n=n) for n in range(10)], "Done."])
        return segue.Agent("a", model=model, tools=[work])

    sessions = [client.run(agent_for(0), "Go.", detach=True).session]
    eventually(lambda: len(active) == 2)
    sessions.append(client.run(agent_for(1), "Go.", detach=True).session)
    eventually(lambda: len(client._tools._running) == 20)
    go.wait(0.6)  # Longer than the second agent's limit.
    assert len(client._tools._threads._threads) == 2
    go.set()
    for session in sessions:
        client.wait(session)
        assert results(client, session) == [(str(n), False) for n in range(10)]
    assert max(most) == 2


def test_a_call_that_waits_for_a_slot_is_dropped_by_an_interrupt_and_handed_back_at_closing(client, other):
    go, ran = threading.Event(), []

    @segue.tool(concurrency=1)
    def work(n: int) -> None:
        ran.append(n)
        go.wait(HUNG)

    agents = [
        segue.Agent("a", model=ScriptedModel([call("work", n=n), "Done."]), tools=[work]) for n in range(3)
    ]
    sessions = []
    for agent in agents:
        sessions.append(other.run(agent, "Go.", detach=True).session)
        eventually(lambda: len(other._tools._limited) == len(sessions))
    other.interrupt(sessions[1])
    eventually(lambda: len(other._tools._limited) == 2)
    (closing := threading.Thread(target=other.close)).start()
    eventually(lambda: events(client, sessions[2]).count("program_called") > 1)
    go.set()
    closing.join()
    assert ran == [0]
    client.wait(sessions[2], agent=agents[2])
    assert (ran, results(client, sessions[2])) == ([0, 2], [("Done.", False)])


@pytest.mark.parametrize(
    "option", [{"timeout": 0}, {"timeout": "5"}, {"concurrency": 0}, {"concurrency": 1.5}]
)
def test_a_limit_that_makes_no_sense_is_refused(option):
    with pytest.raises(segue.BadInput, match="of the tool add"):
        segue.Agent("a", tools=[segue.tool(**option)(add)])
