"""Defines what ties a turn's Python calls to the code, the caller and the program that began the turn."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator.model.record import Record

DEFINING = {"description": "description", "parameters": "parameters", "approval": "need for approval"}
"""The keys of a tool's entry that give its calls their meaning, each with a name for people."""
CONDITIONAL = "conditional"
"""The `approval` of a tool that has a predicate."""


class Code(Record):
    """Says which Python objects a team was made from."""

    id: str
    """The `Agent` object's random id."""
    shared: dict[str, str] = {}
    """By `agent/tool`, the identity that another program's tool needs to take over. Others have none."""


class Binding(Record):
    """Says who sent the message that a turn answers, and where its calls go. Sub-agents inherit it."""

    turn: str = ""
    """Names the message. It stays the same when another program takes the turn on purpose."""
    caller: dict[str, str] = {}
    token: str = ""
    """The API token that sent the message. Unlike `caller`, the sender does not choose it."""
    program: str = ""
    id: str = ""
    """Under this id, `program` keeps the sender's agent, context variables and `deps`."""
    code: str = ""
    """The `Code.id` of the agent that came with the message, if one did."""
    deps: bool = False

    def after(self, last: "Binding") -> "Binding":
        """A message from no program goes where the last one went, but gets nothing of its sender's."""
        if self.program:
            return self
        return self.model_copy(update={"program": last.program, "deps": last.deps})


@dataclass(frozen=True)
class ServingProgram:
    """A server that runs the tools of its own Python agents."""

    id: str
    agents: frozenset[tuple[str, str]]
    """Each one's name and version."""
    deps: bool


def defining(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what the model was shown of a Python tool, and whether the tool needs approval."""
    found = {key: entry[key] for key in DEFINING}
    return found | {"parameters": {"type": "object", "properties": {}} | entry["parameters"]}


def digest(definition: object) -> str:
    return hashlib.sha256(json.dumps(definition, sort_keys=True).encode()).hexdigest()[:16]


def address_of(program: str) -> str:
    """Returns the pseudo-stream that changes when a call is given to this program, or taken from it."""
    return f"calls:{program}"


def offers_for(agent: str) -> str:
    """Returns the pseudo-stream that changes when a call of an agent with this name is offered to all."""
    return f"offers:{digest(agent)}"
