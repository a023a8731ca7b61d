"""The Python API. It is a promise to programs, so it offers little."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.config.load import load_team
from orchestrator.transport.local import Local
from orchestrator.verbs.compaction import Compact, Compacted, Pin
from orchestrator.verbs.engine import StopEngine
from orchestrator.verbs.follow import Result
from orchestrator.verbs.forks import Fork
from orchestrator.verbs.replay import ReadRequest
from orchestrator.verbs.sessions import Interrupt, Send, Spawn, Start, Wait


class Client:
    """Drives the same engine and sessions as the `segue` command.

    `session` is an id, a unique id prefix or a title. A turn that fails or waits is a `Result` with that
    status. Anything else that goes wrong raises `SegueError`, or `BadInput` if the request was at fault.
    """

    def __init__(
        self, home: str | os.PathLike[str] | None = None, *, env: Mapping[str, str] | None = None
    ) -> None:
        """`home` defaults to SEGUE_HOME, and `env`, which holds the keys and goes to tools, to our own."""
        self._transport = Local(home, env)
        self._call = self._transport.call

    def run(
        self,
        file: str | os.PathLike[str],
        prompt: str,
        *,
        agent: str | None = None,
        models: Sequence[str] = (),
        cwd: str | os.PathLike[str] = ".",
        yolo: bool = False,
        max_cost: float | None = None,
        detach: bool = False,
    ) -> Result:
        """Starts a session from an agent file, and the engine if need be."""
        team = load_team(Path(file), env=self._transport.env, models=models)
        return self._call(
            Start(
                team=team,
                prompt=prompt,
                agent=agent,
                cwd=Path(cwd),
                yolo=yolo,
                max_cost=max_cost,
                detach=detach,
            )
        )

    def send(self, session: str, text: str, *, detach: bool = False) -> Result:
        """Queues a message for the session's next safe point."""
        return self._call(Send(session=session, text=text, detach=detach))

    def spawn(self, parent: str, agent: str, task: str, *, detach: bool = False) -> Result:
        """Starts a sub-agent under a session."""
        return self._call(Spawn(session=parent, agent=agent, task=task, detach=detach))

    def wait(self, session: str) -> Result:
        """Waits until the session is at rest, resuming it after a crash or a missing key."""
        return self._call(Wait(session=session))

    def interrupt(self, session: str) -> Result:
        """Stops the current turn."""
        return self._call(Interrupt(session=session))

    def pin(self, session: str, text: str) -> None:
        """Adds text that survives every compaction, word for word."""
        self._call(Pin(session=session, text=text))

    def compact(
        self,
        session: str,
        *,
        use_model: bool = True,
        instructions: str = "",
        budget: int | None = None,
        force: bool = False,
    ) -> Compacted:
        """Compacts the session at its next safe point."""
        return self._call(
            Compact(
                session=session, use_model=use_model, instructions=instructions, budget=budget, force=force
            )
        )

    def fork(self, session: str, *, at: int | None = None) -> str:
        """Returns a new session with the context after event `at`, or at the latest safe point."""
        return self._call(Fork(session=session, at=at))

    def request(self, session: str, number: int) -> bytes:
        """The exact body of a model request, counted from 1. It needs no engine."""
        return self._call(ReadRequest(session=session, number=number)).body

    def down(self) -> None:
        """Stops the engine. Unfinished work goes on at its next start."""
        self._call(StopEngine())
