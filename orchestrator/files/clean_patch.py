"""Takes secrets out of a git patch, and leaves out the binary files that hold one."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress

from orchestrator.config.keys import Keys
from orchestrator.files.repository import Repository

LEFT_OUT = "Not in the patch, as binary files that hold a secret: {}."

_BINARY = re.compile(rb"(?m)^index (\w+)\.\.(\w+).*\nGIT binary patch$")
_NAME = re.compile(rb'diff --git ("?)a/(.*)\1 \1b/\2\1\n')
_UNPACKED_BYTES = 100 * 2**20


def cleaned(patch: bytes, keys: Keys, repository: Repository) -> tuple[bytes, list[str], bool]:
    """Returns the patch, the files that were left out, and whether text was redacted.

    Git's encoding of a binary file hides a secret from a search, so its content is read from `repository`.
    """
    kept, left_out = [], []
    with repository.reading() as read:
        for part in re.split(rb"(?m)^(?=diff --git )", patch):
            sides = binary.groups() if (binary := _BINARY.search(part)) else ()
            contents = (it for name in sides if name.strip(b"0") for it in _contents(read(name.decode())))
            if any(map(keys.found_in, contents)) and (header := _NAME.match(part)):
                left_out.append(header[2].decode(errors="backslashreplace"))
            else:
                kept.append(part)
    text = b"".join(kept).decode(errors="surrogateescape")
    clean = keys.scrub(text)
    if clean != text:  # Or else `git apply` would write a redaction marker into the file.
        lines = set(text.split("\n"))
        clean = re.sub(r"(?m)^\+(?!\+\+ ).*", lambda it: it[0] if it[0] in lines else f"!{it[0]}", clean)
    return clean.encode(errors="surrogateescape"), left_out, clean != text


def _contents(data: bytes) -> Iterator[bytes]:
    """Yields the data, and then what it unpacks to."""
    yield data
    for module in (gzip, bz2, lzma):
        with suppress(OSError, EOFError, zlib.error, lzma.LZMAError), module.open(io.BytesIO(data)) as file:
            yield file.read(_UNPACKED_BYTES)
    with suppress(Exception), zipfile.ZipFile(io.BytesIO(data)) as archive:  # Damage raises many kinds.
        room = _UNPACKED_BYTES
        for member in sorted(archive.infolist(), key=lambda it: it.file_size):
            if (room := room - member.file_size) >= 0:
                yield archive.read(member)
