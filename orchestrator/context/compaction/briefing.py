"""Writes the briefing, the message that replaces the compacted history, within a token budget."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.context import sizes
from orchestrator.context.calls import outline
from orchestrator.context.clip import clip_tokens, error_lines, skeleton
from orchestrator.context.compaction import dialogue, lists, working_set
from orchestrator.context.compaction.digest import Digest
from orchestrator.context.compaction.names import Finder
from orchestrator.context.compaction.quoting import inert, output, said
from orchestrator.context.compaction.sheet import Sheet
from orchestrator.context.exchanges import is_request
from orchestrator.context.tokens import quick
from orchestrator.context.view import Context
from orchestrator.model.items import Entry, Ref, Reply, handle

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

_BARE = 0.14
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
    found: Digest
    finder: Finder
    visible: Sequence[Entry]
    """The entries that stay in the view."""
    shown: Mapping[Ref, str]
    """The text of each visible entry, including its calls' arguments."""
    skills: Mapping[str, Entry]
    turns: Sequence[dialogue.Turn]
    blocks: Sequence[working_set.Block]
    root: str


def gather(context: Context, found: Digest, finder: Finder, visible: Sequence[Entry]) -> Material:
    def text(entry: Entry) -> str:
        calls = entry.item.calls if isinstance(entry.item, Reply) else []
        return "\n".join([entry.item.text, *(finder.action(call).text for call in calls)])

    shown = {entry.ref: text(entry) for entry in visible}
    return Material(
        context=context,
        found=found,
        finder=finder,
        visible=visible,
        shown=shown,
        skills={name: entry for name, entry in found.skills.items() if shown.get(entry.ref) != text(entry)},
        turns=dialogue.turns(context.history, shown),
        blocks=working_set.ranked(context.history, shown, finder),
        root=lists.shared_root([*found.changed, *found.read]),
    )


def write(
    material: Material, count: Callable[[str], int], tokens: int, summary: str, summary_tokens: int
) -> Briefing:
    """Fills the sections in order of priority. Each gets a share of the budget and passes on what it
    leaves."""
    root = material.root if tokens > 500 else ""
    opening = OPENING + (f"\nIn the lists, $ROOT/ stands for {inert(root)}" if root else "")
    ending = _CARRY_ON if material.context.mid_turn else ""
    sheet = Sheet(tokens - count(opening) - count(ending) - 2, count)

    _skills(sheet, material.skills, int((0.5 if summary else 0.7) * sheet.left))
    summary = clip_tokens(inert(summary.strip()), min(summary_tokens, sheet.left - 20), "by query", count)
    if summary:
        sheet.fill(_SUMMARY, [(0, f"<model-summary>\n{summary}\n</model-summary>")], sheet.left)
    space = sheet.left

    sheet.fill(_CHILDREN, lists.bullets(material.context.children), 0.15 * space)
    sheet.fill(_TODOS, _todos(material.context.todos, material.found.todos or ()), 0.1 * space)
    _dialogue(sheet, material.turns, space)
    _progress(sheet, material, root, space)

    beside = sizes.exact(material.visible, material.context.tokenizer)
    bare, before = min(_BARE * (tokens + beside), _NAME_TOKENS, 0.4 * sheet.left), sheet.left
    changed = lists.once(list(material.found.changed))
    read = [
        path for path in lists.once([*changed, *material.found.read]) if path not in material.found.changed
    ]
    sheet.fill(_CHANGED, lists.bullets(changed, root), 0.7 * bare)
    sheet.fill(_READ, lists.bullets(read, root), 0.15 * bare)
    listed = before - sheet.left

    files = working_set.written(material.blocks, sheet.left - (bare - listed) - 20, count)
    sheet.fill(_WORKING_SET, reversed(list(enumerate(files))), sheet.left)
    _more(sheet, material, root, spare=bare - listed)
    # If there was too little material to fill the budget, names must not grow to take up the rest.
    used = tokens - sheet.left - listed + beside
    names = _names(sheet, material, root, min(bare, used * _BARE / (1 - _BARE)) - listed)
    _more(sheet, material, root, spare=0)

    quoted = sheet.sections[_REQUESTS]
    told = [turn for turn in material.turns if turn.entry.ref not in material.shown]
    kept = {
        "user_messages": sum(is_request(t.entry.item) and quoted.get(t.place) == t.whole[1] for t in told),
        "questions": sum(turn.place - 1 in quoted for turn in material.turns),
        "skills": sheet.count(_SKILLS),
        "files_in_working_set": sheet.count(_WORKING_SET),
        "files_changed": sheet.count(_CHANGED),
        "files_read": sheet.count(_READ),
        "todos": sheet.count(_TODOS),
        "children": sheet.count(_CHILDREN),
        "names": names,
    }
    text = "\n\n".join(filter(None, [opening, *sheet.parts(_ORDER), ending]))
    return Briefing(text, summary if sheet.count(_SUMMARY) else "", kept)


def _skills(sheet: Sheet, newest_first: Mapping[str, Entry], tokens: int) -> None:
    """Adds the loaded skills, shortest first, so that only those above an even share are truncated."""
    floor = sheet.left - tokens
    by_size = sorted(enumerate(newest_first.items()), key=lambda pair: len(pair[1][1].item.text))
    for done, (age, (name, entry)) in enumerate(by_size):
        at = handle(entry.ref)
        opening = f'<skill-text name="{inert(name)}" at="{at}">'
        share = (sheet.left - floor) // (len(by_size) - done) - sheet.estimate(opening) - 15
        text = clip_tokens(inert(entry.item.text), share, at, sheet.estimate)
        sheet.fill(_SKILLS, [(-age, f"{opening}\n{text}\n</skill-text>")], sheet.left)


def _todos(still_open: Sequence[str], logged: Sequence[str]) -> list[tuple[int, str]]:
    """Lists todos, open ones first. The session's list wins over the log's, since other sessions may share
    it."""
    finished = ("(completed)", "(done)", "(cancelled)")
    todos = [*(todo for todo in logged if not still_open or todo.endswith(finished)), *still_open]
    return sorted(lists.bullets(todos), key=lambda line: any(mark in line[1] for mark in finished))


def _dialogue(sheet: Sheet, turns: Sequence[dialogue.Turn], space: int) -> None:
    def missing(among: Sequence[dialogue.Turn]) -> list[dialogue.Turn]:
        return [turn for turn in among if turn.place not in sheet.sections[_REQUESTS]]

    start, whole = sheet.left, [turn.whole for turn in turns]
    if sum(quick(line) for _, line in whole) < space:
        fit = sum(sheet.estimate(line) for _, line in whole) <= 0.5 * space
        sheet.fill(_REQUESTS, whole if fit else (), space)
    sheet.fill(_REQUESTS, whole[:1], 0.25 * space)
    sheet.fill(
        _REQUESTS, dialogue.excerpts(missing(turns[:1]), int(0.15 * space), sheet.estimate), 0.2 * space
    )
    # Typed messages are short and irreplaceable. A long message is mostly pasted text.
    sheet.fill(_REQUESTS, (line for line in whole if len(line[1]) < 700), 0.45 * space)
    answered = [turn for turn in turns if turn.place in sheet.sections[_REQUESTS]]
    sheet.fill(_REQUESTS, dialogue.questions(answered, options=False), 0.3 * space)
    sheet.fill(_REQUESTS, whole, 0.35 * space - (start - sheet.left))
    sheet.fill(_REQUESTS, dialogue.excerpts(missing(turns), 100, sheet.estimate), 0.05 * space)
    latest = sorted((turn for turn in answered if turn.answers), key=lambda turn: turn.place)[-1:]
    sheet.fill(_REQUESTS, dialogue.proposals(latest, space // 5), 0.07 * space)
    sheet.fill(_REQUESTS, dialogue.questions(answered, options=True), 0.03 * space)


def _progress(sheet: Sheet, material: Material, root: str, space: int) -> None:
    """Adds the latest plan, the last failing command, the last answer and the latest steps."""
    found = material.found

    def part(entry: Entry, text: str, share: float) -> str:
        return clip_tokens(text.strip(), int(share * space), handle(entry.ref), sheet.estimate)

    def untold(entry: Entry, text: str) -> bool:
        told = [material.shown.get(entry.ref, ""), *sheet.sections[_REQUESTS].values()]
        return space > 500 and not any(text.strip() in words for words in told)

    if found.plan and untold(*found.plan):
        entry, plan = found.plan
        # After several more requests the plan is probably out of date.
        share = 0.1 if found.requests_since_plan <= 3 else 0.04
        plan = part(entry, skeleton(plan, int(4 * share * space), handle(entry.ref)), share)
        sheet.fill(_PLAN, [(0, said("agent", entry, plan))], sheet.left)
    if (failure := found.failure) and failure.entry.ref not in material.shown and space > 500:
        later = f" (it succeeded later, at {handle(failure.mended.ref)})" if failure.mended else ""
        command = inert(outline(lists.relative(failure.command, root), 160 if failure.mended else 400))
        errors = error_lines(
            failure.output.strip(), 400 if failure.mended else min(max(space // 6, 300), 3000)
        )
        line = f"[{handle(failure.entry.ref)}] {command}{later}\n{output(errors)}"
        sheet.fill(_FAILURE, [(0, line)], sheet.left)
    if (last := found.last_words) and not sheet.count(_SUMMARY) and untold(last, last.item.text):
        sheet.fill(_ANSWER, [(0, said("agent", last, part(last, last.item.text, 0.03)))], sheet.left)
    sheet.fill(_ATTEMPTS, lists.steps([step for step in found.steps if step.failed], root), 0.02 * space)
    sheet.fill(_STEPS, lists.steps([step for step in found.steps if not step.failed], root), 0.05 * space)


def _more(sheet: Sheet, material: Material, root: str, spare: float) -> None:
    """Spends all but `spare` tokens on the rest of the dialogue, then on more detail of the latest steps."""
    found, turns = material.found, material.turns
    steps = [step for step in found.steps if not step.failed]
    failed = [step for step in found.steps if step.failed]
    sheet.fill(_REQUESTS, (turn.whole for turn in turns), sheet.left - spare)
    answered = [turn for turn in turns if turn.place in sheet.sections[_REQUESTS]]
    sheet.fill(_REQUESTS, dialogue.questions(answered, options=True), sheet.left - spare)
    sheet.fill(_REQUESTS, dialogue.proposals(answered, 4000), (sheet.left - spare) / 2)
    for heading, told in (_PLAN, found.plan), (_ANSWER, found.last_words and (found.last_words, "")):
        if told and sheet.count(heading):
            whole = said("agent", told[0], (told[1] or told[0].item.text).strip())
            sheet.fill(heading, [(0, whole)], sheet.left - spare)
    sheet.fill(_STEPS, lists.steps(steps, root), (sheet.left - spare) / 3)
    for characters in (1500, 6000):
        sheet.fill(_ATTEMPTS, lists.steps(failed, root, characters), (sheet.left - spare) / 4)
        sheet.fill(_STEPS, lists.steps(steps, root, characters), sheet.left - spare)
    # Only the few texts that are still truncated can use what is left.
    for _ in range(4):
        room = int(sheet.left - spare)
        if room < 300:
            break
        sheet.fill(_STEPS, lists.steps(steps, root, _longest(sheet, _STEPS) + 2 * room), room)
        room = int(sheet.left - spare)
        sheet.fill(_ATTEMPTS, lists.steps(failed, root, _longest(sheet, _ATTEMPTS) + 2 * room), room)
    cut = [turn for turn in turns if sheet.sections[_REQUESTS].get(turn.place) != turn.whole[1]]
    if (room := int(sheet.left - spare)) >= 300 and cut:
        sheet.fill(_REQUESTS, dialogue.excerpts(cut, max(room // len(cut), 200), sheet.estimate), room)


def _longest(sheet: Sheet, heading: str) -> int:
    return max(map(len, sheet.sections[heading].values()), default=0)


def _names(sheet: Sheet, material: Material, root: str, tokens: float) -> int:
    finder = material.finder
    texts = [*material.shown.values(), *(line for part in sheet.sections.values() for line in part.values())]
    known = finder.implied(name for text in texts for name in finder.in_text(text))
    known |= {root + name for name in known} if root else set()
    tokens = min(tokens, sheet.left) - sheet.estimate(_NAMES) - 5
    rows = lists.names(material.found, finder, known, root, tokens, sheet.estimate)
    sheet.fill(_NAMES, enumerate(f"- {source}: {' '.join(names)}" for source, names in rows), sheet.left)
    return sum(len(rows[place][1]) for place in sheet.sections[_NAMES])
