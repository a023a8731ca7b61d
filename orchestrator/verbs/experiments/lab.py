"""`Lab` runs an experiment's trials as a batch, for a verb that plans them and reads their results."""

import os
from collections.abc import Sequence
from pathlib import Path

from orchestrator.batch import events as e
from orchestrator.batch.state import Batch
from orchestrator.batch.trials import started
from orchestrator.config.fingerprints import own_among
from orchestrator.config.task_file import MAX_TASKS
from orchestrator.files.sandbox.confinement import require_sandbox
from orchestrator.model.changes import is_under
from orchestrator.model.costs import total
from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.labels import checked
from orchestrator.model.text import one_line, usd
from orchestrator.model.trial import Trial
from orchestrator.session.commands import Rebind
from orchestrator.session.events import Setup
from orchestrator.session.rewinding import named
from orchestrator.verbs.blockers import blocker, explain, family
from orchestrator.verbs.connection import Connection, envelope
from orchestrator.verbs.experiments import estimates
from orchestrator.verbs.experiments.graders import Check
from orchestrator.verbs.experiments.options import MAX_COST, Experiment
from orchestrator.verbs.experiments.planning import Plan, Planner, digest
from orchestrator.verbs.experiments.reports import Report, TrialResult
from orchestrator.verbs.experiments.snapshots import Snapshots
from orchestrator.verbs.run import batches, caps
from orchestrator.verbs.run.approver import refuse_tools
from orchestrator.verbs.run.batch_status import load, spent_on, unpurged, wait_for_tasks
from orchestrator.verbs.run.envelopes import command
from orchestrator.verbs.verb import Notice


class Lab:
    def __init__(
        self, connection: Connection, options: Experiment, identity: object, title: str, rounds: bool = False
    ) -> None:
        """With `rounds`, the verb adds trials as results come in, as a bisection does."""
        if options.live or not options.sandbox:
            refuse_tools(connection, "run trials that reach outside", "do that")
        self.connection, self.options, self.title = connection, options, one_line(options.name or title, 60)
        if options.name is not None:
            self.stream = batches.identify(Path(), Path(), options.name)
        else:
            self.stream = e.PREFIX + digest(identity)
        self.batch = load(connection.archive, self.stream)
        if self.batch.settings and not self.batch.settings.variants:
            raise BadInput("A batch that is no experiment has this name.", "Give another.", code="conflict")
        self.snapshots = Snapshots(connection, self.batch, options.redo)
        self.planner = Planner(options, connection.env, self.stream, self.warn)
        self.warnings: list[str] = []
        self.rounds, self.estimate = rounds, ""
        self._began = False
        self._check_options()

    def _check_options(self) -> None:
        options = self.options
        batches.require_limits(
            options.max_cost, options.requests_per_minute, options.concurrency, options.sessions_per_actor
        )
        if options.check is not None and not options.check.strip():
            raise BadInput("The check is blank.", Remedy("check_option", "check"))
        if missing := [str(it) for it in options.graders if not it.exists()]:
            raise BadInput(f"There is no {named(missing)}.", Remedy("check_option", "grader"))

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            self.connection.tell(Notice(text=text))

    def is_new(self, plan: Plan) -> bool:
        return self.options.redo or not ((job := self.batch.jobs.get(plan.task.id)) and job.ended)

    def announce(self, what: str, estimate: estimates.Estimate, plans: Sequence[Plan]) -> None:
        """Says what is about to happen. Raises BadInput if it cannot."""
        if len(plans) > MAX_TASKS:
            raise BadInput(f"That makes {len(plans):,} trials, and an experiment has at most {MAX_TASKS:,}.")
        checks = list(dict.fromkeys(it.check for it in plans if it.check))
        if self.options.sandbox and (checks or any(it.sandbox for it in self.planner.variants.values())):
            require_sandbox()
        elif not self.options.sandbox:
            self.warn(
                "Without the sandbox, a trial's commands can reach your files, its grader and the network."
            )
        cap = self._cap()
        self.estimate = f"{what}: about {estimate}." + (f" It pauses at {usd(cap)}." if cap else "")
        self.connection.tell(Notice(text="\n".join([self.estimate, *_described(checks)])))
        graders = {it for check in checks for it in check.graders}
        graders |= {
            it for plan in plans if plan.stored and plan.stored.trial for it in plan.stored.trial.hidden
        }
        graders |= {os.path.realpath(it.team.path) for it in self.planner.variants.values()}
        if changed := sorted(
            it for it in self.snapshots.changed if not any(is_under(it, each) for each in graders)
        ):
            self.warn(
                f"The trials have the files as they were when this first ran. These have changed since: "
                f"{named(changed)}. --redo runs every trial again with today's."
            )

    def _cap(self) -> float | None:
        given = self.options.max_cost or self.batch.cap.max_cost
        try:
            for variant in self.planner.variants.values():
                caps.require_prices(variant.team, variant.agent, capped=True)
        except BadInput:
            if given:
                raise
            return None
        return given or MAX_COST

    def run(self, plans: Sequence[Plan], again: Sequence[str] = ()) -> None:
        """Returns when no trial can make progress. `again` are sessions whose trials start afresh."""
        connection, options, before = self.connection, self.options, self.batch
        tasks = tuple(it.stored for it in plans if it.stored)
        if again or any(
            it.id not in before.jobs or before.stage(it.id) in ("queued", "running") for it in tasks
        ):
            setup = Setup(
                title=self.title,
                cwd=str((connection.home / "scratch").resolve()),
                yolo=True,
                timeout=options.timeout,
                requests_per_minute=options.requests_per_minute,
                share=options.sessions_per_actor,
                owner=connection.token,
                labels=checked(options.labels),
            )
            settings = e.Configured(
                setup=setup,
                concurrency=options.concurrency,
                variants=self.planner.variants,
                rounds=self.rounds,
            )
            order = e.Submit(settings=settings, tasks=tasks, max_cost=self._cap(), again=tuple(again))
            connection.apply([envelope(e.COMMANDS, self.stream, order)], connection.env)
            if before.seq and not self._began:
                self._resume(before)
            self._began = True
            if not options.detach:
                wait_for_tasks(connection, self.stream, [it.id for it in tasks])
        self.batch = load(connection.archive, self.stream)

    def _resume(self, before: Batch) -> None:
        archive = self.connection.archive
        now = load(archive, self.stream)
        rebound = [
            command(info.session, Rebind(binding=variant.binding))
            for session in unpurged(archive, now.running)
            if (variant := self.planner.variants.get(now.by_session[session].task.variant))
            and variant.binding
            for info in family(archive, session)
        ]
        self.connection.link.send(rebound, env=self.connection.env)
        had = before.settings.variants.values() if before.settings else ()
        other_keys = any(own_among(it.fingerprint, [self.connection.env]) is None for it in had)
        batches.resume(self.connection, before, now, other_keys)

    def record(self, scores: Sequence[e.Score]) -> None:
        if new := tuple(it for it in scores if self.batch.scores.get((it.session, it.grader)) != it):
            self.connection.apply([envelope(e.COMMANDS, self.stream, e.Scored(scores=new))])
            self.batch.scores |= {(it.session, it.grader): it for it in new}

    def conclude(self, kind: str, trials: Sequence[TrialResult], **more: object) -> None:
        """Stores the report in the batch, so that reading it needs no task file or grader."""
        graded = [it.model_dump(exclude={"reason"}) for it in trials]
        found = e.Concluded.model_validate({"kind": kind, "trials": graded} | more)
        if trials and self.batch.settings and not self.options.detach and found != self.batch.conclusion:
            self.connection.apply([envelope(e.COMMANDS, self.stream, found)])

    def started_trial(self, session: str) -> Trial:
        job = self.batch.by_session[session]
        assert job.under
        return started(job.under, job.task, session)

    def stop(self) -> Report:
        batches.StopBatch(batch=self.stream).handle(self.connection)
        return self.report([])

    def report(self, trials: Sequence[TrialResult]) -> Report:
        archive = self.connection.archive
        return Report(
            batch=self.stream,
            name=self.title,
            estimate=self.estimate,
            cost_usd=total(spent_on(archive, job) for job in self.batch.jobs.values()),
            max_cost=self.batch.cap.max_cost,
            held_up=self._held_up() if any(it.status == "unfinished" for it in trials) else "",
            warnings=self.warnings,
            trials=list(trials),
        )

    def _held_up(self) -> str:
        archive = self.connection.archive
        for session in unpurged(archive, self.batch.running):
            if stopped := blocker(archive, session):
                if caps.stopped_by("max-cost", stopped.need, stopped.reason):
                    return (
                        "The cap is reached, or too near for the most that a request may cost. "
                        "The same command with a higher --max-cost goes on."
                    )
                return f"{explain(stopped)[0]} The same command goes on."
        return "Trials are still to run. The same command waits for them, and grades them."


def _described(checks: Sequence[Check]) -> list[str]:
    def paths(field: str, but: str | None = None) -> list[str]:
        found = {
            os.path.relpath(path, it.origin) if is_under(path, it.origin) else path
            for it in checks
            for path in getattr(it, field)
            if not (but and path in getattr(it, but)) and (field != "others" or is_under(path, it.origin))
        }
        return sorted(found)

    restored = paths("graders", but="hidden") + ["any tests"] * any(it.runs_tests for it in checks)
    lines = {
        "Checks, run as shell commands": [
            one_line(it, 100) for it in dict.fromkeys(it.command for it in checks)
        ],
        "Hidden from the trials that they grade": paths("hidden"),
        "Put back before each check, unless --editable": restored,
        "Left to the agent, unless --grader": paths("others"),
    }
    return [f"{label}: {named(items)}" for label, items in lines.items() if items]
