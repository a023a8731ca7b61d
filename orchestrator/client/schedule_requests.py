"""This module makes the request that adds a schedule, from the options that every front end has."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.client import verbs
from orchestrator.config.task_file import TaskLine
from orchestrator.model.errors import BadInput
from orchestrator.model.team import Team


def work_of(
    team: Team | None,
    prompt: str | None,
    *,
    session: str | None = None,
    tasks: tuple[Path, Sequence[TaskLine]] | None = None,
    **given: Any,
) -> dict[str, Any]:
    """Returns the field of `AddSchedule` that says what a firing does, given options of `run` or `batch`."""
    options = {name: value for name, value in given.items() if value not in (None, (), {})}
    options = {name: value for name, value in options.items() if value is not False or name == "sandbox"}
    if (prompt is None) == (tasks is None) or (session is not None and tasks):
        raise BadInput("A schedule has a prompt or, for a batch, tasks.", "Give one of the two.")
    if session is not None:
        _refuse(options.keys() - {"yolo", "attachments"}, "an existing session, which keeps its own settings")
        return {
            "message": verbs.sessions.ChangeAndSend(session=session, text=prompt or "", team=team, **options)
        }
    if team is None:
        raise BadInput("A schedule needs an agent, unless it writes to an existing session.")
    if tasks:
        _refuse(options.keys() & {"attachments", "title"}, "a batch")
        return {
            "batch": verbs.batches.RunBatch(batch="", team=team, file=tasks[0], tasks=tasks[1], **options)
        }
    _refuse(options.keys() & {"concurrency", "worktree"}, "a schedule without tasks")
    return {"work": verbs.sessions.Start(team=team, prompt=prompt, **options)}


def _refuse(names: set[str], what: str) -> None:
    if names:
        raise BadInput(f"The option `{min(names)}` does not apply to {what}.")
