"""These functions convert an error to and from plain data, which can cross a network."""

from dataclasses import asdict
from typing import Any, get_args

from orchestrator.model.errors import BadInput, Code, Remedy, RemedyAction, SegueError, Stopped

_KINDS = {kind.exit_code: kind for kind in (SegueError, BadInput, Stopped)}


def error_fields(error: SegueError) -> dict[str, Any]:
    remedy = asdict(error.remedy) if isinstance(error.remedy, Remedy) else error.remedy
    return {"code": error.code, "reason": error.reason, "remedy": remedy, "exit_code": error.exit_code}


def error_from(fields: dict[str, Any]) -> SegueError:
    remedy, code = fields["remedy"], fields["code"]
    if isinstance(remedy, dict):
        remedy = (
            Remedy(remedy["action"], remedy["subject"]) if remedy["action"] in get_args(RemedyAction) else ""
        )
    kind = _KINDS.get(fields["exit_code"], SegueError)
    return kind(fields["reason"], remedy, code=code if code in get_args(Code) else None)
