"""Reads, writes and edits single files for the `filesystem` toolset. These functions block."""

import codecs
import difflib
import hashlib
import re
import stat
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.model.credentials import new_mark
from orchestrator.model.errors import BadInput
from orchestrator.model.text import one_line
from orchestrator.model.tools import Arguments, Output
from orchestrator.system import images
from orchestrator.tools import edits
from orchestrator.tools.saving import require_same, save
from orchestrator.tools.tool import ToolError

FILE_LIMIT = 10_000_000

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",  # It begins as UTF-16's does, so it comes first.
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_UNDECODED = re.compile("[\ud800-\udfff]")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_DIFF_WORK = 20_000**2
Put = Callable[[Path, bytes], None]
_PART = "~"
"""Marks the digest of a file of which the agent has seen only some lines."""
_TOO_LARGE = f"The file would be larger than the limit of {FILE_LIMIT:,} bytes."
_CHANGED = (
    "{} has changed since you last read or wrote it, and this would overwrite that change. "
    "The file is unchanged. Read it again first."
)

# Sessions in one process may edit one file at once; each edit must see the one before it.
_changing = threading.Lock()


@dataclass(frozen=True)
class LastSeen:
    digest: str | None = None
    """The file's digest when the agent last read or wrote it."""
    quotable: bool = False
    """Whether the agent may read the file without approval, so that a message may quote it."""

    def outdated(self, data: bytes) -> bool:
        return self.digest is not None and self.digest.removeprefix(_PART) != digest(data)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def load(path: Path, limit: int = FILE_LIMIT) -> bytes:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise ToolError(f"{path} is a directory, not a file.")
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{path} is not a regular file.")
    if status.st_size > limit:
        raise ToolError(f"{path} is larger than the limit of {limit:,} bytes.")
    with path.open("rb") as file:
        require_same(file.fileno(), path)
        return file.read(status.st_size or limit)  # Files in /proc claim to be empty.


def holds_image(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return images.is_image(file.read(16))


def _encoding(data: bytes) -> tuple[bytes, str]:
    return next(((bom, name) for bom, name in _BOMS.items() if data.startswith(bom)), (b"", "utf-8"))


def as_text(data: bytes) -> str:
    """Decodes a file as the model sees it, with no BOM and with Unix line endings."""
    bom, encoding = _encoding(data)
    return data[len(bom) :].decode(encoding, errors="replace").replace("\r\n", "\n")


def encoding_error(data: bytes) -> str | None:
    bom, encoding = _encoding(data)
    try:
        data[len(bom) :].decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding).count("\n") + 1
        return f"is not valid {encoding.upper()} (byte 0x{error.object[error.start]:02X} in line {line})"
    return None


def read_image(path: Path) -> Output:
    data = load(path, images.SOURCE_BYTE_LIMIT)
    try:
        picture = images.prepare_image(data)
    except BadInput as error:
        raise ToolError(f"{path} cannot be shown. {error}") from None
    return Output(
        f"Image {path.name} ({len(data):,} bytes). {picture.note}".strip(),
        images=((picture.media_type, picture.data),),
        seen={str(path): digest(data)},
    )


def read(
    path: Path, known: LastSeen, line: int = 1, limit: int | None = None, numbers: bool = False
) -> Output:
    data = load(path)
    text, seen = as_text(data), digest(data)
    if "\0" in text:
        raise ToolError(f"{path} is a binary file of {len(data):,} bytes.")
    if not text and line == 1:
        text = "(The file is empty.)"
    elif line > 1 or limit or numbers:
        lines = text.removesuffix("\n").split("\n")
        if line > len(lines):
            raise ToolError(f"{path} has only {len(lines)} lines.")
        shown = lines[line - 1 :][:limit]
        text = edits.numbered(shown, line) if numbers else "\n".join(shown)
        if len(shown) < len(lines):
            seen = seen if known.digest == seen else _PART + seen
            text += f"\n[Lines {line} to {line + len(shown) - 1} of {len(lines)}.]" * numbers
    if "\ufffd" in text and (why := encoding_error(data)):
        text += f"\n[This file {why}. Each \ufffd stands for bytes that cannot be shown.]"
    return Output(text, seen={str(path): seen})


def write(path: Path, content: str, known: LastSeen, put: Put | None = None) -> Output:
    """The output's text is only an extra remark for the model, and may be empty."""
    with _changing:
        exists = path.exists()
        old = load(path) if exists else b""
        bom, encoding = _encoding(old)
        text = old[len(bom) :].decode(encoding, errors="replace")
        if binary := "\0" in text or images.is_image(old):
            bom, encoding, text = b"", "utf-8", ""
        elif why := encoding_error(old):
            raise _other_encoding(path, why, "writing it whole would change its encoding")
        content = content.removeprefix("\ufeff") if bom else content
        data = bom + edits.with_line_ends(content, text).encode(encoding)
        if exists and data != old and known.outdated(old):
            raise ToolError(_CHANGED.format(path))
        _refuse_marks(path, text, content)
        _save(path, data, put)
    remark = ""
    if old and old != data and known.digest != digest(old):
        lines = text.count("\n") + (not text.endswith("\n"))
        what = "binary data" if binary else f"{lines:,} line{'s' * (lines != 1)}"
        start = f", beginning: {one_line(text, 200)}" if text.strip() and known.quotable else "."
        how = "had read only in part" if known.digest else "had not read"
        remark = f"It replaced a file that you {how}: {what}, {len(old):,} bytes{start}"
    return Output(remark, seen={str(path): digest(data)})


def edit(path: Path, changes: Sequence[Arguments], known: LastSeen, put: Put | None = None) -> Output:
    """Applies every edit or none. Bytes outside the edits stay as they are, valid text or not."""
    if not changes:
        raise ToolError("`edits` is empty. Give at least one oldText and newText.")
    with _changing:
        old = load(path)
        bom, encoding = _encoding(old)
        why, outdated = encoding_error(old), known.outdated(old)
        if "\0" in as_text(old):
            raise ToolError(f"{path} is a binary file of {len(old):,} bytes.")
        if why and encoding != "utf-8":
            raise _other_encoding(path, why, "an edit would lose bytes")
        if outdated and any(change.get("replace_all") for change in changes):
            raise ToolError(_CHANGED.format(path))
        text, count = old[len(bom) :].decode(encoding, "surrogateescape"), 0
        stale = " The file has changed since you last read or wrote it." * outdated
        for number, change in enumerate(changes, 1):
            try:
                text, places = _edited(path, text, change, why)
            except ToolError as error:
                told = f"Edit {number} of {len(changes)}: {error}{stale} No edit was made."
                raise ToolError(told + _hint(error, known)) from None
            count += places
        _refuse_marks(path, as_text(old), text)
        _save(path, data := bom + text.encode(encoding, "surrogateescape"), put)
    remark = f"Made {count:,} replacements." if count > len(changes) else ""
    if outdated:
        # An edit overwrites only text that it quotes. The old digest stays, so a whole write is refused.
        return Output(f"{stale.strip()} That change was kept. Read the file again before you rely on it.")
    return Output(remark, seen={str(path): _PART * (known.digest != digest(old)) + digest(data)})


def _refuse_marks(path: Path, old: str, new: str) -> None:
    if mark := new_mark(old, new):
        raise ToolError(
            f"This would put {mark} in place of a credential in {path}. The file is unchanged. "
            "Edit only the other parts, or append to it with a command."
        )


def _edited(path: Path, text: str, change: Arguments, why: str | None) -> tuple[str, int]:
    old, new, everywhere = change["oldText"], change["newText"], change.get("replace_all", False)
    if _UNDECODED.search(old + new):
        raise ToolError("It holds half of a surrogate pair, which is not text.")
    if why and not (old + new).isascii():
        raise _other_encoding(path, why, "an edit outside ASCII would mix two encodings")
    if everywhere and text.count(old or new) * (len(new) - len(old)) > FILE_LIMIT:
        raise ToolError(_TOO_LARGE)
    result, places = edits.replaced(text, old, new, everywhere=everywhere)
    # In Shift JIS, GBK and Big5, the second byte of a character may look like a letter or a sign.
    if why and old >= "0" and any(not text[place - 1 : place].isascii() for place in places):
        raise _other_encoding(path, why, "this edit may begin inside a character")
    return result, len(places)


def _hint(error: ToolError, known: LastSeen) -> str:
    if isinstance(error, edits.NoMatch) and (mark := new_mark("", error.old)):
        return f"\nThe file has a secret where you see {mark}. Quote only the text beside it."
    if isinstance(error, edits.NoMatch) and known.quotable and (near := edits.nearest(error.text, error.old)):
        shown = _UNDECODED.sub("\ufffd", near)
        return f"\nThe nearest match, with line numbers:\n{shown}"
    return ""


def _other_encoding(path: Path, why: str, harm: str) -> ToolError:
    return ToolError(
        f"{path} {why}, so {harm}. Edit only its ASCII parts, or use a program that knows its encoding."
    )


def preview(path: Path, change: Callable[[Put], object]) -> str | None:
    """Returns what `write` or `edit` would do as a diff, or None for a binary or very long file."""
    results: list[bytes] = []
    change(lambda _, data: results.append(data))
    old, new = as_text(load(path)) if path.exists() else "", as_text(results[0])
    if "\0" in old or old.count("\n") * new.count("\n") > _DIFF_WORK:
        return None
    lines = list(difflib.unified_diff(_LINE.findall(old), _LINE.findall(new)))[2:]
    return "".join(line if line[-1] == "\n" else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _save(path: Path, data: bytes, put: Put | None) -> None:
    if len(data) > FILE_LIMIT:
        raise ToolError(_TOO_LARGE)
    (put or save)(path, data)
