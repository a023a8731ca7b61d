"""This verb runs a session on from an event, with and without a change, and compares the two."""

from orchestrator.model.errors import BadInput
from orchestrator.model.team import Team
from orchestrator.session.state import State
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.experiments import estimates
from orchestrator.verbs.experiments.forking import Forks
from orchestrator.verbs.experiments.grading import Grader
from orchestrator.verbs.experiments.lab import Lab
from orchestrator.verbs.experiments.options import MAX_REPEATS, Experiment
from orchestrator.verbs.experiments.recordings import Recording
from orchestrator.verbs.experiments.reports import Evaluation, evaluation
from orchestrator.verbs.run.inputs import require_count, storable_text
from orchestrator.verbs.run.models import replaced_agent


class WhatIf(Experiment):
    session: str
    at: int | None = None
    """By default just after the last event that changes, or else where the session began."""
    repeats: int = 10
    team: Team | None = None
    model: str | None = None
    pins: list[str] = []
    results: dict[int, str] = {}
    without: list[int] = []

    def handle(self, connection: Connection) -> Evaluation:
        require_count(self.repeats, MAX_REPEATS, "repeats")
        if not (self.team or self.model or self.pins or self.results or self.without):
            raise BadInput(
                "Nothing is changed.",
                "Give an agent file, a model, a pin, a result or an event to leave out.",
            )
        recording = Recording(connection.archive, connection.archive.resolve(self.session))
        session, state = recording.session, self._start(recording)
        pins = [storable_text(connection, session, it) for it in self.pins]
        results = {
            seq: it.strip() and storable_text(connection, session, it) for seq, it in self.results.items()
        }
        change = self.team and self.team.path, self.model, pins, sorted(results.items()), sorted(self.without)
        lab = Lab(
            connection, self, ("whatif", session, state.seq, change), f"whatif {session} at {state.seq}"
        )
        if self.stop:
            return Evaluation(**dict(lab.stop()))
        if self.at not in (None, state.seq):
            lab.warn(f"Event {self.at} is inside a step, so the trials start after event {state.seq}.")
        forks, repeats, name = Forks(lab, recording), range(1, self.repeats + 1), f"event {state.seq}"
        own = forks.own_variant(state)
        other = lab.planner.variant(*replaced_agent(connection, forks.setup_at(state), self.team, self.model))
        control = forks.plans(name, "control", own, forks.trial(state), repeats)
        changed = forks.plans(
            name, "changed", other, forks.trial(state, pins, results, self.without), repeats
        )
        if own == other and not (pins or results or self.without):
            lab.warn("The agent that was given is the one that the session had.")
        plans, grader = [it for pair in zip(control, changed, strict=True) for it in pair], Grader(lab)
        new = [it.estimate for it in plans if lab.is_new(it)]
        lab.announce(f"Trials to run, {len(new):,} of {len(plans):,}", estimates.summed(new), plans)
        if new and not self.dry_run:  # A check that cannot run is found out before anything is spent.
            forks.check_original(grader, own)
        report = grader.report([] if self.dry_run else grader.results(plans))
        names = "control", "changed"
        lab.conclude("whatif", report.trials, variants=names, repeats=self.repeats, source=session)
        return evaluation(report, names, self.repeats)

    def _start(self, recording: Recording) -> State:
        """From inside a step it goes back to the step's start, unless what changes is in that step."""
        changing, last = [*self.results, *self.without], recording.last.seq
        at = max(changing, default=recording.start) if self.at is None else self.at
        if not recording.first <= at <= last:
            raise BadInput(f"Session {recording.session} can run on from events {recording.first} to {last}.")
        if (state := recording.state(at)).safe:
            return state
        ahead = any(state.safe_seq < it <= at for it in changing)
        following = (it.seq for it in recording.last.files.marks if it.seq > at and ahead)
        return recording.state(next(following, state.safe_seq))
