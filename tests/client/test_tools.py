"""Functions as tools, from a model's call to the result that it reads."""

import asyncio
import functools
import os
import threading
from typing import Literal

import pytest
from pydantic import BaseModel

import segue
from orchestrator.runtime import python_tools
from segue.testing import ScriptedModel, call
from tests.harness import eventually


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def results(client, session):
    return [(each.text, each.error) for each in client.history(session) if each.role == "tool"]


def once(client, tool, **arguments):
    model = ScriptedModel([call(tool.__name__, **arguments), "Done."])
    result = client.run(segue.Agent("one", model=model, tools=[tool]), "Go.")
    assert result.reply == "Done."
    client.verify(result.session)
    return results(client, result.session)[0]


def test_a_closure_runs_in_this_process(client):
    seen = []

    def note(text: str) -> None:
        seen.append((text, os.getpid()))

    assert once(client, note, text="ünï") == ("Done.", False)
    assert seen == [("ünï", os.getpid())]


def test_signature_and_docstring_give_the_schema(client):
    def search(user: str, query: str, call: segue.ToolCall, order: Literal["new", "old"] = "new") -> str:
        """Find letters.

        Args:
            query: Words to
                look for.
        """

    model = ScriptedModel(["Hi."])
    client.run(segue.Agent("a", model=model, tools=[functools.partial(search, user="ada")]), "Hi.")
    (offered,) = [
        each["function"] for each in model.requests[0]["tools"] if each["function"]["name"] == "search"
    ]
    assert offered["description"] == "Find letters."
    assert offered["parameters"]["required"] == ["query"]
    assert offered["parameters"]["properties"] == {
        "query": {"type": "string", "description": "Words to look for."},
        "order": {"type": "string", "enum": ["new", "old"], "default": "new"},
    }


def test_bad_arguments_go_back_to_the_model(client):
    text, error = once(client, add, a="many", c=1)
    assert error and all(part in text for part in ("a: Input should be a valid integer", "b: Field", "c: "))


def test_an_exception_goes_back_to_the_model(client):
    async def divide(a: int) -> float:
        return a / 0

    assert once(client, divide, a=1) == ("ZeroDivisionError: division by zero", True)


def test_models_go_in_and_come_out(client):
    class Point(BaseModel):
        x: int

    def move(point: Point) -> Point:
        return Point(x=point.x + 1)

    assert once(client, move, point={"x": 1}) == ('{"x":2}', False)


@pytest.mark.parametrize("tools", [[lambda: 1], [add, add], ["add"]])
def test_what_cannot_be_a_tool_is_refused_at_once(tools):
    with pytest.raises(segue.BadInput):
        segue.Agent("a", tools=tools)


def test_a_sub_agent_has_its_own_tools(client):
    sums = segue.Agent("sums", model=ScriptedModel([call("add", a=2, b=3), "5."]), tools=[add])
    model = ScriptedModel([call("transfer_task", agent="sums", task="2 + 3"), "Five."])
    result = client.run(segue.Agent("lead", model=model, sub_agents=[sums]), "Go.")
    assert result.reply == "Five."
    assert results(client, client.sessions()[1].session) == [("5", False)]


def test_a_call_waits_for_approval(client):
    paid = []

    @segue.tool(approval=True)
    def pay(cents: int) -> None:
        paid.append(cents)

    model = ScriptedModel([call("pay", cents=5), call("pay", cents=7), "Done."])
    result = client.run(segue.Agent("a", model=model, tools=[pay]), "Go.")
    (request,) = client.approvals(result.session)
    assert (result.status, request.tool, request.arguments, paid) == ("waiting", "pay", {"cents": 5}, [])
    assert client.deny(request.id).status == "waiting"
    assert client.approve(client.approvals()[0].id).reply == "Done."
    assert paid == [7]


def test_a_session_waits_for_its_program_and_says_so(place, client, other, monkeypatch):
    monkeypatch.setattr(python_tools, "OFFER_SECONDS", 0)
    agent = segue.Agent("sums", model=ScriptedModel(["Hi.", call("add", a=1, b=2), "3."]), tools=[add])
    session = other.run(agent, "Hi.").session
    other.close()
    result = client.send(session, "1 + 2?")
    assert result.status == "waiting" and "waits for the program that defined it, to run add" in result.reason
    assert client.wait(session, agent=agent).reply == "3."


def test_each_call_goes_to_one_copy(place, client, other):
    ran = []

    def work(n: int) -> int:
        ran.append(n)
        return n

    def step(request):
        last = request["messages"][-1]
        return "Done." if last["role"] == "tool" else call("work", n=int(last["content"]))

    agent = segue.Agent("worker", model=ScriptedModel([step] * 16), tools=[work])
    other.serve(agent, block=False)
    sessions = [client.run(agent, str(n), detach=True).session for n in range(8)]
    assert [client.wait(each).reply for each in sessions] == ["Done."] * 8
    assert sorted(ran) == list(range(8))


def test_an_interrupt_cancels_an_async_tool(client):
    began, cancelled = threading.Event(), threading.Event()

    async def sleep() -> None:
        began.set()
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    agent = segue.Agent("a", model=ScriptedModel([call("sleep")]), tools=[sleep])
    session = client.run(agent, "Go.", detach=True).session
    eventually(began.is_set)
    assert client.interrupt(session).outcome == "interrupted"
    eventually(cancelled.is_set)
    client.verify(session)


def test_an_id_makes_a_run_happen_once(client):
    model = ScriptedModel([call("add", a=1, b=2), "3.", "Bye."])
    agent = segue.Agent("sums", model=model, tools=[add])
    first = client.run(agent, "1 + 2?", id="sum")
    assert client.send(first.session, "Thanks.", id="thanks").reply == "Bye."
    assert client.run(agent, "1 + 2?", id="sum") == first
    assert client.send(first.session, "Thanks.", id="thanks").reply == "Bye."
    assert len(model.requests) == 3
    with pytest.raises(segue.BadInput, match="other input"):
        client.run(agent, "2 + 2?", id="sum")


@pytest.mark.parametrize("writes", [True, False])
def test_what_a_tool_writes_is_taken_back_or_said_to_be_missed(client, tmp_path, writes):
    @segue.tool(writes=writes)
    def save() -> None:
        (tmp_path / "report").write_text("new")

    (tmp_path / "report").write_text("old")
    model = ScriptedModel([call("save"), call("save"), "Done."])
    session = client.run(segue.Agent("one", model=model, tools=[save]), "Go.").session
    said = " ".join(client.rewind(session).not_covered)
    assert (tmp_path / "report").read_text() == ("old" if writes else "new")
    assert ("that save wrote" in said) is not writes
    client.verify(session)


def test_a_password_in_an_address_that_a_tool_raises_with_is_taken_out(client):
    def query() -> None:
        raise ConnectionError("No answer from postgres://app:made-at-run-time@db/app")

    assert once(client, query) == ("ConnectionError: No answer from postgres://app:[REDACTED]@db/app", True)


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="aproval"):
        segue.tool(aproval=True)


def test_a_cancellation_inside_a_tool_is_its_error(client):
    async def look() -> None:
        """Look."""
        raise asyncio.CancelledError("by a library")

    model = ScriptedModel([call("look"), "Done."])
    client.run(segue.Agent("a", model=model, tools=[look]), "Go")
    assert "CancelledError: by a library" in str(model.requests[-1])


def test_closing_says_that_it_waits_for_a_tool(client, caplog):
    began = threading.Event()

    def slow() -> None:
        """Wait."""
        began.set()
        eventually(lambda: "Waiting for 1 running tool" in caplog.text)

    client.run(
        segue.Agent("a", model=ScriptedModel([call("slow"), "Done."]), tools=[slow]), "Go", detach=True
    )
    assert began.wait(60)
    eventually(lambda: client._tools._running)
    client.close()
    assert "Waiting for 1 running tool" in caplog.text


def test_calls_in_two_stores_have_different_keys_under_one_id(tmp_path):
    keys = []

    def refund(call: segue.ToolCall) -> None:
        keys.append(call.key)

    for home in ("one", "two"):
        with segue.Client(tmp_path / home, env={"SEGUE_OFFLINE": "1"}, in_process=True) as client:
            agent = segue.Agent("a", model=ScriptedModel([call("refund"), "Done."]), tools=[refund])
            client.run(agent, "Go.", id="ticket-7")
    assert len(set(keys)) == 2
