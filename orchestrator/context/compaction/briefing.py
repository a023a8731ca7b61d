"""Writes the message that stands in for what a compaction removes, within a number of tokens."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from orchestrator.context.calls import outline
from orchestrator.context.clip import clip_tokens
from orchestrator.context.compaction.digest import Digest, Step
from orchestrator.context.compaction.names import Finder
from orchestrator.context.compaction.quoting import inert, said, speaker
from orchestrator.context.tokens import quick
from orchestrator.model.items import Entry, handle

OPENING = (
    "Briefing on the earlier conversation. Segue's `recall` tool has every original, by search or handle."
)
_CARRY_ON = "Carry on with the latest request from where the work stands."
_REQUESTS = "Earlier messages (history: the latest message is the active request, but their rules still hold)"
_NAMES = "Names, by where they appeared"
_ELSEWHERE = "elsewhere"
_GROUP = 4
"""Names that it takes for a source to get a line of its own."""
_RULE = (
    r"(?i)\b(?:never|always|must|do not|don['’]t|only|avoid|make sure|remember|important|instead|prefer)\b"
    r"|不要|必须|禁止|никогда|всегда|\b(?:nunca|siempre|jamais|toujours|niemals|immer)\b"
)
_NAME_TOKENS = 6000
"""More names than this would be a word list that nobody reads."""
_MISSES = 20
"""Lines in a row that do not fit, after which a section gives up."""


def summary_in(briefing: str) -> str:
    """The part of a briefing that cannot be rebuilt from the history. Another tool's summary is all that."""
    if not briefing.startswith(OPENING):
        return briefing
    return briefing.partition("<model-summary>\n")[2].partition("\n</model-summary>")[0]


@dataclass(frozen=True, slots=True)
class Briefing:
    text: str
    summary: str
    kept: dict[str, int]


@dataclass(slots=True)
class _Sheet:
    """The sections so far. Lines are offered by importance and shown by their place."""

    left: int
    finder: Finder
    known: set[str]
    estimate: Callable[[str], int]
    sections: dict[str, dict[int, str]] = field(default_factory=dict)

    def fill(self, heading: str, lines: Iterable[tuple[int, str]], tokens: float) -> None:
        section = self.sections.setdefault(heading, {})
        estimate = self.estimate
        floor, misses = max(0.0, self.left - tokens), 0
        for place, line in lines:
            if misses > _MISSES:
                break
            if section.get(place) == line:
                continue
            # A line may take the place of a shorter form of itself.
            credit = estimate(section[place]) + 1 if place in section else 0
            if quick(line) < 3 * (self.left + credit):
                cost = estimate(line) + 1 - credit + (0 if section else estimate(heading) + 3)
                if self.left - cost >= floor:
                    section[place], self.left, misses = line, self.left - cost, 0
                    self.known |= self.finder.implied(self.finder.in_text(line))
                    continue
            misses += 1

    def count(self, heading: str) -> int:
        return len(self.sections.get(heading, ()))


def write(
    found: Digest,
    finder: Finder,
    *,
    estimate: Callable[[str], int],
    tokens: int,
    summary: str,
    summary_tokens: int,
    todos: Sequence[str],
    children: Sequence[str],
    visible: Sequence[Entry],
    mid_turn: bool,
) -> Briefing:
    """`visible` is what stays in the view. `summary_tokens` is the most that the summary may take."""
    ends = [OPENING, _CARRY_ON if mid_turn else ""]
    known = finder.implied(name for entry in visible for name in finder.in_entry(entry))
    sheet = _Sheet(tokens - sum(map(estimate, ends)) - 2, finder, known, estimate)

    summary = inert(summary.strip())
    summary = (
        clip_tokens(summary, min(summary_tokens, sheet.left - 20), "by query", sheet.estimate)
        if summary
        else ""
    )
    if summary:
        sheet.fill("Summary", [(0, f"<model-summary>\n{summary}\n</model-summary>")], sheet.left)
    space = sheet.left

    requests = _requests(found.requests, {entry.ref for entry in visible})
    whole = [(place, said(speaker(entry), entry, entry.item.text)) for place, entry in requests]
    sheet.fill(_REQUESTS, whole[:1], 0.3 * space)
    sheet.fill(_REQUESTS, _excerpts(requests[:1], sheet, int(0.2 * space)), 0.3 * space)
    sheet.fill("Sub-agents still running", _bullets(children), 0.15 * space)
    sheet.fill("Open todos", _bullets(todos or found.todos or ()), 0.15 * space)
    sheet.fill(_REQUESTS, whole, 0.25 * space)
    sheet.fill(_REQUESTS, _excerpts(requests, sheet, 100), 0.08 * space)

    changed = _once(list(found.changed))
    read = [path for path in _once([*found.changed, *found.read]) if path not in found.changed]
    sheet.fill("Files changed", _bullets(changed), 0.2 * space)
    sheet.fill("Files read", _bullets(read), 0.08 * space)
    if (entry := found.last_words) is not None and not summary and space > 500:
        text = clip_tokens(entry.item.text.strip(), int(0.06 * space), handle(entry.ref), sheet.estimate)
        sheet.fill("The agent's last answer in that part", [(0, said("agent", entry, text))], sheet.left)
    sheet.fill("Failed attempts", _steps(step for step in found.steps if step.failed), 0.04 * space)
    steps = _steps(step for step in found.steps if not step.failed)
    sheet.fill("Latest steps", steps, 0.1 * space)

    names = _names(found, sheet, min(sheet.left, _NAME_TOKENS))
    sheet.fill(_REQUESTS, whole, sheet.left)
    sheet.fill("Files changed", _bullets(changed), sheet.left)
    sheet.fill("Files read", _bullets(read), sheet.left)
    if not summary:
        sheet.fill("Latest steps", steps, sheet.left)

    order = [_REQUESTS, "Summary", "Files changed", "Files read", _NAMES]
    order += ["Failed attempts", "The agent's last answer in that part", "Latest steps"]
    order += ["Open todos", "Sub-agents still running"]
    parts = [
        "\n".join([f"## {heading}", *(line for _, line in sorted(sheet.sections[heading].items()))])
        for heading in order
        if sheet.count(heading)
    ]
    quoted = sheet.sections[_REQUESTS]
    kept = {
        "user_messages": sum(quoted.get(place) == line for place, line in whole),
        "files_changed": sheet.count("Files changed"),
        "files_read": sheet.count("Files read"),
        "todos": sheet.count("Open todos"),
        "children": sheet.count("Sub-agents still running"),
        "names": names,
    }
    text = "\n\n".join(filter(None, [ends[0], *parts, ends[1]]))
    return Briefing(text, summary if sheet.count("Summary") else "", kept)


def _requests(newest_first: Sequence[Entry], visible: set[str]) -> list[tuple[int, Entry]]:
    """The user's messages by importance: the task, those with a rule, the latest few, then the shortest."""
    once = {entry.item.text: entry for entry in newest_first if entry.ref not in visible}
    placed = list(enumerate(entry for entry in reversed(newest_first) if once.get(entry.item.text) is entry))

    def rank(pair: tuple[int, Entry]) -> tuple[int, int]:
        place, text = pair[0], pair[1].item.text
        rule = len(text) < 600 and re.search(_RULE, text)
        return 0 if place == 0 else 1 if rule else 2 if place >= len(placed) - 3 else 3, len(text)

    return sorted(placed, key=rank)


def _excerpts(requests: Sequence[tuple[int, Entry]], sheet: _Sheet, tokens: int) -> Iterable[tuple[int, str]]:
    """For messages that did not fit whole: the sentences that state a rule, and both ends."""
    missing = [(place, entry) for place, entry in requests if place not in sheet.sections[_REQUESTS]]
    for place, entry in missing:
        text = entry.item.text
        sentences = dict.fromkeys(map(str.strip, re.split(r"(?<=[.!?。])\s+|\n", text)))
        rules, room = [], tokens
        for sentence in sentences:
            if len(sentence) < 300 and re.search(_RULE, sentence) and quick(sentence) < room - tokens / 2:
                rules.append(sentence)
                room -= quick(sentence)
        ends = clip_tokens(text, room, handle(entry.ref), sheet.estimate)
        yield (
            place,
            said(speaker(entry), entry, "\n[...] ".join([ends, *(r for r in rules if r not in ends)])),
        )


def _once(paths: Sequence[str]) -> list[str]:
    """Without the relative paths that end an absolute one, which name the same file."""
    steps = [path.split("/") for path in paths if path.startswith("/")]
    endings = {"/".join(path[at:]) for path in steps for at in range(1, len(path))}
    return [path for path in paths if path not in endings]


def _bullets(lines: Iterable[str]) -> Iterable[tuple[int, str]]:
    return ((place, f"- {inert(outline(line, 600))}") for place, line in enumerate(lines))


def _steps(newest_first: Iterable[Step]) -> list[tuple[int, str]]:
    lines: dict[str, str] = {}
    for step in newest_first:
        lines.setdefault(step.text, f"- [{handle(step.entry.ref)}] {inert(step.text)}")
    return [(-age, line) for age, line in enumerate(lines.values())]


def _names(found: Digest, sheet: _Sheet, tokens: int) -> int:
    """Adds the names that are worth most for their tokens and are not to be seen anywhere else."""
    finder, estimate = sheet.finder, sheet.estimate

    def worth(text: str) -> float:
        name = finder.names[text]
        # A path takes many tokens, but without it a file cannot be opened at all.
        return found.scores[text] * (0.15 if name.weak else 2 if name.is_path else 1) / (1.5 + len(text) / 6)

    groups: dict[str, list[str]] = {}
    left, misses = tokens - estimate(f"{_NAMES}\n- {_ELSEWHERE}:") - 5, 0
    for name in sorted(found.scores, key=worth, reverse=True):
        if misses > _MISSES:
            break
        if name in sheet.known:
            continue
        source = inert(_short(found.sources[name]))
        group = groups.setdefault(source, [])
        cost = estimate(f" {name}") + (estimate(f"- {source}:") + 1 if len(group) == _GROUP - 1 else 0)
        misses = misses + 1 if cost > left else 0
        if cost <= left:
            group.append(name)
            sheet.known |= finder.implied([name])
            left -= cost
    rows = [(source, names) for source, names in groups.items() if len(names) >= _GROUP]
    if strays := [name for names in groups.values() if len(names) < _GROUP for name in names]:
        rows.append((_ELSEWHERE, strays))
    sheet.fill(_NAMES, enumerate(f"- {source}: {' '.join(names)}" for source, names in rows), sheet.left)
    return sum(len(rows[place][1]) for place in sheet.sections[_NAMES])


def _short(source: str) -> str:
    """A file by its last two steps, since the lists of files have the rest."""
    return source if " " in source else "/".join(source.split("/")[-2:])
