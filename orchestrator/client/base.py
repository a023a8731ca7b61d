"""This module defines the base class of `Client`, which opens the transport and sends verbs through it."""

import contextvars
import logging
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar, cast

from pydantic import ValidationError
from pydantic_core import to_json

from orchestrator.client import verbs
from orchestrator.client.bindings import Bound
from orchestrator.client.calls import ToolRunner
from orchestrator.client.functions import problems_in
from orchestrator.display.remedies import with_advice
from orchestrator.model.errors import BadInput, Remedy, SegueError
from orchestrator.system.home import find_home
from orchestrator.transport.choice import open_transport
from orchestrator.transport.protocol import Verb
from orchestrator.transport.watcher import Watcher
from orchestrator.verbs.read.listing import FindSession
from orchestrator.verbs.run.control import Wait
from orchestrator.verbs.run.follow import Result
from orchestrator.verbs.run.python_tools import FindCall
from orchestrator.verbs.run.shared_watch import Following
from orchestrator.verbs.verb import Notice, Observer, Update

R = TypeVar("R")
Done = TypeVar("Done", Result, "verbs.batch_status.TaskStatus")
File = str | os.PathLike[str]

CANCELLED = contextvars.ContextVar[threading.Event | None]("cancelled", default=None)
"""Set once the task that awaits this call has been cancelled."""

log = logging.getLogger(__name__)


class _Planning(threading.local):
    """Is thread-local and not a context variable, because tools would inherit that."""

    active = False
    """While it is set, a method that would wait for a turn returns a `PlannedTurn` instead."""


PLANNING = _Planning()


@dataclass(frozen=True)
class PlannedTurn:
    verb: Following
    bound: Bound | None


class ClientBase:
    def __init__(
        self,
        home: File | None = None,
        *,
        env: Mapping[str, str] | None = None,
        url: str | None = None,
        token: str | None = None,
        in_process: bool = False,
    ) -> None:
        """`home` defaults to SEGUE_HOME. `env` holds the API keys and tools' variables, and defaults to ours.

        With `url`, a server runs the sessions. With `in_process`, this process does, without Ray, until
        `close`.
        """
        if url and (home or in_process):
            raise BadInput("A client of a server has no state directory or engine of its own.")
        self._transport = open_transport(home, env, url=url, token=token, in_process=in_process)
        self._tools = ToolRunner(self._transport, None if self._transport.remote else find_home(home))
        self._watcher = Watcher(self._transport)
        self._closed = False

    def close(self) -> None:
        """Waits for the tools that are running here. Sessions go on, unless the engine is in this process."""
        self._tools.close()
        self._closed = True
        self._watcher.close()
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, verb: Verb[R], observer: Observer | None = None, bound: Bound | None = None) -> R:
        def observe(update: Update) -> None:
            if bound:  # The turn goes on, even if this call has been cancelled.
                bound.observe(update)
            self._require_open()
            if isinstance(update, Notice):
                log.warning("%s", update.text)
            elif observer:
                observer(update)

        self._require_open()
        with worded_for_programs():
            return self._transport.call(verb, observe)

    def _require_open(self) -> None:
        if (cancelled := CANCELLED.get()) and cancelled.is_set():
            raise SegueError("The call was cancelled.")
        if self._closed:
            raise SegueError("The client is closed.")

    @contextmanager
    def _bound(self, agent: object = None, deps: object = None) -> Iterator[Bound]:
        """Binds a turn's Python calls to this call: to its agent, its `deps` and its context."""
        self._require_open()
        bound = self._tools.bind(agent, deps)
        bound.context.run(CANCELLED.set, None)  # The turn's tools outlive a wait that is cancelled.
        try:
            yield bound
        except BaseException:
            bound.release()
            raise
        if not PLANNING.active:  # Whoever carries out the plan releases it.
            bound.release()

    def _turn(self, verb: Verb[Result], bound: Bound | None = None) -> Result:
        """Sends a verb that waits for a session."""
        first = PlannedTurn(cast(Following, verb), bound)
        step: PlannedTurn | Result = first
        while isinstance(step, PlannedTurn) and not PLANNING.active:
            step = self._after(first, step, self._call(cast(Verb[Result], step.verb), bound=step.bound))
        return cast(Result, step)

    def _after(self, first: PlannedTurn, step: PlannedTurn, result: Result) -> PlannedTurn | Result:
        """Returns what to send next in the turn that began with `first`, or else the turn's result."""
        if step is first and first.bound and first.bound.may_take_over(result.remedy):
            return replace(first)  # A copy, so that it is sent again only once.
        if (refusal := self._refusal(result.remedy)) is None:
            return PlannedTurn(Wait(session=result.session), None)
        return self._finished(result, first.bound, refusal)

    def _refusal(self, remedy: Remedy | None) -> str | None:
        """Returns None if a session only waits for a call that this program has been slow to take.

        Otherwise it returns why this program may not run the call, which may be empty.
        """
        if not remedy or remedy.action != "run_program" or not self._tools.bindings.has_code:
            return ""
        call = self._call(FindCall(session=remedy.subject))
        return self._tools.claim(call) if call else None

    def _finished(self, result: Done, bound: Bound | None = None, refusal: str = "") -> Done:
        reason = with_advice(
            f"{result.reason} {refusal}" if refusal else result.reason, result.remedy, "program"
        )
        if isinstance(result, Result) and bound and bound.made_by:
            result = replace(result, made_by=bound.made_by)
        return replace(result, reason=reason, output=self._typed(result, bound))

    def _typed(self, result: Done, bound: Bound | None) -> Any:
        """Converts the output to the type of the agent that gave it, if this program has the agent."""
        session, output = result.session, result.output
        if session is None or output is None:
            return output
        bindings, info = self._tools.bindings, self._call(FindSession(session=session))
        tops, top = [bound.agent] if bound and bound.agent else [], info
        tops += bindings.agents_of(info.code, session)
        while not tops and top.parent:
            top = self._call(FindSession(session=top.parent))
            tops += bindings.agents_of(info.code, top.session)
        name = result.agent if isinstance(result, Result) else ""
        agent = bindings.output_agent(name or info.agent, info.version, tops)
        try:
            return agent._output.model_validate_json(to_json(output)) if agent and agent._output else output
        except ValidationError as error:
            raise SegueError(
                f"The reply of {session} does not fit the output type as it is now:\n{problems_in(error)}"
            ) from error


@contextmanager
def worded_for_programs() -> Iterator[None]:
    """Turns an error's remedy into a sentence, because programs show errors with `str`."""
    try:
        yield
    except SegueError as error:
        error.remedy = with_advice("", error.remedy, "program")
        raise
