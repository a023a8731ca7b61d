"""Says whether a reply gives the answer that a task expects."""

import re
import unicodedata
from decimal import Decimal

_PLAIN = str.maketrans("‘’“”−–", "''\"\"--")
_NUMBER = re.compile(r"(?<![\w./])(?:(?<!\w)-)?(?:\d+(?:\.\d+)?|\.\d+)(?![\d/]|\.\d)")
_WORKING = re.compile(r"[\d.]+(?:[^\d=+*/×÷-]{0,20}[+*/×÷-]\D{0,3}[\d.]+){1,20}[^\d=]{0,20}=")
_LETTER = r"[^\W\u0e00-\u0eff\u3000-\u9fff]"
"""Leaves out the scripts that put no space between words."""
_ENDS = 2000


def is_expected(reply: str, expected: str) -> bool:
    said, wanted = _plain(reply), " ".join(_plain(expected).split())
    if _NUMBER.fullmatch(wanted):
        return _concludes(said, Decimal(wanted))
    before = f"(?<!{_LETTER})" * bool(re.match(_LETTER, wanted))
    after = f"(?!{_LETTER}|[+#])" * bool(re.match(_LETTER, wanted[-1:]))
    return bool(re.search(before + re.escape(wanted) + after, " ".join(said.split())))


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).translate(_PLAIN).casefold()
    return re.sub(r"\*\*|`|(?<!\w)_|_(?!\w)|(?<=\d),(?=\d{3}\b)|(?<=\d) (?=%)", "", text)


def _concludes(said: str, wanted: Decimal) -> bool:
    """A number that only comes up in the working is no answer. That comes last, or first and alone."""
    sentences = [it for it in re.split(r"\n|(?<=[.!?])\s", said) if _NUMBER.search(it)]
    if not sentences:
        return False
    first = [*map(Decimal, _NUMBER.findall(sentences[0][:_ENDS]))]
    last = [*map(Decimal, _NUMBER.findall(_WORKING.sub(" ", sentences[-1][-_ENDS:])))]
    opens = said.lstrip().startswith(sentences[0].lstrip()) and sentences[0].strip() != "1."
    return wanted in last or (opens and first == [wanted])
