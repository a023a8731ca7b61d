"""In this part of the demo a run fails, `bisect` finds the trim that lost it, and `whatif` proves a pin."""

import re
import secrets
import tempfile
from collections.abc import Callable
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.cli import options as o
from orchestrator.cli.output import Style
from orchestrator.client import verbs
from orchestrator.client.scripted import ScriptedModel, ScriptStep, call
from orchestrator.display import experiments as words
from orchestrator.model.errors import BadInput, SegueError

if TYPE_CHECKING:
    from orchestrator.transport.protocol import Transport

_FACT, _CHECK = "Staging's database is on port 6543.", "grep -q 6543 staging.env"
_FILES = {"NOTES.md": f"{_FACT}\n"} | {
    f"{name}.yaml": "".join(f"{name}_option_{n}: enabled\n" for n in range(170))
    for name in ("api", "worker", "web")
}


class Clerk(ScriptedModel):
    """It writes the port if it can see one, and guesses if it cannot."""

    def __init__(self) -> None:
        super().__init__(repeat(self._reply))
        self.url: str = self._keys["base_url"]

    def _reply(self, request: dict[str, Any]) -> ScriptStep:
        step = sum(message["role"] == "assistant" for message in request["messages"])
        if step < len(_FILES):
            return call("read_file", path=list(_FILES)[step])
        seen = re.search(r"port (\d+)", str(request["messages"]))
        written = call("write_file", path="staging.env", content=f"DB_PORT={seen[1] if seen else 5432}\n")
        return written if step == len(_FILES) else "I wrote staging.env."


def show(transport: "Transport", tell: Callable[[str, Style], None]) -> str:
    """Returns the session that failed."""
    with tempfile.TemporaryDirectory(prefix="demo-") as folder:
        for name, text in _FILES.items():
            Path(folder, name).write_text(text)
        start = verbs.sessions.Start(
            team=o.read_team(Path(__file__).with_name("clerk.yaml"), through=transport),
            prompt="Read the notes and the services, then write staging.env",
            cwd=Path(folder),
            title=f"Demo {secrets.token_hex(2)} (a failed run)",
            yolo=True,
        )
        session = transport.call(start).session
        tell(f"The notes say: {_FACT} The agent wrote {Path(folder, 'staging.env').read_text().strip()}.", "")
        tell(f"$ segue bisect {session} --check '{_CHECK}'", "dim")
        bisect = verbs.bisecting.Bisect(session=session, check=_CHECK, sessions_per_actor=8)
        try:
            found = transport.call(bisect)
        except BadInput:  # This machine has no sandbox. The script and the check touch only their copy.
            found = transport.call(bisect := bisect.model_copy(update={"sandbox": False}))
        if not found.suspects:
            raise SegueError(
                f"The demo's bisection blamed nothing. {' '.join(words.set_apart(found.trials))}"
            )
        for line in words.bisection(found, session):
            tell(line, "")
        at, shared = found.suspects[0].at, bisect.model_dump(exclude={"max_trials"})
        tell(f"$ segue whatif {session} --at {at} --pin \"{_FACT}\" --repeats 6 --check '{_CHECK}'", "dim")
        proof = transport.call(verbs.what_if.WhatIf(at=at, pins=[_FACT], repeats=6, **shared))
    tell(", ".join(f"{it.name}: {it.passed} of {it.passed + it.failed} pass" for it in proof.variants), "")
    tell(next(words.comparison(proof.comparisons[0], "control")), "green")
    return session
