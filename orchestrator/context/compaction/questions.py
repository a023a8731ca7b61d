"""Decides whether a short message needs the agent's words before it, and finds the question in those."""

import re

from orchestrator.context.clip import shorten_plan

_ASKS = r"(?m)[^\s?]\?[*_)\"'`]*(?:\s|$)| \?$|[？؟]"
_ALTERNATIVES = r"(?i)\b(?:which|options?|prefer\w*|approach|these|or)\b[^?\n]{0,200}\?"
_OFFERS = r"(?i)\b(?:let me know|if you(?:['’]d)? (?:want|like|prefer)|say the word|please confirm)\b"
_YES_OR_NO = (
    r"(?i)^\W*(?:y|n|yes|yeah|yep|yup|no|nope|nah|ok|okay|sure|fine|go|do (?:it|that|so|both|all)|please do"
    r"|proceed|agreed?|approved?|correct|sounds good|looks good|lgtm|both|neither|let['’]?s|ja|nein|oui|non"
    r"|s[ií]|да|нет)\b|^\W*(?:好|是|不|可以|はい|いいえ)"
)
_CHOICE = (
    r"(?i)(?<![\w'’./-])(?:[b-e1-9]|a(?! \w))(?![\w'’/-]|\.\w)"
    r"|\b(?:option|first|second|third|former|latter|both|all of)\b"
)
_ONLY_A_CHOICE = r"(?i)^\W*(?:option )?[a-h1-9]\W*$"
_OPTION = r"(?i)[\s#*>-]*(?:option \w+\b|\(?(?:\d{1,2}|[a-h])\**[.):])"
_BULLET = r"\s*[-*•] "
_TERSE, _SHORT = 80, 240
"""Up to these lengths, a reply means nothing without its question, or may still depend on it."""
_ENDING, _LINE, _OPTIONS = 200, 400, 8


def needs_question(reply: str, before: str) -> bool:
    """Whether `reply` answers something that the agent asked or offered in `before`."""
    reply = reply.strip()
    if re.fullmatch(r"/[\w-]*", reply):
        return False
    if len(reply) <= _TERSE:
        # "ok, now the tests" only marks a change of subject.
        bare = re.search(_YES_OR_NO, reply) and not re.match(r"(?i)ok(?:ay)?\W+\S.{12}", reply)
        asked = "?" in before[-_ENDING:] or re.search(_ASKS, before)
        offered = re.search(_OFFERS, before) and len(reply) <= _TERSE / 3
        return bool(bare or asked or offered or re.search(_ONLY_A_CHOICE, reply))
    answers = re.search(_YES_OR_NO, reply) or re.search(_CHOICE, reply[:_TERSE]) or "?" not in reply
    return len(reply) <= _SHORT and bool(answers and re.search(_ASKS, before[-_LINE:]))


def question(before: str, reply: str, detail: int) -> str:
    """`detail` is 0 for the last question alone, and 1 to add its last lines and any options."""
    chosen = bool(re.search(_CHOICE, reply[:_TERSE]))
    chosen |= detail > 0 and bool(re.search(_ALTERNATIVES, before[-_LINE:]))
    # "Shall I go on?" and "yes" say nothing without the lines before them, which may ask something too.
    vague = len(before.strip().rpartition("\n")[2]) < 50 and len(reply) < 25
    return _extracted(before, chosen, ending=detail > 0 or vague)


def proposal(text: str, characters: int, handle: str) -> str:
    """Shortens the agent's whole message to about `characters`, keeping its question."""
    if len(text := text.strip()) <= characters:
        return text
    opening = shorten_plan(text, characters, handle)
    asked = _extracted(text, options=False, ending=False)
    return opening if asked[-_ENDING:] in opening else f"{opening}\n{asked}"


def _extracted(text: str, options: bool, ending: bool) -> str:
    """Extracts a message's questions, and on request its last lines and the start of each option."""
    lines = text.strip().split("\n")
    asking = [at for at, line in enumerate(lines) if re.search(_ASKS, line)]
    kept = {at: _end(lines[at], _LINE) for at in asking[-(_OPTIONS if options else 1 + ending) :]}
    room = _ENDING
    for at in range(len(lines) - 1, -1, -1) if ending or not asking else ():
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
