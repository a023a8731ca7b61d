"""These functions turn errors into `application/problem+json` HTTP responses."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from pydantic import BaseModel, ConfigDict
from starlette.responses import Response

from orchestrator.display.remedies import error_message
from orchestrator.model.error_fields import error_fields
from orchestrator.model.errors import BadInput, Code, DatabaseDown, Remedy, SegueError
from orchestrator.model.text import one_line
from orchestrator.transport import wire

SERVER_FAILED = "The server failed. See its output."
_STATUS: dict[Code, int] = {
    "bad_input": 400,
    "forbidden": 403,
    "not_found": 404,
    "conflict": 409,
    "stopped": 409,
    "failed": 500,
    "unavailable": 503,
}
_CODES: dict[int, Code] = {401: "forbidden", 403: "forbidden", 404: "not_found", 503: "unavailable"}


class Refused(BadInput):
    """An error from the HTTP server itself, with its status, raised before any verb runs."""

    def __init__(self, status: int, reason: str, retry_after: int | None = None) -> None:
        super().__init__(reason, code=_CODES.get(status))
        self.status, self.retry_after = status, retry_after


def stopping() -> Refused:
    return Refused(503, "The server is stopping.", retry_after=1)


class Problem(BaseModel):
    """An error, by RFC 9457."""

    model_config = ConfigDict(use_attribute_docstrings=True)
    title: str
    status: int
    detail: str
    """The reason and the remedy, for a person to read."""
    code: Code
    reason: str
    remedy: Remedy | str
    exit_code: int
    """What the `segue` command would exit with."""
    retry: bool
    """The same request may succeed later. Send a write again with its `Idempotency-Key`."""


def _for_clients(error: SegueError) -> SegueError:
    """Does not say where the database is, since the caller may have no valid token."""
    if isinstance(error, DatabaseDown):
        return Refused(503, "The server cannot reach its database.", retry_after=1)
    return error


def body_of(error: SegueError) -> dict[str, Any]:
    """Returns a `Problem` as plain data."""
    error = _for_clients(error)
    status = error.status if isinstance(error, Refused) else _STATUS[error.code]
    return {
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": error_message(error, "program"),
        **error_fields(error),
        "retry": isinstance(error, Refused) and bool(error.retry_after),
    }


def problem(error: SegueError) -> Response:
    body, headers = body_of(error), {}
    if isinstance(error := _for_clients(error), Refused):
        headers = {"WWW-Authenticate": "Bearer"} if error.status == 401 else {}
        headers |= {"Retry-After": str(error.retry_after)} if error.retry_after else {}
    return Response(wire.to_json(body), body["status"], headers, wire.PROBLEM_TYPE)


def invalid(errors: Sequence[Mapping[str, Any]]) -> Refused:
    """Describes validation errors without echoing the input."""
    said = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}." for each in errors[:5])
    return Refused(422, one_line(" ".join(said), 1000))
