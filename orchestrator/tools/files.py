"""Reading and changing single files. Everything here blocks, so it runs in a thread."""

import codecs
import os
import re
import secrets
import stat
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.model.tools import Output
from orchestrator.tools.tool import ToolError

FILE_LIMIT = 10_000_000
IMAGE_LIMIT = 3_750_000
"""Bytes. In base64 that is the 5 MB that model APIs accept."""

_IMAGE = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)", re.DOTALL
)
_BOMS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}

# Sessions in one process may edit one file at once; each edit must see the one before it.
_changing = threading.Lock()


def image_type(data: bytes) -> str | None:
    return f"image/{match.lastgroup}" if (match := _IMAGE.match(data)) else None


def load(path: Path, limit: int = FILE_LIMIT) -> bytes:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise ToolError(f"{path} is a directory, not a file.")
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{path} is not a regular file.")
    if status.st_size > limit:
        raise ToolError(f"{path} is larger than the limit of {limit:,} bytes.")
    with path.open("rb") as file:
        return file.read(status.st_size or limit)  # Files in /proc claim to be empty.


def _encoding(data: bytes) -> tuple[bytes, str]:
    return next(((bom, name) for bom, name in _BOMS.items() if data.startswith(bom)), (b"", "utf-8"))


def as_text(data: bytes) -> str:
    """The text as a model sees it, with no BOM and with plain line ends."""
    bom, encoding = _encoding(data)
    return data[len(bom) :].decode(encoding, errors="replace").replace("\r\n", "\n")


def read(path: Path, line: int = 1, limit: int | None = None) -> Output:
    data = load(path)
    if media_type := image_type(data):
        if len(data) > IMAGE_LIMIT:
            raise ToolError(f"{path} is larger than the limit of {IMAGE_LIMIT:,} bytes for an image.")
        return Output(f"Image {path.name} ({len(data):,} bytes)", images=((media_type, data),))
    text = as_text(data)
    if "\0" in text:
        raise ToolError(f"{path} is a binary file of {len(data):,} bytes.")
    if line == 1 and limit is None:
        return Output(text or "(The file is empty.)")
    lines = text.removesuffix("\n").split("\n")
    if line > len(lines):
        raise ToolError(f"{path} has only {len(lines)} lines.")
    return Output("\n".join(lines[line - 1 :][:limit]))


def write(path: Path, content: str) -> None:
    with _changing:
        old = load(path) if path.exists() else b""
        bom, encoding = _encoding(old)
        if bom:
            content = content.removeprefix("\ufeff")
        if _uses_crlf(old.decode(encoding, errors="replace")):
            content = re.sub(r"\r?\n", "\r\n", content)
        path.parent.mkdir(parents=True, exist_ok=True)
        _replace(path, bom + content.encode(encoding))


def edit(path: Path, edits: Sequence[Mapping[str, str]]) -> None:
    """Apply every edit or none. Bytes outside the edits stay as they are, valid text or not."""
    if not edits:
        raise ToolError("`edits` is empty. Give at least one oldText and newText.")
    with _changing:
        data = load(path)
        bom, encoding = _encoding(data)
        errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
        text = data[len(bom) :].decode(encoding, errors)
        for number, change in enumerate(edits, 1):
            try:
                text = _apply(text, change["oldText"], change["newText"])
            except ToolError as error:
                raise ToolError(f"Edit {number} of {len(edits)}: {error} The file is unchanged.") from None
        _replace(path, bom + text.encode(encoding, errors))


def _apply(text: str, old: str, new: str) -> str:
    plain, old, new = (part.replace("\r\n", "\n") for part in (text, old, new))
    if not old:
        raise ToolError("oldText is empty.")
    if (start := plain.find(old)) < 0:
        raise ToolError("oldText is not in the file. Copy it exactly, with its indentation.")
    if plain.find(old, start + 1) >= 0:
        raise ToolError("oldText occurs more than once. Add nearby lines to make it unique.")
    start, end = _unfolded(text, start), _unfolded(text, start + len(old))
    if _uses_crlf(text[start:end] if "\n" in old else text):
        new = new.replace("\n", "\r\n")
    return text[:start] + new + text[end:]


def _unfolded(text: str, position: int) -> int:
    """Where a position in the text with plain line ends lies in the text itself."""
    for match in re.finditer("\r\n", text):
        if match.start() >= position:
            break
        position += 1
    return position


def _uses_crlf(text: str) -> bool:
    return 2 * text.count("\r\n") > text.count("\n")


def _replace(path: Path, data: bytes) -> None:
    if len(data) > FILE_LIMIT:
        raise ToolError(f"The file would be larger than the limit of {FILE_LIMIT:,} bytes.")
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
    if mode is not None and not os.access(path, os.W_OK):
        raise ToolError(f"{path} is read-only.")
    draft = path.with_name(f".segue-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
