"""These functions turn errors into `application/problem+json` HTTP responses."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from starlette.responses import Response

from orchestrator.display.remedies import error_message
from orchestrator.model.errors import BadInput, Code, SegueError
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


class Refused(BadInput):
    """An error from the HTTP server itself, with its status, raised before any verb runs."""

    def __init__(self, status: int, reason: str, retry_after: int | None = None) -> None:
        super().__init__(reason, code="forbidden" if status in (401, 403) else None)
        self.status, self.retry_after = status, retry_after


def body_of(error: SegueError) -> dict[str, Any]:
    status = error.status if isinstance(error, Refused) else _STATUS[error.code]
    return {
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": error_message(error, "program"),
        **wire.error_fields(error),
        "retry": isinstance(error, Refused) and bool(error.retry_after),
    }


def problem(error: SegueError) -> Response:
    body, headers = body_of(error), {}
    if isinstance(error, Refused):
        headers = {"WWW-Authenticate": "Bearer"} if error.status == 401 else {}
        headers |= {"Retry-After": str(error.retry_after)} if error.retry_after else {}
    return Response(wire.to_json(body), body["status"], headers, wire.PROBLEM_TYPE)


def invalid(errors: Sequence[Mapping[str, Any]]) -> Refused:
    """Describes validation errors without echoing the input."""
    said = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}." for each in errors[:5])
    return Refused(422, one_line(" ".join(said), 1000))
