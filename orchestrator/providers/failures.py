"""Sorts the errors of every API by what the runner can do about them."""

import json
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

from orchestrator.model.answers import Failure, FailureKind

_LONGEST_WAIT = 300.0
_OVERFLOW = re.compile(
    r"prompt is too long|context_length_exceeded|exceed_context_size|maximum (context|prompt) length"
    r"|exceeds? (the )?(available )?context (window|size|limit)|context size has been exceeded"
    r"|exceeds the maximum number of tokens|request_too_large",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r'> (\d{1,9}) maximum|"n_ctx": ?(\d{1,9})|maximum (?:context|prompt) length is (\d{1,9})'
    r"|with (\d{1,9}) maximum context|tokens allowed \((\d{1,9})\)|context limit: \d+ \+ \d+ > (\d{1,9})"
)
_THINKING = re.compile(
    r"bound to a different conversation|invalid .?signature|invalid_encrypted_content|thought.signature"
    r"|thinking.? blocks?.{0,80}cannot be modified|of type 'reasoning' was provided without",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance is too low|billing_error")
_BAD_KEY = re.compile(r"authentication_error|permission_error|invalid_api_key|API key not valid")


def refusal(status: int, text: str, headers: Mapping[str, str]) -> Failure:
    """An answer with an error status."""
    kind: FailureKind
    if status in (401, 402, 403) or _NO_CREDIT.search(text):
        kind = "auth"
    elif status == 429:
        kind = "rate_limit"
    elif status == 413:
        kind = "overflow"
    else:
        kind = _named(text) or ("transient" if status >= 500 or status in (408, 409) else "invalid")
    return Failure(
        kind=kind,
        message=f"HTTP {status}: {_message(text)}",
        refused=True,
        retry_after=_retry_after(headers),
        window=_window(text) if kind == "overflow" else None,
    )


def in_stream(error: object) -> Failure:
    """An error event, which arrives after status 200."""
    text = json.dumps(error)
    kind = _named(text)
    if kind is None and "rate_limit" in text:
        kind = "rate_limit"
    elif kind is None:
        kind = "invalid" if "invalid_request" in text or "invalid_prompt" in text else "transient"
    return Failure(kind=kind, message=_message(text), window=_window(text) if kind == "overflow" else None)


def _named(text: str) -> FailureKind | None:
    if _OVERFLOW.search(text):
        return "overflow"
    if _THINKING.search(text):
        return "thinking"
    return "auth" if _BAD_KEY.search(text) or _NO_CREDIT.search(text) else None


def _window(text: str) -> int | None:
    found = _WINDOW.search(text)
    return int(found[found.lastindex or 0]) or None if found else None


def _message(text: str) -> str:
    try:
        value = json.loads(text)
    except ValueError:
        return text or "no explanation"
    if isinstance(value, list) and value:
        value = value[0]
    for key in ("error", "message"):
        if isinstance(value, dict):
            value = value.get(key) or value
    return value if isinstance(value, str) else text


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "")
    try:
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif value.endswith("GMT"):
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        else:
            seconds = float(value)
    except ValueError:
        return None
    return None if math.isnan(seconds) else min(max(seconds, 0), _LONGEST_WAIT)
