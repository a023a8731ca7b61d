"""The Python API. It is a promise to programs, so it offers little."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from orchestrator.config.load import load_team
from orchestrator.model.errors import BadInput
from orchestrator.queries.requests import request_body
from orchestrator.session.commands import Compact, Pin
from orchestrator.transport.local import Local
from orchestrator.verbs import compaction, forks, sessions
from orchestrator.verbs.compaction import Compacted
from orchestrator.verbs.follow import Result


class Client:
    """Drives the same engine and sessions as the `segue` command.

    `session` is an id, a unique id prefix or a title. A turn that fails or waits is a `Result` with that
    status. Anything else that goes wrong raises `SegueError`, or `BadInput` if the request was at fault.
    """

    def __init__(
        self, home: str | os.PathLike[str] | None = None, *, env: Mapping[str, str] | None = None
    ) -> None:
        """`home` defaults to SEGUE_HOME, and `env`, which holds the keys and goes to tools, to our own."""
        self._connection = Local(home, env).connection
        self._resolve: Callable[[str], str] = self._connection.archive.resolve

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
        team = load_team(Path(file), env=self._connection.env, models=models)
        return sessions.start(
            self._connection,
            team,
            prompt,
            agent=agent,
            cwd=Path(cwd),
            yolo=yolo,
            max_cost=max_cost,
            detach=detach,
        )

    def send(self, session: str, text: str, *, detach: bool = False) -> Result:
        """Queues a message for the session's next safe point."""
        return sessions.send(self._connection, self._resolve(session), text, detach=detach)

    def spawn(self, parent: str, agent: str, task: str, *, detach: bool = False) -> Result:
        """Starts a sub-agent under a session."""
        return sessions.spawn(self._connection, self._resolve(parent), agent, task, detach=detach)

    def wait(self, session: str) -> Result:
        """Waits until the session is at rest, resuming it after a crash or a missing key."""
        return sessions.wait(self._connection, self._resolve(session))

    def interrupt(self, session: str) -> Result:
        """Stops the current turn."""
        return sessions.interrupt(self._connection, self._resolve(session))

    def pin(self, session: str, text: str) -> None:
        """Adds text that survives every compaction, word for word."""
        name = self._resolve(session)
        self._connection.apply(
            [sessions.command(name, Pin(text=sessions.said(self._connection, name, text)))]
        )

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
        if budget is not None and budget < 1:
            raise BadInput("A budget is a number of tokens above 0.")
        name = self._resolve(session)
        steer = instructions and sessions.said(self._connection, name, instructions)
        order = Compact(use_model=use_model, instructions=steer, budget=budget, force=force)
        return compaction.compact(self._connection, name, order)

    def fork(self, session: str, *, at: int | None = None) -> str:
        """Returns a new session with the context after event `at`, or at the latest safe point."""
        return forks.fork(self._connection, self._resolve(session), at)

    def request(self, session: str, number: int) -> bytes:
        """The exact body of a model request, counted from 1. It needs no engine."""
        return request_body(self._connection.archive.reader, self._resolve(session), number)

    def down(self) -> None:
        """Stops the engine. Unfinished work goes on at its next start."""
        self._connection.link.down()
