"""A session that a Python tool starts belongs to the tool's user, and stops with the tool's call."""

import asyncio
import threading
from contextlib import suppress

import pytest

import segue
from orchestrator.client.nesting import InnerWait, OuterCall
from segue.testing import ScriptedModel, call
from tests.client.test_parallel_tools import HUNG
from tests.client.test_tools import results
from tests.harness import eventually

ALICE = {"user": "alice"}


def calling(tool, **options):
    tool = segue.tool(name="ask", **options)(tool)
    return segue.Agent("outer", model=ScriptedModel([call("ask"), "Done."]), tools=[tool])


class Inner:
    """An agent that books once `go` is set."""

    def __init__(self):
        self.go, self.session, self.booked = threading.Event(), None, False

        def look(call: segue.ToolCall) -> None:
            self.session = call.session
            self.go.wait(HUNG)

        def book() -> None:
            self.booked = True

        model = ScriptedModel([call("look"), call("book"), "Booked."])
        self.agent = segue.Agent("inner", model=model, tools=[look, book])

    def outcome(self, client):
        return client.wait(self.session).outcome


def test_labels_and_the_caller_are_inherited_unless_given_and_a_repeat_stays_one(client, other):
    seen = []

    def who(call: segue.ToolCall) -> None:
        seen.append((dict(call.labels), dict(call.caller)))

    inner = segue.Agent("inner", model=ScriptedModel([call("who"), "Seen."] * 3), tools=[who])

    def ask(call: segue.ToolCall) -> None:
        other.run(inner, "Go.", id=call.key)
        client.send(call.session, "Later.", labels={"late": "1"}, caller=ALICE, detach=True)
        assert other.run(inner, "Go.", id=call.key).reply == "Seen."
        list(client.stream(inner, "Go.", labels={"plan": "paid"}, caller={}))
        client.batch(inner, {"a": "Go."}, name="inner")

    labels = ALICE | {"plan": "free"}
    client.run(calling(ask), "Go.", labels=labels, caller=ALICE)
    assert seen == [(labels, ALICE), (ALICE | {"plan": "paid"}, {}), (labels, {})]
    assert len(client.sessions(labels=ALICE)) == 4
    client.purge(labels=ALICE)
    assert not client.sessions()


@pytest.mark.long
@pytest.mark.parametrize("timeout", [None, 2], ids=["interrupt", "timeout"])
@pytest.mark.parametrize("how", ["run", "stream", "batch", "async run", "async batch"])
def test_giving_up_a_call_interrupts_the_agent_that_it_waits_for(place, client, other, how, timeout):
    inner = Inner()

    def start(client):
        if "batch" in how:
            return client.batch(inner.agent, {"a": "Go.", "b": "Go."}, name="inner", concurrency=1)
        return list(client.stream(inner.agent, "Go.")) if how == "stream" else client.run(inner.agent, "Go.")

    def ask() -> None:
        start(client)

    async def ask_async() -> None:
        async with segue.AsyncClient(place.home, env=place.env) as own:
            await start(own)

    outer = client.run(calling(ask_async if "async" in how else ask, timeout=timeout), "Go.", detach=True)
    try:
        eventually(lambda: inner.session)
        if not timeout:
            client.interrupt(outer.session)
        assert inner.outcome(client) == "interrupted"
    finally:
        inner.go.set()
    assert not inner.booked and len(client.sessions()) == 2


@pytest.mark.parametrize("how", ["detached", "cancelled"])
def test_an_agent_that_the_tool_does_not_wait_for_goes_on(place, client, other, how):
    inner, left, cancelled = Inner(), threading.Event(), threading.Event()
    own = segue.AsyncClient(place.home, env=place.env)

    async def ask() -> None:
        wait = asyncio.create_task(own.run(inner.agent, "Go.", detach=how == "detached"))
        await asyncio.to_thread(eventually, lambda: inner.session)
        wait.cancel()
        with suppress(asyncio.CancelledError):
            await wait
        left.set()
        try:
            await asyncio.sleep(HUNG)
        finally:
            cancelled.set()

    outer = client.run(calling(ask), "Go.", detach=True)
    assert left.wait(HUNG)
    client.interrupt(outer.session)
    assert cancelled.wait(HUNG)
    inner.go.set()
    assert (inner.outcome(client), inner.booked) == ("done", True)
    asyncio.run(own.close())


@pytest.mark.parametrize("same_client", [False, True])
def test_closing_the_client_lets_the_inner_agent_finish(client, other, same_client):
    inner, inside = Inner(), other if same_client else client
    outer = other.run(calling(lambda: inside.run(inner.agent, "Go.").reply), "Go.", detach=True)
    eventually(lambda: inner.session)
    (closing := threading.Thread(target=other.close)).start()
    assert other._tools.closing.wait(HUNG)
    inner.go.set()
    closing.join()
    client.wait(outer.session)
    assert results(client, outer.session) == [("Booked.", False)]


def test_a_call_that_was_given_up_starts_no_more_agents(client):
    inner, errors = Inner(), []

    def ask() -> None:
        client.run(inner.agent, "Go.")
        try:
            client.run(inner.agent, "Try again.")
        except segue.SegueError as error:
            errors.append(str(error))

    outer = client.run(calling(ask), "Go.", detach=True)
    eventually(lambda: inner.session)
    client.interrupt(outer.session)
    eventually(lambda: errors)
    inner.go.set()
    assert "detach=True" in errors[0] and len(client.sessions()) == 2


def test_a_session_whose_start_was_on_its_way_is_interrupted_once():
    outer, stopped = OuterCall({}, {}), []
    wait = InnerWait(outer, lambda update: lambda: stopped.append(update))
    outer.give_up()
    wait.observe("began")
    wait.observe("began")
    assert stopped == ["began"]
