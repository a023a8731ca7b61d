"""Reruns a session or a bundle from Python, and runs the Python tools that `live_tools` asks for."""

import os
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.client.agents import Agent, AgentSource, members, team_of
from orchestrator.client.base import File
from orchestrator.client.functions import ToolCall
from orchestrator.client.invoke import run_tool
from orchestrator.model.errors import BadInput
from orchestrator.transport.protocol import Transport

if TYPE_CHECKING:
    from orchestrator.verbs.rerun.live_tools import ProgramResult
    from orchestrator.verbs.rerun.verb import Replayed


def assert_rerun(agent: AgentSource, recording: File, *, live_tools: bool = False) -> None:
    """Fails with a diff at the first request that this agent would not make as it was recorded.

    `recording` is a bundle, or a session. No model is asked, and no tool runs unless `live_tools` is set.
    Then Python tools really run, in this program, except those marked `writes` or `approval`.
    """
    from orchestrator.transport.local import Local

    __tracebackhide__ = True
    with closing(Local()) as transport:
        found = rerun(transport, recording, agent, live_tools)
    for note in found.notes:
        warnings.warn(note, stacklevel=2)
    if not found.same:
        raise AssertionError(f"Request {found.first_difference} of {found.session} differs:\n{found.diff}")


def rerun(transport: Transport, recording: File, agent: AgentSource | None, live_tools: bool) -> "Replayed":
    # It runs a loop of its own, and the caller's thread may have one.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_rerun, transport, recording, agent, live_tools).result()


def _rerun(transport: Transport, recording: File, agent: AgentSource | None, live_tools: bool) -> "Replayed":
    from orchestrator.config.keys import Keys
    from orchestrator.verbs.rerun.descriptions import difference, without_dates
    from orchestrator.verbs.rerun.verb import ReadAgentFile, Rerun

    with _opened(transport, recording) as (holder, session):
        source = agent or holder.call(ReadAgentFile(session=session))
        team = team_of(source, holder)
        found = holder.call(Rerun(session=session, team=team, live_tools=live_tools))
        keys = Keys(team, transport.env, folders=[os.getcwd()])
    for each in found.program_results:
        if not isinstance(source, Agent):
            raise BadInput("Its tools are Python functions.", "Use `segue.testing.assert_rerun`.")
        if diff := difference(without_dates(each.text), without_dates(keys.scrub(_run(source, each)))):
            diff = f"{each.call.name} {each.call.arguments[:200]}\n{diff}"
            return replace(found, same=False, first_difference=each.request, session=each.session, diff=diff)
    return found


@contextmanager
def _opened(transport: Transport, recording: File) -> Iterator[tuple[Transport, str]]:
    """A bundle is read into a store that is thrown away."""
    from orchestrator.client.files import import_file
    from orchestrator.system.home import DATABASE_URL
    from orchestrator.transport.local import Local
    from orchestrator.verbs.share.bundle_file import is_bundle

    path = Path(recording).expanduser()
    if isinstance(recording, str) and not os.path.isfile(path) and path.suffix not in (".bundle", ".segue"):
        yield transport, recording
        return
    if not is_bundle(path):
        problem = "is not a bundle" if path.exists() else "does not exist"
        raise BadInput(f"{path} {problem}.", "Make one with `segue export SESSION --format bundle`.")
    with (
        tempfile.TemporaryDirectory(prefix="segue-") as home,
        closing(Local(home, {**transport.env, DATABASE_URL: ""}, in_process=True)) as own,
    ):
        yield own, import_file(own, path).session


def _run(top: Agent, recorded: "ProgramResult") -> str:
    call, key = recorded.call, f"rerun:{recorded.session}:{recorded.call.id}"
    return run_tool(
        members(top)[recorded.agent], call.name, call.arguments, ToolCall(key, recorded.session)
    ).text
