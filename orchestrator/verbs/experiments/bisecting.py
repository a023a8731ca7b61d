"""This verb looks for the point after which a failed run could no longer be saved."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from orchestrator.model.errors import BadInput
from orchestrator.runtime.trial_tools import local_tools
from orchestrator.session import events as e
from orchestrator.stats import bisection
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.experiments import estimates
from orchestrator.verbs.experiments.forking import Forks
from orchestrator.verbs.experiments.grading import Grader
from orchestrator.verbs.experiments.lab import Lab
from orchestrator.verbs.experiments.options import Experiment
from orchestrator.verbs.experiments.planning import Plan
from orchestrator.verbs.experiments.recordings import Recording
from orchestrator.verbs.experiments.reports import Report, TrialResult
from orchestrator.verbs.experiments.suspects import Suspect, described
from orchestrator.verbs.run.batch_status import BatchProgress
from orchestrator.verbs.run.inputs import require_count
from orchestrator.verbs.verb import Update

MAX_TRIALS, _MOST_TRIALS = 80, 10_000
_ROUND, _USUAL = 4, 32
_WITHHELD = "This result is not available."
_GIVEN_UP_AFTER = 3
"""An arm is left alone once this many of its trials could not be graded."""


class Bisected(Report):
    verdict: Literal[bisection.Verdict, "passes"] = "undecided"
    """`none`: no step stands out. `passes`: the recorded run passes the check."""
    suspects: list[Suspect] = []
    failure: str = ""
    """What the check says of the recorded run."""
    steps: int = 0


class Bisect(Experiment):
    session: str
    max_trials: int = MAX_TRIALS

    def handle(self, connection: Connection) -> Bisected:
        require_count(self.max_trials, _MOST_TRIALS, "max_trials")
        recording = Recording(connection.archive, connection.archive.resolve(self.session))
        session, points = recording.session, recording.points
        if not points:
            raise BadInput(
                f"Session {session} has had no reply from its model, so there is no step to blame."
            )
        identity = "bisect", session, points[-1]
        lab = Lab(self._with_full_progress(connection), self, identity, f"bisect {session}", rounds=True)
        if self.stop:
            return Bisected(**dict(lab.stop()))
        search = _Search(lab, recording)
        spread = sorted({0, len(points) // 2, len(points) - 1})
        lacking = search.unusable(spread)
        sample = [search.plan(arm, 1) for arm in [it for it in spread if it not in lacking] or spread]
        usual = min(_USUAL, self.max_trials)
        each = [it.estimate for it in sample]
        lab.announce(
            f"At most {self.max_trials:,} trials. For the usual {usual}",
            estimates.summed(each, usual / len(each)),
            sample,
        )
        if self.dry_run:
            return Bisected(**dict(lab.report([])), steps=len(points))
        original = search.forks.check_original(search.grader, sample[-1].task.variant)
        if original and original.passed:
            return Bisected(**dict(lab.report([])), verdict="passes", steps=len(points))
        trials = search.run(self.max_trials)
        verdict = search.model.verdict(final=True) if any(it.graded for it in trials) else "undecided"
        suspects = search.suspects() if verdict == "found" else []
        blamed = [it.model_dump(exclude={"what"}) for it in suspects]
        lab.conclude("bisect", trials, source=session, verdict=verdict, suspects=blamed)
        return Bisected(
            **dict(search.grader.report(trials)),
            verdict=verdict,
            suspects=suspects,
            failure=original.note if original else "",
            steps=len(points),
        )

    def _with_full_progress(self, connection: Connection) -> Connection:
        """Counts the trials of later rounds as queued, since the batch knows only of the rounds so far."""

        def observe(update: Update) -> None:
            if isinstance(update, BatchProgress):
                ahead = max(self.max_trials - sum(update.stages.values()), 0)
                update = update.model_copy(update={"stages": {**update.stages, "queued": ahead}})
            connection.tell(update)

        return replace(connection, observer=observe)


class _Search:
    def __init__(self, lab: Lab, recording: Recording) -> None:
        self._lab, self._recording, points = lab, recording, recording.points
        self.forks, self.grader = Forks(lab, recording), Grader(lab)
        replayed = recording.later(0)
        first = min(replayed, default=0)
        assert recording.last.setup.team
        local = local_tools(recording.last.setup.team)
        results = ((seq, it.result) for seq, it in recording.events.items() if isinstance(it, e.ToolFinished))
        self._outside = {seq for seq, it in results if it.name not in local and not it.denied}
        # These would happen again in every trial that starts before them.
        self._probed = [
            seq
            for seq, event in recording.events.items()
            if seq <= points[-1]
            and (
                isinstance(event, e.ContextRewritten)
                or seq in self._outside
                or (seq in replayed and seq > first)
            )
        ]
        places = [next(n for n, it in enumerate(points) if it >= seq) for seq in self._probed]
        # To leave out the edits that came with a message, a trial starts before it.
        starts = [
            max(at - (seq in recording.edited), 0) for at, seq in zip(places, self._probed, strict=True)
        ]
        self.model = bisection.Bisection(len(points), places)
        self._events = [*points, *(points[place] for place in starts)]
        self._names = [f"event {it}" for it in points] + [f"without {it}" for it in self._probed]
        self._firsts: dict[int, Plan] = {}

    def plan(self, arm: int, repeat: int) -> Plan:
        if arm not in self._firsts:
            state, probe = self._recording.state(self._events[arm]), arm - self.model.points
            probed = self._probed[probe : probe + 1] if probe >= 0 else []
            withheld = dict.fromkeys(self._outside.intersection(probed), _WITHHELD)
            trial = self.forks.trial(state, results=withheld, without=() if withheld else probed)
            key = self.forks.own_variant(state)
            [self._firsts[arm]] = self.forks.plans(self._names[arm], "trial", key, trial, range(1))
        return self._lab.planner.plans(self._firsts[arm], range(repeat, repeat + 1), self.forks.hidden)[0]

    def run(self, most: int) -> list[TrialResult]:
        """The choice is seeded, so a second call finds the first one's trials in the batch."""
        arms, plans, results = list(range(len(self._names))), list[Plan](), list[TrialResult]()
        tried, wasted = Counter[int](), Counter[int]()
        while arms and len(plans) < most and self.model.verdict() == "undecided":
            chosen, new = self.model.next_arms(min(_ROUND, most - len(plans)), arms), list[Plan]()
            if lacking := self.unusable(chosen):
                arms = [it for it in arms if it not in lacking]
                continue
            for arm in chosen:
                tried[arm] += 1
                new.append(self.plan(arm, tried[arm]))
            results = self.grader.results(plans := [*plans, *new], new)
            for arm, result in zip(chosen, latest := results[-len(new) :], strict=True):
                if result.graded:
                    self.model.observe(arm, result.status == "passed")
                wasted[arm] += not result.graded
            arms = [it for it in arms if wasted[it] < _GIVEN_UP_AFTER or self.model.tried[it] > wasted[it]]
            if any(it.status == "unfinished" for it in latest) or all(it.status == "error" for it in latest):
                break
        return results

    def unusable(self, arms: Sequence[int]) -> list[int]:
        found = []
        for arm in arms:
            try:
                self.plan(arm, 1)
            except BadInput as error:
                self._lab.warn(f"No trial can start at {self._names[arm]}. {error}")
                found.append(arm)
        return found

    def suspects(self) -> list[Suspect]:
        found, points = [], self.model.points
        for arm, chance in self.model.suspects():
            probed = arm >= points
            span = (
                [self._probed[arm - points]]
                if probed
                else range(self._events[arm - 1] + 1, self._events[arm] + 1)
            )
            found.append(
                described(
                    self._recording,
                    span,
                    probed,
                    self._events[arm - (not probed)],
                    chance,
                    *self.model.counts(arm),
                )
            )
        return found
