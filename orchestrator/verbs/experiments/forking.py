"""Plans trials that run on from an event of a recorded session, as it was or with a change."""

import os
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress

from orchestrator.batch import events as batch
from orchestrator.files.sandbox import caches
from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.items import ToolResult
from orchestrator.model.trial import Change, Trial, call_key
from orchestrator.runtime.trial_tools import answered
from orchestrator.session import events as e
from orchestrator.session.context_moves import require_adoptable
from orchestrator.session.state import State
from orchestrator.session.trials import is_unfinished
from orchestrator.verbs.experiments import estimates
from orchestrator.verbs.experiments.checking import CheckResult
from orchestrator.verbs.experiments.grading import Grader
from orchestrator.verbs.experiments.lab import Lab
from orchestrator.verbs.experiments.planning import Plan
from orchestrator.verbs.experiments.recordings import Recording


class Forks:
    def __init__(self, lab: Lab, recording: Recording) -> None:
        if not lab.options.check:
            raise BadInput("A check must say whether a trial has passed.", Remedy("check_option", "check"))
        self._lab, self._recording = lab, recording
        trial = recording.last.setup.trial
        origin = trial.files.origin if trial else recording.work.directory
        check = lab.planner.check(None, origin, recording.said())
        assert check
        self.check, self.hidden = check, trial.hidden if trial else ()

    def setup_at(self, state: State) -> e.Setup:
        """A session's first events may come before it has an agent."""
        return state.setup if state.setup.team else self._recording.last.setup

    def own_variant(self, state: State) -> str:
        setup = self.setup_at(state)
        assert setup.team
        return self._lab.planner.variant(setup.team, setup.agent)

    def trial(
        self,
        state: State,
        pins: Sequence[str] = (),
        results: Mapping[int, str] = {},
        without: Sequence[int] = (),
    ) -> Trial:
        require_adoptable(state)
        recording, at = self._recording, state.seq
        if state.family.unreported:
            raise BadInput(f"Sub-agents are at work at event {at}, and a fork has none of them.")
        later, keep, messages, restored = recording.later(at), None, [], []
        for seq in without:
            event = recording.events.get(seq)
            if isinstance(event, e.ContextRewritten):
                keep = sorted({*(keep or ()), *recording.places_removed(seq)})
                restored += [seq] * (seq <= at)
            elif not isinstance(event, e.MessageAdded):
                raise self._not_one(seq, "message, trim or compaction")
            elif later.pop(seq, None) is None:
                messages.append(self._in_context(state, seq))
        if not (is_unfinished(state) or any(it.message.origin != "pin" for it in later.values())):
            raise BadInput(f"The run has nothing left to do after event {at}.", "Choose an earlier event.")
        if messages and not (len(state.view) > len(messages) or later):
            raise BadInput("Without that message the agent would have no task.")
        calls = {seq: self._call_of(seq) for seq in results}
        return Trial(
            files=self._lab.snapshots.recorded(recording.work, state),
            source=recording.session,
            at=at,
            change=Change(
                pins=tuple(pins),
                results=tuple((self._in_context(state, seq), it) for seq, it in results.items() if seq <= at),
                without=tuple(messages),
                restored=tuple(restored),
            ),
            keep=None if keep is None else tuple(keep),
            answers={calls[seq]: text for seq, text in results.items() if seq > at or self._lab.rounds},
            later=tuple(later.values()),
            checkpoints=not self._lab.rounds,
        )

    def _not_one(self, seq: int, kind: str) -> BadInput:
        session = self._recording.session
        return BadInput(
            f"Event {seq} is no {kind} of this run, or a rewind has taken it back.",
            f"`segue log {session}` lists its events.",
        )

    def _in_context(self, state: State, seq: int) -> int:
        if not any(entry.ref == f"{state.id}:{seq}" for entry in state.view):
            raise BadInput(
                f"What event {seq} added is not in the context at event {state.seq}.",
                f"Start at event {seq}.",
            )
        return seq

    def _call_of(self, seq: int) -> str:
        last = self._recording.last
        for call, entry in answered(last.history):
            if entry.ref == f"{last.id}:{seq}" and isinstance(entry.item, ToolResult):
                return call_key(call)
        raise self._not_one(seq, "tool result")

    def plans(self, name: str, variant: str, key: str, trial: Trial, repeats: range) -> list[Plan]:
        lab, setup = self._lab, self._recording.last.setup
        task = batch.Task(
            id="", prompt=f"Go on from event {trial.at}.", variant=key, trial=trial, labels=setup.labels
        )
        estimate = estimates.of(lab.planner.agent(key), self._recording.usage(trial.at))
        return lab.planner.plans(Plan(name, variant, 0, task, self.check, estimate), repeats, self.hidden)

    def check_original(self, grader: Grader, key: str) -> CheckResult | None:
        """Runs the check on the files that the recorded run left, if a checkpoint has them."""
        lab, recording = self._lab, self._recording
        with suppress(BadInput):
            files = lab.snapshots.recorded(recording.work, recording.last)
            folder = (lab.connection.home / "scratch").resolve() / f"check-{secrets.token_hex(6)}"
            try:
                trial = Trial(files=files, folder=os.fspath(folder))
                return grader.checker(key).run(self.check, trial, recording.last.conversation.reply)
            finally:
                caches.remove(folder)
        return None
