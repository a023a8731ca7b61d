"""Reads the W3C `traceparent` header, which names the caller's span."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_TRACEPARENT = re.compile(
    r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(-.*)?"
)


class SpanContext(NamedTuple):
    trace: str
    span: str

    @property
    def traceparent(self) -> str:
        return f"00-{self.trace}-{self.span}-01"


def parse_traceparent(headers: Sequence[str]) -> SpanContext | None:
    """Returns None unless there is exactly one valid header. Only a later version may have more fields."""
    found = _TRACEPARENT.fullmatch(headers[0].strip()) if len(headers) == 1 else None
    if found is None or (found[1] == "00" and found[4]):
        return None
    return SpanContext(found[2], found[3])
