"""This module holds the `Client` methods that evaluate agents, ask "what if" and bisect a run."""

import asyncio
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack

from orchestrator.client import verbs
from orchestrator.client.agents import Agent, AgentSource, team_of
from orchestrator.client.base import ClientBase, File
from orchestrator.client.bindings import Bound
from orchestrator.model.errors import BadInput
from orchestrator.model.labels import checked

if TYPE_CHECKING:
    from orchestrator.transport.protocol import Verb
    from orchestrator.verbs.run.follow import Result

R = TypeVar("R")


class ScoredTask(dict[str, Any]):
    """A task as a scorer gets it. Its keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


Scorer = Callable[[ScoredTask, "Result[Any]"], object]


class Options(TypedDict, total=False):
    """The options of the commands, which `docs/evaluation.md` explains."""

    name: str
    graders: Sequence[File]
    editable: Sequence[str]
    live: Sequence[str]
    sandbox: bool
    concurrency: int
    sessions_per_actor: int
    max_cost: float
    requests_per_minute: float
    timeout: float
    retry_failed: bool
    redo: bool
    dry_run: bool
    stop: bool
    progress: bool


class ExperimentMethods(ClientBase):
    def evaluate(
        self,
        agents: AgentSource[Any] | Sequence[AgentSource[Any]] | Mapping[str, AgentSource[Any]],
        tasks: File | Mapping[str, str] | Iterable[Mapping[str, object]] | None = None,
        *,
        scorers: Sequence[Scorer] = (),
        repeats: int = 1,
        from_labels: Mapping[str, str] | None = None,
        check: str | None = None,
        rubric: str | None = None,
        judge: str | None = None,
        labels: Mapping[str, str] | None = None,
        cwd: File = ".",
        deps: object = None,
        **options: Unpack[Options],
    ) -> "verbs.reports.Evaluation":
        """Runs each task with each agent, and compares each agent with the first.

        A scorer takes the task and its `Result`, and returns a bool or a number from 0 to 1.
        """
        from orchestrator.config import task_file

        rows = None if tasks is None or isinstance(tasks, str | os.PathLike | Mapping) else list(tasks)
        given = tasks if rows is None else rows
        file, lines = (Path("tasks"), ()) if given is None else task_file.given(given, graded=True)
        named = {getattr(it, "__name__", "").strip("<>") or "scorer": it for it in scorers}
        if len(named) < len(scorers) or named.keys() & {"check", "expected", "rubric"}:
            named = {
                f"{getattr(it, '__name__', 'scorer').strip('<>')}-{n}": it for n, it in enumerate(scorers, 1)
            }
        with ExitStack() as stack:
            sources = _named(agents)
            teams = [team_of(it, self._transport) for _, it in sources]
            bounds = [stack.enter_context(self._bound(it, deps)) for _, it in sources]
            verb = verbs.evaluating.Evaluate(
                contenders=[
                    verbs.evaluating.Contender(name=name, team=team, binding=bound.record)
                    for (name, _), team, bound in zip(sources, teams, bounds, strict=True)
                ],
                tasks=lines,
                file=file,
                from_labels=checked(from_labels),
                check=check,
                rubric=rubric,
                judge=judge,
                repeats=repeats,
                labels=checked(labels),
                cwd=Path(cwd),
                scorers=list(named),
                **_fields(options),
            )
            found = self._experiment(verb, options)
            if not (named and found.trials):
                return found
            own = {it.task.id: (rows[it.number - 1] if rows else {}) for it in lines}
            known = {
                it.task.id: it.task.model_dump(include={"id", "prompt", "expected", "rubric"}) for it in lines
            }
            scores, by_name = [], dict(zip((it.name for it in found.variants), bounds, strict=True))
            for trial in (it for it in found.trials if it.graded):
                task = ScoredTask({"id": trial.task, **own.get(trial.task, {}), **known.get(trial.task, {})})
                scores += self._scores(named, task, trial.session or "", by_name[trial.variant])
            again = {"scores": scores, "redo": False, "retry_failed": False}
            return self._transport.call(verb.model_copy(update=again), None)

    def _scores(
        self, scorers: Mapping[str, Scorer], task: ScoredTask, session: str, bound: Bound
    ) -> "list[verbs.evaluating.GivenScore]":
        result, found = self._finished(self._call(verbs.control.Wait(session=session)), bound), []
        for name, scorer in scorers.items():
            score: dict[str, Any] = {"session": session, "scorer": name}
            try:
                value = scorer(task, result)
                value = asyncio.run(value) if inspect.iscoroutine(value) else value
                if not hasattr(value, "__float__") or not 0 <= (number := float(value)) <= 1:
                    raise ValueError(
                        f"It returned {value!r:.60}, which is no bool and no number from 0 to 1."
                    )
            except Exception as error:
                score["error"] = f"The scorer {name} failed: {type(error).__name__}: {error}"
            else:
                score["value"] = number
            found.append(verbs.evaluating.GivenScore(**score))
        return found

    def whatif(
        self,
        session: str,
        *,
        check: str,
        at: int | None = None,
        repeats: int = 10,
        agent: AgentSource[Any] | None = None,
        model: str | None = None,
        pin: str | Sequence[str] = (),
        result: Mapping[int, str] | tuple[int, str] | None = None,
        without: int | Sequence[int] = (),
        **options: Unpack[Options],
    ) -> "verbs.reports.Evaluation":
        """Runs a session on from event `at`, as `control` without the change and as `changed` with it."""
        verb = verbs.what_if.WhatIf(
            session=session,
            check=check,
            at=at,
            repeats=repeats,
            team=team_of(agent, self._transport) if agent else None,
            model=model,
            pins=[pin] if isinstance(pin, str) else list(pin),
            results=dict([result]) if isinstance(result, tuple) else dict(result or {}),
            without=[without] if isinstance(without, int) else list(without),
            **_fields(options),
        )
        return self._experiment(verb, options)

    def bisect(
        self, session: str, *, check: str, max_trials: int = 80, **options: Unpack[Options]
    ) -> "verbs.bisecting.Bisected":
        """Finds where a failed run was lost. `suspects` is empty if no step stands out."""
        verb = verbs.bisecting.Bisect(session=session, check=check, max_trials=max_trials, **_fields(options))
        return self._experiment(verb, options)

    def _experiment(self, verb: "Verb[R]", options: Options) -> R:
        from orchestrator.client.batch_observer import BatchObserver

        with closing(BatchObserver(None, lambda it: it, options.get("progress", True), None)) as observer:
            return self._call(verb, observer)


def _fields(options: Options) -> dict[str, Any]:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise BadInput(f"There is no option `{min(unknown)}`.")
    found: dict[str, Any] = {name: it for name, it in options.items() if name != "progress"}
    lists = (
        name for name in ("graders", "editable", "live") if isinstance(found.get(name), str | os.PathLike)
    )
    return found | {name: [found[name]] for name in lists}


def _named(
    agents: AgentSource[Any] | Sequence[AgentSource[Any]] | Mapping[str, AgentSource[Any]],
) -> list[tuple[str, AgentSource[Any]]]:
    if isinstance(agents, Mapping):
        return list(agents.items())
    listed = [agents] if isinstance(agents, Agent | str | os.PathLike) else agents
    return [(it.name if isinstance(it, Agent) else Path(it).stem, it) for it in listed]
