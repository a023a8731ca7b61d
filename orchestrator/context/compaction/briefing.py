"""Writes the briefing, the message that replaces the compacted history, within a token budget."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from orchestrator.context import sizes
from orchestrator.context.calls import outline
from orchestrator.context.clip import clip_tokens, error_lines, shorten_plan
from orchestrator.context.compaction import lists, rules, working_set
from orchestrator.context.compaction.dialogue import Dialogue
from orchestrator.context.compaction.digest import Digest, StepNote, digest
from orchestrator.context.compaction.names import NameFinder
from orchestrator.context.compaction.older_summary import OlderSummary, shortened
from orchestrator.context.compaction.quoting import escape_tags, output, said
from orchestrator.context.compaction.ranking import Ranked
from orchestrator.context.compaction.sections import NumberedLines, SectionWriter
from orchestrator.context.view import Context
from orchestrator.model.items import Entry, Ref, Rule, handle

OPENING = (
    "Briefing on the earlier conversation. Segue's `recall` tool has every original, by search or handle."
)
_CARRY_ON = "Carry on with the latest request from where the work stands."

_RULES = "Standing instructions (the user's own words: they still hold, and a later one overrides an earlier)"
_SKILLS = "Loaded skills"
_REQUESTS = (
    "Earlier messages (history, oldest first. Only the latest request is active, but a rule or fact here "
    "holds unless later words or work changed it)"
)
_SUMMARY = "Summary"
_OLDER = "Older summary (the work went on after it, so trust the other sections where they differ)"
_CHANGED, _READ, _NAMES = "Files changed", "Files read most recently", "Names, by where they appeared"
_WORKING_SET = "Working set (files as last seen, with later edits applied. A script may have changed them)"
_ACTIONS = "Actions with lasting effects (check before repeating one)"
_SUCCESSES = "Commands whose latest run succeeded"
_REPORTS = "What the agent said at the time (history, oldest first. Later work may have changed it)"
_ATTEMPTS, _ANSWER, _STEPS = "Failed attempts", "The agent's last answer in that part", "Latest steps"
_FAILURE, _PLAN, _TODOS = "The last failing command", "The latest plan", "Todos"
_VALUES = "The last mentions of values that differ (oldest first)"
_CHILDREN = "Sub-agents still running"
_ORDER = (
    *(
        _RULES,
        _SKILLS,
        _OLDER,
        _REQUESTS,
        _REPORTS,
        _SUMMARY,
        _CHANGED,
        _READ,
        _NAMES,
        _WORKING_SET,
        _ACTIONS,
    ),
    *(_VALUES, _SUCCESSES, _ATTEMPTS, _PLAN, _ANSWER, _STEPS, _FAILURE, _TODOS, _CHILDREN),
)

_LISTS_SHARE = 0.14
"""The largest share of the compacted context that the lists of files and names may take together."""
_DIALOGUE_SHARE, _DIALOGUE_TOKENS = 0.38, 2500
"""What earlier messages may take before the working set has its turn. Past the tokens, it grows slowly."""
_NAME_TOKENS = 4000
"""The most tokens spent on names. A longer list would not be read."""


@dataclass(frozen=True, slots=True)
class Briefing:
    text: str
    summary: str
    kept: dict[str, int]
    rules_left_out: tuple[str, ...]
    lacks_task: bool


@dataclass(frozen=True, slots=True)
class Sources:
    """What a compaction knows before it has chosen the messages that stay."""

    context: Context
    summary: str
    """The new one, if a model wrote one."""
    older: Sequence[OlderSummary]
    rules: Sequence[Rule]
    sentences: Sequence[Ranked]
    reports: Sequence[Ranked]
    """The user's sentences and the agent's, best first."""
    values: Sequence[tuple[int, str]]
    finder: NameFinder


@dataclass(frozen=True, slots=True)
class Material:
    """Everything that a briefing could include, before the budget is applied."""

    sources: Sources
    facts: Digest
    visible: Sequence[Entry]
    shown: Mapping[Ref, str]
    """The text of each entry that stays in the view, including its calls' arguments."""
    skills: Mapping[str, Entry]
    blocks: Sequence[working_set.Block]
    root: str


def gather(sources: Sources, visible: Sequence[Entry]) -> Material:
    history, finder = sources.context.history, sources.finder

    def text(entry: Entry) -> str:
        return "\n".join(finder.texts(entry))

    shown = {entry.ref: text(entry) for entry in visible}
    facts = digest(history, shown, finder)
    return Material(
        sources=sources,
        facts=facts,
        visible=visible,
        shown=shown,
        skills={name: entry for name, entry in facts.skills.items() if shown.get(entry.ref) != text(entry)},
        blocks=working_set.ranked(history, shown, finder),
        root=lists.shared_root([*facts.changed, *facts.read]),
    )


def write(material: Material, tokens: int) -> Briefing:
    """Fills the sections by priority. Each gets a share of the budget and passes on what it leaves."""
    facts, sources = material.facts, material.sources
    context, count = sources.context, sources.context.tokenizer.count
    root = material.root if tokens > 500 else ""
    opening = OPENING + (f"\nIn the lists, $ROOT/ stands for {escape_tags(root)}" if root else "")
    ending = _CARRY_ON if context.mid_turn else ""
    writer = SectionWriter(tokens - count(opening) - count(ending) - 2, count)

    standing = rules.quoted(sources.rules, context.history)
    writer.fill(_RULES, enumerate(standing.values()), 0.7 * writer.left)
    left_out = tuple(rule.text for at, rule in enumerate(standing) if at not in writer.sections[_RULES])
    _skills(writer, material.skills, int((0.5 if sources.summary or sources.older else 0.7) * writer.left))
    summary = _summary(writer, sources, tokens)
    space = writer.left

    writer.fill(_CHILDREN, lists.bullets(context.children), 0.15 * space)
    writer.fill(_TODOS, _todos(context.todos, facts), 0.1 * space)
    _actions(writer, facts.actions, root, max(0.07 * space, min(150, space / 3)))
    dialogue = Dialogue(context.history, material.shown, sources.sentences, sources.rules, count)
    with _quoting(writer, dialogue) as within:
        dialogue.essentials(within(0.35 * space))
        dialogue.answers(within(0.15 * space))
        share = min(_DIALOGUE_SHARE * space, _DIALOGUE_TOKENS + 0.1 * space)
        dialogue.sentences(within(max(share - dialogue.used, 0.7 * share)))
        dialogue.whole(within((1.35 if dialogue.size < 1.35 * share else 1) * share - dialogue.used))
        dialogue.proposals(1, space // 5, within(0.07 * space))
    _progress(writer, material, root, space)

    beside = sizes.exact(material.visible, context.tokenizer)
    bare, before = min(_LISTS_SHARE * (tokens + beside), _NAME_TOKENS, 0.4 * writer.left), writer.left
    changed = lists.unique_paths(list(facts.changed))
    read = [path for path in lists.unique_paths([*changed, *facts.read]) if path not in facts.changed]
    writer.fill(_CHANGED, lists.files(changed, facts.removed, root), 0.7 * bare)
    if 0 < (files_changed := writer.count(_CHANGED)) < len(changed):
        writer.fill(_CHANGED, [(len(changed), f"({len(changed) - files_changed} more are not listed)")])
    writer.fill(_READ, lists.files([it for it in read if it not in facts.removed], (), root), 0.15 * bare)
    listed = before - writer.left

    files = working_set.render(material.blocks, writer.left - (bare - listed) - 20, count)
    writer.fill(_WORKING_SET, reversed(list(enumerate(files))))
    _fill_remainder(writer, material, dialogue, root, spare=bare - listed)
    # If there was too little material to fill the budget, names must not grow to take up the rest.
    used = tokens - writer.left - listed + beside
    names = _names(writer, material, root, min(bare, used * _LISTS_SHARE / (1 - _LISTS_SHARE)) - listed)
    _fill_remainder(writer, material, dialogue, root, spare=0)

    kept = dialogue.counts() | {
        "rules": writer.count(_RULES),
        "skills": writer.count(_SKILLS),
        "files_in_working_set": writer.count(_WORKING_SET),
        "files_changed": files_changed,
        "files_read": writer.count(_READ),
        "todos": sum(place >= 0 for place in writer.sections[_TODOS]),
        "children": writer.count(_CHILDREN),
        "names": names,
    }
    text = "\n\n".join(filter(None, [opening, *writer.parts(_ORDER), ending]))
    return Briefing(text, summary, kept, left_out, dialogue.lacks_task)


def _summary(writer: SectionWriter, sources: Sources, tokens: int) -> str:
    """Adds the new summary or else the older ones, and returns what it added."""
    count, told = writer.estimate, []
    if sources.summary:
        room = min(int(0.85 * tokens), writer.left - 20)
        told = [clip_tokens(escape_tags(sources.summary), room, "by query", count)]
        writer.fill(_SUMMARY, [(0, f"<model-summary>\n{text}\n</model-summary>") for text in told if text])
    for place, older in enumerate(sources.older):
        heading = _OLDER if older.requests or older.replies else _SUMMARY
        room = min(max(int(older.share * tokens / len(sources.older)), 100), writer.left - 60)
        text = rules.without_lifted(escape_tags(shortened(older, room, count)), sources.rules)
        if text:
            writer.fill(heading, [(place, f'<model-summary at="{older.at}">\n{text}\n</model-summary>')])
            told.append(text)
    return "\n\n".join(told) if writer.count(_SUMMARY) + writer.count(_OLDER) else ""


@contextmanager
def _quoting(writer: SectionWriter, dialogue: Dialogue) -> Iterator[Callable[[float], float]]:
    """Yields a function that limits a number of tokens to what is left, and then writes the dialogue."""
    most = dialogue.used + writer.left - writer.estimate(_REQUESTS) - 35
    yield lambda tokens: min(tokens, most - dialogue.used)
    before = writer.sections[_REQUESTS].get(0, "")
    writer.remove(_REQUESTS, 0)
    # Its parts were counted one by one. Should the whole be longer, the earlier text stays.
    writer.fill(_REQUESTS, [(0, text) for text in (dialogue.text(), before) if text])


def _actions(writer: SectionWriter, actions: Sequence[StepNote], root: str, tokens: float) -> None:
    """Lists the latest of each kind first. What is missing must not seem never to have happened."""
    latest = {step.kind: -age for age, step in reversed(list(enumerate(actions)))}.values()
    lines, firsts = list(lists.steps(actions, root, dated=True)), set(latest)
    # Removed files are marked in the list of files, so `rm` gives way to the other actions.
    lines.sort(key=lambda line: (bool(re.match(r"\S+ rm ", actions[-line[0]].text)), line[0] not in firsts))
    note = -len(actions)
    writer.remove(_ACTIONS, note)
    writer.fill(_ACTIONS, lines, min(tokens, writer.left - 12))
    if 0 < (shown := writer.count(_ACTIONS)) < len(actions):
        writer.fill(_ACTIONS, [(note, f"({len(actions) - shown} more are not listed)")])


def _skills(writer: SectionWriter, newest_first: Mapping[str, Entry], tokens: int) -> None:
    """Adds the loaded skills, shortest first, so that only those above an even share are truncated."""
    floor = writer.left - tokens
    by_size = sorted(enumerate(newest_first.items()), key=lambda pair: len(pair[1][1].item.text))
    for done, (age, (name, entry)) in enumerate(by_size):
        at = handle(entry.ref)
        opening = f'<skill-text name="{escape_tags(name)}" at="{at}">'
        share = (writer.left - floor) // (len(by_size) - done) - writer.estimate(opening) - 15
        text = clip_tokens(escape_tags(entry.item.text), share, at, writer.estimate)
        writer.fill(_SKILLS, [(-age, f"{opening}\n{text}\n</skill-text>")])


def _todos(still_open: Sequence[str], facts: Digest) -> list[tuple[int, str]]:
    """Lists todos, open ones first. The live list overrides the log, as other sessions may share it."""
    finished = ("(completed)", "(done)", "(cancelled)")
    todos = [*(todo for todo in facts.todos or () if not still_open or todo.endswith(finished)), *still_open]
    lines = sorted(lists.bullets(todos), key=lambda line: any(mark in line[1] for mark in finished))
    if not (when := lists.ago(facts.requests_since_todos)):
        return lines
    if all(todo.endswith(finished) for todo in todos):
        return []
    return [(-1, f"Last updated{when}. Later work may have finished or replaced these."), *lines]


def _successes(facts: Digest, root: str) -> NumberedLines:
    """Those that had failed come first, since the agent may remember only the failure."""
    steps = list(facts.successes.values())
    lines = lists.steps(steps, root, dated=True)
    return sorted(lines, key=lambda line: steps[-line[0]].entry.ref not in facts.recovered)


def _reports(material: Material) -> NumberedLines:
    """A new summary says the same better."""
    if material.sources.summary:
        return []
    facts, gone = material.facts, [posixpath.basename(path) for path in material.facts.removed]
    return (
        (each.place, f"-{lists.ago(facts.ages[ref])} {escape_tags(outline(each.text, 300))}")
        for each in material.sources.reports
        if (ref := each.entry.ref) not in material.shown and ref not in facts.outdated
        if not any(name in each.text for name in gone)
    )


def _dated(entry: Entry, text: str, requests_since: int) -> NumberedLines:
    when = lists.ago(requests_since)
    warning = f"Written{when}. Later work may have finished or replaced it.\n" if when else ""
    return [(0, warning + said("agent", entry, text.strip()))]


def _progress(writer: SectionWriter, material: Material, root: str, space: int) -> None:
    facts = material.facts

    def part(entry: Entry, text: str, share: float) -> str:
        text = shorten_plan(text.strip(), int(4 * share * space), handle(entry.ref))
        return clip_tokens(text, int(share * space), handle(entry.ref), writer.estimate)

    def is_missing(entry: Entry, text: str) -> bool:
        told = [material.shown.get(entry.ref, ""), *writer.sections[_REQUESTS].values()]
        return space > 500 and not any(text.strip() in words for words in told)

    if facts.plan and facts.requests_since_plan <= 6 and is_missing(*facts.plan):
        entry, plan = facts.plan
        # After several more requests the plan is probably out of date.
        share = 0.1 if facts.requests_since_plan <= 3 else 0.03
        writer.fill(_PLAN, _dated(entry, part(entry, plan, share), facts.requests_since_plan))
    if (failure := facts.failure) and failure.entry.ref not in material.shown and space > 500:
        since = "Files were edited after it. " * failure.edited_since + "It has not succeeded since."
        command = escape_tags(outline(lists.relative(failure.command, root), 400))
        errors = error_lines(failure.output.strip(), min(max(space // 6, 300), 3000))
        writer.fill(_FAILURE, [(0, f"[{handle(failure.entry.ref)}] {command}\n{output(errors)}\n{since}")])
    if (last := facts.last_answer) and not writer.count(_SUMMARY) and is_missing(last, last.item.text):
        writer.fill(_ANSWER, _dated(last, part(last, last.item.text, 0.03), facts.requests_since_answer))
    values = ((at, f"- {escape_tags(lists.relative(line, root))}") for at, line in material.sources.values)
    writer.fill(_VALUES, values, min(0.25 * space, 400), gaps=False)
    writer.fill(_ATTEMPTS, lists.steps(facts.failures, root, dated=True), 0.02 * space)
    writer.fill(_SUCCESSES, _successes(facts, root), min(0.02 * space + 80, 0.08 * space, 300))
    writer.fill(_REPORTS, _reports(material), min(0.05 * space + 100, 0.15 * space, 500))
    writer.fill(_STEPS, lists.steps(facts.steps, root), 0.05 * space, gaps=False)


def _fill_remainder(
    writer: SectionWriter, material: Material, dialogue: Dialogue, root: str, spare: float
) -> None:
    """Spends all but `spare` tokens on the rest of the dialogue, then on more detail of the latest steps."""

    def free() -> float:
        return writer.left - spare

    facts, steps = material.facts, material.facts.steps
    failed = partial(lists.steps, facts.failures, root, dated=True)
    _actions(writer, facts.actions, root, free() / 4)
    writer.fill(_ATTEMPTS, failed(), free() / 8)
    writer.fill(_SUCCESSES, _successes(facts, root), free() / 10)
    with _quoting(writer, dialogue) as within:
        room = dialogue.used + free() - 50
        dialogue.answers(within(room - dialogue.used))
        dialogue.sentences(within(room - dialogue.used), doubtful=True)
        dialogue.whole(within(room - dialogue.used))
    writer.fill(_REPORTS, _reports(material), free() / 4)
    writer.fill(_STEPS, lists.steps(steps, root), free() / 3, gaps=False)
    with _quoting(writer, dialogue) as within:
        dialogue.replies_in_full(within(free() - 50))
    if facts.plan and writer.count(_PLAN):
        writer.fill(_PLAN, _dated(*facts.plan, facts.requests_since_plan), free())
    if (last := facts.last_answer) and writer.count(_ANSWER):
        writer.fill(_ANSWER, _dated(last, last.item.text, facts.requests_since_answer), free())
    writer.fill(_STEPS, lists.steps(steps, root), free() / 3, gaps=False)

    def detailed(characters: int, tokens: float) -> None:
        listed = writer.sections[_STEPS]
        writer.fill(_STEPS, (it for it in lists.steps(steps, root, characters) if it[0] in listed), tokens)

    for characters in (1500, 6000):
        writer.fill(_ATTEMPTS, failed(characters), free() / 4)
        detailed(characters, free())
        writer.fill(_STEPS, lists.steps(steps, root, characters), free(), gaps=False)
    # Only the few texts that are still truncated can use what is left.
    for _ in range(4):
        if (room := int(free())) < 300:
            break
        detailed(_longest(writer, _STEPS) + 2 * room, room)
        writer.fill(_ATTEMPTS, failed(_longest(writer, _ATTEMPTS) + 2 * int(free())), free())
    if free() >= 300:
        with _quoting(writer, dialogue) as within:
            dialogue.truncated(within(free() - 50))


def _longest(writer: SectionWriter, heading: str) -> int:
    return max(map(len, writer.sections[heading].values()), default=0)


def _names(writer: SectionWriter, material: Material, root: str, tokens: float) -> int:
    finder = material.sources.finder
    texts = [*material.shown.values(), *(line for part in writer.sections.values() for line in part.values())]
    known = finder.implied(name for text in texts for name in finder.in_text(text))
    known |= {root + name for name in known} if root else set()
    tokens = min(tokens, writer.left) - writer.estimate(_NAMES) - 5
    rows = lists.names(material.facts, finder, known, root, tokens, writer.estimate)
    writer.fill(_NAMES, enumerate(f"- {source}: {' '.join(names)}" for source, names in rows))
    return sum(len(rows[place][1]) for place in writer.sections[_NAMES])
