"""Counts the tokens of a text: with tiktoken, or from bytes alone."""

import hashlib
import math
import os
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tiktoken import Encoding

_URL = "https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken"
_SHA256 = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"

# tiktoken is quadratic in a run of one character, and panics on a long one.
_SLICE = 8000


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


def utf8(text: str) -> bytes:
    return text.encode(errors="replace")


def from_bytes(data: bytes) -> int:
    kinds = data.translate(_KINDS)
    fitted = sum(weight * kinds.count(pattern) for pattern, weight in _WEIGHTS.items())
    # Few tokenizers pack long runs of one character as tightly as o200k_base does.
    return math.ceil(max(fitted, len(data) / 6))


def quick(text: str) -> int:
    """An estimate that needs no vocabulary, so it is the same on every machine."""
    return from_bytes(utf8(text))


def estimate(text: str) -> int:
    encoding = _encoding()
    if encoding is None:
        return quick(text)
    return sum(len(encoding.encode_ordinary(text[at : at + _SLICE])) for at in range(0, len(text), _SLICE))


def method() -> str:
    return "tiktoken o200k_base" if _encoding() else "bytes (tiktoken's vocabulary is not on this machine)"


def fetch_vocabulary() -> None:
    """Puts the vocabulary in tiktoken's cache. It has no timeout, so run it in a daemon thread."""
    path = _cached_at()
    if os.environ.get("SEGUE_OFFLINE", "0") not in ("", "0") or path is None:
        return
    from tiktoken.load import read_file_cached

    with suppress(OSError, ValueError):  # The gauge says that it estimates from bytes.
        read_file_cached(_URL, _SHA256)


@cache
def load_vocabulary_soon() -> None:
    """It takes 0.4 s and 85 MB, once in a process."""
    threading.Thread(target=_encoding, daemon=True).start()


def _encoding() -> "Encoding | None":
    return _load(_stamp())


def _cached_at() -> Path | None:
    import tempfile

    folder = os.environ.get("TIKTOKEN_CACHE_DIR", os.environ.get("DATA_GYM_CACHE_DIR"))
    if folder is None:
        folder = os.path.join(tempfile.gettempdir(), "data-gym-cache")
    return _file_in(folder) if folder else None


@cache
def _file_in(folder: str) -> Path:
    return Path(folder, hashlib.sha1(_URL.encode()).hexdigest())


def _stamp() -> tuple[Path, int] | None:
    path = _cached_at()
    try:
        return (path, path.stat().st_mtime_ns) if path else None
    except OSError:
        return None


@cache
def _load(stamp: tuple[Path, int] | None) -> "Encoding | None":
    # tiktoken downloads a vocabulary that is missing or damaged, and nobody may wait for that.
    try:
        if stamp is None or hashlib.sha256(stamp[0].read_bytes()).hexdigest() != _SHA256:
            return None
    except OSError:
        return None
    import tiktoken

    return tiktoken.get_encoding("o200k_base")
