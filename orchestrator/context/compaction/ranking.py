"""Scores each sentence of a conversation by how likely it is to matter after its own turn.

A request is used up by the work that answers it, and that work repeats its words. A rule is about no
particular thing, is unlike the conversation around it, and is seldom taken up by its turn. None of that
depends on the language. Words of scope, such as "always", add to a score only as far as they are rare here.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from orchestrator.context.compaction.sentences import Sentence, sentences
from orchestrator.context.exchanges import is_from_user
from orchestrator.model.items import Entry, Ref, Reply

_SCOPE = (
    r"(?i)\b(?:never|always|must|not|no|don['’]?t|only|avoid|stop|instead|prefer\w*|remember|unless|without"
    r"|every\w*|each|any\w*|whenever|before|until|from (?:now|here)|rest of|me|my"
    r"|nunca|siempre|sempre|cada|jamais|toujours|chaque|nie|niemals|immer|kein\w*|никогда|всегда)\b"
    r"|不要|必须|禁止|始终|必ず|絶対|항상|절대"
)
_UNSPACED = r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]"
_TOKEN = rf"(?P<unspaced>{_UNSPACED}+)|(?:(?!{_UNSPACED})[^\s,;:!?()\"*。，、！？])+"
_PARTICULAR = r"[\d_/`#=]|\w\.\w|[a-z][A-Z]"
_STEM = 5
_USUAL = 3
"""A word or a pair of words is ordinary here once more than this many different sentences have it."""
_WORK = 6000
"""How many characters of a turn's replies and calls are compared with its request."""
_READ = 200_000
"""Of a longer message, only this many characters are scored."""
_NEIGHBOUR = 0.8
_REPLIES, _OPENING = 1000, 600
_NO_REPORT = (
    r"(?i)[:?？]\W*$|^\W*(?:now\b|next\b|let me|let['’]s|ready to|#)|\bneed to\b"
    r"|\b(?:(?:issue|problem|fix|cause) (?:is|was|must)|probably|likely|might|maybe|guess|seems?)\b"
)
"""Matches a question, a heading, the announcement of a step, or a guess that may have been disproved."""
_CHOICE = (
    r"(?i)\b(?:chose|chosen|picked|decided|settled on|(?:go|going|went) with|switch(?:ed|ing) to"
    r"|opt(?:ed)? for|turns out)\b"
)


@dataclass(slots=True)
class Ranked:
    entry: Entry
    parts: list[Sentence]
    """All the sentences of its message."""
    index: int
    words: list[str]
    """Their stems. A name or a number is an empty string."""
    work: set[str]
    score: float = 0
    place: int = 0
    """Its position among the sentences of the conversation."""

    @property
    def sentence(self) -> Sentence:
        return self.parts[self.index]

    @property
    def text(self) -> str:
        return self.entry.item.text[self.sentence.start : self.sentence.end]


def ranked(history: Sequence[Entry]) -> list[Ranked]:
    """Returns the user's sentences that were not pasted, best first."""
    found, spread = _distinct(_read(history))
    in_message: dict[Ref, Counter[str]] = {}
    for each in found:
        in_message.setdefault(each.entry.ref, Counter()).update(set(each.words))
    for each in found:
        # What was said later has had less time to be overtaken.
        recent = 1 + 0.6 * (each.place / len(found)) ** 4
        each.score = recent * _score(each, spread, in_message[each.entry.ref], len(found))
    _share_with_neighbours(found, spread)
    _share_with_follow_ups(found, spread)
    return sorted(found, key=lambda each: each.score)[::-1]


def reports(history: Sequence[Entry]) -> list[Ranked]:
    """Returns the openings of the agent's replies, best first. That is where it says what it did or chose.

    In the middle of a turn it thinks aloud, and is often wrong, so only a choice counts there.
    """
    openings: list[Ranked] = []
    for entry in [entry for entry in history if isinstance(entry.item, Reply)][-_REPLIES:]:
        text = entry.item.text[:_OPENING]
        parts = [part for part in sentences(text)[:3] if part.end < _OPENING]
        for at, part in enumerate(parts):
            said = text[part.start : part.end]
            settled = not (isinstance(entry.item, Reply) and entry.item.calls) or re.search(_CHOICE, said)
            if settled and part.source == "typed" and part.lead is None and not re.search(_NO_REPORT, said):
                openings.append(Ranked(entry, parts, at, _words(said), set()))
    found, spread = _distinct([each for each in openings if len(each.words) > 3])
    for each in found:
        each.score = (
            _novelty(each, spread) * (1 + bool(re.search(_CHOICE, each.text))) * (1 + each.place / len(found))
        )
    _share_with_follow_ups(found, spread)
    return sorted(found, key=lambda each: each.score)[::-1]


def _distinct(found: Sequence[Ranked]) -> tuple[list[Ranked], Counter[object]]:
    """Keeps a repeated sentence where it is last, and counts the sentences that have each term."""
    last = {each.text: each for each in found}
    kept = [each for each in found if last[each.text] is each]
    for place, each in enumerate(kept):
        each.place = place
    return kept, Counter(
        term for each in kept for term in {*each.words, *pairwise(each.words), *_scope(each)}
    )


def _read(history: Sequence[Entry]) -> list[Ranked]:
    found: list[Ranked] = []
    work: set[str] = set()
    room = 0
    for entry in history:
        item = entry.item
        if is_from_user(item):
            parts, work, room = sentences(item.text[:_READ]), set(), _WORK
            found += (
                Ranked(entry, parts, at, _words(item.text[part.start : part.end]), work)
                for at, part in enumerate(parts)
                if part.source != "pasted"
            )
        elif isinstance(item, Reply) and room > 0:
            text = " ".join([item.text[:1500], *(call.arguments[:500] for call in item.calls)])
            work.update(_words(re.sub(r"\\n|[_/.`-]", " ", text)))
            room -= len(text)
    return [each for each in found if each.words]


def _words(text: str) -> list[str]:
    words: list[str] = []
    for token in re.finditer(_TOKEN, text):
        word = token[0].strip(".'’“”«»-")
        if token["unspaced"]:
            words += (word[at : at + 2] for at in range(max(len(word) - 1, 1)))
        elif word:
            words.append("" if re.search(_PARTICULAR, word) else word[:_STEM].casefold())
    return words


def _scope(each: Ranked) -> set[tuple[str]]:
    return {(word.casefold(),) for word in re.findall(_SCOPE, each.text)}


def _rarity(term: object, spread: Counter[object]) -> float:
    return min(1, _USUAL / spread[term])


def _novelty(each: Ranked, spread: Counter[object]) -> float:
    return fmean(_rarity(term, spread) for term in [*each.words, *pairwise(each.words)])


def _score(each: Ranked, spread: Counter[object], in_message: Counter[str], total: int) -> float:
    weights = {word: _rarity(word, spread) for word in each.words if word}
    whole = sum(weights.values()) + 0.5
    taken_up = sum(weight for word, weight in weights.items() if word in each.work) / whole
    on_topic = sum(weight for word, weight in weights.items() if in_message[word] > 1) / whole
    particular = each.words.count("") / len(each.words)
    scope = sum(min(1, (_USUAL + total / 25) / spread[word]) for word in _scope(each))
    score = _novelty(each, spread) * (1 - 0.6 * taken_up) * (1 - 0.4 * on_topic) * (1 - particular)
    score *= 1 + min(scope, 2.5) * 0.6
    score *= min(1, len(each.words) / 5) ** 0.5 * min(1, 40 / len(each.words))
    score *= 0.6 if each.text.rstrip("*_) ").endswith(("?", "？", "؟")) else 1
    score *= 0.4 if each.sentence.source == "introduced" else 1
    # People type a few sentences at a time. The middle of a long text is most likely a paste.
    from_edge = min(each.index, len(each.parts) - 1 - each.index)
    return float(score * (1 if from_edge < 4 else 0.7))


def _share_with_neighbours(found: Sequence[Ranked], spread: Counter[object]) -> None:
    """A rule may take two sentences, of which the second is the exception or the reason."""
    scores = [each.score for each in found]
    for at, (first, second) in enumerate(pairwise(found)):
        if first.entry is second.entry and first.index + 1 == second.index:
            for each, other in (first, scores[at + 1]), (second, scores[at]):
                each.score = max(each.score, min(_NEIGHBOUR * other, other * _novelty(each, spread)))


def _share_with_follow_ups(found: Sequence[Ranked], spread: Counter[object]) -> None:
    """A later sentence on the same subject may lift or change a rule, so it ranks at least as high."""
    earlier: dict[str, list[tuple[Ranked, int]]] = {}
    for each in found:
        rare = {word for word in each.words if len(word) > 1 and spread[word] <= 2 * _USUAL}
        others = {id(other): (other, size) for word in rare for other, size in earlier.get(word, ())}
        for other, size in others.values():
            shared = len(rare.intersection(other.words))
            if other.entry is not each.entry and shared >= max(min(2, size), 0.5 * min(size, len(rare))):
                each.score = max(each.score, other.score)
        for word in rare:
            earlier.setdefault(word, []).append((each, len(rare)))
