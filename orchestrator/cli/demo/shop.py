"""This part of the demo leaves work for each of the console's views, in a small shop's repository."""

import os
import secrets
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.cli import options as o
from orchestrator.cli.demo import scenes
from orchestrator.client import verbs
from orchestrator.config.task_file import from_mappings

if TYPE_CHECKING:
    from orchestrator.transport.protocol import Transport

_SCHEDULE = "demo-nightly"


def _make_repository(folder: Path) -> None:
    folder.mkdir()
    for name, text in scenes.SHOP.items():
        (folder / name).write_text(text)
    # The user's own settings may sign commits, or run hooks.
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
    author = "-c", "user.name=Segue demo", "-c", "user.email=demo@example.com"
    for arguments in (("init", "-b", "main"), ("add", "."), (*author, "commit", "-m", "Open the shop")):
        subprocess.run(["git", *arguments], cwd=folder, env=env, check=True, capture_output=True)


def leave_work(transport: "Transport", folder: Path) -> None:
    _make_repository(folder)
    call, mark = transport.call, secrets.token_hex(2)
    team = o.read_team(Path(__file__).with_name("shop.yaml"), through=transport)
    start = verbs.sessions.Start(team=team, cwd=folder, labels={"demo": "shop"})
    asking, *_ = [call(start.model_copy(update={"prompt": it})).session for it in scenes.SESSIONS]
    call(verbs.sessions.Send(session=asking, text="Leave the VAT rate as it is.", detach=True))

    name, file = f"Demo {mark} (shop backlog)", Path("tasks")
    tasks = from_mappings(file.name, ({"id": id, "prompt": it[0]} for id, it in scenes.TASKS.items()))
    call(
        verbs.batches.RunBatch(
            batch=verbs.batches.identify(file, file, name),
            name=name,
            team=team,
            tasks=tasks,
            file=file,
            cwd=folder,
            worktree=True,
            yolo=True,
        )
    )
    _evaluate(transport, folder, f"Demo {mark} (customer questions)")

    # It stays paused, or it would keep the engine up for ever.
    nightly = start.model_copy(update={"prompt": scenes.NIGHTLY})
    call(verbs.scheduling.AddSchedule(name=_SCHEDULE, work=nightly, cron="0 2 * * *", replace=True))
    call(verbs.scheduling.PauseSchedule(name=_SCHEDULE))
    call(verbs.scheduling.RunSchedule(name=_SCHEDULE))


def _evaluate(transport: "Transport", folder: Path, name: str) -> None:
    quiz = Path(__file__).with_name("quiz.yaml")
    rows = (
        {"id": id, "prompt": prompt, "expected": answer} for id, (prompt, answer) in scenes.QUESTIONS.items()
    )
    contenders = [
        verbs.evaluating.Contender(name=it, team=o.read_team(quiz, [it], transport))
        for it in ("brief", "careful")
    ]
    transport.call(
        verbs.evaluating.Evaluate(
            name=name,
            contenders=contenders,
            tasks=from_mappings("questions", rows, graded=True),
            cwd=folder,
            repeats=2,
        )
    )
