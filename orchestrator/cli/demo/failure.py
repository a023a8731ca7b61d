"""In this part of the demo a run fails, `bisect` finds the trim that lost it, and `whatif` proves a pin."""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.cli import options as o
from orchestrator.cli.demo.scenes import FACT, SERVICES
from orchestrator.cli.output import Style
from orchestrator.client import verbs
from orchestrator.display import experiments as words
from orchestrator.model.errors import BadInput, SegueError

if TYPE_CHECKING:
    from orchestrator.transport.protocol import Transport

_CHECK = "grep -q 6543 staging.env"


def show(transport: "Transport", folder: Path, tell: Callable[[str, Style], None]) -> str:
    """Returns the session that failed."""
    folder.mkdir()
    for name, text in SERVICES.items():
        Path(folder, name).write_text(text)
    start = verbs.sessions.Start(
        team=o.read_team(Path(__file__).with_name("clerk.yaml"), through=transport),
        prompt="Read the notes and the services, then write staging.env",
        cwd=folder,
        title=f"Demo {secrets.token_hex(2)} (a failed run)",
        yolo=True,
    )
    session = transport.call(start).session
    tell(f"The notes say: {FACT} The agent wrote {Path(folder, 'staging.env').read_text().strip()}.", "")
    tell(f"$ segue bisect {session} --check '{_CHECK}'", "dim")
    bisect = verbs.bisecting.Bisect(session=session, check=_CHECK)
    try:
        found = transport.call(bisect)
    except BadInput:  # This machine has no sandbox. The script and the check touch only their copy.
        found = transport.call(bisect := bisect.model_copy(update={"sandbox": False}))
    if not found.suspects:
        raise SegueError(f"The demo's bisection blamed nothing. {' '.join(words.set_apart(found.trials))}")
    for line in words.bisection(found, session):
        tell(line, "")
    at, shared = found.suspects[0].at, bisect.model_dump(exclude={"max_trials"})
    tell(f"$ segue whatif {session} --at {at} --pin \"{FACT}\" --repeats 6 --check '{_CHECK}'", "dim")
    proof = transport.call(verbs.what_if.WhatIf(at=at, pins=[FACT], repeats=6, **shared))
    tell(", ".join(f"{it.name}: {it.passed} of {it.passed + it.failed} pass" for it in proof.variants), "")
    tell(next(words.comparison(proof.comparisons[0], "control")), "green")
    return session
