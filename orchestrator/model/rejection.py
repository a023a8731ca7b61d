"""Stores a rejected command's error as its outcome, and restores it for the sender."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from orchestrator.model.errors import BadInput, Remedy


def rejected(error: BadInput) -> dict[str, object]:
    remedy = asdict(error.remedy) if isinstance(error.remedy, Remedy) else None
    return {"error": str(error), "code": error.code, "remedy": remedy}


def rejection(outcome: Mapping[str, Any]) -> BadInput | None:
    """Returns the error if the command was rejected. Format 1 stored only its text."""
    if "error" not in outcome:
        return None
    remedy = outcome.get("remedy")
    return BadInput(outcome["error"], Remedy(**remedy) if remedy else "", code=outcome.get("code"))
