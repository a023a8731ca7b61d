"""Stores what an experiment reported in its batch, so that reading it needs no task file or grader."""

from collections.abc import Sequence

from orchestrator.batch import events as e
from orchestrator.verbs.connection import envelope
from orchestrator.verbs.experiments.lab import Lab
from orchestrator.verbs.experiments.reports import TrialResult


def conclude(lab: Lab, kind: str, trials: Sequence[TrialResult], **more: object) -> None:
    graded = [it.model_dump(exclude={"reason"}) for it in trials]
    found = e.Concluded.model_validate({"kind": kind, "trials": graded} | more)
    if trials and lab.batch.settings and not lab.options.detach and found != lab.batch.conclusion:
        lab.connection.apply([envelope(e.COMMANDS, lab.stream, found)])
