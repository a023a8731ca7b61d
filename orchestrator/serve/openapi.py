"""This module builds the OpenAPI document: FastAPI's, with the errors and the event stream added."""

from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from orchestrator.serve.guard import OPEN
from orchestrator.serve.problems import Problem
from orchestrator.transport import wire
from orchestrator.verbs.run.follow import Printed, Thought, Wrote

Json = dict[str, Any]

_REF = "#/components/schemas/{model}"
_ERRORS = (400, 401, 403, 404, 408, 409, 413, 422, 429, 500, 503)
_ERRORS_WITHOUT_TOKEN = (403, 500, 503)
_NAMED_EVENTS = (Wrote, Thought, Printed, Problem)


def content(*media_types: str) -> dict[int | str, Json]:
    """Describes a route's reply that is not one of the API's own JSON objects."""

    def schema(media_type: str) -> Json:
        if media_type == "application/json":
            return {"type": "object"}
        return {"type": "string"} | ({} if media_type.startswith("text/") else {"format": "binary"})

    return {200: {"content": {each: {"schema": schema(each)} for each in media_types}}}


def _ref(name: str) -> Json:
    return {"$ref": _REF.format(model=name)}


def document(app: FastAPI) -> Json:
    whole = app.openapi()
    schemas: Json = whole["components"]["schemas"]
    _, more = models_json_schema([(each, "serialization") for each in _NAMED_EVENTS], ref_template=_REF)
    schemas |= more["$defs"] | schemas
    schemas["SessionEvent"] = schemas["EventPage"]["properties"]["events"]["items"]
    schemas["EventPage"]["properties"]["events"]["items"] = _ref("SessionEvent")
    del schemas["HTTPValidationError"], schemas["ValidationError"]

    problem, bodies = {wire.PROBLEM_TYPE: {"schema": _ref("Problem")}}, set[str]()
    for path, operations in whole["paths"].items():
        for operation in operations.values():
            responses = operation["responses"]
            for status in _ERRORS_WITHOUT_TOKEN if path in OPEN else _ERRORS:
                responses[str(status)] = {"description": HTTPStatus(status).phrase, "content": problem}
            if stream := responses["200"].get("content", {}).get("text/event-stream"):
                # OpenAPI 3.1 cannot describe a stream's items. These are the `data` of each kind of event.
                named = {each.__name__.lower(): _ref(each.__name__) for each in _NAMED_EVENTS}
                stream["x-events"] = {"message": _ref("SessionEvent")} | named
            bodies.update(_referred(operation.get("requestBody"), schemas))
    # A later release may add keys to a reply, and a generated client must not refuse them.
    for name in schemas.keys() - bodies:
        if schemas[name].get("additionalProperties") is False:
            del schemas[name]["additionalProperties"]
    return whole


def _referred(part: object, schemas: Json) -> Iterator[str]:
    """Yields the names of the schemas that `part` refers to, even indirectly."""
    if isinstance(part, dict) and "$ref" in part:
        yield (name := part["$ref"].rpartition("/")[2])
        yield from _referred(schemas[name], schemas)
    elif isinstance(part, dict | list):
        for each in part.values() if isinstance(part, dict) else part:
            yield from _referred(each, schemas)
