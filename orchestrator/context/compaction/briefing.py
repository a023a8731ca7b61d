"""Writes the briefing, the message that replaces the compacted history, within a token budget."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from orchestrator.context import sizes
from orchestrator.context.calls import outline
from orchestrator.context.clip import clip_tokens, error_lines, shorten_plan
from orchestrator.context.compaction import dialogue, lists, working_set
from orchestrator.context.compaction.digest import Digest
from orchestrator.context.compaction.names import NameFinder
from orchestrator.context.compaction.quoting import escape_tags, output, said
from orchestrator.context.compaction.sections import NumberedLines, SectionWriter
from orchestrator.context.exchanges import is_request
from orchestrator.context.tokens import estimate_tokens
from orchestrator.context.view import Context
from orchestrator.model.items import Entry, Ref, handle

OPENING = (
    "Briefing on the earlier conversation. Segue's `recall` tool has every original, by search or handle."
)
_CARRY_ON = "Carry on with the latest request from where the work stands."

_SKILLS = "Loaded skills"
_REQUESTS = "Earlier messages (history: the latest message is the active request, but their rules still hold)"
_SUMMARY = "Summary"
_CHANGED, _READ, _NAMES = "Files changed", "Files read", "Names, by where they appeared"
_WORKING_SET = "Working set (files as last seen, with later edits applied)"
_ATTEMPTS, _ANSWER, _STEPS = "Failed attempts", "The agent's last answer in that part", "Latest steps"
_FAILURE, _PLAN, _TODOS = "The last failing command", "The latest plan", "Todos"
_CHILDREN = "Sub-agents still running"
_ORDER = (
    *(_SKILLS, _REQUESTS, _SUMMARY, _CHANGED, _READ, _NAMES, _WORKING_SET),
    *(_ATTEMPTS, _ANSWER, _STEPS, _FAILURE, _PLAN, _TODOS, _CHILDREN),
)

_LISTS_SHARE = 0.14
"""The largest share of the compacted context that the lists of files and names may take together."""
_NAME_TOKENS = 4000
"""The most tokens spent on names. A longer list would not be read."""


def summary_in(briefing: str) -> str:
    """Returns the model-written part of a briefing. A summary from another tool is returned whole."""
    if not briefing.startswith(OPENING):
        return briefing
    return briefing.partition("<model-summary>\n")[2].partition("\n</model-summary>")[0]


@dataclass(frozen=True, slots=True)
class Briefing:
    text: str
    summary: str
    kept: dict[str, int]


@dataclass(frozen=True, slots=True)
class Material:
    """Everything that a briefing could include, before the budget is applied."""

    context: Context
    facts: Digest
    finder: NameFinder
    visible: Sequence[Entry]
    shown: Mapping[Ref, str]
    """The text of each entry that stays in the view, including its calls' arguments."""
    skills: Mapping[str, Entry]
    messages: Sequence[dialogue.UserMessage]
    blocks: Sequence[working_set.Block]
    root: str


def gather(context: Context, facts: Digest, finder: NameFinder, visible: Sequence[Entry]) -> Material:
    def text(entry: Entry) -> str:
        return "\n".join(finder.texts(entry))

    shown = {entry.ref: text(entry) for entry in visible}
    return Material(
        context=context,
        facts=facts,
        finder=finder,
        visible=visible,
        shown=shown,
        skills={name: entry for name, entry in facts.skills.items() if shown.get(entry.ref) != text(entry)},
        messages=dialogue.messages(context.history, shown),
        blocks=working_set.ranked(context.history, shown, finder),
        root=lists.shared_root([*facts.changed, *facts.read]),
    )


def write(
    material: Material, count: Callable[[str], int], tokens: int, summary: str, summary_tokens: int
) -> Briefing:
    """Fills the sections by priority. Each gets a share of the budget and passes on what it leaves."""
    facts, context = material.facts, material.context
    root = material.root if tokens > 500 else ""
    opening = OPENING + (f"\nIn the lists, $ROOT/ stands for {escape_tags(root)}" if root else "")
    ending = _CARRY_ON if context.mid_turn else ""
    writer = SectionWriter(tokens - count(opening) - count(ending) - 2, count)

    _skills(writer, material.skills, int((0.5 if summary else 0.7) * writer.left))
    summary = clip_tokens(
        escape_tags(summary.strip()), min(summary_tokens, writer.left - 20), "by query", count
    )
    if summary:
        writer.fill(_SUMMARY, [(0, f"<model-summary>\n{summary}\n</model-summary>")])
    space = writer.left

    writer.fill(_CHILDREN, lists.bullets(context.children), 0.15 * space)
    writer.fill(_TODOS, _todos(context.todos, facts.todos or ()), 0.1 * space)
    _dialogue(writer, material.messages, space)
    _progress(writer, material, root, space)

    beside = sizes.exact(material.visible, context.tokenizer)
    bare, before = min(_LISTS_SHARE * (tokens + beside), _NAME_TOKENS, 0.4 * writer.left), writer.left
    changed = lists.unique_paths(list(facts.changed))
    read = [path for path in lists.unique_paths([*changed, *facts.read]) if path not in facts.changed]
    writer.fill(_CHANGED, lists.bullets(changed, root), 0.7 * bare)
    writer.fill(_READ, lists.bullets(read, root), 0.15 * bare)
    listed = before - writer.left

    files = working_set.render(material.blocks, writer.left - (bare - listed) - 20, count)
    writer.fill(_WORKING_SET, reversed(list(enumerate(files))))
    _fill_remainder(writer, material, root, spare=bare - listed)
    # If there was too little material to fill the budget, names must not grow to take up the rest.
    used = tokens - writer.left - listed + beside
    names = _names(writer, material, root, min(bare, used * _LISTS_SHARE / (1 - _LISTS_SHARE)) - listed)
    _fill_remainder(writer, material, root, spare=0)

    quoted = writer.sections[_REQUESTS]
    told = [message for message in material.messages if message.entry.ref not in material.shown]
    kept = {
        "user_messages": sum(is_request(t.entry.item) and quoted.get(t.place) == t.whole[1] for t in told),
        "questions": sum(message.place - 1 in quoted for message in material.messages),
        "skills": writer.count(_SKILLS),
        "files_in_working_set": writer.count(_WORKING_SET),
        "files_changed": writer.count(_CHANGED),
        "files_read": writer.count(_READ),
        "todos": writer.count(_TODOS),
        "children": writer.count(_CHILDREN),
        "names": names,
    }
    text = "\n\n".join(filter(None, [opening, *writer.parts(_ORDER), ending]))
    return Briefing(text, summary if writer.count(_SUMMARY) else "", kept)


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


def _todos(still_open: Sequence[str], logged: Sequence[str]) -> list[tuple[int, str]]:
    """Lists todos, open ones first. The live list overrides the log, as other sessions may share it."""
    finished = ("(completed)", "(done)", "(cancelled)")
    todos = [*(todo for todo in logged if not still_open or todo.endswith(finished)), *still_open]
    return sorted(lists.bullets(todos), key=lambda line: any(mark in line[1] for mark in finished))


def _dialogue(writer: SectionWriter, messages: Sequence[dialogue.UserMessage], space: int) -> None:
    fill, quoted = partial(writer.fill, _REQUESTS), writer.sections[_REQUESTS]

    def excerpts(among: Sequence[dialogue.UserMessage], tokens: int) -> NumberedLines:
        return dialogue.excerpts(
            [each for each in among if each.place not in quoted], tokens, writer.estimate
        )

    start, whole = writer.left, [message.whole for message in messages]
    if sum(estimate_tokens(line) for _, line in whole) < space:
        fit = sum(writer.estimate(line) for _, line in whole) <= 0.5 * space
        fill(whole if fit else (), space)
    fill(whole[:1], 0.25 * space)
    fill(excerpts(messages[:1], int(0.15 * space)), 0.2 * space)
    # Typed messages are short and irreplaceable. A long message is mostly pasted text.
    fill((line for line in whole if len(line[1]) < 700), 0.45 * space)
    answered = [message for message in messages if message.place in quoted and message.answers]
    fill(dialogue.questions(answered, options=False), 0.3 * space)
    fill(whole, 0.35 * space - (start - writer.left))
    fill(excerpts(messages, 100), 0.05 * space)
    fill(dialogue.proposals(sorted(answered, key=lambda each: each.place)[-1:], space // 5), 0.07 * space)
    fill(dialogue.questions(answered, options=True), 0.03 * space)


def _progress(writer: SectionWriter, material: Material, root: str, space: int) -> None:
    facts = material.facts

    def part(entry: Entry, text: str, share: float) -> str:
        return clip_tokens(text.strip(), int(share * space), handle(entry.ref), writer.estimate)

    def is_missing(entry: Entry, text: str) -> bool:
        told = [material.shown.get(entry.ref, ""), *writer.sections[_REQUESTS].values()]
        return space > 500 and not any(text.strip() in words for words in told)

    if facts.plan and is_missing(*facts.plan):
        entry, plan = facts.plan
        # After several more requests the plan is probably out of date.
        share = 0.1 if facts.requests_since_plan <= 3 else 0.04
        plan = part(entry, shorten_plan(plan, int(4 * share * space), handle(entry.ref)), share)
        writer.fill(_PLAN, [(0, said("agent", entry, plan))])
    if (failure := facts.failure) and failure.entry.ref not in material.shown and space > 500:
        later = f" (it succeeded later, at {handle(failure.fixed.ref)})" if failure.fixed else ""
        command = escape_tags(outline(lists.relative(failure.command, root), 160 if failure.fixed else 400))
        errors = error_lines(
            failure.output.strip(), 400 if failure.fixed else min(max(space // 6, 300), 3000)
        )
        line = f"[{handle(failure.entry.ref)}] {command}{later}\n{output(errors)}"
        writer.fill(_FAILURE, [(0, line)])
    if (last := facts.last_answer) and not writer.count(_SUMMARY) and is_missing(last, last.item.text):
        writer.fill(_ANSWER, [(0, said("agent", last, part(last, last.item.text, 0.03)))])
    writer.fill(_ATTEMPTS, lists.steps(facts.failures, root), 0.02 * space)
    writer.fill(_STEPS, lists.steps(facts.steps, root), 0.05 * space)


def _fill_remainder(writer: SectionWriter, material: Material, root: str, spare: float) -> None:
    """Spends all but `spare` tokens on the rest of the dialogue, then on more detail of the latest steps."""

    def free() -> float:
        return writer.left - spare

    facts, messages, quoted = material.facts, material.messages, writer.sections[_REQUESTS]
    steps, failed = facts.steps, facts.failures
    writer.fill(_REQUESTS, (message.whole for message in messages), free())
    answered = [message for message in messages if message.place in quoted]
    writer.fill(_REQUESTS, dialogue.questions(answered, options=True), free())
    writer.fill(_REQUESTS, dialogue.proposals(answered, 4000), free() / 2)
    for heading, told in (_PLAN, facts.plan), (_ANSWER, facts.last_answer and (facts.last_answer, "")):
        if told and writer.count(heading):
            whole = said("agent", told[0], (told[1] or told[0].item.text).strip())
            writer.fill(heading, [(0, whole)], free())
    writer.fill(_STEPS, lists.steps(steps, root), free() / 3)
    for characters in (1500, 6000):
        writer.fill(_ATTEMPTS, lists.steps(failed, root, characters), free() / 4)
        writer.fill(_STEPS, lists.steps(steps, root, characters), free())
    # Only the few texts that are still truncated can use what is left.
    for _ in range(4):
        room = int(free())
        if room < 300:
            break
        writer.fill(_STEPS, lists.steps(steps, root, _longest(writer, _STEPS) + 2 * room), room)
        room = int(free())
        writer.fill(_ATTEMPTS, lists.steps(failed, root, _longest(writer, _ATTEMPTS) + 2 * room), room)
    cut = [message for message in messages if quoted.get(message.place) != message.whole[1]]
    if (room := int(free())) >= 300 and cut:
        writer.fill(_REQUESTS, dialogue.excerpts(cut, max(room // len(cut), 200), writer.estimate), room)


def _longest(writer: SectionWriter, heading: str) -> int:
    return max(map(len, writer.sections[heading].values()), default=0)


def _names(writer: SectionWriter, material: Material, root: str, tokens: float) -> int:
    finder = material.finder
    texts = [*material.shown.values(), *(line for part in writer.sections.values() for line in part.values())]
    known = finder.implied(name for text in texts for name in finder.in_text(text))
    known |= {root + name for name in known} if root else set()
    tokens = min(tokens, writer.left) - writer.estimate(_NAMES) - 5
    rows = lists.names(material.facts, finder, known, root, tokens, writer.estimate)
    writer.fill(_NAMES, enumerate(f"- {source}: {' '.join(names)}" for source, names in rows))
    return sum(len(rows[place][1]) for place in writer.sections[_NAMES])
