"""This module holds the `Client` methods that run agents: `run`, `send`, `wait`, `batch` and approvals."""

import json
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from orchestrator.client import verbs
from orchestrator.client.agents import Agent, AgentSource, Output, carry_secrets, code_of, members, team_of
from orchestrator.client.base import ClientBase, File
from orchestrator.client.bindings import LOOP, Bound
from orchestrator.client.functions import ToolCall
from orchestrator.client.nesting import OUTER, InnerWait, Stop, inherited_caller, inherited_labels
from orchestrator.model.errors import BadInput
from orchestrator.model.filters import age
from orchestrator.model.labels import checked
from orchestrator.model.team import Budget
from orchestrator.model.times import moment
from orchestrator.verbs.read.listing import FindSession
from orchestrator.verbs.run.approvals import Answer, ListApprovals
from orchestrator.verbs.run.attachments import Attachment
from orchestrator.verbs.run.bindings import checked_caller
from orchestrator.verbs.run.control import Interrupt, MoveAndWait, Upgrade, Wait
from orchestrator.verbs.run.follow import Began, Result
from orchestrator.verbs.run.sessions import ChangeAndSend, Send, Spawn, Start
from orchestrator.verbs.verb import Update


@dataclass(frozen=True)
class Approval:
    """A tool call that needs approval or, if `question` is set, an agent's question in `reason`."""

    id: str
    session: str
    agent: str
    tool: str
    arguments: dict[str, Any]
    reason: str
    question: bool
    host: str | None = None
    """The `host:port` that a sandboxed command wants to reach."""
    queued: tuple[str, ...] = ()
    """Messages that wait behind this call, so the agent has not read them. Read them before you approve."""


def parsed_arguments(text: str) -> dict[str, Any]:
    with suppress(ValueError, TypeError, RecursionError):
        return {**json.loads(text or "{}")}
    return {"unparsed": text}


def read_attachments(paths: Sequence[File]) -> tuple[Attachment, ...]:
    return tuple(Attachment.read(Path(path)) for path in paths)


@contextmanager
def terminated() -> Iterator[list[int]]:
    """Yields a list that SIGTERM adds to. A handler of the program's own is left in place."""
    asked: list[int] = []
    main = threading.current_thread() is threading.main_thread()
    if ours := main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda number, _: asked.append(number))
    try:
        yield asked
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


class RunMethods(ClientBase):
    def run(
        self,
        file: AgentSource[Output],
        prompt: str,
        *,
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
        detach: bool = False,
    ) -> Result[Output]:
        """Starts a session from an `Agent` or an agent file, and starts the engine if it is not running.

        An `id` makes the call idempotent: repeating it resumes that session, or returns its result.
        The turn's Python tools get `caller`, which is stored, and `deps`, which never is.
        """
        team = team_of(file, self._transport, models)
        how: dict[str, Any] = {
            "yolo": yolo,
            "sandbox": sandbox,
            "attachments": read_attachments(attach),
            "max_cost": max_cost,
            "until": until,
            "tries": tries,
            "title": title,
            "labels": inherited_labels(labels),
            "caller": checked_caller(inherited_caller(caller)),
            "tab": tab,
            "detach": detach,
        }
        with self._bound(file, deps) as bound:
            self._nest(bound, detach)
            how |= {"cwd": Path(cwd), "binding": bound.record}
            return self._turn(Start(id=id, team=team, prompt=prompt, agent=agent, **how), bound)

    def send(
        self,
        session: str,
        text: str,
        *,
        id: str | None = None,
        labels: Mapping[str, str] | None = None,
        caller: Mapping[str, str] | None = None,
        deps: object = None,
        agent: AgentSource[Output] | None = None,
        attach: Sequence[File] = (),
        after: str | float | timedelta | None = None,
        at: str | datetime | None = None,
        unless_message: bool = False,
        detach: bool = False,
    ) -> Result[Output]:
        """Queues a message for the session's next safe point. `agent` replaces the session's agent.

        If a turn is running that may be another caller's, the message waits for its end. With `after` or `at`
        it is for later, and the call returns at once. `unless_message` drops it if the user writes first.
        """
        later: dict[str, Any] = {
            "after": age(after),
            "at": None if at is None else datetime.fromtimestamp(moment(at), UTC).isoformat(),
        }
        if after is not None or at is not None:
            detach = True
            if deps is not None:
                remedy = "Let `serve` make them when the message is delivered."
                raise BadInput("A message for later takes no `deps`, since they are never stored.", remedy)
        verb = Send(
            id=id,
            session=session,
            text=text,
            attachments=read_attachments(attach),
            detach=detach,
            unless_message=unless_message,
            **later,
        )
        verb = verb.model_copy(update={"labels": checked(labels), "caller": checked_caller(caller)})
        if agent is not None:
            verb = ChangeAndSend(**dict(verb), team=team_of(agent, self._transport))
        with self._bound(agent, deps) as bound:
            return self._turn(verb.model_copy(update={"binding": bound.record}), bound)

    def spawn(
        self,
        parent: str,
        agent: str | Agent[Output],
        task: str,
        *,
        id: str | None = None,
        caller: Mapping[str, str] | None = None,
        deps: object = None,
        name: str = "",
        worktree: bool = False,
        detach: bool = False,
    ) -> Result[Output]:
        """Starts one of a session's agents as a sub-agent under it."""
        chosen, given, code = agent if isinstance(agent, str) else agent.name, None, None
        if isinstance(agent, Agent):
            info = self._call(FindSession(session=parent))
            tops = self._tools.bindings.agents_of(info.code, info.session)
            given = next((top for top in tops if members(top).get(chosen) is agent), None)
            given, code = (given, None) if given else (agent, code_of(agent))
        verb = Spawn(
            id=id, session=parent, agent=chosen, task=task, name=name, worktree=worktree, detach=detach
        )
        with self._bound(given, deps) as bound:
            self._nest(bound, detach)
            own = {"caller": checked_caller(caller), "binding": bound.record, "code": code}
            return self._turn(verb.model_copy(update=own), bound)

    def wait(
        self,
        session: str,
        *,
        agent: Agent[Output] | None = None,
        deps: object = None,
        cwd: File | None = None,
        use_my_keys: bool = False,
    ) -> Result[Output]:
        """Waits until the session stops running, resuming it after a crash or a missing key.

        With `agent` or `deps`, it takes over a turn whose program has gone. `cwd` moves the session.
        With `use_my_keys` it goes on with this client's keys, whichever it had.
        """
        verb = Wait(session=session) if cwd is None else MoveAndWait(session=session, cwd=Path(cwd))
        verb = verb.model_copy(update={"use_my_keys": use_my_keys})
        if agent is None and deps is None:
            return self._turn(verb)
        carry_secrets(agent, self._transport)
        with self._bound(agent, deps) as bound:
            return self._turn(verb.model_copy(update={"binding": bound.record}), bound)

    def upgrade(self, session: str, agent: AgentSource[Output], *, detach: bool = False) -> Result[Output]:
        """Moves a session to another version or definition of its agent, and waits for it.

        An open call whose tool has changed is put up for approval again, or else goes back to the model.
        """
        verb = Upgrade(session=session, team=team_of(agent, self._transport), detach=detach)
        if isinstance(agent, Agent) and verb.team.code:
            self._tools.bindings.remember(self._call(FindSession(session=session)).session, agent)
            self._tools.look_out_for(agent, again=False)
        return self._turn(verb)

    def serve(
        self, agent: Agent, *, deps: Callable[[ToolCall[None]], object] | None = None, block: bool = True
    ) -> None:
        """Runs this agent's tools for sessions whose own program has gone, where no callers can be mixed up.

        `deps` makes each call's `deps`. With `block`, it returns when the client is closed, or after SIGTERM
        once the running calls have finished.
        """
        if deps is not None and not callable(deps):
            raise BadInput("The `deps` of `serve` is a function that makes them for each call.")
        self._require_open()
        carry_secrets(agent, self._transport)
        self._tools.serve(agent, deps)
        if block:
            with terminated() as asked:
                while not (asked or self._tools.closing.wait(0.25)):
                    self._require_open()
                if asked:
                    self._tools.close()

    def interrupt(self, session: str) -> Result:
        """Stops the current turn."""
        return self._finished(self._call(Interrupt(session=session)))

    def approvals(self, session: str | None = None) -> list[Approval]:
        """Lists the pending approvals of all sessions, or of one session and its sub-agents."""
        return [
            Approval(
                each.id,
                each.session,
                each.agent,
                each.tool,
                parsed_arguments(each.arguments),
                each.reason,
                each.question,
                each.host,
                each.queued,
            )
            for each in self._call(ListApprovals(session=session))
        ]

    def approve(
        self,
        request: str,
        answer: str = "",
        *,
        arguments: Mapping[str, object] | None = None,
        id: str | None = None,
        detach: bool = False,
    ) -> Result:
        """Lets a call run, or answers a question, and waits for the session.

        `arguments` replace all of the call's. If they are refused, or if a message has been queued since the
        request was listed, this raises BadInput and the request keeps waiting.
        """
        try:
            given = None if arguments is None else to_json({**arguments}).decode()
        except (TypeError, ValueError) as error:
            raise BadInput(f"`arguments` must be a mapping with a JSON form: {error}") from error
        return self._turn(Answer(id=id, request=request, text=answer, arguments=given, detach=detach))

    def deny(self, request: str, reason: str = "", *, id: str | None = None, detach: bool = False) -> Result:
        """Denies a call. The agent gets the reason, and continues."""
        return self._turn(Answer(id=id, request=request, approved=False, text=reason, detach=detach))

    def budget(
        self,
        session: str,
        *,
        max_cost: float | None = None,
        max_tokens: int | None = None,
        max_time: float | None = None,
        name: str | None = None,
    ) -> "list[verbs.caps.BudgetUse]":
        """Returns each budget's use, after setting any given limit, which resumes a paused session."""
        if (limits := Budget(max_cost=max_cost, max_tokens=max_tokens, max_time=max_time)) == Budget():
            return self._call(verbs.budgets.ReadBudgets(session=session)).budgets
        change = verbs.budgets.ChangeBudget(session=session, limits=limits, name=name, detach=True)
        return self._call(change).budgets

    def batch(
        self,
        agent: AgentSource[Output],
        tasks: File | Mapping[str, str] | Iterable[Mapping[str, object]],
        *,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        deps: object = None,
        concurrency: int = 8,
        sessions_per_actor: int = 1,
        max_cost: float | None = None,
        requests_per_minute: float | None = None,
        timeout: float | None = None,
        until: str | None = None,
        tries: int | None = None,
        retry_failed: bool = False,
        keep_done: bool = False,
        redo: bool = False,
        cwd: File = ".",
        worktree: bool = False,
        yolo: bool = False,
        sandbox: bool | None = None,
        detach: bool = False,
        on_result: "Callable[[verbs.batch_status.TaskStatus[Output]], object] | None" = None,
        progress: bool = True,
    ) -> "verbs.batch_status.BatchSummary[Output]":
        """Runs each task as a session. The same batch again does only what is unfinished.

        `tasks` is a task file, prompts by id, or a task file's lines as dicts. The last two need a `name`.
        `on_result` gets each task as it ends, after those that had ended before. `progress` shows a bar if
        standard error is a terminal.
        """
        from orchestrator.client.batch_observer import BatchObserver
        from orchestrator.config import task_file

        team = team_of(agent, self._transport)
        if name is None and not isinstance(tasks, str | os.PathLike):
            raise BadInput("A batch without a task file needs a `name`, so that it can be resumed.")
        file, lines = task_file.given(tasks)
        verb = verbs.batches.RunBatch(
            batch=verbs.batches.identify(Path(team.path), file, name),
            team=team,
            tasks=lines,
            file=file,
            name=name,
            labels=inherited_labels(labels),
            concurrency=concurrency,
            sessions_per_actor=sessions_per_actor,
            max_cost=max_cost,
            requests_per_minute=requests_per_minute,
            timeout=None if timeout is None else task_file.seconds(timeout, "`timeout`"),
            until=until,
            tries=tries,
            retry_failed=retry_failed,
            keep_done=keep_done,
            redo=redo,
            results=on_result is not None,
            cwd=Path(cwd),
            worktree=worktree,
            yolo=yolo,
            sandbox=sandbox,
            detach=detach,
        )
        with self._bound(agent, deps) as bound:
            self._nest(bound, detach, verb.batch)
            bound.owner, verb = verb.batch, verb.model_copy(update={"binding": bound.record})
            finished = partial(self._finished, bound=bound)
            with closing(BatchObserver(on_result, finished, progress, LOOP.get())) as observer:
                summary = self._call(verb, observer, bound)
                while not detach and any(self._refusal(row.remedy) is None for row in summary.tasks):
                    summary = self._call(verb.model_copy(update={"retry_failed": False}), observer)
                for row in summary.tasks:
                    observer.finished(row)
            for row in summary.tasks:
                if row.session and bound.agent:
                    self._tools.bindings.remember(row.session, bound.agent)
            return replace(summary, tasks=list(map(finished, summary.tasks)))

    def _nest(self, bound: Bound, detach: bool, batch: str | None = None) -> None:
        """Inside a tool, has the session or the batch interrupted if the tool's call is given up."""

        def stop_for(update: Update) -> Stop | None:
            if batch and isinstance(update, verbs.batch_status.BatchProgress):
                return partial(self._tools.sender.stop, verbs.batches.StopBatch(batch=batch))
            if isinstance(update, Began):
                return partial(self._tools.sender.stop, Interrupt(session=update.session))
            return None

        if (outer := OUTER.get()) and not detach:
            bound.inner = InnerWait(outer, stop_for)
