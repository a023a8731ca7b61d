"""A turn's calls have the agent, context, `caller` and `deps` of the call that began it."""

import asyncio
import contextvars
import functools
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

import segue
from orchestrator.client import bindings
from orchestrator.client.identity import fingerprint, import_name
from orchestrator.model.listing import Info
from orchestrator.runtime import python_tools
from orchestrator.verbs.run import sessions
from segue.testing import ScriptedModel, call
from tests.harness import eventually


@dataclass
class Shop:
    name: str


def who(call: segue.ToolCall[Shop]) -> str:
    """Say whose turn it is."""
    return f"{call.deps and call.deps.name} {call.caller.get('user')} {call.labels.get('team')}"


@segue.tool(approval=True)
def confirm(call: "segue.ToolCall[Unknown]") -> str:  # noqa: F821
    """Say it, once approved."""
    return who(call)


def results(client, session):
    return [each.text for each in client.history(session) if each.role == "tool"]


def approve(client):
    return client.approve(client.approvals()[0].id)


def agent_with(*script, tools=(who, confirm), **keys):
    return segue.Agent("shop", model=ScriptedModel(script), tools=tools, **keys)


@pytest.fixture(autouse=True)
def short_offers(monkeypatch):
    monkeypatch.setattr(python_tools, "OFFER_SECONDS", 0.3)


def test_sub_agents_and_tasks_inherit_and_the_model_sees_none_of_it(client):
    helper = segue.Agent("helper", model=ScriptedModel([call("who"), "Done."] * 3), tools=[who])
    model = ScriptedModel([call("transfer_task", agent="helper", task="Look."), "Done."])
    lead = segue.Agent("lead", version="3", model=model, sub_agents=[helper])
    root = client.run(lead, "Go.", deps=Shop("north"), caller={"user": "zoe"}, labels={"team": "red"}).session
    (child,) = (each for each in client.sessions(version="3") if each.parent)
    assert results(client, child.session) == ["north zoe red"]
    assert "zoe" not in str(model.requests) and "north" not in str([*client.events(root, follow=False)])
    spawned = client.spawn(root, helper, "Look.", deps=Shop("south"), caller={"user": "max"})
    assert results(client, spawned.session) == ["south max red"]
    (task,) = client.batch(helper, {"a": "Look."}, name="b", deps=Shop("east")).tasks
    assert results(client, task.session) == ["east None None"]


@pytest.mark.parametrize("callers", [({"user": "ann"}, {"user": "ben"}), ({}, {})])
def test_a_message_that_may_be_another_users_waits_for_the_end_of_the_turn(client, callers):
    agent = agent_with(call("confirm"), call("who"), "First.", call("who"), "Second.")
    session = client.run(agent, "Go.", deps=Shop("a"), caller=callers[0]).session
    client.send(session, "Me too.", deps=Shop("b"), caller=callers[1], detach=True)
    approve(client)
    assert client.wait(session).reply == "Second."
    first, second = (each.get("user") for each in callers)
    assert results(client, session) == [f"a {first} None"] * 2 + [f"b {second} None"]
    texts = [each.text for each in client.history(session)]
    assert texts.index("First.") < texts.index("Me too.")


def test_the_same_caller_joins_with_new_deps_and_a_plain_message_with_the_old(client, place):
    agent, ann = agent_with(call("confirm"), call("confirm"), call("who"), "Done."), {"user": "ann"}
    session = client.run(agent, "Go.", deps=Shop("a"), caller=ann).session
    place.call(sessions.Send(session=session, text="Plain.", detach=True))
    approve(client)
    client.send(session, "More.", deps=Shop("b"), caller=ann, detach=True)
    assert approve(client).reply == "Done."
    assert results(client, session) == ["a ann None", "a ann None", "b ann None"]


def test_a_plain_message_gets_the_sessions_agent_but_not_the_last_caller(client, place):
    session = client.run(agent_with("Hi.", call("who"), "Done."), "Go.", caller={"user": "ann"}).session
    assert place.call(sessions.Send(session=session, text="Who?")).reply == "Done."
    assert results(client, session) == ["None None None"]


def test_wait_takes_a_turn_only_from_a_program_that_has_gone_and_never_its_deps_away(client, other):
    agent = agent_with(call("confirm"), call("confirm"), "Done.")
    session = other.run(agent, "Go.", deps=Shop("a"), caller={"user": "ann"}).session
    client.wait(session, agent=agent, deps=Shop("watcher"))
    approve(client)
    other.close()
    client.wait(session, agent=agent)
    assert approve(client).status == "waiting"
    assert client.wait(session, agent=agent, deps=Shop("b")).reply == "Done."
    assert results(client, session) == ["a ann None", "b ann None"]


USER = contextvars.ContextVar("user", default="nobody")


@segue.tool(approval=True)
def name_user() -> str:
    return USER.get()


@pytest.mark.parametrize("gone", [False, True])
def test_a_watcher_never_lends_a_turn_its_context(client, other, gone):
    def as_user(name, work):
        return contextvars.copy_context().run(lambda: USER.set(name) and work())

    agent = agent_with(call("name_user"), "Done.", tools=[name_user])
    session = as_user("ann", lambda: (other if gone else client).run(agent, "Go.")).session
    other.close()
    as_user("staff", lambda: list(client.stream(agent, session=session)))
    as_user("staff", lambda: client.wait(session, agent=agent))
    assert approve(client).reply == "Done."
    assert results(client, session) == ["nobody" if gone else "ann"]


@pytest.mark.parametrize("how", ["wait", "stream", "run"])
def test_a_call_that_stands_by_takes_the_turn_once_its_program_has_gone(client, other, how, monkeypatch):
    began, go, standing = threading.Event(), threading.Event(), threading.Event()

    def hold(call: segue.ToolCall[Shop]) -> str:
        began.set()
        go.wait(60)
        return call.deps.name

    def observe(bound, update, original=bindings.Bound.observe):
        original(bound, update)
        if bound.standing_by:
            standing.set()

    monkeypatch.setattr(bindings.Bound, "observe", observe)
    agent, deps = agent_with(call("hold"), call("who"), "Done.", tools=[hold, who]), Shop("b")
    session = other.run(agent, "Go.", id="one", deps=Shop("a"), detach=True).session
    assert began.wait(60)
    ways = {
        "wait": lambda: client.wait(session, agent=agent, deps=deps),
        "stream": lambda: list(client.stream(agent, session=session, deps=deps))[-1].result,
        "run": lambda: client.run(agent, "Go.", id="one", deps=deps),
    }
    with ThreadPoolExecutor() as threads:
        result = threads.submit(ways[how])
        assert standing.wait(60)
        threads.submit(other.close)
        assert other._tools.closing.wait(60)
        go.set()
        assert result.result(60).reply == "Done."
    assert results(client, session) == ["a", "b None None"]


def test_a_call_that_a_closing_program_never_saw_is_not_taken_for_lost(client, other):
    asked, release = threading.Event(), threading.Event()
    agent = agent_with(lambda _: asked.set() or (release.wait(60) and call("who")), "Done.", tools=[who])
    session = other.run(agent, "Go.", deps=Shop("a"), detach=True).session
    assert asked.wait(60)

    def after_it_stops_watching():
        release.set()
        eventually(lambda: any(it.type == "program_called" for it in client.events(session, follow=False)))

    other._tools._presence.callback(after_it_stops_watching)
    other.close()
    assert client.wait(session, agent=agent, deps=Shop("b")).reply == "Done."
    assert results(client, session) == ["b None None"]


def test_an_approval_returns_its_own_turn_and_not_the_next_callers(client):
    agent = agent_with(call("confirm"), "For Ann.", "For Bob.")
    session = client.run(agent, "Go.", caller={"user": "ann"}).session
    client.send(session, "And me?", caller={"user": "bob"})
    assert approve(client).reply == "For Ann."
    assert client.wait(session).reply == "For Bob."


def test_a_repeat_has_the_output_type_of_the_agent_that_ended_its_turn(client):
    class Answer(BaseModel):
        text: str

    class Job(Answer):
        contractor: str

    job, answer = Job(text="Booked.", contractor="Acme"), Answer(text="Bye.")
    model = ScriptedModel([call("handoff", agent="dispatch"), job, answer])
    dispatch = segue.Agent("dispatch", model=model, description="Books.", output=Job)
    triage = segue.Agent("triage", model=model, handoffs=[dispatch], output=Answer)
    assert client.run(triage, "Go.", id="one").output == job
    assert client.send("one", "Thanks.", agent=triage).output == answer
    again = client.run(triage, "Go.", id="one")
    assert (again.agent, again.output) == ("dispatch", job)


def test_a_repeated_run_does_not_take_a_later_turn(client):
    agent = agent_with("Hi.", call("confirm"), "Done.")
    client.run(agent, "Go.", id="one", deps=Shop("a"))
    client.send("one", "More.", deps=Shop("b"))
    client.run(agent, "Go.", id="one", deps=Shop("c"), detach=True)
    assert results(client, approve(client).session) == ["b None None"]
    with pytest.raises(segue.BadInput, match="other input"):
        client.run(agent, "Go.", id="one", caller={"user": "ben"})


def test_a_repeated_run_returns_what_an_earlier_definition_made_and_says_so(client, place, caplog):
    first = client.run(agent_with("Hi.", version="1", instruction="Old."), "Go.", id="one")
    edited = agent_with(version="2", instruction="New.")
    again = client.run(edited, "Go.", id="one")
    assert (again.session, again.reply, first.made_by) == (first.session, "Hi.", "")
    assert again.made_by == "version 1 of shop, which differs from this one in its instruction, version"
    assert again.made_by in caplog.text

    async def main():
        async with segue.AsyncClient(place.home, env=place.env) as awaited:
            return await awaited.run(edited, "Go.", id="one")

    assert asyncio.run(main()) == again


def test_an_id_that_an_earlier_release_stored_is_still_a_repeat(client, monkeypatch):
    with monkeypatch.context() as released:
        released.setattr(sessions.Start, "input", lambda _: ("Go.", "shop", "Old.", None))
        client.run(agent_with("Hi.", instruction="Old."), "Go.", id="one")
    assert client.run(agent_with(instruction="New."), "Go.", id="one").reply == "Hi."
    with pytest.raises(segue.BadInput, match="other input"):
        client.run(agent_with(instruction="Old."), "Stop.", id="one")


def refund_in(unit, paid, approval=True, described=None):
    def refund(amount: int) -> None:
        paid.append(f"{amount} {unit}")

    refund.__doc__ = f"Refund {described or unit}."
    return segue.tool(approval=approval)(refund)


@pytest.mark.parametrize("approved", [False, True])
def test_an_upgrade_asks_again_for_a_tool_that_changed(client, other, approved):
    paid, model = [], ScriptedModel([call("refund", amount=2400), "Done."])
    old, new = (segue.Agent("shop", model=model, tools=[refund_in(it, paid)]) for it in ("cents", "dollars"))
    session = other.run(old, "Go.").session
    other.close()
    (first,) = client.approvals()
    if approved:
        assert client.approve(first.id).status == "waiting"
    assert client.upgrade(session, new).status == "waiting"
    (second,) = client.approvals()
    assert all(part in second.reason for part in ("description", "Refund cents.", "Refund dollars."))
    with pytest.raises(segue.BadInput):
        client.approve(first.id)
    assert not paid and client.approve(second.id).reply == "Done." and paid == ["2400 dollars"]
    client.verify(session)


def test_a_new_version_asks_again_though_the_tool_reads_the_same(client, other):
    paid, model = [], ScriptedModel([call("refund", amount=2400), "Done."])
    cents, dollars = (refund_in(unit, paid, described="money") for unit in ("cents", "dollars"))
    session = other.run(segue.Agent("shop", version="1", model=model, tools=[cents]), "Go.").session
    other.close()
    assert approve(client).status == "waiting"
    client.upgrade(session, segue.Agent("shop", version="2", model=model, tools=[dollars]))
    (again,) = client.approvals()
    assert "from version 1 to 2" in again.reason and not paid


@pytest.mark.parametrize("after", [("dollars", False), ("cents", True), None])
def test_an_upgrade_gives_back_a_changed_call_that_nobody_was_asked_about(client, after):
    paid, model = [], ScriptedModel([[call("confirm"), call("refund", amount=2400), call("who")], "Done."])
    old = segue.Agent("shop", model=model, tools=[confirm, refund_in("cents", paid, False), who])
    changed = [refund_in(after[0], paid, after[1])] if after else []
    session = client.run(old, "Go.", deps=Shop("a")).session
    client.upgrade(
        session, segue.Agent("shop", instruction="New.", model=model, tools=[confirm, *changed, who])
    )
    assert approve(client).reply == "Done." and not paid
    first, second, third = results(client, session)
    assert first == third == "a None None" and second.startswith("Not run.")
    client.verify(session)


@pytest.mark.parametrize("started", [True, False])
def test_an_upgrade_leaves_a_later_call_with_its_program_and_never_gives_it_the_new_tool(client, started):
    paid, model = [], ScriptedModel([[call("check"), call("refund", amount=2400)], "Done."])

    @segue.tool(approval=lambda: True)
    def check() -> str:
        return "Checked."

    old = refund_in("cents", paid, False if started else lambda amount: True)
    session = client.run(segue.Agent("shop", model=model, tools=[check, old]), "Go.").session
    eventually(lambda: not client._tools._running)
    client.upgrade(
        session, segue.Agent("shop", model=model, tools=[check, refund_in("dollars", paid, False)])
    )
    assert approve(client).reply == "Done." and paid == ["2400 cents"] * started
    first, second = results(client, session)
    assert first == "Checked." and second.startswith("Done." if started else "Not run.")
    client.verify(session)


def test_an_upgrade_reaches_a_waiting_sub_agent(client):
    paid, below = [], ScriptedModel([call("refund", amount=1), "Paid."])
    above = ScriptedModel([call("transfer_task", agent="clerk", task="Pay."), "Done."])

    def lead(unit):
        clerk = segue.Agent("clerk", model=below, tools=[refund_in(unit, paid)])
        return segue.Agent("lead", version=unit, model=above, sub_agents=[clerk])

    session = client.run(lead("cents"), "Go.").session
    with pytest.raises(segue.BadInput, match="no agent `lead`"):
        client.upgrade(session, agent_with())
    client.upgrade(session, lead("dollars"))
    assert "Refund dollars." in client.approvals()[0].reason and len(client.sessions(version="dollars")) == 2
    approve(client)
    assert client.wait(session).reply == "Done." and paid == ["1 dollars"]


def test_the_result_of_an_interrupted_tool_is_kept_whole_and_fits_the_context(client):
    began, go = threading.Event(), threading.Event()

    def charge() -> str:
        began.set()
        go.wait(60)
        return "Charged. " + "word " * 100_000

    model = ScriptedModel([call("charge"), "Noted."], context_size=20_000)
    session = client.run(segue.Agent("a", model=model, tools=[charge]), "Go.", detach=True).session
    assert began.wait(60) and client.interrupt(session).outcome == "interrupted"
    go.set()
    eventually(lambda: len(client.history(session)[-1].text) > 500_000)
    assert client.send(session, "Well?").reply == "Noted."
    assert "has finished" in (shown := str(model.requests[-1])) and len(shown) < 80_000
    client.verify(session)


def test_nothing_is_kept_of_a_turn_that_ended_or_a_session_that_was_purged(client, monkeypatch):
    monkeypatch.setattr(bindings, "REMEMBERED", 2)

    def run(tool):
        agent, deps = agent_with(call(tool), "Done."), Shop("a")
        return client.run(agent, "Go.", deps=deps).session, weakref.ref(agent), weakref.ref(deps)

    def gone(*references):
        gc.collect()
        return not any(each() for each in references)

    waiting, *ended = run("confirm"), run("who"), run("who"), run("who")
    eventually(lambda: gone(ended[0][1], *(deps for _, _, deps in ended)))
    assert waiting[1]() and waiting[2]() and ended[-1][1]()
    client.interrupt(waiting[0])
    for session, _, _ in (waiting, *ended):
        client.purge(session)
    eventually(lambda: gone(*(it for _, *both in (waiting, *ended) for it in both)))


def test_delivering_a_call_reads_no_other_sessions_row(client, other, monkeypatch):
    model = ScriptedModel([call("confirm")] * 5)
    for _ in range(5):
        other.run(segue.Agent("shop", model=model, tools=[confirm]), "Go.")
    agent, read, decode = agent_with(*[call("who"), "Done."] * 2), set(), Info.of

    def noting(listed):
        if threading.current_thread() in watchers:
            read.add(listed.stream)
        return decode(listed)

    client.run(agent, "Go.")
    watchers = client._tools._background[0], other._tools._background[0]
    monkeypatch.setattr(Info, "of", noting)
    session = client.run(agent, "Go.").session
    waiting = {info.session for info in client.sessions(status="waiting")}
    assert len(waiting) == 5 and session in read and not waiting & read


def test_async_tools_take_no_thread_each(client, place):
    async def main():
        everyone = asyncio.Barrier(40)

        async def meet() -> int:
            await asyncio.wait_for(everyone.wait(), 60)
            return sum(thread.name.startswith("segue-tool") for thread in threading.enumerate())

        agent = agent_with([call("meet")] * 40, "Done.", tools=[meet])
        async with segue.AsyncClient(place.home, env=place.env) as awaited:
            return (await awaited.run(agent, "Go.")).session

    client.up()
    assert results(client, asyncio.run(main())) == ["0"] * 40


def holding(value):
    def tool() -> object:
        return value

    return tool


def test_only_what_importing_gives_has_an_import_name():
    disguised = functools.wraps(who)(holding("ann"))
    assert import_name(who) == import_name(segue.tool(repeatable=True)(who)) == f"{__name__}:who"
    assert import_name(confirm) and import_name(Shop)
    held = holding(1), disguised, segue.tool(disguised), functools.partial(who), Shop("a").__eq__, Shop("a")
    assert not any(map(import_name, held))


def test_closures_are_alike_only_if_they_hold_equal_data():
    kinds = holding, lambda it: functools.partial(who, it), lambda it: Shop(it).__eq__
    for make in (*kinds, lambda it: holding(holding({"users": {it, "x"}}))):
        assert fingerprint(make("ann")) == fingerprint(make("".join("ann"))) != fingerprint(make("ben"))
    cycle = []
    cycle.append(cycle)
    assert not any(fingerprint(holding(it)) for it in (threading.Lock(), cycle, "x" * 2_000_000))


@pytest.mark.parametrize("wrong", [{"caller": {"user": 7}}, {"caller": "ann"}])
def test_a_bad_caller_or_version_is_refused(client, wrong):
    with pytest.raises(segue.BadInput, match="caller"):
        client.run(agent_with(), "Go.", **wrong)
    with pytest.raises(segue.BadInput, match="version"):
        agent_with(version=2)
