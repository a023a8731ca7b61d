"""Truncates long text, keeping its start, its end, its error lines and a handle for recalling the rest."""

import re
from collections.abc import Callable, Iterator

from orchestrator.context import gauge, sizes
from orchestrator.context.view import Context

EXIT = r"exit(?:ed with)? (?:status|code)"

_ERROR = (
    rf"(?P<status>{EXIT})|error|exception|fail|fatal|panic|traceback|denied"
    r"|not found|no such|timed out|segmentation fault|错误|失败|エラー|ошибка"
)
_HARMLESS = r"\b(?:0|no|without) (?:error|fail)|(?:errors?|failed|failures)\W{1,3}0\b|\b(?:passed|ok)\W*$"
_POSITION = r"\w\.[A-Za-z]{1,5}(?:[:(]|\", line )\d"
_LINE = 240
_MIN_CHARACTERS = 200
_CHARACTERS_PER_TOKEN = 3


def allowance(context: Context, calls: int, max_tool_result_tokens: int) -> int | None:
    """Returns the character limit, if any, for each result of a reply that made `calls` calls."""
    limits = [4 * max_tool_result_tokens] if max_tool_result_tokens > 0 else []
    if (trigger := gauge.trigger(context)) is not None:
        # The results must fit whole after a compaction, since the model has not read them yet.
        room = trigger - sizes.prompt_bulk(context.prompt).tokens
        batch = max(0.3 * room, 0.6 * (trigger - gauge.rough(context)))
        limits.append(max(_MIN_CHARACTERS, int(batch * _CHARACTERS_PER_TOKEN / max(calls, 1))))
    return min(limits, default=None)


def clip(text: str, limit: int, handle: str) -> str:
    """Truncates text to at most `limit` characters."""
    if len(text) <= limit:
        return text
    marker = f"\n[... truncated: {len(text):,} characters in all; recall {handle} has them ...]\n"
    if limit < 2 * len(marker):
        marker = f"[...recall {handle}]"
    room = limit - len(marker)
    if room <= 0:
        return marker[: max(limit, 0)]

    resume = "[...]\n"
    edge = room // 3
    picked: list[str] = []
    spare = room - 2 * edge - len(resume)
    for line in find_errors(text[edge : len(text) - edge]) if spare > 20 else ():
        if len(line) >= spare and picked:
            break
        picked.append(line[: spare - 1] + "\n")
        spare -= len(picked[-1])
    middle = "".join(picked) + resume if picked else ""

    room -= len(middle)
    head, tail = text[: room // 2], text[len(text) - (room - room // 2) :]
    if (end := head.rfind("\n")) > len(head) * 0.8:
        head = head[:end]
    if 0 <= (start := tail.find("\n")) < len(tail) * 0.2:
        tail = tail[start + 1 :]
    return head + marker + middle + tail


def clip_tokens(text: str, tokens: int, handle: str, count: Callable[[str], int]) -> str:
    limit = min(len(text), max(tokens, 0) * 12)
    while True:
        shorter = clip(text, limit, handle)
        used = count(shorter)
        if used <= tokens or not shorter:
            return shorter
        limit = int(limit * min(0.95, tokens / used))


def shorten_plan(text: str, limit: int, handle: str) -> str:
    """Shortens a plan to `limit` characters by dropping its code, then its prose, then its sub-items."""
    if len(text) <= limit:
        return text
    lines = re.sub(r"(?ms)^ *```.*?(?:^ *```$|\Z)", "", text).split("\n")
    marker = f"\n[...recall {handle}]"
    for pattern in (r"\s*\S", r"\s*(?:#|\d+[.)]|[-*] )", r"#|\*\*|\d+[.)]", "#"):
        kept = [line for line in lines if re.match(pattern, line)]
        if len(kept) > 2 and len(shorter := "\n".join(kept) + marker) <= limit:
            return shorter
    return clip(text, limit, handle)


def error_lines(text: str, limit: int) -> str:
    """Shortens a failed command's output to `limit` characters: error lines first, then their neighbours."""
    if len(text) <= limit:
        return text
    lines = [line[:_LINE] for line in dict.fromkeys(text.split("\n")) if re.search(r"\w", line)]
    places = {line.strip(): at for at, line in enumerate(lines)}
    errors = [places[line] for line in find_errors("\n".join(lines)) if line in places]
    located = [at for at, line in enumerate(lines) if re.search(_POSITION, line)]
    near = [at + step for step in (1, -1, 2, 3) for at in (*errors, *located)]
    both = sorted({*errors} & {*located})
    kept: set[int] = set()
    for at in (
        *both[:5],
        *errors[:3],
        *located[:3],
        len(lines) - 1,
        *errors,
        *near,
        *range(len(lines))[::-1],
    ):
        if 0 <= at < len(lines) and at not in kept and len(lines[at]) + 7 <= limit:
            kept.add(at)
            limit -= len(lines[at]) + 7
    return "\n".join(("[...]\n" if at and at - 1 not in kept else "") + lines[at] for at in sorted(kept))


def find_errors(text: str) -> list[str]:
    """Returns the lines with an exit status or an error, most informative first, without near-duplicates."""
    shapes: dict[str, tuple[int, str]] = {}
    for line, status in _matching_lines(text):
        if not re.search(_HARMLESS, line, re.IGNORECASE):
            loud = re.search(
                r"ERROR|FAIL|FATAL|Error\b|Exception\b|Traceback|(?:error|panic|fatal)[:\[]", line
            )
            shapes.setdefault(re.sub(r"\d+", "", line), (0 if status else 1 if loud else 2, line))
    return [line for _, line in sorted(shapes.values(), key=lambda ranked: ranked[0])]


def _matching_lines(text: str) -> Iterator[tuple[str, bool]]:
    # Searching lower-cased text is several times faster. Only the dotted I gets longer in lower case.
    lowered, search, at = text.replace("İ", "I").lower(), re.compile(_ERROR).search, 0
    while found := search(lowered, at):
        earliest = max(at, found.start() - _LINE // 2)
        start = max(earliest, text.rfind("\n", earliest, found.start()) + 1)
        end = text.find("\n", found.end(), start + _LINE)
        at = end if end >= 0 else start + _LINE
        yield text[start:at].strip(), found["status"] is not None
