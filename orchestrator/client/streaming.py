"""This module holds `Client.stream`, and the steps of a turn that waits on the client's shared watch."""

import contextvars
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, cast

from orchestrator.client.agents import Agent, AgentSource, Output
from orchestrator.client.base import PLANNING, File, PlannedTurn, worded_for_programs
from orchestrator.client.bindings import LOOP, Bound
from orchestrator.client.running import RunMethods
from orchestrator.client.steps import Blocking, Mailbox, Steps
from orchestrator.client.updates import ApprovalUpdate, ResultUpdate, Update, Updates
from orchestrator.model.errors import BadInput
from orchestrator.transport.protocol import Verb
from orchestrator.verbs import verb as verbs
from orchestrator.verbs.run.follow import Result
from orchestrator.verbs.run.shared_watch import Deferred, Following


def _planned(method: Callable[[], Result]) -> PlannedTurn:
    """Returns what a method such as `run` would send. So each method's arguments are read in one place."""
    PLANNING.active = True
    try:
        return cast(PlannedTurn, method())
    finally:
        PLANNING.active = False


def _in_clean_context(method: Callable[[], Result]) -> Result:
    """Whoever only watches a turn lends its tools no context variables, even if its program has gone."""
    context = contextvars.Context()
    context.run(LOOP.set, LOOP.get())
    return context.run(method)


class StreamMethods(RunMethods):
    def stream(
        self,
        file: AgentSource[Output] | None = None,
        prompt: str | None = None,
        *,
        session: str | None = None,
        id: str | None = None,
        labels: Mapping[str, str] | None = None,
        caller: Mapping[str, str] | None = None,
        deps: object = None,
        agent: str | None = None,
        models: Sequence[str] = (),
        cwd: File = ".",
        yolo: bool = False,
        sandbox: bool | None = None,
        attach: Sequence[File] = (),
        max_cost: float | None = None,
        until: str | None = None,
        tries: int | None = None,
        title: str | None = None,
        tab: bool = False,
    ) -> Iterator[Update[Output]]:
        """Like `run`, but yields the turn's updates, of which the last has the result.

        With `session` it is like `send`. With `session` and no prompt it is like `wait`, and starts at the
        beginning of the latest turn. Leaving the loop does not stop the session.
        """
        message: dict[str, Any] = {"id": id, "labels": labels, "caller": caller, "attach": attach}
        start: dict[str, Any] = {
            "agent": agent,
            "models": models,
            "yolo": yolo,
            "max_cost": max_cost,
            "until": until,
            "tries": tries,
            "title": title,
            "tab": tab,
        }
        if session is None:
            if file is None or prompt is None:
                raise BadInput("`stream` needs an agent and a prompt, or a `session`.")
            method = partial(self.run, file, prompt, deps=deps, cwd=cwd, sandbox=sandbox, **start, **message)
        else:
            _refuse(start | {"cwd": cwd != ".", "sandbox": sandbox is not None}, "a new session")
            if prompt is not None:
                method = partial(self.send, session, prompt, agent=file, deps=deps, **message)
            elif isinstance(file, Agent | None):
                _refuse(message, "a prompt")
                method = partial(self.wait, session, agent=file, deps=deps)
                method = method if deps is not None else partial(_in_clean_context, method)
            else:
                raise BadInput("An agent file can be given only with a prompt.")
        return Blocking(self._turn_steps(method, live=True))

    def _turn_steps(self, method: Callable[[], Result], *, live: bool) -> Steps[Update]:
        """Does what the method does, and yields its result last. Only if `live` are there other updates."""
        plan, updates = _planned(method), Updates()
        step: PlannedTurn | Result = plan
        try:
            while isinstance(step, PlannedTurn):
                result = yield from self._wait_steps(step.verb, step.bound, updates if live else None)
                step = self._after(plan, step, result)
        finally:
            if plan.bound:
                plan.bound.release()
        asked = self.approvals(step.session) if live and step.status == "waiting" else []
        approvals = (ApprovalUpdate(step.session, each) for each in asked)
        yield [*updates.discard(), *approvals, ResultUpdate(step.session, step)]

    def _wait_steps(
        self, verb: Following, bound: Bound | None, updates: Updates | None
    ) -> Generator[Sequence[Update] | Mailbox, None, Result]:
        if getattr(verb, "detach", False):
            return self._call(cast(Verb[Result], verb), bound=bound)
        mailbox, deferred = Mailbox(), list[Deferred]()

        def observe(update: verbs.Update) -> None:
            if isinstance(update, Deferred):
                deferred.append(update)

        with worded_for_programs(), self._watcher.listening(mailbox.put) as key:
            if ticket := self._watcher.ticket(key, self._require_open):
                verb = verb.model_copy(update={"ticket": ticket, "live": updates is not None})
                result = self._call(cast(Verb[Result], verb), observe, bound)
                if not deferred:  # It started no turn.
                    return result
                self._watcher.follow(key, deferred[-1].cursor, ticket.watch if deferred[-1].watched else None)
            yield mailbox
            while True:
                ready: list[Update] = []
                while not ready and (progress := mailbox.take()):
                    ready += updates.of(progress) if updates else ()
                    if progress.result:
                        if ready:
                            yield ready
                        return progress.result
                yield ready or mailbox


def _refuse(arguments: Mapping[str, object], need: str) -> None:
    if name := next((name for name, value in arguments.items() if value), None):
        raise BadInput(f"`{name}` can be given only with {need}.")
