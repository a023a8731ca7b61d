"""Extracts a briefing's facts (files, steps, todos, plan, last failure) from the session's full history.

It reads the originals each time, so repeated compactions do not erode the facts.
"""

import re
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from orchestrator.context.calls import CallInfo, outline, unwrap_output
from orchestrator.context.clip import EXIT, find_errors
from orchestrator.context.compaction.names import NameFinder
from orchestrator.context.exchanges import is_briefing, is_pin, is_request, is_skill, with_calls
from orchestrator.context.recall import RECALL
from orchestrator.model.items import Entry, Message, Ref, Reply, ToolResult
from orchestrator.model.text import without_surrogates

# The weight of a mention. A name that the agent or the user has typed is likely to be typed again.
_TYPED, _DISCUSSED, _READ, _PRINTED = 3.0, 2.0, 1.0, 0.7
_HALF_LIFE = 12
"""A mention's weight halves after this many replies. The decay is hyperbolic, so it never reaches zero."""
_MANY_NAMES = 60
"""Names count for less in an output that has many more than this."""
_OLD_OUTPUT = 1_500_000
"""Characters of output that are searched for names, newest first."""
_STEPS = 400
_PLAN = r"(?im)<proposed_plan>|^(?:#+ |\*\*|here.s |here is |my |the ).{0,40}\bplan\b.{0,60}$|^plan:"
_LISTED = r"(?m)^[\s#*]*(?:(?:Step |Phase )?\d+[.):]|[-*] )"
_TODO = r"(?m)^(\S+) \[(pending|in-progress|completed|deleted)\] (.*)"
"""Matches a todo in the output of Segue's own todo tools."""
_REFUSED = r"The user doesn't want|\[Request interrupted"


@dataclass(frozen=True, slots=True)
class StepNote:
    entry: Entry
    text: str
    failed: bool = False
    detail: str = ""
    """The full message or output, shown if there is room. File contents go in the working set instead."""


@dataclass(frozen=True, slots=True)
class FailedCommand:
    entry: Entry
    command: str
    output: str
    fixed: Entry | None
    """A later run of the same command that succeeded."""


@dataclass(slots=True)
class Digest:
    """Every collection has the newest first."""

    changed: dict[str, None] = field(default_factory=dict)
    read: dict[str, None] = field(default_factory=dict)
    todos: Sequence[str] | None = None
    plan: tuple[Entry, str] | None = None
    requests_since_plan: int = 0
    failure: FailedCommand | None = None
    skills: dict[str, Entry] = field(default_factory=dict)
    last_answer: Entry | None = None
    steps: list[StepNote] = field(default_factory=list)
    failures: list[StepNote] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    sources: dict[str, str] = field(default_factory=dict)
    """For each name, the file or call where it scored highest."""


def digest(history: Sequence[Entry], kept: Container[Ref], finder: NameFinder) -> Digest:
    """Entries in `kept` stay in the view, so they are not listed as steps."""
    found = Digest()
    strongest: dict[str, float] = {}
    succeeded: dict[str, Entry] = {}
    todos: dict[str, tuple[str, str]] = {}
    age, output = 0, _OLD_OUTPUT

    def count(names: list[str], weight: float, source: str) -> None:
        weight /= (1 + age / _HALF_LIFE) * (1 + len(names) / _MANY_NAMES) ** 0.5
        for name in names:
            found.scores[name] += weight
            if weight > strongest.get(name, 0):
                strongest[name], found.sources[name] = weight, source

    for entry, call in reversed(list(with_calls(history))):
        item, told = entry.item, entry.ref not in kept and len(found.steps) + len(found.failures) < _STEPS
        if is_pin(item) or is_briefing(item):
            continue
        match item:
            case Message() if is_request(item):
                found.requests_since_plan += found.plan is None
                count(finder.in_entry(entry), _TYPED, "the conversation")
            case Message():
                count(finder.in_entry(entry), _DISCUSSED if item.origin == "child" else _PRINTED, "notices")
                if told and item.origin == "child":
                    gist = f"A sub-agent reported: {outline(item.text, 400)}"
                    found.steps.append(StepNote(entry, gist, detail=item.text))
            case Reply():
                count(finder.in_text(item.text), _DISCUSSED, "the conversation")
                if found.plan is None and (plan := _plan(item, finder)):
                    found.plan = entry, plan
                elif told and item.text.strip():
                    if found.last_answer is None and not item.calls:
                        found.last_answer = entry
                    else:
                        found.steps.append(
                            StepNote(entry, f"Agent: {outline(item.text, 240)}", detail=item.text)
                        )
                age += 1
            case ToolResult():
                info = finder.action(call) if call else CallInfo("", item.name)
                files = (*info.changed, *info.read)
                source = files[0] if len(files) == 1 else info.gist
                count(finder.in_text(info.text if info.todos is None else ""), _TYPED, source)
                if output > 0 and not (item.error and info.changed):
                    output -= len(item.text)
                    count(finder.in_entry(entry), _READ if files else _PRINTED, source)
                text, status = unwrap_output(item.text)
                failed = item.error or status != 0
                if not failed:
                    found.changed.update(dict.fromkeys(info.changed))
                    found.read.update(dict.fromkeys(info.read))
                    found.todos = info.todos if found.todos is None else found.todos
                    succeeded[info.command] = entry
                elif found.failure is None and info.command and text.strip() and not re.match(_REFUSED, text):
                    found.failure = FailedCommand(entry, info.command, text, succeeded.get(info.command))
                noted = re.findall(_TODO, text) if "todo" in item.name and not failed else []
                for key, state, task in reversed(noted):
                    # Reinserted, so that the todos end up in order of creation.
                    todos[key] = todos.pop(key, (state, task))
                if is_skill(item):
                    found.skills.setdefault(outline(info.text, 200), entry)
                elif told and info.todos is None and not noted and item.name != RECALL.name:
                    brief = len(text) < 100 and "\n" not in text.strip()
                    detail = "" if brief or (files and not failed) else text
                    step = StepNote(entry, info.gist + _outcome(text, failed, info), failed, detail)
                    (found.failures if failed else found.steps).append(step)
    if todos:
        listed = reversed(todos.items())
        found.todos = [f"{key} {task} ({state})" for key, (state, task) in listed if state != "deleted"]
    return found


def _plan(reply: Reply, finder: NameFinder) -> str:
    """Returns a reply's plan: a plan tool's argument, or a list of steps under a "plan" heading."""
    for call in reply.calls:
        if "plan" in call.name.lower() and isinstance(plan := finder.action(call).fields.get("plan"), str):
            return without_surrogates(plan)
    start = re.search(_PLAN, reply.text)
    plan = reply.text[start.start() :] if start else ""
    return plan if len(re.findall(_LISTED, plan)) >= 3 else ""


def _outcome(output: str, failed: bool, info: CallInfo) -> str:
    """Sums up a call's output by its first error if it failed, and otherwise by its last line."""
    if not failed and (info.read or info.changed):
        return ""
    ending = output[-8000:]
    lines = [*(find_errors(ending) if failed else ()), *reversed(ending.splitlines())]
    telling = next((line for line in lines if re.search(r"\w", line) and not re.search(EXIT, line)), "")
    if failed:
        return f" -> failed: {outline(telling or ending, 160)}"
    return f" -> {outline(telling, 100)}" if telling else ""
