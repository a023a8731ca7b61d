"""The one way in which a tool starts a process. MCP servers and hooks are the user's, not a tool's."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.model.tools import Place
from orchestrator.system.process import Child, Finished, run_program

Env = Mapping[str, str]


def _prepared(place: Place, argv: Sequence[str], env: Env, cwd: Path) -> tuple[Sequence[str], Env]:
    return place.sandbox.wrap(argv, env, cwd) if place.sandbox else (argv, env)


async def run(
    place: Place, argv: Sequence[str], *, env: Env, timeout: float, cwd: Path | None = None
) -> Finished:
    argv, env = _prepared(place, argv, env, cwd or place.cwd)
    return await run_program(argv, cwd=cwd or place.cwd, env=env, timeout=timeout)


async def start(place: Place, argv: Sequence[str], *, env: Env, cwd: Path, limit: int) -> Child:
    argv, env = _prepared(place, argv, env, cwd)
    return await Child.start(argv, cwd=cwd, env=env, limit=limit)
