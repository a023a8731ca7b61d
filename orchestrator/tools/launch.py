"""Starts the processes of tool calls, in the sandbox if there is one. MCP servers and hooks do not use it."""

import codecs
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path

from orchestrator.config.env_files import without_secrets
from orchestrator.config.expand import without_literals
from orchestrator.model.tools import Place
from orchestrator.system.process import OUTPUT_LIMIT, Capture, Child, Finished, run_program
from orchestrator.tools.tool import variables

Env = Mapping[str, str]

# Nobody is there to answer an editor, a pager or a request for a password, so each fails or passes at once.
UNATTENDED = {
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "HGEDITOR"), "false"),
    **dict.fromkeys(("SVN_EDITOR", "JJ_EDITOR", "GH_EDITOR", "KUBE_EDITOR", "SUDO_EDITOR"), "false"),
    **dict.fromkeys(("SYSTEMD_EDITOR", "PSQL_EDITOR", "FCEDIT", "SSH_ASKPASS", "SUDO_ASKPASS"), "false"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER", "GH_PAGER", "AWS_PAGER", "PSQL_PAGER"), "cat"),
    **dict.fromkeys(("GH_PROMPT_DISABLED", "PIP_NO_INPUT"), "1"),
    "SYSTEMD_PAGER": "cat",
    "GIT_ASKPASS": "",  # Empty, it also keeps git from the program that its settings name.
    "GIT_TERMINAL_PROMPT": "0",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
}


class Printout:
    """Collects one call's output as it is printed, and keeps it if the call is cancelled."""

    def __init__(self, show: Callable[[str], None] | None = None) -> None:
        self._show = show
        self._kept = Capture(OUTPUT_LIMIT)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.processes: list[Child] = []
        self.frozen = False

    def freeze(self, frozen: bool) -> None:
        self.frozen = frozen
        for process in self.processes:
            process.freeze(frozen)

    def add(self, data: bytes) -> None:
        self._kept.add(data)
        if self._show and (text := self._decoder.decode(data)):
            self._show(text)

    @property
    def text(self) -> str:
        return self._kept.text


printout: ContextVar[Printout | None] = ContextVar("printout", default=None)
"""The output of the call that the current task is running."""


def environment(place: Place, settings: Env) -> dict[str, str]:
    """`settings` are a toolset's own variables, which override the others."""
    return {**inherited(place), **UNATTENDED, **variables(settings, place.env)}


def inherited(place: Place) -> Env:
    return without_literals(without_secrets(place.env) if place.sandbox else place.env)


async def run(
    place: Place,
    argv: Sequence[str],
    *,
    env: Env,
    timeout: float,
    cwd: Path | None = None,
    quiet: bool = False,
) -> Finished:
    """With `quiet`, output is not streamed to the user, and standard error is kept separately."""
    if place.sandbox:
        argv, env = await place.sandbox.wrap(argv, env, cwd or place.cwd)
    listener = heard.add if (heard := printout.get()) and not quiet else None
    return await run_program(
        argv,
        cwd=cwd or place.cwd,
        env=env,
        timeout=timeout,
        split=quiet,
        listener=listener,
        started=heard.processes.append if heard else id,
    )


async def start(place: Place, argv: Sequence[str], *, env: Env, cwd: Path, limit: int) -> Child:
    if place.sandbox:
        argv, env = await place.sandbox.wrap(argv, env, cwd, job=True)
    child = await Child.start(argv, cwd=cwd, env=env, limit=limit)
    if place.sandbox:
        place.sandbox.supervise(child)
    return child
