"""Reads users' text files, such as instructions, skills and `.env` files, in UTF-8 or UTF-16."""

import codecs
import io
import os
import re
from pathlib import Path

from orchestrator.model.errors import BadInput

MAX_TEXT_BYTES = 1_000_000

_REMEDY = "Save it as UTF-8."


def read_bytes(path: Path, limit: int) -> bytes:
    """Reads one byte more than `limit`, so that the caller can tell if the file is too large."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise BadInput(f"{path} cannot be read: {getattr(error, 'strerror', error)}.") from None


def read_text(path: Path, *, pipe: bool = False) -> str:
    """Returns the text with Unix line ends, or raises BadInput with the cause."""
    if os.path.exists(path) and not (path.is_file() or (pipe and path.is_fifo())):
        raise BadInput(f"{path} is {'a directory' if path.is_dir() else 'not a regular file'}.")
    return checked_text(read_bytes(path, MAX_TEXT_BYTES), path)


def decode_text(data: bytes, source: Path | str, errors: str = "strict") -> str:
    """Decodes a user's file: UTF-8 with or without a byte order mark, or UTF-16 with one."""
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if utf16 else "utf-8-sig", errors)
    except UnicodeDecodeError as error:
        line, byte = error.object.count(b"\n", 0, error.start) + 1, error.object[error.start]
        cause = f"is not valid {error.encoding.upper()} (byte 0x{byte:02X} in line {line})"
        raise BadInput(f"{source} {cause}.", _REMEDY) from None


def checked_text(data: bytes, path: Path | str, limit: int = MAX_TEXT_BYTES) -> str:
    if len(data) > limit:
        raise BadInput(f"{path} is larger than the limit of {limit:,} bytes.")
    text = decode_text(data, path)
    if "\0" in text:
        raise BadInput(f"{path} is not a text file.", _REMEDY)
    return re.sub(r"\r\n?", "\n", text)


def read_env_file(path: Path, env: dict[str, str]) -> dict[str, str]:
    """Returns `env` updated from the file. Errors never quote a line, which may hold a secret."""
    from dotenv.parser import parse_stream
    from dotenv.variables import parse_variables

    found = dict(env)
    for entry in parse_stream(io.StringIO(read_text(path.expanduser(), pipe=True))):
        written = entry.original.string
        line = entry.original.line + written[: len(written) - len(written.lstrip())].count("\n")
        if entry.error or (entry.key and not (entry.key.isprintable() and "=" not in entry.key)):
            raise BadInput(f"{path}:{line}: not a variable.", "Write NAME=value, and close every quote.")
        if entry.key and entry.value is None and entry.key not in found:
            raise BadInput(
                f"{path}:{line}: has no `=`, and names no variable that is set.", "Write NAME=value."
            )
        if entry.key and entry.value is not None:
            # As in a shell, single quotes keep `${X}` as it is.
            parts = [] if re.match(r"[^=]*=\s*'", written) else list(parse_variables(entry.value))
            found[entry.key] = "".join(part.resolve(found) for part in parts) if parts else entry.value
            if len(found[entry.key]) > MAX_TEXT_BYTES:
                raise BadInput(f"{path}:{line}: expands past {MAX_TEXT_BYTES:,} characters.")
    return found
