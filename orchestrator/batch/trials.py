"""Makes the commands that start a trial."""

import os

from orchestrator.batch import events as e
from orchestrator.model.items import Message
from orchestrator.model.trial import Trial
from orchestrator.session.commands import Adopt, Command, Continue, Start
from orchestrator.session.events import Setup


def started(settings: e.Configured, task: e.Task, session: str) -> Trial:
    assert task.trial
    return task.trial.model_copy(update={"folder": os.path.join(settings.setup.cwd, session)})


def first_commands(settings: e.Configured, setup: Setup, task: e.Task, session: str) -> list[Command]:
    variant, trial = settings.variants[task.variant], started(settings, task, session)
    own = {
        "cwd": trial.copy_path,
        "trial": trial,
        "team": variant.team,
        "agent": variant.agent,
        "sandbox": variant.sandbox,
        "fingerprint": variant.fingerprint,
        "labels": setup.labels | task.labels,
        "check": None,  # Its output would tell the agent of its grader.
    }
    start = Start(setup=setup.model_copy(update=own), traceparent=settings.traceparent)
    if not trial.source:
        message = Message(origin="user", text=task.prompt)
        return [start.model_copy(update={"message": message, "binding": variant.binding})]
    return [
        start,
        Adopt(move="fork", source=trial.source, at=trial.at),
        Continue(source=trial.source, at=trial.at, binding=variant.binding),
    ]
