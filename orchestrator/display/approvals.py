"""This module builds the text of an approval prompt: the whole call, with invisible characters shown."""

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.display.diffs import patch_lines
from orchestrator.display.items import Passage, Role
from orchestrator.model.text import as_typed
from orchestrator.verbs.run.approvals import ApprovalRequest

SETTLE_SECONDS = 0.4
"""A prompt accepts no answer until typing has paused this long, so that a stray key cannot answer it."""

_IN_THE_DIFF = ("content", "edits")
_NOT_PLAIN = re.compile(r"[^\n\x20-\x7e]")
# Letters and marks that draw nothing: fillers, the blank Braille cell, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_GAP = re.compile(r"[ \t]{80,}|\n(?:[ \t]*+\n){5,}")


@dataclass(frozen=True)
class ApprovalText:
    """Each text is safe to print, and none holds a line break."""

    title: str
    lines: tuple[Passage, ...]
    reason: str = ""
    always: str | None = None
    """The rule that an answer of "always" would add, if that answer is offered."""

    @property
    def body(self) -> list[Passage]:
        notes = self.reason, self.always and f"Always would allow, in this session: {self.always}"
        return [*self.lines, *((note, "quiet") for note in notes if note)]


def reveal_hidden(text: str) -> str:
    """Returns the text with invisible characters and long runs of whitespace spelled out."""
    return _NOT_PLAIN.sub(_spelled, _GAP.sub(_counted, text))


def _counted(gap: re.Match[str]) -> str:
    breaks = gap[0].count("\n")
    return f"\n⟨{breaks - 1:,} blank lines⟩\n" if breaks else f"⟨{len(gap[0]):,} blanks⟩"


def _spelled(found: re.Match[str]) -> str:
    character = found[0]
    hidden = unicodedata.category(character)[0] in "CZ" or _BLANK.match(character)
    return f"⟨U+{ord(character):04X}⟩" if hidden and character != "\t" else character


def _flat(text: str) -> str:
    return reveal_hidden(text).replace("\n", "⟨U+000A⟩")


def approval_text(request: ApprovalRequest) -> ApprovalText:
    if request.question:
        before: list[Passage] = [*unread(request), ("Its question:", "label")] if request.queued else []
        return ApprovalText(f"{_flat(request.agent)} asks", (*before, *_quoted(request.reason)))
    wish = f"reach {_flat(request.host)}" if request.host else f"run {_flat(request.tool)}"
    title = f"{_flat(request.agent)} wants to {wish}"
    reason = _flat(" ".join(request.reason.split("\n")))
    return ApprovalText(
        title,
        (*unread(request), (f"in {_flat(request.cwd)}", "quiet"), *_call(request)),
        reason,
        request.rule and _flat(request.rule),
    )


def unread(request: ApprovalRequest) -> Iterator[Passage]:
    """Yields the lines about the queued messages, which come before all else in a prompt."""
    for text in request.queued:
        yield "The agent has not read this message yet, and gets it only after your answer:", "notice"
        yield from _quoted(as_typed(text)[0], role="notice")


def _call(request: ApprovalRequest) -> Iterator[Passage]:
    try:
        given = dict(json.loads(request.arguments).items())
    except (ValueError, AttributeError, RecursionError):
        yield from _quoted(request.arguments)
        return
    for name, value in given.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if request.diff is not None and name in _IN_THE_DIFF:
            continue
        if name in ("old_string", "new_string"):  # An external agent's edit.
            yield from (
                _quoted(text, "- ", "removed") if name == "old_string" else _quoted(text, "+ ", "added")
            )
        elif "\n" in text:
            yield f"{_flat(name)}:", "label"
            yield from _quoted(text)
        else:
            yield f"{_flat(name)}: {reveal_hidden(text)}", "text"
    if request.diff is not None:
        yield from patch_lines(reveal_hidden(request.diff.removesuffix("\n")))


def _quoted(text: str, margin: str = "│ ", role: Role = "text") -> Iterator[Passage]:
    """Adds a margin, so that a line of the text cannot pass for a part of the prompt."""
    return ((margin + line, role) for line in reveal_hidden(text).split("\n"))
