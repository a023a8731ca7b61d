"""This verb runs tasks with each of several agents, and compares the agents."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.batch import events as e
from orchestrator.batch.state import Batch
from orchestrator.config.task_file import TaskLine, refuse
from orchestrator.model.binding import Binding
from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.filters import SessionFilter
from orchestrator.model.items import Usage
from orchestrator.model.team import Team
from orchestrator.model.trial import Snapshot, Trial
from orchestrator.session.events import Setup
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.experiments import estimates, judge
from orchestrator.verbs.experiments.grading import Grader
from orchestrator.verbs.experiments.lab import Lab
from orchestrator.verbs.experiments.options import MAX_REPEATS, Experiment
from orchestrator.verbs.experiments.planning import Plan, uses_files
from orchestrator.verbs.experiments.recordings import Recording
from orchestrator.verbs.experiments.reports import Evaluation, evaluation
from orchestrator.verbs.run import inputs
from orchestrator.verbs.run.batch_tasks import resolve_tasks
from orchestrator.verbs.run.earlier_runs import first_setup
from orchestrator.verbs.run.models import replaced_agent
from orchestrator.verbs.verb import Data

_JUDGING = Usage(input=2000, output=200)


class Contender(Data):
    name: str
    team: Team
    binding: Binding | None = None


class GivenScore(Data):
    session: str
    scorer: str
    value: float | None = None
    error: str = ""


class Evaluate(Experiment):
    contenders: list[Contender]
    """The first is the baseline."""
    tasks: Sequence[TaskLine] = ()
    file: Path = Path("tasks")
    from_labels: dict[str, str] = {}
    """In place of tasks, the recorded sessions with these labels."""
    rubric: str | None = None
    """For each task that has none, as `check` is."""
    judge: str | None = None
    """A model. The default is the baseline's."""
    repeats: int = 1
    agent: str | None = None
    cwd: Path | None = None
    scorers: list[str] = []
    scores: list[GivenScore] = []
    """The caller runs its scorers on a first call's trials, and brings their scores with a second."""

    def handle(self, connection: Connection) -> Evaluation:
        inputs.require_count(self.repeats, MAX_REPEATS, "repeats")
        if bool(self.tasks) == bool(self.from_labels) or not self.contenders:
            raise BadInput(
                "An evaluation needs an agent, and either tasks or the label of recorded sessions."
            )
        names, cwd = _distinct([it.name for it in self.contenders]), inputs.directory(self.cwd)
        tasks: object = sorted(self.from_labels.items()) or (
            str(self.file.resolve()) if self.file.is_file() else None
        )
        title = "eval " + (self.file.stem if self.tasks else ",".join(self.from_labels.values()))
        lab = Lab(connection, self, ("eval", tasks or [it.task.id for it in self.tasks], cwd), title)
        if self.stop:
            return Evaluation(**dict(lab.stop()))
        keys = {
            name: lab.planner.variant(it.team, inputs.choose_agent(it.team, self.agent).name, it.binding)
            for name, it in zip(names, self.contenders, strict=True)
        }
        made = list(self._from_file(lab, keys, cwd) if self.tasks else self._from_sessions(lab, keys))
        # By repeat and then by task, so that what a cap leaves out is missing from every agent alike.
        plans = sorted((it for each in made for it in each), key=lambda it: it.repeat)
        given = {(it.session, it.scorer): it.error if it.value is None else it.value for it in self.scores}
        grader, new = Grader(lab, None, self.scorers, given), [it for it in plans if lab.is_new(it)]
        costs = [it.estimate for it in new]
        if any(it.task.rubric for it in plans):
            first = lab.planner.variants[keys[names[0]]]
            baseline = Setup(title="", cwd=cwd, team=first.team, agent=first.agent)
            grader.judge = lab.planner.variant(
                judge.team_from(*replaced_agent(connection, baseline, None, self.judge)), judge.NAME
            )
            costs += [estimates.of(lab.planner.agent(grader.judge), [_JUDGING])] * sum(
                bool(it.task.rubric) for it in new
            )
        lab.announce(f"Trials to run, {len(new):,} of {len(plans):,}", estimates.summed(costs), plans)
        report = grader.report([] if self.dry_run else grader.results(plans))
        lab.conclude("eval", report.trials, variants=names, repeats=self.repeats)
        return evaluation(report, names, self.repeats)

    def _from_file(self, lab: Lab, keys: dict[str, str], cwd: str) -> Iterator[list[Plan]]:
        ungraded = "nothing grades this task. Give it a `check`, an `expected` or a `rubric`."
        if not (self.check or self.rubric or self.scorers):
            lacking = [n for n, it in self.tasks if not (it.check or it.expected or it.rubric)]
            refuse(str(self.file), [(number, ungraded) for number in lacking])
        variants = [lab.planner.variants[key] for key in keys.values()]
        setups = (Setup(title="", cwd=cwd, team=it.team, agent=it.agent) for it in variants)
        lines = [resolve_tasks(self.tasks, self.file, it, Batch(""), lab.connection.env) for it in setups]
        has_files = any(uses_files(it.team) for it in variants)
        hidden = [os.path.realpath(self.file)] * self.file.is_file() + [*map(os.path.realpath, self.graders)]
        for (_, given), *resolved in zip(self.tasks, *lines, strict=True):
            for (name, key), (_, task) in zip(keys.items(), resolved, strict=True):
                origin, agent = task.cwd or cwd, lab.planner.agent(key)
                check = lab.planner.check(given.check, origin, f"{task.prompt} {agent.instruction}")
                files = lab.snapshots.today(origin) if has_files or check else Snapshot(origin=origin)
                own = {
                    "variant": key,
                    "trial": Trial(files=files, checkpoints=True),
                    "rubric": task.rubric or self.rubric,
                }
                estimate = estimates.of(agent, estimates.assumed(agent, task.prompt))
                yield lab.planner.plans(
                    Plan(task.id, name, 0, task.model_copy(update=own), check, estimate),
                    range(1, self.repeats + 1),
                    hidden,
                )

    def _from_sessions(self, lab: Lab, keys: dict[str, str]) -> Iterator[list[Plan]]:
        if not (self.check or self.rubric or self.scorers):
            raise BadInput(
                "Nothing grades these sessions. Give a check or a rubric.", Remedy("check_option", "check")
            )
        archive, found = lab.connection.archive, 0
        for _, info in archive.page(SessionFilter(self.from_labels))[0] if archive.open() else ():
            if info.parent or ((setup := first_setup(archive, info.session)) and setup.trial):
                continue
            try:
                recording = Recording(archive, info.session)
                start = recording.state(recording.start)
                files = lab.snapshots.recorded(recording.work, start)
            except BadInput as error:
                lab.warn(f"Session {info.session} is left out. {error}")
                continue
            later, found = tuple(recording.later(start.seq).values()), found + 1
            trial = Trial(files=files, source=info.session, at=start.seq, later=later, checkpoints=True)
            check = lab.planner.check(None, files.origin, " ".join(it.message.text for it in later))
            for name, key in keys.items():
                prompt = later[0].message.text if later else info.title
                task = e.Task(
                    id="", prompt=prompt, variant=key, trial=trial, rubric=self.rubric, labels=info.labels
                )
                estimate = estimates.of(lab.planner.agent(key), recording.usage(0))
                yield lab.planner.plans(
                    Plan(info.session, name, 0, task, check, estimate),
                    range(1, self.repeats + 1),
                    [*map(os.path.realpath, self.graders)],
                )
        if not found:
            raise BadInput("No session with these labels can be run again.", code="not_found")


def _distinct(names: Sequence[str]) -> list[str]:
    return [f"{it}-{names[:n].count(it) + 1}" if names.count(it) > 1 else it for n, it in enumerate(names)]
