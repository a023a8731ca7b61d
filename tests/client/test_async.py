"""`AsyncClient`: the same methods as `Client`, without blocking the caller's event loop."""

import asyncio
import contextvars
import inspect

import pytest

import segue
from segue.testing import ScriptedModel, call


@pytest.fixture
def play(place):
    """Runs a coroutine function with an `AsyncClient`. The time limit only ends a hung test."""

    async def main(story):
        async with (
            asyncio.timeout(120),
            segue.AsyncClient(place.home, env=place.env, in_process=True) as client,
        ):
            return await story(client)

    return lambda story: asyncio.run(main(story))


def test_it_has_every_method_of_the_client_with_the_same_parameters():
    def methods(kind):
        public = (name for name in dir(kind) if not name.startswith("_"))
        return {name: inspect.signature(getattr(kind, name)).parameters for name in [*public, "__init__"]}

    assert methods(segue.AsyncClient) == methods(segue.Client)


def test_an_async_tool_runs_on_the_callers_loop_with_its_context(play):
    user, seen = contextvars.ContextVar("user"), []

    async def who() -> str:
        seen.append(asyncio.get_running_loop())
        return user.get()

    async def story(client):
        user.set("ada")
        result = await client.run(
            segue.Agent("a", model=ScriptedModel([call("who"), "Hi."]), tools=[who]), "Go."
        )
        assert seen == [asyncio.get_running_loop()]
        assert [each.text for each in await client.history(result.session)] == ["Go.", "", "ada", "Hi."]

    play(story)


def test_waiting_calls_do_not_use_up_the_loops_threads(play):
    async def story(client):
        proceed = asyncio.Event()

        async def hold() -> None:
            await asyncio.wait_for(proceed.wait(), 120)

        agent = segue.Agent("a", model=ScriptedModel([call("hold"), "Done."]), tools=[hold])
        session = (await client.run(agent, "Go.", detach=True)).session
        waits = asyncio.gather(
            *(client.wait(session) for _ in range(40))
        )  # asyncio's own pool has at most 32.
        await asyncio.sleep(0)
        assert len(await client.sessions()) == 1
        proceed.set()
        assert {each.reply for each in await waits} == {"Done."}

    play(story)


def test_tools_that_run_agents_finish_though_their_sessions_fill_the_pool(play, place):
    place.home.mkdir(exist_ok=True)
    (place.home / "settings.toml").write_text("pool_size = 2")

    async def story(client):
        everyone = asyncio.Barrier(3)

        async def ask() -> str:
            await everyone.wait()
            return (await client.run(segue.Agent("inner", model=ScriptedModel(["Yes."])), "Well?")).reply

        agents = [segue.Agent("a", model=ScriptedModel([call("ask"), "Done."]), tools=[ask]) for _ in "abc"]
        for result in await asyncio.gather(*(client.run(agent, "Go.") for agent in agents)):
            assert [each.text for each in await client.history(result.session)][-2:] == ["Yes.", "Done."]

    play(story)


def test_cancelling_ends_the_wait_and_not_the_session(play):
    async def story(client):
        began, proceed = asyncio.Queue(), asyncio.Event()

        async def hold(call: segue.ToolCall) -> str:
            began.put_nowait(call.session)
            await asyncio.wait_for(proceed.wait(), 120)
            return "Held."

        agent = segue.Agent("a", model=ScriptedModel([call("hold"), "Done."]), tools=[hold])
        running = asyncio.ensure_future(client.run(agent, "Go."))
        session = await began.get()
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        proceed.set()
        assert (await client.wait(session)).reply == "Done."
        assert "Held." in [each.text for each in await client.history(session)]

    play(story)


def test_events_are_followed_as_they_come(play):
    async def story(client):
        session = (await client.run(segue.Agent("a", model=ScriptedModel(["One.", "Two."])), "Go.")).session
        seen = [each.seq async for each in client.events(session, follow=False)]
        sending = asyncio.ensure_future(client.send(session, "Again."))
        async for event in client.events(session, after=seen[-1]):
            seen.append(event.seq)
            if event.type == "turn_ended":
                break
        assert (await sending).reply == "Two." and seen == list(range(1, len(seen) + 1))

    play(story)


def test_errors_are_raised_in_the_caller(play):
    async def story(client):
        with pytest.raises(segue.BadInput, match="no sessions"):
            await client.history("nowhere")
        await client.close()
        with pytest.raises(segue.SegueError, match="closed"):
            await client.sessions()

    play(story)
