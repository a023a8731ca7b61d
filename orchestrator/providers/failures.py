"""Classifies the errors of model APIs (rate limit, overflow, bad key, transient) and reads retry delays."""

import json
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

from orchestrator.model.answers import Failure, FailureKind

_MAX_DELAY = 300.0
_OVERFLOW = re.compile(
    r"prompt is too long|context_length_exceeded|exceed_context_size|maximum (context|prompt) length"
    r"|exceeds? (the )?(available )?context (window|size|limit)|context size has been exceeded"
    r"|exceeds the maximum number of tokens|request_too_large|input is too long",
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
_NO_CREDIT = re.compile(
    r"insufficient_quota|credit balance is too low|billing_error|billing_hard_limit|API usage limits"
    r"|spend(ing)?[_ ](limit|cap)|insufficient (balance|credits)|key limit exceeded|budget has been exceeded",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(
    r"authentication_error|permission_error|invalid_api_key|API key not valid|anthropic-workspace-id"
)
_FILTERED = re.compile(
    r'"(content_filter|invalid_prompt|content_policy_violation)"|content (management|filtering) policy'
)
_PERMANENT = re.compile(r"invalid_request|not_found_error|validationException|INVALID_ARGUMENT")
_DELAY = re.compile(
    r'(?:"retry_?delay": ?"|(?:try again|retry) (?:in|after) )'
    r"((?:\d{1,9}(?:\.\d{1,12})? ?(?:ms|[hms])){1,3})",
    re.IGNORECASE,
)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def refusal(status: int, text: str, headers: Mapping[str, str]) -> Failure:
    """Classifies an HTTP error response."""
    kind: FailureKind
    if status == 402 or (status < 500 and _NO_CREDIT.search(text)):
        kind = "spend_limit"
    elif status in (401, 403):
        kind = "auth"
    elif status == 429:
        kind = "rate_limit"
    elif status == 413:
        kind = "overflow"
    else:
        passing = (status >= 500 and status not in (501, 505)) or status in (408, 409, 425, 499)
        again = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), passing)
        kind = _kind_in(text) or ("transient" if again else "invalid")
    delay = _retry_after(headers)
    return Failure(
        kind=kind,
        message=f"HTTP {status}: {_message(text)}",
        refused=True,
        retry_after=_delay_in(text) if delay is None else delay,
        window=_window(text) if kind == "overflow" else None,
    )


def in_stream(error: object) -> Failure:
    """Classifies an error event, which arrives in the stream after status 200."""
    text = json.dumps(error)
    kind = _kind_in(text)
    if kind is None and re.search(r'rate_limit|throttlingException|"code": 429', text):
        kind = "rate_limit"
    elif kind is None:
        kind = "invalid" if _PERMANENT.search(text) else "transient"
    window = _window(text) if kind == "overflow" else None
    return Failure(kind=kind, message=_message(text), window=window, retry_after=_delay_in(text))


def _kind_in(text: str) -> FailureKind | None:
    if _OVERFLOW.search(text):
        return "overflow"
    if _THINKING.search(text):
        return "thinking"
    if _NO_CREDIT.search(text):
        return "spend_limit"
    if _FILTERED.search(text):
        return "refusal"
    return "auth" if _BAD_KEY.search(text) else None


def _delay_in(text: str) -> float | None:
    """Google, OpenAI, Azure and Groq put a retry delay in the body."""
    if field := re.search(r'"retry_?after(?:_seconds)?": ?(\d{1,9}(?:\.\d+)?)', text, re.IGNORECASE):
        return min(float(field[1]), _MAX_DELAY)
    if not (found := _DELAY.search(text)):
        return None
    amounts = re.findall(r"([\d.]+) ?(ms|[hms])", found[1].lower())
    return min(sum(float(amount) * _SECONDS[unit] for amount, unit in amounts), _MAX_DELAY)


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
    return None if math.isnan(seconds) else min(max(seconds, 0), _MAX_DELAY)
