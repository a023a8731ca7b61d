"""How much longer the workspace takes to open a session of 10,000 messages than one of 100.

Both logs are written through the real store, with requests, replies in Markdown and tool calls. A trial runs
from choosing the tab in a headless `segue ui` until the last reply has been laid out. Trials alternate, and
the first pair, which pays for imports, is left out.
"""

import asyncio
import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import logs
from eventstore.opening import open_writer
from orchestrator.model.items import Call, Message, Reply, Text, ToolResult
from orchestrator.session import events as e
from orchestrator.system.engine_files import EngineFiles
from orchestrator.system.home import database
from orchestrator.tabs import workspace as tabs
from orchestrator.transport.local import Local
from orchestrator.tui.app import SegueApp

_EMPTY, _SHORT, _LONG = "0" * 12, "a" * 12, "b" * 12
_ANSWER = "## Step {}\n\nThe test passes with `round(total, 2)`.\n\n- One cause\n- One **fix**\n"


def _events(messages: int) -> Iterator[e.Event]:
    yield e.SessionStarted(setup=e.Setup(title=f"{messages} messages", cwd="."))
    for turn in range(messages // 4):
        call = Call(id=f"call{turn}", name="shell", arguments=json.dumps({"cmd": f"pytest -k case{turn}"}))
        first, second = 2 * turn + 1, 2 * turn + 2
        yield e.MessageAdded(message=Message(origin="user", text=f"Mend case {turn}."), starts_turn=True)
        yield e.RequestSent(number=first, model="scripted", sha256="", parts=(b"x" * 400,))
        yield e.ReplyReceived(request=first, reply=Reply(blocks=(call,)), stop="tools")
        yield e.ToolStarted(call=call.id)
        yield e.ToolFinished(result=ToolResult(call=call.id, name=call.name, text="1 passed\n" * 50))
        yield e.RequestSent(number=second, model="scripted", sha256="", parts=(b"x" * 800,))
        yield e.ReplyReceived(
            request=second, reply=Reply(blocks=(Text(text=_ANSWER.format(turn)),)), stop="end"
        )
        yield e.TurnEnded(outcome="done")


def _write(home: Path, sizes: dict[str, int]) -> None:
    streams = {name: [e.EVENTS.encode(event) for event in _events(size)] for name, size in sizes.items()}
    streams[tabs.STREAM] = [tabs.EVENTS.encode(tabs.TabOpened(session=name)) for name in sizes]
    writer = open_writer(database(home))
    logs.write_streams(writer, streams)
    writer.close()
    # As after `segue down`, so that marking a tab as read starts no engine beside the trials.
    EngineFiles(home).stopped.touch()


async def _trials(home: Path, sizes: dict[str, int], trials: int) -> dict[str, list[float]]:
    app = SegueApp(Local(home, {}), home, _EMPTY)
    workspace = app.workspace

    async def shown(session: str) -> float:
        began = time.perf_counter()
        workspace.select(session)
        while not ((talk := workspace.conversation) and talk.session == session and talk.seq):
            await asyncio.sleep(0.002)
        return time.perf_counter() - began

    seconds: dict[str, list[float]] = {_SHORT: [], _LONG: []}
    async with app.run_test(size=(160, 50)) as pilot:
        for session in (_SHORT, _LONG) * (trials + 1):
            await shown(_EMPTY)
            await pilot.pause()
            seconds[session].append(await shown(session))
            last = f"Step {sizes[session] // 4 - 1}"
            if last not in app.export_screenshot().replace("&#160;", " "):
                raise RuntimeError(f"`{last}` was not on the screen when the trial ended.")
    return {session: each[1:] for session, each in seconds.items()}


def run(short: int = 100, long: int = 10_000, trials: int = 7) -> dict[str, Any]:
    sizes = {_EMPTY: 0, _SHORT: short, _LONG: long}
    with tempfile.TemporaryDirectory() as scratch:
        _write(Path(scratch), sizes)
        seconds = asyncio.run(_trials(Path(scratch), sizes, trials))
    medians = {session: statistics.median(each) for session, each in seconds.items()}
    return {
        "messages": [short, long],
        "trials": trials,
        "seconds": [round(medians[_SHORT], 3), round(medians[_LONG], 3)],
        "ratio": round(medians[_LONG] / medians[_SHORT], 2),
        "target": 2,
    }


if __name__ == "__main__":
    print(json.dumps(run(), indent=2))
