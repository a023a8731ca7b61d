"""Finds secrets in the output of `base64`, `xxd`, `hexdump` and `od`, which hide them from a plain search."""

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping

_SHORTEST = 8
"""Characters. A shorter secret has encodings that occur by chance."""
_DUMP = re.compile(r"(?m)^[0-9a-f]{7,8}:? .*(?:\n[0-9a-f]{7,8}:? .*)*")
_DUMP_LINE = re.compile(r"\n[0-9a-f]{7}")
"""Far quicker to search for than `_DUMP`, since it starts with a fixed character."""
# Each line starts with an offset. `xxd` and `hexdump -C` end it with the same bytes as text.
_DUMP_MARGINS = re.compile(r"(?m)^[0-9a-f]{8}: (.{39})  .*|^[0-9a-f]{7,8}:? |  \|.{1,16}\|$")


def encodings(secret: str) -> Iterator[str]:
    """Yields the secret in hex, and in base64 at each of the three alignments."""
    data = secret.encode(errors="surrogatepass")
    if len(data) >= _SHORTEST:
        yield from (data.hex(), data.hex().upper())
        for shift in range(3):
            # The first and last characters also depend on the bytes around the secret.
            yield b64encode(bytes(shift) + data).decode()[(shift * 8 + 5) // 6 : (shift + len(data)) * 8 // 6]
    if len(data) >= 12 and not secret.isalpha():
        yield secret  # `od -c` and `fold` put white space in it.


def without_encoded(text: str, marks: Mapping[str, str]) -> str:
    """Replaces each key of `marks` by its value, whatever white space or dump offsets break it up."""

    def dump(match: re.Match[str]) -> str:
        data = "".join(_DUMP_MARGINS.sub(lambda margin: margin[1] or "", match[0]).split())
        swapped = re.sub("(..)(..)", r"\2\1", data)  # Plain `hexdump` prints little-endian words.
        return next((mark for key, mark in marks.items() if key in data or key in swapped), match[0])

    if not marks:
        return text
    if _DUMP_LINE.search(f"\n{text}"):
        text = _DUMP.sub(dump, text)
    joined = "".join(text.split())
    for key, mark in marks.items():
        if key in joined:
            text = mark.join(re.split(r"\s*+".join(map(re.escape, key)), text))
    return text
