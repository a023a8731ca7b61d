"""Chooses which of the user's earlier words a briefing quotes, and which of the agent's they need."""

import re
from bisect import bisect, insort
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby

from orchestrator.context.clip import clip_tokens
from orchestrator.context.compaction import questions
from orchestrator.context.compaction.quoting import escape_tags, said, speaker
from orchestrator.context.compaction.ranking import Ranked
from orchestrator.context.compaction.rules import WITHDRAWN
from orchestrator.context.compaction.sections import MAX_MISSES
from orchestrator.context.exchanges import is_briefing, is_from_user, is_request
from orchestrator.context.tokens import estimate_tokens
from orchestrator.model.items import Entry, Message, Ref, Reply, Rule, handle

_CHATTER = r"\W*+[A-Za-z.]{0,12}+\W*+"
"""One plain word, such as "ok", "wow" or a mistyped slash command."""
_LATEST = 3
_TYPED = 700
"""A longer message is mostly pasted text."""
_SHORT = 140
"""A message up to this long is quoted whole or not at all."""
_TAG_TOKENS = 13
_GAP = "[...]"
_BLANK = "\uffff"


@dataclass(slots=True)
class _Quote:
    """One message, and how much of it is shown."""

    place: int
    entry: Entry
    text: str
    """The message without its withdrawn instructions."""
    answers: Entry | None
    """The agent's reply that it answers, if it makes no sense without that."""
    visible: bool
    prominent: bool = False
    """Whether it has a tag and a handle of its own. The others share a tag, which saves a third."""
    shown: str = ""
    question: str = ""
    spans: set[tuple[int, int]] = field(default_factory=set)
    cost: int = 0


class Dialogue:
    """Each method quotes more, within the `tokens` that it is given."""

    def __init__(
        self,
        history: Sequence[Entry],
        visible: Container[Ref],
        best_first: Sequence[Ranked],
        rules: Sequence[Rule],
        count: Callable[[str], int],
    ) -> None:
        self._quotes, self._count = _quotes(history, visible, rules), count
        self._by_ref = {quote.entry.ref: quote for quote in self._quotes if not quote.visible}
        self._sentences = [
            each
            for each in best_first
            if each.entry.ref in self._by_ref
            if not any(rule.ref == each.entry.ref and each.text in rule.text for rule in rules)
        ]
        self._shown: list[_Quote] = []
        self._piece_cost = cache(lambda piece: count(f" {piece}"))
        self._floor = 0.0
        self.used = 0
        told = list(self._by_ref.values())
        self._task, self._latest = told[:1], told[: -_LATEST - 1 : -1]
        for quote in self._quotes:
            quote.prominent = bool(quote.answers) or len(quote.text) > _TYPED
        for quote in (*self._task, *self._latest):
            quote.prominent = True

    @property
    def size(self) -> int:
        """About how many tokens all the messages take."""
        return sum(estimate_tokens(quote.text) for quote in self._by_ref.values())

    def essentials(self, tokens: float) -> None:
        """The first task, and the latest messages with their questions."""
        self._whole(self._task, 0.5 * tokens)
        self._ends(self._task, int(0.2 * tokens), 0.3 * tokens)
        self._ask(self._latest + [it for it in self._quotes if it.visible], 1, 0.3 * tokens)
        self._whole([quote for quote in self._latest if len(quote.text) < 2000], 0.3 * tokens)

    def answers(self, tokens: float) -> None:
        """Short replies, each with its question."""
        self._ask(reversed(self._quotes), 0, tokens)

    def sentences(self, tokens: float, doubtful: bool = False) -> None:
        """The best sentences. `doubtful` admits those of long passages, with their introduction."""

        def changes() -> Iterator[bool]:
            for each in self._sentences:
                quote, lead = self._by_ref[each.entry.ref], each.sentence.lead
                wanted = each.sentence.source == "typed" or doubtful
                if wanted and quote.shown != quote.text and each.text not in quote.shown:
                    parts = [each.sentence, *([each.parts[lead]] if lead is not None else [])]
                    # The opening of a long message says what it is.
                    opening = each.parts[0]
                    if len(quote.text) > _TYPED and opening.source == "typed" and opening.end < _SHORT:
                        parts.append(opening)
                    spans = quote.spans | {(part.start, part.end) for part in parts}
                    if fits := self._show(quote, _excerpt(quote, spans)):
                        quote.spans = spans
                    yield fits

        self._spend(changes(), tokens)

    def whole(self, tokens: float) -> None:
        """Whole messages, the shortest first."""
        self._whole(
            sorted(self._by_ref.values(), key=lambda quote: len(quote.text) - len(quote.shown)), tokens
        )

    def replies_in_full(self, tokens: float) -> None:
        """More of what the agent said before each short reply."""
        limit = self.used + tokens
        self._ask(reversed(self._quotes), 1, tokens)
        self.proposals(len(self._quotes), 4000, (limit - self.used) / 2)

    def proposals(self, latest: int, characters: int, tokens: float) -> None:
        """The whole of what the agent said before the `latest` short replies."""
        asked = [(quote, quote.answers) for quote in reversed(self._quotes) if quote.answers][:latest]
        changes = (
            self._show(quote, quote.shown, questions.proposal(reply.item.text, characters, handle(reply.ref)))
            for quote, reply in asked
            if quote.question
        )
        self._spend(changes, tokens)

    def truncated(self, tokens: float) -> None:
        """The start and the end of messages that are too long to quote."""
        cut = [quote for quote in reversed(self._by_ref.values()) if quote.shown != quote.text]
        self._ends(cut, max(int(tokens) // max(len(cut), 1), 100), tokens)

    def _whole(self, quotes: Iterable[_Quote], tokens: float) -> None:
        self._spend((self._show(it, it.text) for it in quotes if it.shown != it.text), tokens)

    def _ends(self, quotes: Iterable[_Quote], each: int, tokens: float) -> None:
        def changes() -> Iterator[bool]:
            for quote in quotes:
                ends = clip_tokens(quote.text, each, handle(quote.entry.ref), self._count)
                if quote.shown != quote.text and len(ends) > 200:
                    edge = len(ends) // 2
                    spans = quote.spans | {(0, edge), (len(quote.text) - edge, len(quote.text))}
                    if fits := self._show(quote, _excerpt(quote, spans)):
                        quote.spans = spans
                    yield fits

        self._spend(changes(), tokens)

    def _ask(self, quotes: Iterable[_Quote], detail: int, tokens: float) -> None:
        changes = (
            self._show(it, it.text, questions.question(it.answers.item.text, it.text, detail))
            for it in quotes
            if it.answers
        )
        self._spend(changes, tokens)

    def _spend(self, changes: Iterable[bool], tokens: float) -> None:
        self._floor, misses = self.used + tokens, 0
        for fits in changes:
            if (misses := 0 if fits else misses + 1) > MAX_MISSES:
                break

    def _show(self, quote: _Quote, text: str, question: str = "") -> bool:
        """Shows more of a message if that fits. A reply never appears without its question."""
        if quote.answers and not (question or quote.question):
            question = questions.question(quote.answers.item.text, quote.text, 0)
        question = max(question, quote.question, key=len)
        room = self._floor - self.used + quote.cost
        if estimate_tokens(text) > 3 * room:
            return False
        cost = sum(map(self._cost, _lines(quote, text, question)))
        tags = 0 if quote.shown else self._new_tags(quote) * _TAG_TOKENS
        if cost + tags > room:
            return False
        if not quote.shown:
            insort(self._shown, quote, key=_place)
        self.used += cost + tags - quote.cost
        quote.shown, quote.question, quote.cost = text, question, cost
        return True

    def _cost(self, line: str) -> int:
        """An excerpt is counted piece by piece, so that adding a sentence does not count the others again."""
        return 1 + sum(self._piece_cost(piece) for piece in re.split(r"(?<=[.\]]) ", line))

    def _new_tags(self, quote: _Quote) -> int:
        """Showing a message may begin a run of messages, or divide one."""
        at = bisect(self._shown, quote.place, key=_place)
        around = self._shown[max(at - 1, 0) : at], self._shown[at : at + 1]
        before, after = (_run(each[0]) if each else "" for each in around)
        if (own := _run(quote)) and own in (before, after):
            return 0
        return bool(own) + (before == after != "")

    def text(self) -> str:
        missing = sum(not quote.shown for quote in self._by_ref.values())
        parts = [f"({missing} more are left out)"] if missing and self._shown else []
        for by, quotes in groupby(self._shown, _run):
            lines = [line for quote in quotes for line in _lines(quote, quote.shown, quote.question)]
            parts += [f'<said by="{by}">', *lines, "</said>"] if by else lines
        return "\n".join(parts)

    @property
    def lacks_task(self) -> bool:
        return any(not quote.shown for quote in self._task)

    def counts(self) -> dict[str, int]:
        whole = (quote.entry for quote in self._by_ref.values() if quote.shown == quote.text)
        return {
            "user_messages": sum(is_request(entry.item) for entry in whole),
            "questions": sum(bool(quote.question) for quote in self._quotes),
        }


def _place(quote: _Quote) -> int:
    return quote.place


def _run(quote: _Quote) -> str:
    """Neighbours for which this is the same, and not empty, share a tag."""
    return "" if quote.prominent else speaker(quote.entry)


def _quotes(history: Sequence[Entry], visible: Container[Ref], rules: Sequence[Rule]) -> list[_Quote]:
    found: dict[tuple[str, str], _Quote] = {}
    reply: Entry | None = None
    # The task of a sub-agent that was imported is a notice, since another agent wrote it.
    alone = not any(is_request(entry.item) for entry in history)
    task = next((entry for entry in history if alone and isinstance(entry.item, Message)), None)
    for place, entry in enumerate(history):
        item = entry.item
        if isinstance(item, Reply):
            reply = entry if item.text.strip() else None
        elif is_from_user(item) or (entry is task and not is_briefing(item)):
            asked = (
                reply and reply.ref not in visible and questions.needs_question(item.text, reply.item.text)
            )
            answers, text, reply = reply if asked else None, item.text, None
            for rule in rules:
                # The padding keeps the offsets of the sentences after it.
                if rule.lifted and rule.ref == entry.ref:
                    text = text.replace(rule.text, _BLANK * len(rule.text))
            if answers or not (entry.ref in visible or re.fullmatch(_CHATTER, text)):
                # "yes" is a new message each time that it answers something else.
                key = text, answers.item.text if answers else ""
                found.pop(key, None)
                found[key] = _Quote(place, entry, text, answers, entry.ref in visible)
    return list(found.values())


def _excerpt(quote: _Quote, spans: Iterable[tuple[int, int]]) -> str:
    text, pieces, done = quote.text, [], 0
    if len(text) <= _SHORT:
        return text
    for start, end in [*sorted(spans), (len(text), len(text))]:
        gap = text[done:start]
        pieces += [gap if len(gap.strip()) <= 20 else f" {_GAP} ", text[max(start, done) : end]]
        done = max(done, end)
    excerpt = "".join(pieces)
    return text if excerpt == text else excerpt.strip()


def _lines(quote: _Quote, text: str, question: str) -> list[str]:
    text = re.sub(f"{_BLANK}+", WITHDRAWN, text)
    asked = [said("agent", quote.answers, question)] if quote.answers else []
    if quote.prominent:
        return [*asked, said(speaker(quote.entry), quote.entry, text)]
    return [f"- {escape_tags(text)}"]
