"""The `segue demo` command compacts a sub-agent, replays it, debugs a failed run and fills the console."""

import os
import secrets
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.cli import options as o
from orchestrator.cli.output import note, say, say_json
from orchestrator.client import verbs
from orchestrator.model.errors import SegueError
from orchestrator.system.threads import start_thread

if TYPE_CHECKING:
    from orchestrator.cli.demo.script import DemoModel
    from orchestrator.transport.protocol import Transport

_PACKAGE = Path(__file__).parents[2]


def demo(as_json: o.JsonFlag = False) -> None:
    """Watch an agent read, delegate, get compacted, be replayed and be debugged. It needs no key."""
    from orchestrator.cli.demo import failure, shop
    from orchestrator.cli.demo.script import DemoModel
    from orchestrator.transport.local import Local

    tell, script = note if as_json else say, DemoModel()
    tell(
        "The model in this demo is scripted. The engine, the tools, the files and the log are real.", "yellow"
    )
    local = Local(env={**os.environ, "SEGUE_DEMO_URL": script.url})
    tell("\n1. Start the engine: a private Ray on this machine", "bold")
    local.call(verbs.engine.StartEngine())
    tell(
        "\n2. An agent delegates the reading of Segue's own source, and we compact its busy sub-agent", "bold"
    )
    result = _run(local, script, as_json)
    root = result.session
    [(_, child)] = local.call(verbs.listing.ListSessions(under=root)).rows
    tell("\n3. Replay both sessions from the log alone", "bold")
    rebuilt = []
    for session in (root, child.session):
        if problem := local.call(verbs.replay.Verify(session=session)).problem:
            raise SegueError(problem)
        numbers = range(1, local.call(verbs.usage.ViewContext(session=session)).requests + 1)
        rebuilt += [
            local.call(verbs.replay.ReadRequest(session=session, number=number)).body for number in numbers
        ]
    if sorted(rebuilt) != sorted(script.bodies):
        raise SegueError("The replayed requests differ from those that the server received.")
    tell(
        f"All {len(rebuilt)} requests, {sum(map(len, rebuilt)):,} bytes, equal what the server received.",
        "green",
    )
    tell("\n4. Another run fails. Find where it was lost, and prove a remedy", "bold")
    folder = Path(tempfile.mkdtemp(prefix="segue-demo-"))
    failed = failure.show(local, folder / "services", tell)
    tell("\n5. Leave an approval, a question, a batch, an evaluation and a schedule for the console", "bold")
    shop.leave_work(local, folder / "shop")
    tell(f"Their files are in {folder}.", "")
    tell("\nLook around", "bold")
    for line in (
        "web",
        "ls",
        f"context {child.session}",
        f"why {child.session} 'class Draft'",
        f"replay {child.session} --request 2",
        f"why {failed} 6543",
        f"compact {child.session} --undo",
        "ui",
        "down",
    ):
        tell(f"  segue {line}", "")
    if as_json:
        say_json({"session": root, "child": child.session, "requests": len(rebuilt), "reply": result.reply})


def _run(transport: "Transport", script: "DemoModel", as_json: bool) -> "verbs.follow.Result":
    from orchestrator.cli.printer import Printer
    from orchestrator.cli.turns import follow_turn

    printer = Printer(as_json)

    def compact_the_reader() -> None:
        script.filling.wait()
        [(_, child)] = transport.call(verbs.listing.ListSessions(under=printer.session)).rows
        transport.call(verbs.compaction.QueueCompaction(session=child.session))
        script.compaction_queued.set()

    start_thread(compact_the_reader)
    start = verbs.sessions.Start(
        team=o.read_team(Path(__file__).with_name("agent.yaml"), through=transport),
        prompt="What are the parts of a session?",
        cwd=_PACKAGE,
        title=f"Demo {secrets.token_hex(2)} (scripted model)",
        live=True,
    )
    result = follow_turn(transport, start, printer, ask=False)
    if result.outcome != "done":
        raise SegueError(f"The demo did not finish. {result.reason}")
    return result
