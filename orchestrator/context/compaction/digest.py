"""Reads the facts that a briefing carries out of the originals, so that no compaction dilutes them."""

import re
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from orchestrator.context.calls import Action, outline
from orchestrator.context.clip import EXIT, trouble
from orchestrator.context.compaction.names import Finder
from orchestrator.context.exchanges import is_briefing, is_pin, is_request, with_calls
from orchestrator.context.recall import RECALL
from orchestrator.model.items import Entry, Message, Ref, Reply, Result

# What a mention counts for. A name that the agent or the user has typed is likely to be typed again.
_TYPED, _DISCUSSED, _READ, _PRINTED = 3.0, 2.0, 1.0, 0.7
_HALF_LIFE = 12
"""Replies after which a mention counts for half. The decline is hyperbolic: old names never reach zero."""
_CROWD = 60
"""The more names an output has beyond this, the less each is likely to matter."""
_OLD_OUTPUT = 1_500_000
"""Characters of output that are searched for names, newest first."""
_STEPS = 200


@dataclass(frozen=True, slots=True)
class Step:
    entry: Entry
    text: str
    failed: bool = False


@dataclass(slots=True)
class Digest:
    """Every collection has the newest first."""

    requests: list[Entry] = field(default_factory=list)
    changed: dict[str, None] = field(default_factory=dict)
    read: dict[str, None] = field(default_factory=dict)
    todos: Sequence[str] | None = None
    last_words: Entry | None = None
    steps: list[Step] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    sources: dict[str, str] = field(default_factory=dict)
    """For each name, the file or the call where it counted most."""


def digest(history: Sequence[Entry], kept: Container[Ref], finder: Finder) -> Digest:
    """`kept` is what stays in the view, and needs no retelling."""
    found = Digest()
    strongest: dict[str, float] = {}
    age, output = 0, _OLD_OUTPUT

    def count(names: list[str], weight: float, source: str) -> None:
        weight /= (1 + age / _HALF_LIFE) * (1 + len(names) / _CROWD) ** 0.5
        for name in names:
            found.scores[name] += weight
            if weight > strongest.get(name, 0):
                strongest[name], found.sources[name] = weight, source

    for entry, call in reversed(list(with_calls(history))):
        item, told = entry.item, entry.ref not in kept and len(found.steps) < _STEPS
        if is_pin(item) or is_briefing(item):
            continue
        match item:
            case Message() if is_request(item):
                found.requests.append(entry)
                count(finder.in_entry(entry), _TYPED, "the conversation")
            case Message():
                count(finder.in_entry(entry), _DISCUSSED if item.origin == "child" else _PRINTED, "notices")
                if told and item.origin == "child":
                    found.steps.append(Step(entry, f"A sub-agent reported: {outline(item.text, 400)}"))
            case Reply():
                count(finder.in_text(item.text), _DISCUSSED, "the conversation")
                if told and item.text.strip():
                    if found.last_words is None and not item.calls:
                        found.last_words = entry
                    else:
                        found.steps.append(Step(entry, f"Agent: {outline(item.text, 240)}"))
                age += 1
            case Result():
                did = finder.action(call) if call else Action("", item.name)
                files = (*did.changed, *did.read)
                source = files[0] if len(files) == 1 else outline(did.gist, 32)
                count(finder.in_text(did.text), _TYPED, source)
                if output > 0:
                    output -= len(item.text)
                    count(finder.in_entry(entry), _READ if files else _PRINTED, source)
                if not item.error:
                    found.changed.update(dict.fromkeys(did.changed))
                    found.read.update(dict.fromkeys(did.read))
                    found.todos = did.todos if found.todos is None else found.todos
                if told and did.todos is None and item.name != RECALL.name:
                    found.steps.append(Step(entry, f"{did.gist}{_outcome(item, did)}", item.error))
    return found


def _outcome(result: Result, did: Action) -> str:
    """Programs end on their verdict, unless they fail: then it is the first error."""
    if not result.error and (did.only_reads or did.changed):
        return ""
    ending = result.text[-8000:]
    lines = [*(trouble(ending) if result.error else ()), *reversed(ending.splitlines())]
    telling = next((line for line in lines if re.search(r"\w", line) and not re.search(EXIT, line)), "")
    if result.error:
        return f" -> failed: {outline(telling or ending, 160)}"
    return f" -> {outline(telling, 100)}" if telling else ""
