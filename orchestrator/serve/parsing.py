"""These functions parse a request's JSON body, and bound the time and memory that it can take."""

import json
import math
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from orchestrator.serve.problems import Refused, invalid

M = TypeVar("M", bound=BaseModel)

MAX_VALUES = 20_000
MAX_BULK_VALUES = 1_000_000
"""For a batch's tasks, the waits of one client, and whatever an admin sends."""
MAX_DEPTH = 64
MAX_INTEGER = 2**62
"""The sum of two integers below this still fits a database's column."""
_MAX_ERRORS = 1_000
"""Describing an error takes about a kilobyte, and pydantic describes all of them or none."""


def count_values(body: bytes, most: int) -> int:
    """Returns an upper bound of the JSON values in the body, without building any. Raises if over `most`."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    count = unescaped.count(b'"') // 4  # A value has two strings at most: its key and itself.
    if count <= most:
        outside_strings = b"".join(unescaped.split(b'"')[::2])
        count = 1 + sum(map(outside_strings.count, (b",", b"[", b"{")))
    if count > most:
        raise Refused(413, f"This request's body may have {most:,} JSON values.")
    return count


def parse(kind: type[M], body: bytes, values: int = 0) -> M:
    """`values` is what `count_values` returned."""
    try:
        # Given bytes, `json` would also take UTF-16, whose values `count_values` cannot count.
        data = json.loads(body.decode("utf-8-sig"))
        if values > MAX_VALUES and isinstance(data, dict):
            _validate_in_slices(kind, data)
    except (ValueError, RecursionError):
        raise Refused(422, "The body is not JSON in UTF-8, or is nested too deeply.") from None
    parsed = _validated(kind, data)
    _require_in_range(parsed, "body", MAX_DEPTH)
    return parsed


def _validated(kind: type[M], data: object, where: str = "body") -> M:
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        if (count := error.error_count()) > _MAX_ERRORS:
            raise Refused(422, f"The body has at least {count:,} errors. Send less to see them.") from None
        errors = error.errors(include_input=False, include_url=False)
        raise invalid([{**each, "loc": (where, *each["loc"])} for each in errors]) from None


def _size(value: object) -> int:
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(_size, inside))


def _validate_in_slices(kind: type[BaseModel], data: dict[str, Any]) -> None:
    """Validates a large body's one long collection in slices, since pydantic collects every error."""
    lengths = {name: len(value) for name, value in data.items() if isinstance(value, dict | list)}
    name = max(lengths, key=lengths.__getitem__, default="")
    whole = data[name] if lengths else []
    too_many = Refused(413, f"Beside one long list, a body may have {MAX_VALUES:,} JSON values.")
    if len(data) > MAX_VALUES or _size(data | {name: None} if lengths else data) > MAX_VALUES:
        raise too_many
    items, start, size = list(whole.items() if isinstance(whole, dict) else enumerate(whole)), 0, 0
    for end, (_, item) in enumerate(items, 1):
        if (size := size + _size(item)) > 2 * MAX_VALUES:
            raise too_many
        if size > MAX_VALUES or end == len(items):
            part = dict(items[start:end]) if isinstance(whole, dict) else whole[start:end]
            _validated(kind, data | {name: part}, f"body (from item {start:,} on)" if start else "body")
            start, size = end, 0


def _require_in_range(value: object, name: str, levels: int) -> None:
    """Checks the validated data, because validation turns a string of digits into a number."""
    if levels < 0:
        raise Refused(422, f"{name}: It is nested over {MAX_DEPTH} levels deep.")
    match value:
        case str() | None:
            pass
        case int() if abs(value) >= MAX_INTEGER:
            raise Refused(422, f"{name}: The number is too large.")
        case float() if not math.isfinite(value):
            raise Refused(422, f"{name}: The number is not finite.")
        case list() | tuple():
            for each in value:
                _require_in_range(each, name, levels - 1)
        case dict():
            _require_in_range([*value.values()], name, levels)
        case BaseModel():
            for field, each in value:
                _require_in_range(each, f"{name}.{field}", levels - 1)
