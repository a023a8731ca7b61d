"""Which of a reply's calls run together, and the order of their results."""

import asyncio
import threading

import pytest

import segue
from segue.testing import ScriptedModel, call
from tests.client.test_tools import results
from tests.harness import eventually

HUNG = 60
"""Seconds. The limit only ends a hung test."""


def events(client, session):
    return [each.type for each in client.events(session, follow=False)]


def test_calls_run_together_and_results_keep_the_replys_order(client):
    finished = [threading.Event() for _ in range(4)]
    finished[3].set()

    def work(n: int) -> int:
        assert finished[n + 1].wait(HUNG)
        finished[n].set()
        return n

    three = [call("work", n=n) for n in range(3)]

    def again(request):
        for each in finished[:3]:
            each.clear()
        return three

    # The first round is offered to all copies of the program. The second goes straight to this one.
    session = client.run(
        segue.Agent("a", model=ScriptedModel([three, again, "Done."]), tools=[work]), "Go."
    ).session
    assert results(client, session) == [(str(n), False) for n in range(3)] * 2
    client.verify(session)


@pytest.mark.parametrize("options", [{}, {"approval": lambda: False, "timeout": HUNG, "concurrency": 4}])
def test_a_replys_async_calls_all_wait_at_once(client, options):
    everyone = asyncio.Barrier(4)

    @segue.tool(**options)
    async def meet() -> str:
        await asyncio.wait_for(everyone.wait(), HUNG)
        return "met"

    model = ScriptedModel([[call("meet")] * 4, "Done."])
    session = client.run(segue.Agent("a", model=model, tools=[meet]), "Go.").session
    assert results(client, session) == [("met", False)] * 4


def test_python_tools_and_reading_tools_run_together(client, tmp_path):
    both = threading.Barrier(2, timeout=HUNG)

    def meet() -> str:
        both.wait()
        return "met"

    (tmp_path / "note").write_text("read")
    read = call("read_file", path="note")
    model = ScriptedModel([[read, call("meet"), read, call("meet"), read], "Done."])
    session = client.run(
        segue.Agent("a", model=model, tools=[meet], toolsets=[{"type": "filesystem"}]), "Go."
    ).session
    found = results(client, session)
    assert [word in text for word, (text, _) in zip(["read", "met"] * 3, found, strict=False)] == [True] * 5
    assert not any(error for _, error in found)
    log = events(client, session)
    assert log[: log.index("tool_finished")].count("tool_started") >= 3


@pytest.mark.parametrize("mark", ["sequential", "writes"])
def test_a_marked_tool_runs_alone(client, mark):
    @segue.tool(**{mark: True})
    def alone() -> None:
        pass

    def other() -> None:
        pass

    model = ScriptedModel([[call("other"), call("alone"), call("alone"), call("other")], "Done."])
    session = client.run(segue.Agent("a", model=model, tools=[alone, other]), "Go.").session
    calls = [each for each in events(client, session) if each.startswith("tool_")]
    assert calls == ["tool_started", "tool_finished"] * 4


def test_a_denied_call_keeps_its_place(client):
    def echo(text: str) -> str:
        return text

    def wipe() -> None:
        raise AssertionError

    model = ScriptedModel([[call("echo", text="first"), call("wipe"), call("echo", text="last")], "Done."])
    agent = segue.Agent("a", model=model, tools=[echo, wipe], permissions={"deny": ["wipe"]})
    first, denied, last = results(client, client.run(agent, "Go.").session)
    assert (first, last) == (("first", False), ("last", False)) and denied[1] and "Assert" not in denied[0]


def test_an_interrupt_cancels_every_call_of_the_reply(client):
    began, cancelled = set(), set()

    async def sleep(n: int) -> None:
        began.add(n)
        try:
            await asyncio.sleep(HUNG * 2)
        finally:
            cancelled.add(n)

    agent = segue.Agent("a", model=ScriptedModel([[call("sleep", n=1), call("sleep", n=2)]]), tools=[sleep])
    session = client.run(agent, "Go.", detach=True).session
    eventually(lambda: began == {1, 2})
    client.interrupt(session)
    eventually(lambda: cancelled == {1, 2})
    assert ["Outcome unknown" in text for text, _ in results(client, session)] == [True, True]


def test_a_result_that_a_hook_withholds_is_never_in_the_log(client):
    def secret(n: int) -> str:
        return "classified"

    hooks = {
        "tool_response_transform": [{"matcher": "*", "hooks": [{"type": "command", "command": "exit 2"}]}]
    }
    model = ScriptedModel([[call("secret", n=1), call("secret", n=2)], "Done."])
    session = client.run(segue.Agent("a", model=model, tools=[secret], hooks=hooks), "Go.").session
    assert ["withheld" in text for text, _ in results(client, session)] == [True, True]
    assert "classified" not in repr(list(client.events(session, follow=False)))


@pytest.mark.long
def test_a_time_limit_stops_a_python_tool(client):
    async def sleep() -> None:
        await asyncio.sleep(HUNG * 2)

    agent = segue.Agent("a", model=ScriptedModel([call("sleep")]), tools=[sleep])
    [task] = client.batch(agent, {"one": "Go."}, name="slow", timeout=2).tasks
    assert "Timed out" in task.reason
    eventually(lambda: not client._tools._running)
