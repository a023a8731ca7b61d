"""These verbs install and remove the service that keeps the engine up, and are that service."""

import hashlib
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from platformdirs import user_data_path

from orchestrator.config.expand import label_of
from orchestrator.config.fingerprints import own_among
from orchestrator.config.text_files import read_env_file
from orchestrator.model.errors import BadInput
from orchestrator.model.fingerprint import HOLDER, SERVICE
from orchestrator.model.firing import PREFIX
from orchestrator.model.text import one_line
from orchestrator.queries import schedules
from orchestrator.system import service_files
from orchestrator.system.engine_files import EngineFiles, write_private
from orchestrator.system.home import DATABASE_URL
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.run.approver import refuse_tools
from orchestrator.verbs.run.resuming import restore_own_keys
from orchestrator.verbs.verb import Data, Notice, Request, Tick

_KEPT = ("PATH", "LANG", "TZ", "SEGUE_OFFLINE", "TIKTOKEN_CACHE_DIR")
"""The service gets these from the shell that installs it. None is a secret."""
_COMMAND_SECONDS, _LOOK_SECONDS = 60, 5


class ServiceChanged(Data):
    file: Path
    not_run: list[str] = []
    """The commands that are left for the user to run."""
    problem: str | None = None
    advice: str = ""


def _service(connection: Connection, env_file: Path | None = None) -> service_files.Service:
    env, state = connection.env, connection.home
    home, is_usual = Path(env.get("HOME") or Path.home()), state == user_data_path("segue")
    suffix = "" if is_usual else f"-{hashlib.sha256(bytes(state)).hexdigest()[:8]}"
    argv = [sys.executable, "-P", "-m", "orchestrator.cli", "service", "run"]
    argv += ["--env-file", str(env_file)] if env_file else []
    variables = {"SEGUE_HOME": str(state)} | {name: env[name] for name in _KEPT if name in env}
    if sys.platform == "darwin":
        return service_files.launchd(suffix, argv, variables, home, EngineFiles(state).log)
    return service_files.systemd(
        suffix, argv, variables, Path(env.get("XDG_CONFIG_HOME") or home / ".config")
    )


def _run(commands: Sequence[list[str]], env: Mapping[str, str]) -> tuple[list[str], str | None]:
    """Returns the commands from the first that failed on, and why it did."""
    for number, argv in enumerate(commands):
        try:
            done = subprocess.run(
                argv, env=env, capture_output=True, text=True, errors="replace", timeout=_COMMAND_SECONDS
            )
            problem = (
                (one_line(done.stderr, 300) or f"exit status {done.returncode}") if done.returncode else None
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            problem = str(error)
        if problem:
            return [shlex.join(it) for it in commands[number:]], problem
    return [], None


def private_variables(file: Path) -> dict[str, str]:
    found = read_env_file(file, {name: os.environ[name] for name in ("HOME", *_KEPT) if name in os.environ})
    if not file.is_file() or file.stat().st_mode & 0o077:
        raise BadInput(
            f"{file} must be a file that only you can read.", f"Run `chmod 600 {shlex.quote(str(file))}`."
        )
    return found


class InstallService(Request, access="local"):
    env_file: Path | None = None
    start: bool = True

    def handle(self, connection: Connection) -> ServiceChanged:
        refuse_tools(connection, "install a service", "do that")
        file = self.env_file and self.env_file.expanduser().absolute()
        keys = private_variables(file) if file else {}
        if keys.get(DATABASE_URL, "").strip() != connection.env.get(DATABASE_URL, "").strip():
            raise BadInput(
                f"The service would use another database. Give its file this shell's {DATABASE_URL}."
            )
        for warning in _missing_keys(connection, keys):
            connection.tell(Notice(text=warning))
        service = _service(connection, file)
        connection.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if service.file.exists() and self.start and sys.platform == "darwin":
            _run([service.stop], connection.env)  # launchd keeps the definition that it has loaded.
        service.file.parent.mkdir(parents=True, exist_ok=True)
        write_private(service.file, service.content)
        left, problem = (
            _run(service.start, connection.env) if self.start else ([*map(shlex.join, service.start)], None)
        )
        return ServiceChanged(file=service.file, not_run=left, problem=problem, advice=service.advice)


def _missing_keys(connection: Connection, keys: Mapping[str, str]) -> Iterator[str]:
    reader = connection.archive.open()
    for stream, it in schedules.defined(reader).items() if reader else ():
        if it.definition and (wanted := it.definition.fingerprint) and own_among(wanted, [keys]) is None:
            names = [name for name in wanted.variables if keys.get(name) != connection.env.get(name)]
            yield (
                f"After a restart the schedule {stream.removeprefix(PREFIX)} would wait for its keys. "
                "The service's file needs the values that it was added with: "
                f"{', '.join(map(label_of, names or wanted.variables))}."
            )


class UninstallService(Request, access="local"):
    def handle(self, connection: Connection) -> ServiceChanged:
        if not (service := _service(connection)).file.exists():
            raise BadInput(f"No service is installed: there is no {service.file}.", code="not_found")
        left, problem = _run([service.stop], connection.env)
        service.file.unlink()
        return ServiceChanged(file=service.file, not_run=left, problem=problem)


class KeepEngineUp(Request, access="local"):
    """Starts the engine, gives it this process's keys, and starts it again if it dies with work ahead.

    It goes on until the observer ends the call. After `segue down` it waits until the engine is next started.
    """

    def handle(self, connection: Connection) -> None:
        connection = replace(connection, env={**connection.env, HOLDER: SERVICE})
        link, archive, known = connection.link, connection.archive, None
        others: set[tuple[str, int]] = set()
        link.resume("", connection.env)
        while True:
            if (status := link.status()).running:
                if status.pid != known:
                    link.resume("", connection.env)
                    known = status.pid
                others = restore_own_keys(connection, others, servers_only=False)
            elif not link.stopped() and (reader := archive.open()) and (reader.due() or reader.next_alarm()):
                link.resume("", connection.env)
            for _ in range(_LOOK_SECONDS):
                connection.tell(Tick())
                time.sleep(1)
