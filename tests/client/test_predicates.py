"""`approval=` as a predicate on a call's arguments."""

import asyncio
import datetime
import functools
import threading

import pytest
from pydantic import BaseModel, field_validator

import segue
from orchestrator.client.identity import fingerprint, import_name
from segue.testing import ScriptedModel, assert_rerun, call
from tests.client.test_parallel_tools import HUNG, events
from tests.client.test_tools import add, results
from tests.harness import eventually


def shop(approval, *script, asynchronous=False, **keys):
    paid = []

    def refund(cents: int, on: datetime.date = datetime.date(2020, 1, 1)) -> str:
        paid.append(cents)
        return f"Paid {cents}."

    @functools.wraps(refund)
    async def refund_async(**given):
        return refund(**given)

    tool = segue.tool(approval=approval)(refund_async if asynchronous else refund)
    return segue.Agent("shop", model=ScriptedModel([*script, "Done."]), tools=[tool], **keys), paid


def large(cents):
    return cents > 1000


async def large_async(cents):
    await asyncio.sleep(0)
    return cents > 1000


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("predicate", [large, large_async])
def test_only_the_calls_that_it_picks_wait(client, predicate, asynchronous):
    calls = [call("refund", cents=cents) for cents in (2000, 5, 3000, "4000", "many")]
    agent, paid = shop(predicate, calls, asynchronous=asynchronous)
    session = client.run(agent, "Go.").session
    for cents, answer in [(2000, client.approve), (3000, client.deny), (4000, client.approve)]:
        (request,) = client.approvals()
        assert request.arguments == {"cents": cents} and cents not in paid
        result = answer(request.id)
    assert (result.reply, sorted(paid)) == ("Done.", [5, 2000, 4000])
    said = [text[:9] for text, _ in results(client, session)]
    assert said == ["Paid 2000", "Paid 5.", "The user ", "Paid 4000", "Not run. "]
    client.verify(session)
    assert client.rerun(session, agent=agent).same


def test_a_call_that_needs_no_approval_adds_nothing_to_the_log(client):
    logs = []
    for approval in (False, large):
        agent, paid = shop(approval, call("refund", cents=5))
        logs.append(events(client, client.run(agent, "Go.").session))
        assert paid == [5]
    assert logs[0] == logs[1]


def test_it_gets_validated_values_defaults_and_the_call(client):
    seen = []

    def by_type(on, about: segue.ToolCall, **rest):
        seen.append((on, about.deps, rest))

    for predicate in (by_type, lambda call, /, *, cents: seen.append((call.deps, cents))):
        client.run(shop(predicate, call("refund", cents="7"))[0], "Go.", deps="till")
    assert seen == [(datetime.date(2020, 1, 1), "till", {"cents": 7}), ("till", 7)]


@pytest.mark.parametrize("predicate", [lambda cent: True, lambda cent=0: True, lambda *cents: True])
def test_a_name_that_the_tool_lacks_is_refused(predicate):
    with pytest.raises(segue.BadInput, match=r"`approval` of the tool refund takes `\*?cent"):
        shop(predicate)


async def broken_async():
    raise KeyError("limit")


@pytest.mark.parametrize("predicate", [lambda: {}["limit"], broken_async])
def test_one_that_raises_asks(client, predicate):
    agent, paid = shop(predicate, call("refund", cents=5))
    client.run(agent, "Go.")
    (request,) = client.approvals()
    assert "KeyError: 'limit'" in request.reason and paid == []
    assert (client.approve(request.id).reply, paid) == ("Done.", [5])


@pytest.mark.parametrize(
    ("keys", "yolo", "cents", "runs"),
    [
        ({}, True, 2000, True),
        ({"permissions": {"allow": ["refund"]}}, False, 2000, True),
        ({"permissions": {"ask": ["refund"]}}, False, 5, False),
    ],
)
def test_rules_and_yolo_hold_as_for_any_tool(client, keys, yolo, cents, runs):
    agent, paid = shop(large, call("refund", cents=cents), **keys)
    result = client.run(agent, "Go.", yolo=yolo)
    assert (result.status == "waiting", paid) == (not runs, [cents] * runs)
    if not runs:
        assert (client.approve(result.session).reply, paid) == ("Done.", [cents])
    assert client.rerun(result.session, agent=agent).same


def test_a_call_that_is_interrupted_during_its_predicate_never_runs(client):
    began, go = threading.Event(), threading.Event()
    agent, paid = shop(lambda: began.set() or not go.wait(HUNG), call("refund", cents=5))
    session = client.run(agent, "Go.", detach=True).session
    assert began.wait(HUNG)
    client.interrupt(session)
    eventually(lambda: client._tools._unwanted)
    go.set()
    client.close()
    assert paid == []


def test_a_rerun_notices_a_predicate_that_came_or_went_and_never_runs_its_tool(client, tmp_path):
    agent, paid = shop(large, call("refund", cents=5))
    client.export(client.run(agent, "Go.").session, bundle := tmp_path / "run.bundle", format="bundle")
    with pytest.warns(UserWarning, match="refund was not run again"):
        assert_rerun(agent, bundle, live_tools=True)
    assert paid == [5]
    for other in (False, True):
        with pytest.raises(AssertionError, match="has a predicate"):
            assert_rerun(shop(other)[0], bundle)


def test_an_upgrade_asks_again_while_a_later_call_has_its_result(client):
    agent, _ = shop(large, [call("refund", cents=2000), call("refund", cents=5)])
    session = client.run(agent, "Go.").session
    stricter, paid = shop(True)
    client.upgrade(session, stricter)
    client.wait(session, agent=stricter)
    (request,) = client.approvals()
    assert "need for approval" in request.reason
    client.approve(request.id)
    assert paid == [2000]


def test_one_users_predicate_does_not_stand_in_for_anothers():
    def marked(limit):
        return segue.tool(approval=lambda a: a > limit)(add)

    assert import_name(segue.tool(approval=True)(add)) and not import_name(marked(1))
    assert fingerprint(marked(1)) == fingerprint(marked(1)) != fingerprint(marked(2))


def test_other_arguments_that_the_tools_validator_refuses_leave_the_request_waiting(client):
    class Even(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def even(cls, n):
            assert n % 2 == 0, "must be even"
            return n

    @segue.tool(approval=True)
    def halve(it: Even) -> int:
        return it.n // 2

    agent = segue.Agent("a", model=ScriptedModel([call("halve", it={"n": 8}), "Done."]), tools=[halve])
    session = client.run(agent, "Go.").session
    (request,) = client.approvals()
    with pytest.raises(segue.BadInput, match="must be even"):
        client.approve(request.id, arguments={"it": {"n": 3}})
    assert [(it.id, it.arguments) for it in client.approvals()] == [(request.id, request.arguments)]
    client.approve(request.id, arguments={"it": {"n": 5}}, detach=True)
    waiting = client.wait(session)
    (again,) = client.approvals()
    assert (again.id, again.arguments) == (request.id, request.arguments)
    assert "must be even" in again.reason and "must be even" in waiting.reason
    client.approve(request.id)
    assert results(client, session) == [("4", False)]
    client.verify(session)
    assert client.rerun(session, agent=agent).same
