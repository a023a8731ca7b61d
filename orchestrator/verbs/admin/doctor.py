"""The `Doctor` verb checks this machine for problems that would stop Segue from working."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import closing
from importlib import metadata
from pathlib import Path
from typing import Literal

from eventstore.errors import StoreError
from eventstore.location import Location, Server
from eventstore.opening import open_reader
from orchestrator.config.notify import notify_settings
from orchestrator.config.settings import load_settings
from orchestrator.files import pruning
from orchestrator.files.sandbox.confinement import require_sandbox
from orchestrator.model.engine import EngineStatus
from orchestrator.model.errors import SegueError
from orchestrator.notifications.sending import service_at
from orchestrator.system.home import checkpoints, network_warning
from orchestrator.system.tokenizer import TOKENIZER
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.verb import Data, Request

_LOW_BYTES = 200 * 2**20
Level = Literal["ok", "warning", "problem"]
_CheckResult = tuple[Level, str]


class Finding(Data):
    check: str
    level: Level
    detail: str


class Health(Data):
    ok: bool
    checks: list[Finding]


class Doctor(Request):
    """Checks the install, the state directory, the log and the engine. It starts and changes nothing."""

    def handle(self, connection: Connection) -> Health:
        checks = list(_examine(connection))
        return Health(ok=all(each.level != "problem" for each in checks), checks=checks)


def _examine(connection: Connection) -> Iterator[Finding]:
    for name, check in [
        ("install", _install),
        ("state", _state),
        ("disk", _disk),
        ("settings", _settings),
        ("log", lambda _: _log(connection.archive.location)),
        ("engine", lambda _: _engine(connection.link.status())),
        ("tokens", _tokens),
        ("checkpoints", _checkpoints),
        ("sandbox", _sandbox),
    ]:
        try:
            level, detail = check(connection.home)
        except (SegueError, StoreError, OSError) as error:
            level, detail = "problem", str(error)
        yield Finding(check=name, level=level, detail=detail)


def _install(_: Path) -> _CheckResult:
    [wanted] = [line[5:] for line in metadata.requires("segue") or () if line.startswith("ray==")]
    found = next((each.version for each in metadata.distributions(name="ray")), "missing")
    if found != wanted:
        return "problem", f"Ray is {found}, and Segue needs {wanted}. Install Segue again."
    return "ok", f"Segue {metadata.version('segue')} on Ray {found}"


def _nearest(home: Path) -> Path:
    return next(path for path in (home, *home.parents) if path.exists())


def _state(home: Path) -> _CheckResult:
    nearest = _nearest(home)
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        return "problem", f"{nearest} is not a directory that you can write to. Set SEGUE_HOME to one."
    if warning := network_warning(home):
        return "warning", warning
    if nearest != home:
        return "ok", f"{home} will be made on first use"
    if exposed := [file for file in home.glob("segue.db*") if stat.S_IMODE(file.stat().st_mode) & 0o077]:
        return "warning", f"Others can open {exposed[0]}. Run `chmod 600` on it."
    return "ok", str(home)


def _disk(home: Path) -> _CheckResult:
    for path in (Path(tempfile.gettempdir()), _nearest(home)):
        free = shutil.disk_usage(path).free
        if free < _LOW_BYTES:
            level: Level = "warning" if free > 2**20 else "problem"
            return level, f"The disk that holds {path} has {free // 2**20} MB left. Make room."
    return "ok", f"{free / 2**30:,.1f} GB free"


def _settings(home: Path) -> _CheckResult:
    settings = load_settings(home)
    for url in notify_settings(settings.notify).urls if settings.notify else ():
        service_at(url)
    actors, minutes = settings.pool_size, settings.idle_minutes
    return "ok", f"up to {actors} actors a node; stops after {minutes:g} idle minutes"


def _log(location: Location) -> _CheckResult:
    if (reader := open_reader(location)) is None:
        return "ok", "empty"
    with closing(reader):
        size = reader.check()
        if parked := reader.parked():
            stream, reason = next(iter(parked.items()))
            others = f" So are {len(parked) - 1} more." if len(parked) > 1 else ""
            return "warning", f"{stream} is parked. {reason}{others}"
    where = f" in {location}" if isinstance(location, Server) else ", and SQLite finds no damage"
    return "ok", f"{size / 2**20:,.1f} MB{where}"


def _engine(status: EngineStatus) -> _CheckResult:
    if not status.running:
        return "ok", "stopped; the next command that writes starts it"
    if status.problem:
        return "problem", status.problem
    if (version := status.version) != metadata.version("segue"):
        return "warning", f"The running engine is {version}. Run `segue down` to move to this release."
    return "ok", f"running as process {status.pid}"


def _tokens(_: Path) -> _CheckResult:
    return "ok", f"estimated by {TOKENIZER.name()} until a model reports usage"


def _checkpoints(home: Path) -> _CheckResult:
    settings = load_settings(home)
    if not settings.checkpoints:
        return "ok", "off, by the settings"
    if not shutil.which("git"):
        return "warning", "git is not installed, so changes to files cannot be shown or taken back."
    used = pruning.size(checkpoints(home)) / 2**20
    return "ok", f"{used:,.1f} of {settings.checkpoint_mb:,} MB, kept for {settings.checkpoint_days:g} days"


def _sandbox(_: Path) -> _CheckResult:
    try:
        require_sandbox()
    except SegueError as error:
        return "warning", str(error)
    return "ok", "commands can be confined"
