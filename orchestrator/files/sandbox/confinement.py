"""Runs one session's commands in the sandbox, with its file limits, private network and git guard."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from orchestrator.config.expand import expand_path
from orchestrator.config.shell_files import start_up_files
from orchestrator.files.sandbox import (
    caches,
    crash_sweep,
    git_errors,
    half_done,
    linux,
    macos,
    notices,
    proxy,
)
from orchestrator.files.sandbox.access import PathAccess, Table, access, as_spelled_in, narrowed, table
from orchestrator.files.sandbox.gate import Gate
from orchestrator.files.sandbox.git_guard import GitGuard, Snapshot
from orchestrator.files.sandbox.network import PROXY_PORT, Network
from orchestrator.model.errors import BadInput
from orchestrator.model.team import ModelConfig
from orchestrator.model.tools import Supervised
from orchestrator.session.rewinding import named

_MACOS = sys.platform == "darwin"
_PROXIES = ("http_proxy", "https_proxy", "all_proxy")
_WITHHELD = {"SSH_AUTH_SOCK", "DOCKER_HOST", "DBUS_SESSION_BUS_ADDRESS", "SEGUE_TOKEN"}
# The keys to sign with are hidden, and packing would only churn the checkpoints.
_GIT_SETTINGS = {
    "commit.gpgSign": "false",
    "tag.gpgSign": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
# Each of these calls home in passing, which would be a question for the user.
_QUIET = {
    **dict.fromkeys(("npm_config_update_notifier", "npm_config_audit", "npm_config_fund"), "false"),
    **dict.fromkeys(("PIP_DISABLE_PIP_VERSION_CHECK", "NO_UPDATE_NOTIFIER", "CHECKPOINT_DISABLE"), "1"),
    **dict.fromkeys(("DO_NOT_TRACK", "NEXT_TELEMETRY_DISABLED", "DOTNET_CLI_TELEMETRY_OPTOUT"), "1"),
}
_PROFILE = """\
# The sandbox hides this file, since it may hold secrets. A login shell gets the user's PATH back here.
case $PATH in *"$SEGUE_PATH"*) ;; *) export PATH="$SEGUE_PATH:$PATH" ;; esac
"""
_IN_THE_WAY = re.compile(r"(?i)read-only file system|readonly database|resource busy")
_PROBE_SECONDS = 20
_SWEEP_SECONDS = 2
_PORTS_SECONDS = 0.25


class Confinement:
    def __init__(
        self,
        cwd: Path,
        private: Path,
        state: Path,
        env: Mapping[str, str],
        hosts: Sequence[str] = (),
        writable: Sequence[str] = (),
        readable: Sequence[Path] = (),
        withheld: Sequence[Path] = (),
    ) -> None:
        """`private` is the session's own temporary directory, and `state` is Segue's."""
        self._cwd, self._private, self._state, self._env = cwd.resolve(), private.resolve(), state, env
        self._scratch, self._sight = self._private.parent, (readable, withheld)
        self.extra = [(self._cwd / expand_path(each, env, strict=True)).resolve() for each in writable]
        """Further paths that the user has made writable. No checkpoint has them."""
        self.gate = Gate(hosts)
        self._caches = caches.Caches(self._cwd, state, env)
        self._git = GitGuard(self._cwd, env)
        self._unrecorded: Collection[Path] = ()
        self._guarded: Collection[Path] = ()
        self._entries = self._table()
        self._network: Network | None = None
        self._proxy: asyncio.Server | None = None
        self._starting = asyncio.Lock()
        self._jobs: set[asyncio.Future[None]] = set()
        self._linked: Collection[Path] | None = None
        """Installed files that are hard links and could not be copied. None until the turn's first write."""
        self._resting = False
        self._news: list[str] = []

    async def open(self) -> None:
        """Raises SegueError if commands cannot be confined here."""
        await asyncio.to_thread(crash_sweep.recover, self._scratch)
        probe = self._private / ".probe"
        argv, env = await self.wrap(
            ["/bin/sh", "-c", 'echo works >"$0" && read -r said <"$0"', str(probe)], {}
        )
        try:
            tried = await asyncio.to_thread(
                subprocess.run, argv, env=env, capture_output=True, timeout=_PROBE_SECONDS
            )
            probe.unlink(missing_ok=True)
            if tried.returncode:
                raise OSError(tried.stderr.decode(errors="replace").strip())
        except (OSError, subprocess.TimeoutExpired) as error:
            self._disconnect()
            raise _cannot_start(str(error)) from None

    async def rest(self) -> None:
        """Ends the turn: its temporary files are deleted as soon as its jobs have ended."""
        self._resting, self._linked = True, None
        self.gate.review(refuse_the_rest=True)
        if not self._jobs:
            self._disconnect()
            await asyncio.to_thread(remove_temporary, self._private)

    async def close(self) -> None:
        """Releases the network. Stop the jobs first."""
        if self._jobs:
            await asyncio.wait(self._jobs)
        self._disconnect()

    def _disconnect(self) -> None:
        for each in (self._network, self._proxy):
            if each:
                each.close()
        self._network = self._proxy = None

    def repositories(self) -> list[Path]:
        """Returns every git folder that a command could damage, so that a checkpoint can record it."""
        return self._git.repositories()

    def protect(self, unrecorded: Collection[Path]) -> None:
        """Makes these paths read-only, since no checkpoint could take back a change to them."""
        self._unrecorded = unrecorded
        self._entries = self._table(*unrecorded, *self._guarded, *self._linked or ())

    def _table(self, *read_only: Path) -> dict[Path, PathAccess]:
        writable = [*self.extra, self._private, *self._caches.writable]
        return table(self._cwd, self._state, self._env, writable, read_only, *self._sight)

    async def wrap(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: Path = Path("/"), job: bool = False
    ) -> tuple[list[str], dict[str, str]]:
        if self._resting:  # What was refused in an earlier turn is no news.
            self.gate.refused.clear()
        self._resting = False
        self._private.mkdir(mode=0o700, parents=True, exist_ok=True)
        shown = {
            path: folder
            for path, folder in self._caches.prepare().items()
            if not any(path.is_relative_to(each) for each in self.extra) and path != self._cwd
        }
        port, entries = await self._connect(), self._entries
        if job:
            entries = narrowed(entries, self._before.for_a_job().sealed)
        if self._network:
            if access(entries, Path("/tmp")) == "hidden":
                shown[Path("/tmp")] = self._private
            shown |= self._start_up_stand_ins(entries)
            installed: dict[Path, PathAccess] = dict.fromkeys(self._caches.installed(), "read")
            entries = installed | entries
            line = linux.joining(_program("nsenter", "util-linux"), self._network.pid)
            line += linux.command(_program("bwrap", "bubblewrap"), argv, cwd, entries, shown)
        else:
            line = macos.command(argv, entries, macos.user_temporary())
        proxies = dict.fromkeys(_PROXIES, f"http://127.0.0.1:{port}")
        proxies["no_proxy"] = "localhost,.localhost,127.0.0.1,0.0.0.0,::1"
        given = int(env["GIT_CONFIG_COUNT"]) if env.get("GIT_CONFIG_COUNT", "").isdecimal() else 0
        return line, {
            **_QUIET,
            **{name: value for name, value in env.items() if name not in _WITHHELD},
            **{case(name): value for name, value in proxies.items() for case in (str.lower, str.upper)},
            **self._caches.variables(self._private, env, mounted=self._network is not None),
            **{f"GIT_CONFIG_KEY_{n}": key for n, key in enumerate(_GIT_SETTINGS, given)},
            **{f"GIT_CONFIG_VALUE_{n}": value for n, value in enumerate(_GIT_SETTINGS.values(), given)},
            "GIT_CONFIG_COUNT": str(given + len(_GIT_SETTINGS)),
            "SEGUE_PATH": env.get("PATH", os.defpath),
            "TMPDIR": str(self._private) if _MACOS or Path("/tmp") not in shown else "/tmp",
        }

    def _start_up_stand_ins(self, entries: Table) -> dict[Path, Path]:
        """Replaces the hidden start-up files, so that `source ~/.bashrc` and `bash -l` still work."""
        if not (stand_in := self._caches.folder / "profile").exists():
            stand_in.write_text(_PROFILE)
        files = (it.resolve() for it in start_up_files(self._env) if it.is_file() and "fish" not in it.name)
        hidden = (it for it in files if access(entries, it) == "hidden" != access(entries, it.parent))
        return dict.fromkeys(hidden, stand_in)

    async def _connect(self) -> int:
        """Returns the proxy's port."""
        async with self._starting:
            if _MACOS:
                serve = partial(proxy.serve, self.gate, self._env)
                self._proxy = self._proxy or await asyncio.start_server(serve, "127.0.0.1", 0)
                return int(self._proxy.sockets[0].getsockname()[1])
            try:
                if not (self._network and self._network.alive):
                    self._disconnect()
                    bwrap = _program("bwrap", "bubblewrap")
                    self._network = await asyncio.to_thread(Network, bwrap, self.gate, self._env)
                    self._network.open()
                self._network.mirror_ports()
            except OSError as error:
                raise _cannot_start(str(error)) from None
            return PROXY_PORT

    @asynccontextmanager
    async def guarding(self) -> AsyncIterator[None]:
        """Wraps a call that may write, and afterwards disables any git hooks or settings that it added."""
        # The table is built again, since the last command may have made a repository.
        self._before = before = await asyncio.to_thread(
            self._git.snapshot, self._table(), self._unrecorded, bool(self._jobs)
        )
        self._guarded = before.read_only
        if self._linked is None:
            self._linked = await asyncio.to_thread(self._caches.unshare, before.survey.dependencies)
        self.protect(self._unrecorded)
        async with self._sweeping(before):
            yield

    @asynccontextmanager
    async def _sweeping(self, before: Snapshot, job: Supervised | None = None) -> AsyncIterator[None]:
        sweep = partial(self._git.sweep, before, self._scratch)

        async def keep_sweeping() -> None:
            took, disabled = 0.0, set[Path]()
            while True:
                await asyncio.sleep(max(_SWEEP_SECONDS, 20 * took))
                began = time.monotonic()
                found = await asyncio.to_thread(sweep, False)
                exposed = job is not None and await asyncio.to_thread(self._git.exposed, before)
                took = time.monotonic() - began
                if job and (exposed or not disabled.isdisjoint(found)):
                    why = (
                        "the user's git runs a new script, which the job could write. It may be started again"
                        if exposed
                        else "it put back hooks or settings that the user's git would run"
                    )
                    notices.add(self._scratch, [f"A job was stopped, since {why}."])
                    await job.stop(why)
                disabled.update(found)

        with crash_sweep.sweep_if_killed(self._scratch, self._git, before):
            periodic = asyncio.ensure_future(keep_sweeping())
            try:
                yield
            finally:
                periodic.cancel()
                await asyncio.shield(asyncio.to_thread(sweep, True))

    def supervise(self, job: Supervised) -> None:
        async def supervise(before: Snapshot) -> None:
            try:
                async with self._sweeping(before, job):
                    while not await job.wait(_PORTS_SECONDS):
                        await self._open_ports()
            finally:
                self._jobs.discard(task)
            if not self._jobs and self._network:
                self._network.close_ports()
            if self._resting:
                await self.rest()

        self._jobs.add(task := asyncio.ensure_future(supervise(self._before.for_a_job())))

    async def _open_ports(self) -> None:
        if self._network and not self._starting.locked():
            async with self._starting:
                for inside, outside in (await self._network.open_ports()).items():
                    self._news.append(f"The user can open port {inside} at http://localhost:{outside}")

    def news(self, output: str = "") -> list[str]:
        """Returns notices for the model. `output` is that of the command which has just ended."""
        found, self._news = [*self._news, *notices.waiting(self._scratch, remove=True)], []
        self.gate.settle(refuse_the_rest=not self._jobs)
        if refused := [address for address in self.gate.refused if not self.gate.judge(address)]:
            found.append(f"Connections were refused to {named(refused)}, which the user has not allowed.")
        self.gate.refused.clear()
        if waiting := self.gate.waiting:
            found.append(f"A job waits to reach {named(waiting)}. wait_background_job asks the user.")
        if errors := "\n".join(line for line in output.splitlines() if _IN_THE_WAY.search(line)):
            told = any(it.startswith(half_done.OPENING) for it in found)
            found += git_errors.explain(self._git.config, self._cwd, errors, output, told)
            errors = git_errors.EXPLAINED.sub("", errors)
            inside = {it: str(it.relative_to(self._cwd)) for it in self._entries if self._cwd in it.parents}
            unrecorded = {*self._unrecorded, *(self._linked or ())}
            if large := [name for path, name in inside.items() if path in unrecorded]:
                found.append(
                    f"These are read-only, since no checkpoint could bring them back: {named(large)}."
                )
            if held := [name for path, name in inside.items() if path in self._guarded and name in errors]:
                found.append(
                    f"These are read-only, since the user's git runs or obeys them: {named(held)}. "
                    "Trying again will not help. If the change is needed, ask with outside_sandbox."
                )
        return found

    @property
    def limits(self) -> str:
        """Describes the limits, for the model's prompt."""
        places = ", ".join(["the working directory", "its git repository", "$TMPDIR", *map(str, self.extra)])
        listed = (
            f"They can reach {', '.join(self.gate.hosts)}. Any other host" if self.gate.hosts else "Any host"
        )
        loopback = (
            "Loopback is this machine's own."
            if _MACOS
            else "Your commands and jobs share a private loopback, and the user can open a job's server in a "
            "browser. A server of the user's on this machine counts as a host."
        )
        return (
            f"Sandbox: commands can write only in {places}, and in package managers' caches. Git's hooks "
            "and settings are read-only, and so is whatever is too large for a checkpoint. A background "
            "job cannot write in the repository's git folder. Commits are not signed. "
            "$TMPDIR is emptied when your turn ends. Credentials, and variables that look secret, "
            f"are withheld. {listed} needs the user's approval, which is asked for while the command waits, "
            "and refused if the session runs without approvals. Only HTTP and HTTPS leave the machine, by "
            f"proxy. {loopback}"
        )

    async def admits(self, host: str, port: int) -> bool:
        return await self.gate.admits(host, port)

    def real(self, path: Path) -> Path:
        """Maps a path under the sandbox's private `/tmp` to its real location."""
        beside_us = path.parts[:3] == self._cwd.parts[:3]
        if _MACOS or beside_us or not path.is_relative_to("/tmp") or access(self._entries, path) != "hidden":
            return path
        return Path(os.path.realpath(self._private / path.relative_to("/tmp")))

    def readable(self, path: Path) -> bool:
        inside = not any(path.is_relative_to(each) for each in ("/proc", "/dev"))
        return inside and access(self._entries, as_spelled_in(self._entries, path)) != "hidden"

    def writable(self, path: Path) -> bool:
        """Whether a file tool may write here. File tools never write in a git folder."""
        if any(part.casefold() == ".git" for part in path.parts) and path.parts[-2:] != ("info", "exclude"):
            return False
        return access(self._entries, as_spelled_in(self._entries, path)) == "write"


def remove_temporary(private: Path) -> None:
    caches.remove(private)
    with suppress(OSError):
        private.parent.rmdir()


def _program(name: str, package: str) -> str:
    """Finds a program on Segue's own PATH. The session's may include a folder that the agent can write."""
    if found := shutil.which(name):
        return found
    raise _cannot_start(f"{package} is not installed")


def _cannot_start(cause: str) -> BadInput:
    remedy = macos.REMEDY if _MACOS else linux.REMEDY
    return BadInput(f"The sandbox cannot start: {cause.rstrip('.')}.", remedy, code="unavailable")


def require_sandbox() -> None:
    """Raises SegueError if commands cannot be confined on this machine."""

    async def probe(folder: Path) -> None:
        sandbox = Confinement(folder, folder / "state" / "tmp", folder / "state", {"HOME": str(folder)})
        await sandbox.open()
        await sandbox.close()

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, probe(Path(folder))).result()  # The caller may have an event loop.


def require_confinable(models: Iterable[ModelConfig]) -> None:
    for model in models:
        if model.external:
            raise BadInput(
                f"The sandbox cannot confine {model.provider}, which runs tools of its own.",
                "Use that agent's own sandbox, and run with --no-sandbox.",
            )
