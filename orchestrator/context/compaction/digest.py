"""Extracts a briefing's facts (files, steps, todos, plan, last failure) from the session's full history.

It reads the originals each time, so repeated compactions do not erode the facts.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.context.calls import CallInfo, outline, with_open_file
from orchestrator.context.compaction.names import NameFinder
from orchestrator.context.compaction.outcomes import Outcome, home, outcome, starting_directories
from orchestrator.context.exchanges import is_briefing, is_pin, is_request, is_skill, with_calls
from orchestrator.context.recall import RECALL
from orchestrator.model.items import Entry, Message, Ref, Reply, ToolResult
from orchestrator.model.text import without_surrogates

NEW_REQUEST = "A message from the user"

# The weight of a mention. A name that the agent or the user has typed is likely to be typed again.
_TYPED, _DISCUSSED, _READ, _PRINTED = 3.0, 2.0, 1.0, 0.7
_HALF_LIFE = 12
"""A mention's weight halves after this many replies. The decay is hyperbolic, so it never reaches zero."""
_MANY_NAMES = 60
"""Names count for less in an output that has many more than this."""
_OLD_OUTPUT = 1_500_000
"""Characters of output that are searched for names, newest first."""
_STEPS = 400
_RECENT = 2
"""After more requests than this, a failure no longer describes the present."""
_FRESH_ANSWER = 8
"""After more replies than this, neither does an answer."""
_PLAN = r"(?im)<proposed_plan>|^(?:#+ |\*\*|here.s |here is |my |the ).{0,40}\bplan\b.{0,60}$|^plan:"
_LISTED = r"(?m)^[\s#*]*(?:(?:Step |Phase )?\d+[.):]|[-*] )"
_TODO = r"(?m)^(\S+) \[(pending|in-progress|completed|deleted)\] (.*)"
"""Matches a todo in the output of Segue's own todo tools."""


@dataclass(frozen=True, slots=True)
class StepNote:
    entry: Entry
    text: str
    detail: str = ""
    """The full message or output, shown if there is room. File contents go in the working set instead."""
    requests_since: int = 0
    kind: Hashable = None
    """It is the same for calls that do the same thing, such as all commits."""


@dataclass(frozen=True, slots=True)
class FailedCommand:
    entry: Entry
    command: str
    output: str
    edited_since: bool


@dataclass(slots=True)
class Digest:
    """Every collection has the newest first."""

    changed: dict[str, None] = field(default_factory=dict)
    read: dict[str, None] = field(default_factory=dict)
    removed: set[str] = field(default_factory=set)
    """Those of the changed and read files that a later command removed or moved."""
    todos: Sequence[str] | None = None
    requests_since_todos: int = 0
    plan: tuple[Entry, str] | None = None
    requests_since_plan: int = 0
    failure: FailedCommand | None = None
    """The last command that failed, unless it has succeeded since or the work has moved on."""
    skills: dict[str, Entry] = field(default_factory=dict)
    last_answer: Entry | None = None
    requests_since_answer: int = 0
    steps: list[StepNote] = field(default_factory=list)
    failures: list[StepNote] = field(default_factory=list)
    """Only those that no later call made up for."""
    successes: dict[Ref, StepNote] = field(default_factory=dict)
    """The latest run of each command that does some work, if that run succeeded."""
    recovered: set[Ref] = field(default_factory=set)
    """Those of them that had failed before."""
    outdated: set[Ref] = field(default_factory=set)
    """The replies that followed those failures, and so tell of them."""
    ages: dict[Ref, int] = field(default_factory=dict)
    """For each reply, how many requests have come since."""
    actions: list[StepNote] = field(default_factory=list)
    """Calls with a lasting effect, such as a push, however they ended."""
    scores: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    sources: dict[str, str] = field(default_factory=dict)
    """For each name, the file or call where it scored highest."""


def digest(history: Sequence[Entry], kept: Container[Ref], finder: NameFinder) -> Digest:
    """Entries in `kept` stay in the view, so they are not listed as steps."""
    entries = list(with_calls(history))
    usual = home(finder.action(call) for _, call in entries if call)
    reader = _Reader(kept, finder, usual, starting_directories(entries, finder))
    for entry, call in reversed(entries):
        match entry.item:
            case Message() as item if not (is_pin(item) or is_briefing(item)):
                reader.message(entry, item)
            case Reply() as item:
                reader.reply(entry, item)
            case ToolResult() as item:
                reader.result(
                    entry,
                    item,
                    with_open_file(finder.action(call), item) if call else CallInfo("", item.name),
                )
    if paths := [it for it in (*reader.found.changed, *reader.found.read) if re.match(r"/(?!tmp/)", it)]:
        top = usual or posixpath.commonpath(map(posixpath.dirname, paths))
        reader.found.removed.update(it for it in reader.namesakes if posixpath.dirname(it) == top)
    if reader.todos:
        listed = reversed(reader.todos.items())
        reader.found.todos = [
            f"{key} {task} ({state})" for key, (state, task) in listed if state != "deleted"
        ]
    return reader.found


class _Reader:
    """Reads a history backwards, so it knows how each thing ended before it meets its beginning."""

    def __init__(
        self, kept: Container[Ref], finder: NameFinder, home: str, starts: Mapping[Ref, str]
    ) -> None:
        self.found, self._kept, self._finder = Digest(), kept, finder
        self._home, self._starts = home, starts
        self.todos: dict[str, tuple[str, str]] = {}
        self._strongest: dict[str, float] = {}
        self._proven: dict[Hashable, StepNote] = {}
        self._failing: set[Hashable] = set()
        self._failing_programs: set[str] = set()
        self._removed: set[str] = set()
        self.namesakes: set[str] = set()
        """Paths whose last part a later command removed from its own directory, wherever that was."""
        self._replies = self._requests = 0
        self._output = _OLD_OUTPUT
        self._command_failed = False
        self._next_reply = ""

    def _count(self, names: list[str], weight: float, source: str) -> None:
        weight /= (1 + self._replies / _HALF_LIFE) * (1 + len(names) / _MANY_NAMES) ** 0.5
        for name in names:
            self.found.scores[name] += weight
            if weight > self._strongest.get(name, 0):
                self._strongest[name], self.found.sources[name] = weight, source

    def _step(self, step: StepNote) -> None:
        if step.entry.ref not in self._kept and len(self.found.steps) < _STEPS:
            self.found.steps.append(step)

    def message(self, entry: Entry, item: Message) -> None:
        names = self._finder.in_entry(entry)
        if is_request(item):
            self._requests += 1
            self._count(names, _TYPED, "the conversation")
            if self.found.steps:
                self.found.steps.append(StepNote(entry, NEW_REQUEST))
        else:
            self._count(names, _DISCUSSED if item.origin == "child" else _PRINTED, "notices")
            if item.origin == "child":
                self._step(StepNote(entry, f"A sub-agent reported: {outline(item.text, 400)}", item.text))

    def reply(self, entry: Entry, item: Reply) -> None:
        found = self.found
        self._count(self._finder.in_text(item.text), _DISCUSSED, "the conversation")
        self._replies, self._next_reply = self._replies + 1, entry.ref
        found.ages[entry.ref] = self._requests
        if found.plan is None and (plan := _plan(item, self._finder)):
            found.plan, found.requests_since_plan = (entry, plan), self._requests
        elif entry.ref not in self._kept and item.text.strip():
            if found.last_answer is None and not item.calls and self._replies <= _FRESH_ANSWER:
                found.last_answer, found.requests_since_answer = entry, self._requests
            else:
                self._step(StepNote(entry, f"Agent: {outline(item.text, 240)}", item.text))

    def result(self, entry: Entry, item: ToolResult, info: CallInfo) -> None:
        found, finder, files = self.found, self._finder, (*info.changed, *info.read)
        source = files[0] if len(files) == 1 else info.gist
        self._count(finder.in_text(info.text if info.todos is None else ""), _TYPED, source)
        if self._output > 0 and not (item.error and info.changed):
            self._output -= len(item.text)
            self._count(finder.in_entry(entry), _READ if files else _PRINTED, source)
        ended = outcome(info, item, self._home, self._starts.get(entry.ref, ""))
        worked = ended.verdict == "succeeded"
        noted = re.findall(_TODO, ended.output) if "todo" in item.name and worked else []
        if worked and (noted or info.todos is not None):
            if found.todos is None and not self.todos:
                found.todos, found.requests_since_todos = info.todos, self._requests
            for key, state, task in reversed(noted):
                # Reinserted, so that the todos end up in order of creation.
                self.todos[key] = self.todos.pop(key, (state, task))
        elif is_skill(item):
            found.skills.setdefault(outline(info.text, 200), entry)
        elif item.name != RECALL.name:
            brief = len(ended.output) < 100 and "\n" not in ended.output.strip()
            detail = "" if brief or (files and worked) else ended.output
            step = StepNote(entry, ended.gist, detail, self._requests, ended.needs)
            (self._success if worked else self._failure)(step, ended, info)

    def _success(self, step: StepNote, ended: Outcome, info: CallInfo) -> None:
        found = self.found
        self._removed.update(info.script.removed)
        for path in (*info.changed, *info.read) if self._removed else ():
            if path not in found.changed and path not in found.read:
                if _is_among(path, self._removed):
                    found.removed.add(path)
                elif posixpath.basename(path) in self._removed:
                    self.namesakes.add(path)
        found.changed.update(dict.fromkeys(info.changed))
        found.read.update(dict.fromkeys(info.read))
        latest = ended.proves - self._proven.keys() - self._failing
        # A build of one package says little once the whole project's has failed.
        doubtful = not ended.programs.isdisjoint(self._failing_programs)
        if latest and ended.programs and not (ended.lasting or doubtful) and step.entry.ref not in self._kept:
            found.successes[step.entry.ref] = step
        for key in filter(None, (*ended.proves, ended.exact)):
            self._proven.setdefault(key, step)
        self._step(step)
        if ended.lasting and step.entry.ref not in self._kept:
            found.actions.append(step)

    def _failure(self, step: StepNote, ended: Outcome, info: CallInfo) -> None:
        found, told = self.found, step.entry.ref not in self._kept
        latest = bool(info.command and ended.output.strip() and ended.verdict == "failed")
        latest, self._command_failed = latest and not self._command_failed, latest or self._command_failed
        needs = {ended.exact} if ended.exact in self._proven else ended.needs
        # A call of unknown outcome may have taken effect twice, so its retry settles nothing.
        if needs <= self._proven.keys() and not (ended.lasting and ended.verdict == "outcome unknown"):
            found.recovered.update(self._proven[key].entry.ref for key in needs)
            found.outdated.add(self._next_reply)
            return
        self._step(step)
        if ended.needs <= self._failing:
            return
        self._failing |= ended.needs
        self._failing_programs |= ended.programs
        if told and (ended.lasting or self._requests <= _RECENT or not (info.changed or info.only_reads)):
            (found.actions if ended.lasting else found.failures).append(step)
        if latest and self._requests <= _RECENT:
            found.failure = FailedCommand(step.entry, info.command, ended.output, bool(found.changed))


def _is_among(path: str, removed: Container[str]) -> bool:
    """Whether the path or one of its folders is there. An absolute path may be there by its end."""
    parts = path.split("/")
    folders = ("/".join(parts[:at]) for at in range(1, len(parts) + 1))
    endings = ("/".join(parts[at:]) for at in range(1, len(parts) - 1) if path.startswith("/"))
    return any(each in removed for each in (*folders, *endings))


def _plan(reply: Reply, finder: NameFinder) -> str:
    """Returns a reply's plan: a plan tool's argument, or a list of steps under a "plan" heading."""
    for call in reply.calls:
        if "plan" in call.name.lower() and isinstance(plan := finder.action(call).fields.get("plan"), str):
            return without_surrogates(plan)
    start = re.search(_PLAN, reply.text)
    plan = reply.text[start.start() :] if start else ""
    return plan if len(re.findall(_LISTED, plan)) >= 3 else ""
