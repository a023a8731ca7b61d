"""This module runs a check, or a worktree's setup script, as the session's own commands would run."""

from contextlib import nullcontext
from typing import NamedTuple

from orchestrator.runtime.active import ActiveSession
from orchestrator.system.process import shell_argv
from orchestrator.tools import launch

_SECONDS = 600
_FOR_THE_USER, _FOR_THE_MODEL = 600, 6000
"""How many characters from the end of the output each is shown."""


class Failed(NamedTuple):
    how: str
    output: str

    def told(self, subject: str, to_model: bool = False) -> str:
        end = self.output[-(_FOR_THE_MODEL if to_model else _FOR_THE_USER) :]
        shown = end if end == self.output else "…\n" + (end.partition("\n")[2] or end)
        return f"{subject} {self.how}. {shown}".strip()


async def run(active: ActiveSession, command: str, **variables: str) -> Failed | None:
    place, seconds = active.place, active.state.setup.timeout or _SECONDS
    if active.state.confined:  # It runs code that the agent wrote.
        place = (await active.toolbox()).place
    async with place.sandbox.guarding() if place.sandbox else nullcontext():
        env = {**launch.inherited(place), **variables}
        ran = await launch.run(place, shell_argv(command), env=env, timeout=seconds)
    if not (ran.timed_out or ran.status):
        return None
    active.keys.refresh(written=True)
    how = f"did not end within {seconds:g} s" if ran.timed_out else f"exited with status {ran.status}"
    news = place.sandbox.news(ran.text) if place.sandbox else []
    return Failed(how, active.keys.scrub("\n".join([ran.text.strip(), *news])).strip())
