"""Runs planned trials, and grades those that have ended. A score is an event, so each is worked out once."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from orchestrator.batch import events as e
from orchestrator.files.repository import Repository
from orchestrator.files.trial_copy import TrialCopy
from orchestrator.model.errors import SegueError
from orchestrator.model.items import Message
from orchestrator.model.text import one_line
from orchestrator.model.trial import Later, Trial
from orchestrator.queries.lost_calls import lost_a_call
from orchestrator.queries.purged_tasks import PURGED, is_purged
from orchestrator.session.ending import is_own_doing
from orchestrator.session.events import TrialCut
from orchestrator.session.fold import decode
from orchestrator.session.outcomes import Ending
from orchestrator.system.home import checkpoints
from orchestrator.verbs.blockers import family
from orchestrator.verbs.experiments import judge
from orchestrator.verbs.experiments.checking import SECONDS, Checker
from orchestrator.verbs.experiments.expected import is_expected
from orchestrator.verbs.experiments.lab import Lab
from orchestrator.verbs.experiments.planning import Plan, digest
from orchestrator.verbs.experiments.reports import PASS_MARK, Report, TrialResult
from orchestrator.verbs.run.batch_status import spent_on
from orchestrator.verbs.run.follow import current_result
from orchestrator.verbs.verb import Update

_UNDONE = "Its changes to the grader were taken back"
_REFUSED = b"Connections were refused to "


class Grading(Update):
    done: int
    total: int


@dataclass
class Grader:
    lab: Lab
    judge: str | None = None
    """The key of the judge's variant."""
    scorers: Sequence[str] = ()
    """The names of the caller's own scorers."""
    given: Mapping[tuple[str, str], float | str] = field(default_factory=dict)
    """Their scores or their errors, by session and name."""
    _errors: dict[str, str] = field(default_factory=dict)
    """Why a session could not be graded. That is not recorded, so it is tried again."""

    def results(self, plans: Sequence[Plan], fresh: Sequence[Plan] | None = None) -> list[TrialResult]:
        """`redo` and `retry_failed` apply only to the plans in `fresh`, by default to all."""
        lab, options = self.lab, self.lab.options
        candidates = (plans if fresh is None else fresh) if options.redo or options.retry_failed else ()
        again = (it.session for it in map(self._ending, candidates) if options.redo or it.status == "error")
        lab.run(plans, list(filter(None, again)))
        endings = [self._ending(it) for it in plans]
        due = [
            (plan, it.session) for plan, it in zip(plans, endings, strict=True) if it.graded and it.session
        ]
        if not options.detach:
            self._run_checks(
                [(plan, it) for plan, it in due if plan.check and not self._score(plan, it, "check")]
            )
            self._compare_replies(due)
            self._ask_judge(
                plans,
                [(plan, it) for plan, it in due if plan.task.rubric and not self._score(plan, it, "rubric")],
            )
            given = ((key, it) for key, it in self.given.items() if not isinstance(it, str))
            lab.record([e.Score(session=session, grader=name, value=it) for (session, name), it in given])
        return [self._graded(plan, it) if it.graded else it for plan, it in zip(plans, endings, strict=True)]

    def report(self, trials: Sequence[TrialResult]) -> Report:
        """Warns first of what may have made the trials differ from real runs."""
        lab, reader = self.lab, self.lab.connection.archive.open()
        if count := sum(_UNDONE in it.reason for it in trials):
            lab.warn(
                f"Trials that changed the grader's files, which were put back: {count:,}. "
                "If that is the work, see --editable."
            )
        failed = [it.session for it in trials if it.session and it.status == "failed"]
        if reader and (
            count := sum(
                any(_REFUSED in it.body for it in reader.scan(each, ["tool_finished"])) for each in failed
            )
        ):
            lab.warn(
                f"Failed trials whose commands were refused the network: {count:,}. "
                "`--live network` allows the agent file's hosts."
            )
        return lab.report(trials)

    def _ending(self, plan: Plan) -> TrialResult:
        """Returns how the trial ended. One that is to be graded counts as failed so far."""
        lab, archive = self.lab, self.lab.connection.archive
        found = TrialResult(task=plan.name, variant=plan.variant, repeat=plan.repeat, status="unfinished")
        if not (job := lab.batch.jobs.get(plan.task.id)) or lab.batch.stage(plan.task.id) == "queued":
            return found
        session, reader = job.sessions[-1], archive.reader
        known: dict[str, object] = {"session": session, "cost_usd": spent_on(archive, job)}
        if is_purged(reader, session):
            known |= {"status": "error", "reason": PURGED}
        elif job.ended:
            members = list(family(archive, session))
            stops = (decode(it) for info in members if (it := reader.last_of(info.session, "trial_cut")))
            cut = next((it.reason for it in stops if isinstance(it, TrialCut)), "")
            own = is_own_doing(Ending(job.ended.outcome, job.ended.reason))
            lost = not job.ended.reason.startswith("Timed out") and lost_a_call(reader, members)
            known |= {
                "status": "cut" if cut else "failed" if own and not lost else "error",
                "reason": cut or job.ended.reason or "The engine stopped while one of its tools ran." * lost,
                "steps": sum(1 for info in members for _ in reader.scan(info.session, ["reply_received"])),
                "seconds": members[0].updated - members[0].started,
            }
        return found.model_copy(update=known)

    def _keys(self, plan: Plan) -> dict[str, str]:
        task = plan.task
        marks = {
            "check": plan.check and plan.check.digest,
            "expected": task.expected and digest(task.expected),
            "rubric": task.rubric and digest(task.rubric, self.judge),
        }
        return {name: f"{name}:{mark}" for name, mark in marks.items() if mark}

    def _score(self, plan: Plan, session: str, name: str) -> e.Score | None:
        return self.lab.batch.scores.get((session, self._keys(plan)[name]))

    def _new_score(self, plan: Plan, session: str, name: str, passed: bool, note: str) -> e.Score:
        return e.Score(session=session, grader=self._keys(plan)[name], value=passed, note=note)

    def _reply(self, session: str) -> str:
        return result.reply if (result := current_result(self.lab.connection.archive, session)) else ""

    def checker(self, variant: str) -> Checker:
        lab, options = self.lab, self.lab.options
        team, seconds = lab.planner.variants[variant].team, max(options.timeout or 0, SECONDS)
        return Checker(lab.connection.home, lab.connection.env, team, options.sandbox, seconds)

    def _run_checks(self, due: Sequence[tuple[Plan, str]]) -> None:
        lab = self.lab

        def check(plan: Plan, session: str, reply: str) -> e.Score | None:
            assert plan.check and plan.task.trial
            trial = lab.started_trial(session)
            if not trial.files.commit:  # The agent needed no files, but the check may.
                trial = trial.model_copy(update={"files": plan.task.trial.files})
            try:
                passed, note, undone = self.checker(plan.task.variant).run(plan.check, trial, reply)
            except SegueError as error:
                self._errors[session] = str(error)
                return None
            note += f" {_UNDONE}: {one_line(', '.join(undone), 200)}." * bool(undone)
            return self._new_score(plan, session, "check", passed, note.strip())

        archive = lab.connection.archive
        idle = [it for it in due if archive.info(it[1]).status not in ("running", "waiting")]
        pool = ThreadPoolExecutor(min(lab.options.concurrency, os.cpu_count() or 1))
        try:
            running = [pool.submit(check, plan, session, self._reply(session)) for plan, session in idle]
            for done, each in enumerate(running):
                lab.connection.tell(Grading(done=done, total=len(running)))
                lab.record([*filter(None, [each.result()])])
        finally:
            pool.shutdown(cancel_futures=True)

    def _compare_replies(self, due: Sequence[tuple[Plan, str]]) -> None:
        scores = []
        for plan, session in due:
            if plan.task.expected and not self._score(plan, session, "expected"):
                passed = is_expected(reply := self._reply(session), plan.task.expected)
                note = "" if passed else f"The reply lacks what was expected: {one_line(reply, 200)}"
                scores.append(self._new_score(plan, session, "expected", passed, note))
        self.lab.record(scores)

    def _ask_judge(self, plans: Sequence[Plan], due: Sequence[tuple[Plan, str]]) -> None:
        """A judge's request is a trial too, in the same batch and under its cap."""
        lab, asked = self.lab, [self._request(*each) for each in due]
        if not asked:
            return
        failed = [
            it.session
            for it in map(self._ending, asked)
            if it.session and it.status != "unfinished" and judge.verdict(self._reply(it.session)) is None
        ]
        lab.run([*plans, *asked], failed)
        scores = []
        for (plan, session), ending in zip(due, map(self._ending, asked), strict=True):
            reply = self._reply(ending.session) if ending.session and ending.graded else ""
            if (passed := judge.verdict(reply)) is not None:
                note = "" if passed else f"The judge, session {ending.session}: {one_line(reply, 300)}"
                scores.append(self._new_score(plan, session, "rubric", passed, note))
            elif ending.status != "unfinished":
                self._errors[session] = (
                    f"The judge, session {ending.session}, gave no verdict. {ending.reason}".strip()
                )
        lab.record(scores)

    def _request(self, plan: Plan, session: str) -> Plan:
        assert self.judge and plan.task.rubric
        lab, trial, changes = self.lab, self.lab.started_trial(session), ""
        if (files := trial.files).commit:
            store = checkpoints(lab.connection.home)
            before = lab.snapshots.listing(files.store, files.commit)
            changes = judge.changes(TrialCopy(trial, store), Repository.of(store, files.store), before)
        asked = "\n\n".join(it.message.text for it in trial.later) or plan.task.prompt
        text = lab.planner.scrub(
            judge.prompt(asked, plan.task.rubric, self._reply(session), changes), files.origin
        )
        # It begins as an empty fork, so that a purge of the trial knows of it.
        later = (Later(message=Message(origin="user", text=text)),)
        own = Trial(files=files.without_files, source=session, at=1, later=later)
        task = e.Task(id="", prompt="Grade it.", variant=self.judge, trial=own, labels=plan.task.labels)
        return lab.planner.plans(
            Plan(f"{plan.name}/{plan.variant}", judge.NAME, 0, task), range(plan.repeat, plan.repeat + 1)
        )[0]

    def _graded(self, plan: Plan, ending: TrialResult) -> TrialResult:
        session = ending.session or ""
        found = {name: self._score(plan, session, name) for name in self._keys(plan)}
        own = {name: self.given.get((session, name)) for name in self.scorers}
        scores = {name: it.value for name, it in found.items() if it}
        scores |= {name: it for name, it in own.items() if isinstance(it, float)}
        if error := self._errors.get(session) or next((it for it in own.values() if isinstance(it, str)), ""):
            return ending.model_copy(update={"status": "error", "reason": error, "scores": scores})
        if None in found.values():
            return ending.model_copy(update={"status": "unfinished", "scores": scores})
        status = "passed" if all(it >= PASS_MARK for it in scores.values()) else "failed"
        low = (f"{name} gave {scores[name]:g}." for name in own if scores.get(name, 1) < PASS_MARK)
        reason = " ".join(filter(None, [ending.reason, *(it.note for it in found.values() if it), *low]))
        return ending.model_copy(update={"status": status, "reason": reason, "scores": scores})
