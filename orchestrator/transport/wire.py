"""These functions convert verbs and replies to and from the JSON that a server exchanges."""

import json
from functools import cache
from typing import Any, TypeVar, get_type_hints

from pydantic import TypeAdapter, ValidationError
from pydantic.alias_generators import to_snake

from orchestrator.verbs.verb import Data, Request

T = TypeVar("T")

VERBS = "/v1/verbs"
REPLY, PROBLEM = "reply", "problem"
"""The last event of a call's stream. Those before it are named after their kind of update."""
PROBLEM_TYPE = "application/problem+json"


def name_of(kind: type[Data]) -> str:
    """Returns the name that a verb or an update has on the wire."""
    return to_snake(kind.__name__)


@cache
def reply_of(verb: type[Request]) -> TypeAdapter[Any]:
    """Returns the adapter that reads and writes the verb's reply."""
    handle = next(vars(kind)["handle"] for kind in verb.__mro__ if "handle" in vars(kind))
    return TypeAdapter(get_type_hints(handle)["return"])


def to_json(data: object) -> bytes:
    """Uses `json`, because pydantic refuses a lone surrogate, which a model's text can hold."""
    return json.dumps(data, separators=(",", ":")).encode()


def from_server(adapter: TypeAdapter[T], text: str | bytes) -> T:
    """Parses a server's answer, ignoring the fields that a later release has added."""
    data = json.loads(text)
    try:
        return adapter.validate_python(data)
    except ValidationError:
        return adapter.validate_python(data, extra="ignore")
