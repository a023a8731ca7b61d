"""Classifies the errors of model APIs (rate limit, overflow, bad key, transient) and reads retry delays."""

import json
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

from orchestrator.model.answers import Failure, FailureKind
from orchestrator.model.durations import duration_seconds

_MAX_DELAY = 300.0
_PATIENCE = 600.0
"""About how long a session keeps retrying. A limit that lifts later is a quota."""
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
    r'"(content_filter|invalid_prompt|\w*policy_violation|(bio|cyber)_policy)"'
    r"|content (management|filtering) policy"
)
_NEVER = re.compile(
    r'"code": ?"(data_residency_mismatch|(invalid|unsupported|empty)_(\w+_)?image\w*|image_\w+|\w+_image)"'
)
"""Codes that are permanent under any status."""
_PERMANENT = re.compile(
    r'invalid_request|not_found|validationException|INVALID_ARGUMENT|"code": "(invalid|unsupported)_'
)
_PASSING = re.compile(
    r"server|overload|api_error|time.?out|unavailable|internal|capacity|upstream|network|connection"
    r"|try again|modelStreamError",
    re.IGNORECASE,
)
_OVER_LIMIT = re.compile(r"per min.{0,40}?Limit:? (\d{1,9}), Requested:? (\d{1,12})")
_LONG_QUOTA = re.compile(r"per[ _-]?(day|week|month)|daily|weekly|monthly|\b[RT]PD\b", re.IGNORECASE)
_GOOGLE_QUOTA = re.compile(r'"quotaId": ?"\w+PerDay|, limit: 0\b')
"""Google names a delay of seconds even when the day's quota is used up, or there is none at all."""
_DELAY = re.compile(
    r'(?:"retry_?delay": ?"|(?:try again|retry) (?:in|after) )'
    r"((?:\d{1,9}(?:\.\d{1,12})? ?(?:ms|[hms])){1,3})",
    re.IGNORECASE,
)


def refusal(status: int, text: str, headers: Mapping[str, str]) -> Failure:
    """Classifies an HTTP error response."""
    delay = _retry_after(headers)
    delay = _delay_in(text) if delay is None else delay
    kind = _kind_for(status, text, delay)
    if kind is None:
        passing = (status >= 500 and status not in (501, 505)) or status in (408, 409, 425, 499)
        again = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), passing)
        kind = "transient" if again else "invalid"
    return _failure(kind, f"HTTP {status}: ", text, delay).model_copy(update={"refused": True})


def in_stream(error: object) -> Failure:
    """Classifies an error event, which arrives in the stream after status 200."""
    text = json.dumps(error)
    number, delay = re.search(r'"code": "?([45]\d\d)\b', text), _delay_in(text)
    status = int(number[1]) if number else 429 if re.search("rate_limit|throttlingException", text) else 200
    kind = _kind_for(status, text, delay)
    if kind is None and (_PERMANENT.search(text) or status in (400, 404, 422)):
        kind = "invalid"
    elif kind is None:
        coded = re.search(r'"(code|type)": "(?!error")', text)
        kind = "unknown" if coded and status == 200 and not _PASSING.search(text) else "transient"
    return _failure(kind, "", text, delay)


def _failure(kind: FailureKind, prefix: str, text: str, delay: float | None) -> Failure:
    message = _message(text)
    if (code := _NEVER.search(text)) and code[1] not in message:
        message += f" ({code[1]})"
    return Failure(
        kind=kind,
        message=prefix + message,
        retry_after=delay and min(delay, _MAX_DELAY),
        window=(_window(text) or minute_limit(text)) if kind == "overflow" else None,
    )


def minute_limit(text: str) -> int | None:
    """Returns the limit on tokens per minute, if this one request exceeds it, so that no wait can help."""
    found = _OVER_LIMIT.search(text)
    return int(found[1]) if found and 0 < int(found[1]) < int(found[2]) else None


def _kind_for(status: int, text: str, delay: float | None) -> FailureKind | None:
    if _FILTERED.search(text):
        return "refusal"
    if _NEVER.search(text):
        return "invalid"
    if status == 402 or (status < 500 and _NO_CREDIT.search(text)):
        return "spend_limit"
    if status in (401, 403):
        return "auth"
    if status == 413 or minute_limit(text):
        return "overflow"
    if status == 429:
        # A daily limit over a rolling window may lift in seconds.
        long = _LONG_QUOTA.search(text) if delay is None else delay > _PATIENCE
        return "spend_limit" if long or _GOOGLE_QUOTA.search(text) else "rate_limit"
    return _kind_in(text)


def _kind_in(text: str) -> FailureKind | None:
    if _OVERFLOW.search(text):
        return "overflow"
    if _THINKING.search(text):
        return "thinking"
    if _NO_CREDIT.search(text):
        return "spend_limit"
    return "auth" if _BAD_KEY.search(text) else None


def _delay_in(text: str) -> float | None:
    """Google, OpenAI, Azure and Groq put a retry delay in the body."""
    if field := re.search(r'"retry_?after(?:_seconds)?": ?(\d{1,9}(?:\.\d+)?)', text, re.IGNORECASE):
        return float(field[1])
    found = _DELAY.search(text)
    return duration_seconds(found[1].lower()) if found else None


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
    return None if math.isnan(seconds) else max(seconds, 0)
