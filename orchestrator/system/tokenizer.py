"""Counts tokens with tiktoken, or estimates them from bytes if its vocabulary is not on this machine."""

import hashlib
import os
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.context.tokens import Tokenizer, estimate_tokens

if TYPE_CHECKING:
    from tiktoken import Encoding

_URL = "https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken"
_SHA256 = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"

# tiktoken is quadratic in a run of one character, and panics on a long one.
_SLICE = 8000


def _count(text: str) -> int:
    encoding = _encoding()
    if encoding is None:
        return estimate_tokens(text)
    return sum(len(encoding.encode_ordinary(text[at : at + _SLICE])) for at in range(0, len(text), _SLICE))


def _name() -> str:
    return "tiktoken o200k_base" if _encoding() else "bytes (tiktoken's vocabulary is not on this machine)"


TOKENIZER = Tokenizer(_count, _name)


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
    """Loads it in the background, which takes 0.4 s and 85 MB once per process."""
    threading.Thread(target=_encoding, daemon=True).start()


def _encoding() -> "Encoding | None":
    with suppress(OSError):
        if path := _cached_at():
            return _load(path, path.stat().st_mtime_ns)
    return None


def _cached_at() -> Path | None:
    import tempfile

    folder = os.environ.get("TIKTOKEN_CACHE_DIR", os.environ.get("DATA_GYM_CACHE_DIR"))
    if folder is None:
        folder = os.path.join(tempfile.gettempdir(), "data-gym-cache")
    return _file_in(folder) if folder else None


@cache
def _file_in(folder: str) -> Path:
    return Path(folder, hashlib.sha1(_URL.encode()).hexdigest())


@cache
def _load(path: Path, modified: int) -> "Encoding | None":
    # tiktoken would download a missing or damaged vocabulary, with no timeout.
    if hashlib.sha256(path.read_bytes()).hexdigest() != _SHA256:
        return None
    import tiktoken

    return tiktoken.get_encoding("o200k_base")
