"""Selects the user's messages for a briefing, pairing short replies with the question that they answer."""

import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass

from orchestrator.context.clip import clip_tokens, shorten_plan
from orchestrator.context.compaction.quoting import said, speaker
from orchestrator.context.exchanges import is_request
from orchestrator.context.tokens import estimate_tokens
from orchestrator.model.items import Entry, Ref, Reply, ToolResult, handle

_RULE = (
    r"(?i)\b(?:never|always|must|do not|don['’]t|only|avoid|make sure|remember|important|instead|prefer)\b"
    r"|不要|必须|禁止|никогда|всегда|\b(?:nunca|siempre|jamais|toujours|niemals|immer)\b"
)
_ASKS = r"(?m)[^\s?]\?[*_)\"'`]*(?:\s|$)| \?$|[？؟]"
_ALTERNATIVES = r"(?i)\b(?:which|options?|prefer\w*|approach|these|or)\b[^?\n]{0,200}\?"
_OFFERS = r"(?i)\b(?:let me know|if you(?:['’]d)? (?:want|like|prefer)|say the word|please confirm)\b"
_YES_OR_NO = (
    r"(?i)^\W*(?:y|n|yes|yeah|yep|yup|no|nope|nah|ok|okay|sure|fine|go|do (?:it|that|so|both|all)|please do"
    r"|proceed|agreed?|approved?|correct|sounds good|looks good|lgtm|both|neither|let['’]?s|ja|nein|oui|non"
    r"|s[ií]|да|нет)\b|^\W*(?:好|是|不|可以|はい|いいえ)"
)
_CHOICE = (
    r"(?i)(?<![\w'’./-])(?:[b-e1-9]|a(?! \w))(?![\w'’/-])"
    r"|\b(?:option|first|second|third|former|latter|both|all of)\b"
)
_OPTION = r"(?i)[\s#*>-]*(?:option \w+\b|\(?(?:\d{1,2}|[a-h])\**[.):])"
_BULLET = r"\s*[-*•] "
_ASKING_TOOL = r"(?i)ask_?user|request_user_input"
_TERSE, _SHORT = 80, 240
"""Up to these lengths, a reply means nothing without its question, or may still depend on it."""
_ENDING, _LINE, _OPTIONS = 200, 400, 8


@dataclass(frozen=True, slots=True)
class UserMessage:
    place: int
    """The sort key. It is even, so that the question can take the odd number before it."""
    entry: Entry
    answers: Entry | None
    """The agent's reply that this message answers, if the message makes no sense without it."""

    @property
    def whole(self) -> tuple[int, str]:
        return self.place, said(speaker(self.entry), self.entry, self.entry.item.text)


def messages(history: Sequence[Entry], visible: Container[Ref]) -> list[UserMessage]:
    """Ranks the user messages that leave the view: the task, then rules, the latest, the shortest."""
    found: dict[tuple[str, str], UserMessage] = {}
    last_reply: Entry | None = None
    for at, entry in enumerate(history):
        item = entry.item
        if isinstance(item, Reply):
            last_reply = entry if item.text.strip() else None
        elif is_request(item) or (isinstance(item, ToolResult) and _relays_the_user(item)):
            answers = (
                last_reply
                if last_reply and last_reply.ref not in visible and _needs_question(item.text, last_reply)
                else None
            )
            if answers or entry.ref not in visible:
                # "yes" is a new message each time that it answers something else.
                key = item.text, answers.item.text if answers else ""
                found.setdefault(key, UserMessage(2 * at, entry, answers))
            last_reply = None

    def rank(pair: tuple[int, UserMessage]) -> tuple[int, int]:
        number, text = pair[0], pair[1].entry.item.text
        rule = len(text) < 600 and re.search(_RULE, text)
        latest = number >= len(found) - 3 and len(text) < 2000
        return 0 if number == 0 else 1 if rule else 2 if latest else 3, len(text)

    return [message for _, message in sorted(enumerate(found.values()), key=rank)]


def _relays_the_user(result: ToolResult) -> bool:
    """Detects the user's words in a result: an answer to a tool's question, or a reason for a denial."""
    if result.error:
        return result.text.startswith("The user doesn't want") and "the user said:" in result.text
    return bool(re.search(_ASKING_TOOL, result.name))


def _needs_question(reply: str, last_reply: Entry) -> bool:
    reply, words = reply.strip(), last_reply.item.text
    if len(reply) <= _TERSE:
        return (
            len(reply) <= 12
            or "?" in words[-_ENDING:]
            or any(map(re.search, (_ASKS, _OFFERS, _YES_OR_NO), (words, words, reply)))
        )
    return len(reply) <= _SHORT and bool(re.search(_ASKS, words[-_LINE:]))


def questions(found: Sequence[UserMessage], *, options: bool) -> Iterator[tuple[int, str]]:
    """Yields the questions, newest first, with their options if the reply picks one or `options` is set."""
    for message in sorted(found, key=lambda message: (len(message.entry.item.text) > _TERSE, -message.place)):
        if asked := message.answers:
            chosen = bool(re.search(_CHOICE, message.entry.item.text[:_TERSE]))
            chosen |= options and bool(re.search(_ALTERNATIVES, asked.item.text[-_LINE:]))
            yield message.place - 1, said("agent", asked, _question(asked.item.text, chosen))


def proposals(found: Sequence[UserMessage], characters: int) -> Iterator[tuple[int, str]]:
    """Yields the whole agent message that each reply answers, newest first, shortened to `characters`."""
    for message in sorted(found, key=lambda message: -message.place):
        if asked := message.answers:
            text = asked.item.text.strip()
            if len(text) > characters:
                question = _question(text, options=True)
                opening = shorten_plan(text, characters, handle(asked.ref))
                text = f"{opening}\n[...]\n{question}" if question[-_ENDING:] not in opening else opening
            yield message.place - 1, said("agent", asked, text)


def _question(text: str, options: bool) -> str:
    """Extracts a message's questions and last lines, and with `options` the start of each option."""
    lines = text.strip().split("\n")
    asking = [at for at, line in enumerate(lines) if re.search(_ASKS, line)]
    kept = {at: _end(lines[at], _LINE) for at in asking[-(_OPTIONS if options else 2) :]}
    room = _ENDING
    for at in range(len(lines) - 1, -1, -1):
        kept.setdefault(at, _end(lines[at], _ENDING))
        if (room := room - len(lines[at]) - 1) <= 0:
            break
    if options:
        named = [at for at, line in enumerate(lines) if re.match(_OPTION, line)]
        heads = [at for at in named if "option" in lines[at][:20].lower()]
        listed = heads or named or [at for at, line in enumerate(lines) if re.match(_BULLET, line)]
        for at in listed[-_OPTIONS:]:
            kept.setdefault(at, lines[at] if len(lines[at]) <= _ENDING else f"{lines[at][:_ENDING]} [...]")
    shown, last = [], -1
    for at in sorted(kept):
        shown += ["[...]"] if "".join(lines[last + 1 : at]).strip() else lines[last + 1 : at]
        shown.append(kept[at])
        last = at
    return "\n".join(shown)


def _end(line: str, characters: int) -> str:
    return line if len(line) <= characters else f"[...] {line[-characters:]}"


def excerpts(
    found: Sequence[UserMessage], tokens: int, count: Callable[[str], int]
) -> Iterator[tuple[int, str]]:
    """Shortens messages that did not fit to their start, their end and sentences that state a rule."""
    for message in found:
        entry, text = message.entry, message.entry.item.text
        sentences = dict.fromkeys(map(str.strip, re.split(r"(?<=[.!?。])\s+|\n", text)))
        rules, room = [], tokens
        for sentence in sentences:
            if (
                len(sentence) < 300
                and re.search(_RULE, sentence)
                and estimate_tokens(sentence) < room - tokens / 2
            ):
                rules.append(sentence)
                room -= estimate_tokens(sentence)
        ends = clip_tokens(text, room, handle(entry.ref), count)
        excerpt = "\n[...] ".join([ends, *(rule for rule in rules if rule not in ends)])
        if len(excerpt) < len(text):
            yield message.place, said(speaker(entry), entry, excerpt)
