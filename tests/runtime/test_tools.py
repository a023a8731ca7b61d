"""What tools need of the session around them."""

import sys

import pytest

from orchestrator.engine.hub import Hub
from orchestrator.session import commands as c
from orchestrator.session import events as e
from orchestrator.tools.toolbox import Toolbox
from tests.fake_model import use
from tests.runtime.world import ticks
from tests.tools.test_mcp import SCRIPT


def results(world, session):
    return [event.result for event in world.events(session, e.ToolFinished)]


def server(**keys):
    return {"type": "mcp", "command": sys.executable, "args": ["-I", "-S", SCRIPT, "0"], **keys}


def test_what_was_read_is_known_after_a_restart(world):
    (world.cwd / "a").write_text("one")
    world.serve([use("read_file", path="a"), "Read.", use("write_file", path="a", content="mine"), "Oh."])
    session = world.run(toolsets=[{"type": "filesystem"}])
    world.runners.clear()
    (world.cwd / "a").write_text("theirs")
    world.send(session, "Write it.")
    assert "has changed since" in results(world, session)[-1].text
    assert (world.cwd / "a").read_text() == "theirs"


def test_output_reaches_viewers_while_a_command_runs_and_an_interrupt_keeps_it(world, monkeypatch):
    shown = []
    monkeypatch.setattr(Hub, "show", lambda *delta, call="": shown.append((delta[-1], bool(call))))
    world.serve([use("shell", cmd="echo 3 passed; sleep 100")])
    session = world.begin(toolsets=[{"type": "shell"}])
    world.settle(until=lambda: ("3 passed\n", True) in shown)
    world.apply(session, c.Interrupt())
    [result] = results(world, session)
    assert (result.error, result.text.endswith("It had printed:\n3 passed\n")) == (True, True)
    assert world.events(session, e.TurnEnded)[-1].outcome == "interrupted"


def test_a_servers_new_tools_are_offered_from_the_next_request(world):
    new = [{"name": "fresh", "inputSchema": {"anyOf": [{"properties": {"a": {"type": "string"}}}]}}]
    world.serve([use("echo", tools=new), use("echo", tools=new), use("fresh"), "Done."])
    session = world.run(toolsets=[server()])
    assert [result.error for result in results(world, session)] == [False] * 3
    offers = [[tool.name for tool in each.prompt.tools] for each in world.events(session, e.PromptFrozen)]
    assert offers[1:] == [["echo", "fresh", "recall"]]


def test_literal_secrets_reach_a_server_and_never_the_log(world):
    world.serve([use("env", name="API_TOKEN"), use("env", name="MODE"), "Done."])
    env = {"API_TOKEN": "dummy-token-1", "OTHER": "dummy0a1b2c3d4e5f", "MODE": "fast"}
    session = world.run(toolsets=[server(env=env)])
    assert [result.text.split()[0] for result in results(world, session)] == ["[withheld]", "fast"]
    logged = repr(world.events(session))
    assert [value in logged for value in env.values()] == [False, False, True]


@pytest.mark.parametrize(
    ("call", "keys", "on_disk"),
    [
        (use("read_file", path="a"), {}, False),
        (use("write_file", path="b", content="two"), {}, True),
        (
            use("read_file", path="a"),
            {"hooks": {"session_end": [{"type": "command", "command": "true"}]}},
            True,
        ),
    ],
)
def test_only_a_local_read_starts_before_its_call_is_on_disk(world, monkeypatch, call, keys, on_disk):
    (world.cwd / "a").write_text("one")
    stored, run = [], Toolbox.run

    async def noting(toolbox, *arguments):
        stored.append(bool(world.events(toolbox.place.session, e.ToolStarted)))
        return await run(toolbox, *arguments)

    monkeypatch.setattr(Toolbox, "run", noting)
    world.serve([call, "Done."])
    session = world.run(toolsets=[{"type": "filesystem"}], **keys)
    assert stored == [on_disk]
    assert [result.error for result in results(world, session)] == [False]


def test_a_slow_read_does_not_keep_its_reply_from_the_disk(world, monkeypatch):
    (world.cwd / "a").write_text("one")
    run = Toolbox.run

    async def until_stored(toolbox, *arguments):
        while not world.events(toolbox.place.session, e.ToolStarted):
            await ticks(1)
        return await run(toolbox, *arguments)

    monkeypatch.setattr(Toolbox, "run", until_stored)
    world.serve([use("read_file", path="a"), "Done."])
    session = world.run(toolsets=[{"type": "filesystem"}])
    assert [result.text for result in results(world, session)] == ["one"]
