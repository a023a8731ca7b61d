"""Reads the short forms of the command line: `segue`, `segue -c`, and a prompt in place of a name."""

import os
import re
from collections.abc import Sequence

_PRINT, _CONTINUE = {"-p", "--print"}, {"-c", "--continue"}
_CHAT_OPTIONS = (*_PRINT, *_CONTINUE, "--model", "--sandbox", "--no-sandbox", "--prompt")
_TAKE_A_VALUE = ("--model", "--prompt")
_THAI = "\u0e00"
"""The scripts that put no spaces between words, such as Chinese and Japanese, begin here."""
_FILE = re.compile(r"(?is)(?:~|\.{0,2})/.*|.*\.(?:ya?ml|json|toml|hcl)")


def is_prompt(text: str) -> bool:
    """One word is more likely a misspelt name, and must not reach a model."""
    return len(text.split()) > 1 or any(each.isalpha() and each >= _THAI for each in text)


def names_a_file(text: str) -> bool:
    """Whether it is a path, or was meant as one."""
    return bool(_FILE.fullmatch(text)) or os.path.lexists(text)


def spelled_out(arguments: Sequence[str], on_terminal: bool) -> list[str]:
    """Turns a short form into the command that it stands for, and leaves anything else alone."""
    if not arguments:
        return ["chat"] if on_terminal else []
    if arguments[0] in _PRINT and not _CONTINUE.intersection(arguments):
        return ["run", *arguments[1:]]
    if not (arguments[0].partition("=")[0] in _CHAT_OPTIONS or is_prompt(arguments[0])):
        return [*arguments]
    words = ["chat"]
    for word in arguments:
        is_value = words[-1] in _TAKE_A_VALUE or word.partition("=")[0] in _TAKE_A_VALUE
        words += ["--prompt", word] if is_prompt(word) and not is_value else [word]
    return words
