"""Defines the errors that users see as a message, never as a traceback."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

Code = Literal["failed", "bad_input", "not_found", "conflict", "forbidden", "stopped", "unavailable"]

RemedyAction = Literal[
    "answer",
    "approve",
    "back_up",
    "allow_secrets",
    "cascade",
    "check_option",
    "compact",
    "doctor",
    "fix_remote",
    "force",
    "force_rewind",
    "fork",
    "give_agent",
    "give_directory",
    "give_format",
    "give_keys",
    "give_option",
    "interrupt",
    "keep_or_redo",
    "list_approvals",
    "list_rules",
    "list_sessions",
    "no_model",
    "overwrite",
    "open_tab",
    "or_option",
    "raise_budget",
    "repeat",
    "restart_engine",
    "run_program",
    "set_key",
    "start_session",
    "verify",
    "wait",
    "wake",
]


@dataclass(frozen=True)
class Remedy:
    """A suggested fix, which each front end words in its own way. Events store these too."""

    action: RemedyAction
    subject: str = ""
    """The session, request or verb field that the action applies to."""


class SegueError(Exception):
    """The work failed.

    `reason` gives the cause without naming a command, flag or key. `remedy` is a `Remedy`, or a sentence that
    suits every front end.
    """

    code: Code = "failed"
    exit_code = 1

    def __init__(self, reason: str = "", remedy: Remedy | str = "", *, code: Code | None = None) -> None:
        super().__init__(reason)
        self.reason, self.remedy, self.code = reason, remedy, code or self.code

    def __str__(self) -> str:
        return f"{self.reason} {self.remedy}".strip() if isinstance(self.remedy, str) else self.reason


class DatabaseDown(SegueError):
    """The database cannot be reached, or is locked. Nothing was changed."""

    code: Code = "unavailable"


class EngineStopped(SegueError):
    """The user stopped the engine, which pauses the work."""

    code: Code = "unavailable"
    exit_code = 3


class Stopped(SegueError):
    """The work is paused until the user supplies something."""

    code: Code = "stopped"
    exit_code = 3


class BadInput(SegueError):
    """A file, argument or request was refused, and nothing was changed."""

    code: Code = "bad_input"
    exit_code = 2


def rejected(error: BadInput) -> dict[str, object]:
    """Returns the outcome to store for a rejected command."""
    remedy = asdict(error.remedy) if isinstance(error.remedy, Remedy) else None
    return {"error": str(error), "code": error.code, "remedy": remedy}


def rejection(outcome: Mapping[str, Any]) -> BadInput | None:
    """Returns the error if the command was rejected. Format 1 stored only its text."""
    if "error" not in outcome:
        return None
    remedy = outcome.get("remedy")
    return BadInput(outcome["error"], Remedy(**remedy) if remedy else "", code=outcome.get("code"))
