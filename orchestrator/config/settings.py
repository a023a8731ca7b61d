"""Reads and writes the user's preferences in `settings.toml`.

Most commands read this, so it imports nothing heavy.
"""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from orchestrator.config.notify import notify_settings
from orchestrator.config.problems import Problems, paste_damage, quoted, suggest
from orchestrator.config.text_files import decode_text
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.filters import SessionFilter, age

FILE_NAME = "settings.toml"
MAX_BYTES = 64 * 1024

_TEXT, _LIST = "text, in quotes", "a list of texts in quotes, between [ and ]"
_EXPIRE = ("older_than", "labels", "status")
_CODER = {
    **dict.fromkeys(("model", "base_url", "token_key"), _TEXT),
    **dict.fromkeys(("hosts", "writable_paths", "env"), _LIST),
    "context_size": "a whole number of tokens",
    "mcp": "a table for each server, such as [coder.mcp.files]",
}


@dataclass(frozen=True)
class Settings:
    warnings: bool = True
    yellow: float = 0.6
    red: float = 0.8
    """`yellow` and `red` are fractions of the window."""
    theme: str = "textual-dark"
    idle_minutes: float = 30
    pool_size: int = 32
    sessions_per_actor: int = 500
    warm_actors: int = 1
    checkpoints: bool = True
    checkpoint_days: float = 30
    checkpoint_mb: int = 2048
    coder: dict[str, Any] = field(default_factory=dict)
    expire: list[dict[str, Any]] = field(default_factory=list)
    """Each is read by `expiry_rule`."""
    notify: dict[str, Any] = field(default_factory=dict)
    """It is read by `notify_settings`."""


def expiry_rule(table: Mapping[str, Any]) -> SessionFilter:
    if unknown := [name for name in table if name not in _EXPIRE]:
        above = "Move it above the line [[expire]]." if unknown[0] in asdict(Settings()) else ""
        raise BadInput(f"unknown setting {quoted(unknown[0])}.", above or suggest(unknown[0], _EXPIRE))
    if not (isinstance(table.get("older_than"), str) and (seconds := age(table["older_than"]))):
        raise BadInput('needs an age above 0 with its unit, such as `older_than = "30d"`.')
    return SessionFilter(table.get("labels", {}), table.get("status"), seconds)


def mcp_toolsets(coder: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Returns its MCP toolsets. They start in `~`, or `npx` and `python -m` could run a project's files."""
    return [
        {"type": "mcp", "name": name, **({} if "remote" in server else {"working_dir": "~"}), **server}
        for name, server in coder.get("mcp", {}).items()
    ]


def context_warning(settings: Settings, tokens: int, window: int | None) -> Literal["yellow", "red"] | None:
    if not settings.warnings or not window:
        return None
    used = tokens / window
    return "red" if used >= settings.red else "yellow" if used >= settings.yellow else None


def load_settings(home: Path) -> Settings:
    path = home / FILE_NAME
    text = _read(path)
    if not text:
        return Settings()
    import tomllib

    try:
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise _not_toml(path, error, text) from None
    return _validate(values, path, text)


def save_settings(home: Path, settings: Settings) -> None:
    """Writes only what differs from the file, keeping its comments and layout."""
    import tempfile

    import tomlkit

    path = home / FILE_NAME
    _validate(asdict(settings), path, "")
    text = _read(path)
    try:
        document = tomlkit.parse(text)
    except ValueError as error:
        raise _not_toml(path, error, text) from None
    for key, value in asdict(settings).items():
        if document.get(key, getattr(Settings(), key)) != value:
            document[key] = value
    # A link into the user's dotfiles stays a link.
    target = path.resolve()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".settings-") as scratch:
            draft = Path(scratch, FILE_NAME)
            draft.touch(mode=0o600)
            with draft.open("wb") as file:
                file.write(tomlkit.dumps(document).encode())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        raise SegueError(
            f"{path}: cannot be written: {error.strerror}. The settings are unchanged."
        ) from None


def _not_toml(path: Path, error: Exception, text: str) -> BadInput:
    remedy = next(filter(None, map(paste_damage, text.split("\n"))), None)
    remedy = remedy or "Write each line as `key = value`, with text in quotes."
    return BadInput(f"{path}: not valid TOML: {error}. {remedy}")


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise BadInput(f"{path}: larger than 64 KB. Remove what is not a setting.")
        return decode_text(data, path)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}. Fix or remove it.") from None


def _validate(values: dict[str, Any], path: Path, text: str) -> Settings:
    problems = Problems(str(path))
    lines = {line.partition("=")[0].strip(" \t\r\"'[]"): n for n, line in enumerate(text.split("\n"), 1)}
    good: dict[str, Any] = {}
    for key, value in values.items():
        line = lines.get(key, 1 if text else 0)
        if key not in asdict(Settings()):
            problems.error(line, (key,), f"unknown setting. {suggest(key, asdict(Settings()))}")
        elif key == "coder" and isinstance(value, dict):
            good[key] = value
            for name, problem in _coder_problems(value):
                problems.error(lines.get(name, line), (key, name), problem)
        elif key == "expire" and isinstance(value, list) and all(isinstance(it, dict) for it in value):
            good[key] = value
            for table in value:
                try:
                    expiry_rule(table)
                except BadInput as error:
                    problems.error(line, (key,), str(error))
        elif key == "notify":
            try:
                if not isinstance(value, dict):
                    raise BadInput("is a table, which begins with the line [notify].")
                good[key] = value
                notify_settings(value)
            except BadInput as error:
                problems.error(line, (key,), str(error))
        elif wanted := _expected(key, value):
            shown = f'"{value}"' if isinstance(value, str) else str(value).lower()
            problems.error(line, (key,), f"cannot be {quoted(shown)}. Give {wanted}.")
        else:
            good[key] = value.strip().lower() if key == "theme" else value
    problems.finish()
    settings = replace(Settings(), **good)
    for low, high in (("yellow", "red"), ("warm_actors", "pool_size")):
        if getattr(settings, low) > getattr(settings, high):
            key = low if low in values else high
            cause = f"`{low}` ({getattr(settings, low)}) is above `{high}` ({getattr(settings, high)})."
            problems.error(lines.get(key, 0), (key,), f"{cause} Change one of them.")
    problems.finish()
    return settings


def _coder_problems(coder: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in coder.items():
        if name not in _CODER:
            above = " Move it above the line [coder]." if name in asdict(Settings()) else ""
            yield name, f"unknown setting.{above or ' ' + suggest(name, _CODER)}"
            continue
        fits = {
            _TEXT: isinstance(value, str),
            _LIST: isinstance(value, list) and all(isinstance(each, str) for each in value),
            _CODER["context_size"]: type(value) is int and value > 0,
            _CODER["mcp"]: isinstance(value, dict) and all(isinstance(it, dict) for it in value.values()),
        }
        if not fits[_CODER[name]]:
            yield name, f"must be {_CODER[name]}."
        elif name == "model" and not all(value.partition("/")):
            yield name, "must be PROVIDER/NAME, such as anthropic/claude-sonnet-5-5."
        elif name == "env" and not all(each.isidentifier() for each in value):
            yield name, "takes the names of variables, without their values."
        elif name in ("base_url", "token_key", "context_size") and "model" not in coder:
            yield name, "needs `model` beside it, to say which provider it is for."


def _expected(key: str, value: Any) -> str | None:
    """Describes what `key` expects, or returns None if `value` is valid."""
    number = type(value) in (int, float)
    match key:
        case "warnings" | "checkpoints":
            return None if isinstance(value, bool) else "true or false, without quotes"
        case "coder":
            return "a table, which begins with the line [coder]"
        case "expire":
            return "tables, which each begin with the line [[expire]]"
        case "theme":
            return None if isinstance(value, str) and value else "a theme's name, in quotes"
        case "yellow" | "red":
            return None if number and 0 < value <= 1 else "a fraction above 0 and at most 1, such as 0.7"
        case "idle_minutes" | "checkpoint_days":
            return None if number and 0 < value < math.inf else "a number above 0"
        case _:
            least = 1 if key in ("pool_size", "sessions_per_actor") else 0
            return None if type(value) is int and value >= least else f"a whole number, {least} or more"
