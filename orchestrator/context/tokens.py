"""Estimates token counts from bytes without a vocabulary, and defines the interface of a tokenizer."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.model.text import utf8


@dataclass(frozen=True, slots=True)
class Tokenizer:
    count: Callable[[str], int]
    name: Callable[[], str]


def _kind(byte: int) -> str:
    character = chr(byte)
    if byte >= 0x80:
        return "u" if byte >= 0xE0 else "c"
    if character.isalpha():
        return "A" if character.isupper() else "a"
    if character.isspace():
        return "\n" if character in "\r\n" else " "
    return "0" if character.isdigit() else "."


_KINDS = "".join(map(_kind, range(256))).encode()

# Tokens for each kind of byte and each change of kind: a least-squares fit to o200k_base on source code,
# prose, JSON, listings, base64, Chinese and Russian.
_WEIGHTS = {
    b"a": 0.10,
    b"A": 0.43,
    b"0": 0.44,
    b".": 0.51,
    b"\n": 0.38,
    b"u": 0.32,
    b"c": 0.13,
    b" a": 0.60,
    b"aA": 1.27,
    b"a0": 1.83,
    b" 0": 2.15,
    b"a.": 0.58,
}


def from_bytes(data: bytes) -> int:
    kinds = data.translate(_KINDS)
    fitted = sum(weight * kinds.count(pattern) for pattern, weight in _WEIGHTS.items())
    # Few tokenizers pack long runs of one character as tightly as o200k_base does.
    return math.ceil(max(fitted, len(data) / 6))


def estimate_tokens(text: str) -> int:
    """The result is the same on every machine."""
    return from_bytes(utf8(text))


BYTES = Tokenizer(estimate_tokens, lambda: "bytes")
