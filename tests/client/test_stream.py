"""`stream`, and the waits that share one watch: in this process, and through a server."""

import asyncio
import inspect
import threading
from contextlib import closing

import pytest

import segue
from orchestrator.engine.viewers import Viewers
from orchestrator.transport import watcher
from orchestrator.verbs.run import cursors, shared_watch
from segue.testing import ScriptedModel, call
from tests.client.test_tools import add
from tests.fake_model import FakeModel, say, think, use
from tests.harness import agent_file, eventually, model_entry
from tests.serve.conftest import Server

LONG = " ".join(f"word{n}" for n in range(60))


def agent_on(model, **more):
    return segue.Agent("a", model=segue.Model(**model_entry(model)), **more)


@segue.tool(approval=True)
def refund(cents: int) -> str:
    return "Refunded."


def replies(updates):
    """Checks that the pieces add up to each reply, and returns the replies."""
    shown, whole = "", []
    for update in updates:
        if update.type == "text":
            shown += update.text
        elif update.type in ("reply", "discard"):
            assert update.text == shown
            whole += [shown] if update.type == "reply" else []
            shown = ""
    assert not shown and updates[-1].type == "result"
    return whole


def kinds(updates):
    return [b.type for a, b in zip([None, *updates], updates, strict=False) if not a or a.type != b.type]


def held_in_watches():
    return sum(len(each._streams) for each in list(shared_watch._open.values()))


def watch_threads():
    return [thread for thread in threading.enumerate() if thread.name == "segue-watch"]


class Gate:
    """A model that answers only once it is opened."""

    def __init__(self):
        self.asked, self.opened = threading.Semaphore(0), threading.Event()

    def __call__(self, request):
        self.asked.release()
        assert self.opened.wait(60)
        return "Done."


def test_it_takes_the_arguments_of_run():
    run, stream = (inspect.signature(each).parameters for each in (segue.Client.run, segue.Client.stream))
    assert stream.keys() ^ run.keys() == {"session", "detach"}


def test_a_turn_streams_its_thinking_text_calls_and_result(client):
    with FakeModel([think("Hm.") + say("Adding.") + use("add", a=2, b=3), LONG]) as model:
        updates = list(client.stream(agent_on(model, tools=[add]), "Go."))
    assert kinds(updates) == [
        "thinking",
        "text",
        "reply",
        "tool_call",
        "tool_result",
        "text",
        "reply",
        "result",
    ]
    assert replies(updates) == ["Adding.", LONG] and updates[-1].result.reply == LONG
    asked, answered = (each for each in updates if each.type.startswith("tool"))
    assert (asked.tool, asked.arguments) == ("add", {"a": 2, "b": 3})
    assert (answered.id, answered.tool, answered.text, answered.error) == (asked.id, "add", "5", False)
    assert {each.session for each in updates} == {updates[-1].result.session}


def test_text_comes_before_its_reply_ends_and_is_discarded_if_that_fails(client):
    with FakeModel([say(LONG).slowly(0.02).cut(), "Whole."]) as model:
        updates = list(client.stream(agent_on(model), "Go."))
    assert kinds(updates) == ["text", "discard", "text", "reply", "result"]
    assert replies(updates) == ["Whole."]


@pytest.mark.parametrize("kept", [slice(0), slice(1), slice(1, None)])
def test_the_text_adds_up_though_live_pieces_and_notices_are_lost(client, monkeypatch, kept):
    tell, count = Viewers.tell, iter(range(10_000))

    def lossy(self, notices):
        deltas = [each for each in notices.deltas if next(count) in range(10_000)[kept]]
        tell(self, notices._replace(changed=[], deltas=deltas))

    monkeypatch.setattr(Viewers, "tell", lossy)
    with FakeModel([say(LONG).slowly(0.01)]) as model:
        assert replies(list(client.stream(agent_on(model), "Go."))) == [LONG]


def test_a_further_turn_and_a_repeated_id_stream_only_their_own_turn(client):
    agent = segue.Agent("a", model=ScriptedModel(["One.", "Two.", "Three."]))
    session = list(client.stream(agent, "Go.", id="first"))[-1].session
    assert replies(list(client.stream(agent, "More.", session=session))) == ["Two."]
    assert replies(list(client.stream(prompt="More.", session=session))) == ["Three."]
    assert replies(list(client.stream(session=session))) == ["Three."]
    client.down()
    assert replies(list(client.stream(agent, "Go.", id="first"))) == ["One."]
    assert not client.status().running


def test_a_turn_stops_at_an_approval_and_is_streamed_again_after_it(client):
    agent = segue.Agent(
        "a", model=ScriptedModel([["Paying.", call("refund", cents=5)], "Paid."]), tools=[refund]
    )
    *_, asked, last = client.stream(agent, "Go.")
    assert (asked.type, asked.approval.arguments, last.result.status) == ("approval", {"cents": 5}, "waiting")
    client.approve(asked.approval.id, detach=True)
    assert replies(list(client.stream(agent, session=last.session))) == ["Paying.", "Paid."]


def test_a_sub_agents_approval_ends_the_stream(client):
    model = ScriptedModel([call("transfer_task", agent="clerk", task="Pay."), call("refund", cents=5)])
    agent = segue.Agent("a", model=model, sub_agents=[segue.Agent("clerk", model=model, tools=[refund])])
    *_, asked, last = client.stream(agent, "Go.")
    assert asked.approval.session == last.result.waiting_on != last.session


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"prompt": "Go."}, "needs an agent"),
        ({"session": "s", "prompt": "Go.", "max_cost": 1}, "`max_cost`.*new session"),
        ({"session": "s", "id": "x"}, "`id`.*prompt"),
        ({"session": "s", "file": "agent.yaml"}, "only with a prompt"),
    ],
)
def test_arguments_that_do_not_go_together_are_refused(client, arguments, words):
    with pytest.raises(segue.BadInput, match=words):
        client.stream(**arguments)


def test_leaving_early_frees_everything_and_the_session_goes_on(client, monkeypatch):
    monkeypatch.setattr(watcher, "IDLE_SECONDS", 0.5)
    gate = Gate()
    for update in client.stream(
        segue.Agent("a", model=ScriptedModel([call("add", a=1, b=1), gate]), tools=[add]), "Go."
    ):
        if update.type == "tool_result":
            assert held_in_watches() == 1
            break
    eventually(lambda: not held_in_watches())
    eventually(lambda: not watch_threads() and not shared_watch._open)
    gate.opened.set()
    assert client.wait(update.session).reply == "Done."


def test_events_do_not_poll_and_a_slow_reader_misses_none(client, other, monkeypatch):
    monkeypatch.setattr(cursors, "PAGE", 2)
    session = client.run(segue.Agent("a", model=ScriptedModel(["One."] * 3)), "Go.").session
    last = len(list(client.events(session, follow=False)))
    calls, send, seen = [], client._transport.call, []
    monkeypatch.setattr(client._transport, "call", lambda verb, to: calls.append(verb) or send(verb, to))
    reader = threading.Thread(target=lambda: seen.extend(each.seq for each in client.events(session, last)))
    reader.start()
    eventually(held_in_watches)
    before = len(calls)
    reader.join(0.6)
    assert len(calls) <= before + 1
    other.send(session, "More.")
    other.send(session, "More.")
    expected = [each.seq for each in other.events(session, last, follow=False)]
    eventually(lambda: len(seen) >= len(expected))
    client.close()
    reader.join()
    assert seen == expected


def play(story, *arguments, **options):
    async def main():
        async with asyncio.timeout(120), segue.AsyncClient(*arguments, **options) as client:
            await story(client)

    asyncio.run(main())


def test_waits_take_no_thread_each_and_cancelling_frees_them(place):
    async def story(client):
        gate = Gate()
        session = (
            await client.run(segue.Agent("a", model=ScriptedModel([gate])), "Go.", detach=True)
        ).session
        await asyncio.to_thread(gate.asked.acquire)
        before = threading.active_count()

        async def read(values):
            return [each async for each in values]

        waits = [asyncio.ensure_future(client.wait(session)) for _ in range(50)]
        streams = [asyncio.ensure_future(read(client.stream(session=session))) for _ in range(50)]
        events = [asyncio.ensure_future(read(client.events(session))) for _ in range(50)]
        await asyncio.to_thread(eventually, lambda: held_in_watches() == 150)
        assert threading.active_count() - before <= 20
        for each in events:
            each.cancel()
        await asyncio.to_thread(eventually, lambda: held_in_watches() == 100)
        gate.opened.set()
        assert {each.reply for each in await asyncio.gather(*waits)} == {"Done."}
        assert all(replies(each) == ["Done."] for each in await asyncio.gather(*streams))
        assert not held_in_watches()

    play(story, place.home, env=place.env, in_process=True)


@pytest.mark.parametrize("end", ["down", "close", "crash"])
def test_a_wait_ends_with_down_or_close_and_restarts_an_engine_that_died(place, end):
    async def story(client):
        running = asyncio.ensure_future(client.run(agent_on(model), "Go."))
        await asyncio.to_thread(gate.asked.acquire)
        if end == "crash":
            await asyncio.to_thread(client._client._transport.close)
            gate.opened.set()
            assert (await running).reply == "Done."
            return
        await getattr(client, end)()
        with pytest.raises(segue.SegueError, match="stopped" if end == "down" else "closed"):
            await running
        gate.opened.set()

    with FakeModel(gate := Gate()) as model:
        play(story, place.home, env=place.env, in_process=True)


def test_a_wait_reaches_a_watch_that_its_calls_cannot_find(place, monkeypatch):
    """Behind a load balancer, they land on another server."""
    monkeypatch.setattr(shared_watch, "_find", lambda *_: None)

    async def story(client):
        agent = segue.Agent("a", model=ScriptedModel(["Done."] * 5))
        results = await asyncio.gather(*(client.run(agent, "Go.") for _ in range(5)))
        assert [each.reply for each in results] == ["Done."] * 5

    play(story, place.home, env=place.env, in_process=True)


@pytest.mark.long
def test_through_a_server_more_runs_than_it_takes_calls_outlast_its_restart(own_segue, tmp_path, caplog):
    async def story(client):
        async def collect():
            return [each async for each in client.stream(agent, "Go.", cwd=tmp_path)]

        first = asyncio.ensure_future(collect())
        await asyncio.to_thread(gate.asked.acquire)
        session = (await client.sessions())[0].session
        waits = asyncio.gather(*(client.wait(session) for _ in range(450)))
        await client.wait((await client.run(segue.Agent("b", model=ScriptedModel(["Hi."])), "Go.")).session)
        assert "Trying again" not in caplog.text
        await asyncio.to_thread(server.close)
        gate.opened.set()
        await asyncio.to_thread(server.start, file)
        assert replies(await first) == ["Adding.", "Done."]
        assert {each.reply for each in await waits} == {"Done."}

    gate = Gate()
    agent = segue.Agent("a", model=ScriptedModel([["Adding.", call("add", a=1, b=1)], gate]), tools=[add])
    with FakeModel([]) as model, closing(Server(own_segue)) as server, server.http:
        server.start(file := agent_file(tmp_path, model))
        play(story, url=server.url, token=server.tokens["admin"], env={})
        with segue.Client(url=server.url, token=server.tokens["read"], env={}) as reader:
            session = reader.sessions()[0].session
            turn = {"cursors": {"1": {"session": session, "after": 0, "turn": True}}}
            assert server("read", "POST", "/v1/verbs/watch_cursors", turn).status_code == 403


def test_a_verb_does_not_wait_to_subscribe_to_a_watch_that_has_closed(client, monkeypatch):
    monkeypatch.setattr(shared_watch, "_SUBSCRIBE_SECONDS", 600)
    waiting = []

    def observe(update):
        watch = shared_watch._open[update.watch]
        waiting.append(threading.Thread(target=watch.expect, args=(1, "0" * 12), daemon=True))
        waiting[0].start()
        eventually(lambda: watch._expecting)
        raise InterruptedError

    with pytest.raises(InterruptedError):
        client._transport.call(shared_watch.WatchCursors(), observe)
    waiting[0].join(60)
    assert not waiting[0].is_alive()
