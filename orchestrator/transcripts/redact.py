"""Removes credentials from text that is about to be shared.

Every pattern starts at a fixed word or a word's edge and never backtracks, so the time is linear in the text.
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any, assert_never
from urllib.parse import quote

from orchestrator.model.errors import BadInput
from orchestrator.model.items import Call, Item, Reply, Text, Thinking
from orchestrator.transcripts.contract import Conversation, Marker
from orchestrator.transcripts.source import parse
from orchestrator.transcripts.values import json_text

MARK = "[REDACTED]"
_SHORTEST_KNOWN = 6
"""Local servers take keys such as `none`, which would blot out ordinary words."""

# In JSON that is quoted as text, a key may follow the two characters of an escaped line break.
_EDGE = r"(?:(?<![\w-])|(?<=\\[nrt]))"
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}[mK]")
_SHAPES = (
    r"sk-(?=[\w-]{0,100}[0-9A-Z])[\w-]{20,}+",
    r"[sr]k_(?:live|test)_\w{16,}+",
    r"(?:gh[pousr]|github_pat|hf|npm|gsk|whsec|dop_v1|shpat)_(?=\w{0,60}[0-9A-Z])\w{30,}+",
    r"(?:glpat|xox[abeprs]|xapp|xai|pypi|dckr_pat|GOCSPX)[-_](?=[\w-]{0,60}[0-9A-Z])[\w-]{20,}+",
    r"(?:AKIA|ASIA)[0-9A-Z]{16}\b",
    r"AIza[\w-]{35}",
    r"ya29\.[\w-]{20,}+",
    r"SG\.[\w-]{16,}+\.[\w-]{16,}+",
    r"eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+",
)
_PATTERNS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        f"{_EDGE}({'|'.join(_SHAPES)})",
        r"://[^\s/:@\"']{0,256}+:(?![$<{*])([^\s/\"']{1,256})@",
        r"(?:PASSWORD|PASSWD|SECRET|TOKEN|API_KEY)=(?![$<{%*=.\[]|os\.|process\.|(?i:your|xxx))"
        r"([^\s\"'`\\]{6,}+)",
        r"--(?:password|token|api-key) (?=[^\s\d]{0,40}+\d)(?![$<{*-])([^\s\"'`\\]{6,}+)",
        r"hooks\.slack\.com/services/([\w/]{20,}+)",
        r"(?i)authorization[\\\"']{0,2}+ ?[:=] ?[\\\"']{0,2}+(?:bearer|basic|token) ([\w.~+/=-]{8,}+)",
        r"\bBearer ((?=[\w.~+/=-]{0,40}\d)[\w.~+/=-]{16,}+)",
    )
]
# A key that was cut off has no end line, and then everything that looks like its body goes.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:((?:[^-]++|-(?!----))++)-----END |((?:(?:\s|\\[nr])++(?:\d{1,6}+[\t→:])?+[\w+/=]{16,}+)++))"
)
_NAME = r"(?:(?:api|access|secret|private|auth|account)[_-]?key|secret|token|pass(?:word|wd|phrase))"
_SECRET_NAME = re.compile(_NAME + r"\Z", re.IGNORECASE)
_ASSIGNMENT = re.compile(
    rf"(?P<name>{_NAME})\\?[\"']?(?P<sign>[ \t]{{0,8}}+(?::=|=>|[:=])[ \t]{{0,8}}+)"
    r"(?:\\\"([^\"\\\n]++)|\"((?:[^\"\\\n]++|\\.)++)|'([^'\n]++)|(?P<bare>[^\s\"'`,;&\\]++))",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(r"\$[{(]|\$[A-Z_]+\Z|[<{%*=]|\[REDACTED|\.\.\.|(?i:your[_ -]|xxx)")
_CODE = re.compile(r"[\w.]*+[(\[<]|[A-Za-z_]\w*+(?:\??\.[A-Za-z_]\w*+)++[)!}]*+\Z")
_NOT_PASSWORDS = ("string", "password", "undefined", "required", "optional", "boolean", "secretstr")


def redact(text: str, secrets: Iterable[str] = ()) -> tuple[str, int]:
    """The text without credentials or any of the known `secrets`, and how many were removed."""
    redaction = Redaction(secrets)
    return redaction.text(text), redaction.count


def redact_conversation(conversation: Conversation, secrets: Iterable[str] = ()) -> tuple[Conversation, int]:
    """Images are left as they are."""
    redaction = Redaction(secrets)
    clean = replace(
        conversation,
        title=redaction.text(conversation.title),
        agent=redaction.text(conversation.agent),
        model=conversation.model and redaction.text(conversation.model),
        cwd=redaction.text(conversation.cwd),
        lines=[replace(line, content=redaction.content(line.content)) for line in conversation.lines],
    )
    return clean, redaction.count


class Redaction:
    """Counts what it removes from all the texts that it is given."""

    def __init__(self, secrets: Iterable[str]) -> None:
        known = [secret.strip() for secret in secrets if len(secret.strip()) >= _SHORTEST_KNOWN]
        spellings = {s for k in known for s in (k, json.dumps(k)[1:-1], quote(k, safe="", errors="replace"))}
        self.known = [re.compile(re.escape(spelling)) for spelling in spellings]
        self.count = 0

    def text(self, text: str) -> str:
        # A coloured grep splits a key from its name, or in two, and the exports show it whole again.
        parts, codes = _COLOUR.split(text), _COLOUR.findall(text)
        plain, edges = "".join(parts), list(accumulate(map(len, parts[:-1])))
        shifts = [0, *accumulate(map(len, codes))]
        spans = [match.span() for pattern in self.known for match in pattern.finditer(plain)]
        pieces, done = [], 0
        for first, last in sorted([*spans, *_found(plain)]):
            start, end = first + shifts[bisect_right(edges, first)], last + shifts[bisect_left(edges, last)]
            if start >= done and text[start:end] != MARK:
                pieces += [text[done:start], MARK]
                self.count += 1
                done = end
            elif start < done:
                done = max(done, end)
        return "".join([*pieces, text[done:]])

    def content(self, content: Item | Marker) -> Item | Marker:
        if isinstance(content, Marker):
            return replace(content, text=self.text(content.text))
        return self.item(content)

    def item(self, item: Item) -> Item:
        if isinstance(item, Reply):
            return Reply(blocks=tuple(map(self._block, item.blocks)))
        return item.model_copy(update={"text": self.text(item.text)})

    def _block(self, block: Text | Call | Thinking) -> Text | Call | Thinking:
        match block:
            case Text():
                return Text(text=self.text(block.text))
            case Call():
                return block.model_copy(update={"arguments": self._arguments(block.arguments)})
            case Thinking():
                # The opaque block repeats the readable text.
                return Thinking(model=block.model, block_json="{}", readable=self.text(block.readable))
            case _:
                assert_never(block)

    def _arguments(self, arguments: str) -> str:
        """Strings are searched unescaped, and the result is still JSON."""
        try:
            value = parse(arguments, "A call")
        except (ValueError, BadInput):
            return self.text(arguments)
        before, clean = self.count, self._value(value)
        return json_text(clean) if self.count > before else arguments

    def _value(self, value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            return {self.text(key): self._value(member, key) for key, member in value.items()}
        if isinstance(value, list):
            return [self._value(member, name) for member in value]
        if not isinstance(value, str):
            return value
        if (named := _SECRET_NAME.search(name)) and _is_secret(named[0], value):
            self.count += 1
            return MARK
        if name.lower() == "authorization":
            return self.text(f"{name}: {value}").removeprefix(f"{name}: ")
        return self.text(value)


def _found(text: str) -> Iterator[tuple[int, int]]:
    for pattern in _PATTERNS:
        yield from (m.span(1) for m in pattern.finditer(text) if not _is_prefix(m[1]))
    for match in _PRIVATE_KEY.finditer(text):
        if len(match[match.lastindex or 0]) > 40:
            yield match.span(match.lastindex or 0)
    for match in _ASSIGNMENT.finditer(text):
        name, value = match["name"], match[match.lastindex or 0]
        if _is_secret(name, value) and not (match["bare"] and _is_code(name, match["sign"], value)):
            yield match.span(match.lastindex or 0)


def _is_prefix(value: str) -> bool:
    """Manuals show how a key begins, and then three dots."""
    return len(value) <= 12 and value.endswith("...")


def _is_secret(name: str, value: str) -> bool:
    if len(value) < _SHORTEST_KNOWN or _PLACEHOLDER.match(value) or _is_prefix(value):
        return False
    if name.lower().startswith("pass"):
        return value.lower() not in _NOT_PASSWORDS and not value.startswith(" ")
    # Programs say `token` of many things, but a credential has no spaces and is seldom a plain word.
    plain_word = not re.search(r"\d", value) and len(value) < 20 and not name.isupper()
    return len(value) >= 8 and " " not in value and not plain_word


def _is_code(name: str, sign: str, value: str) -> bool:
    """Whether an unquoted value is an expression, as in `token = self.token`, and not a setting."""
    if _CODE.match(value):
        return True
    setting = sign == "=" if name.isupper() else False
    in_yaml = sign.startswith(":") and name.lower().startswith("pass")
    return not (setting or in_yaml or re.search(r"\d", value))
