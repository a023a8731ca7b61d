"""Writes a file atomically where possible, keeping its links, owner, mode and attributes."""

import errno
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orchestrator.tools.tool import ToolError

_CANNOT_REPLACE = (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EINVAL, errno.ENOTSUP, errno.EROFS)


def require_same(opened: int, path: Path) -> None:
    """Guards against a background job swapping in a link after the path was checked."""
    if sys.platform == "linux" and os.readlink(f"/proc/self/fd/{opened}") != str(path):
        raise ToolError(f"{path} was moved or replaced while it was being opened.")


@contextmanager
def open_directory(directory: Path) -> Iterator[Path]:
    """Creates the directory if needed, and yields a path that follows it through any rename."""
    if not directory.exists():
        with open_directory(directory.parent) as parent:
            (parent / directory.name).mkdir(exist_ok=True)
    opened = os.open(directory, getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY)
    try:
        require_same(opened, directory)
        yield Path(f"/proc/self/fd/{opened}") if sys.platform == "linux" else directory
    except OSError as error:
        name = str(error.filename or directory).replace(f"/proc/self/fd/{opened}", str(directory))
        raise OSError(error.errno, error.strerror or str(error), name) from None
    finally:
        os.close(opened)


def save(path: Path, data: bytes) -> None:
    """Renames a new file over the old one, or writes in place if that would lose links or fail."""
    if path.exists() and not os.access(path, os.W_OK):
        raise ToolError(f"{path} is read-only.")
    with open_directory(path.parent) as directory:
        path = directory / path.name
        if not path.exists():
            return _by_renaming(path, data, None)
        status = path.stat()
        if status.st_nlink == 1:
            try:
                return _by_renaming(path, data, status)
            except OSError as error:
                if error.errno not in _CANNOT_REPLACE:
                    raise
        return _in_place(path, data, status.st_size)


def _by_renaming(path: Path, data: bytes, old: os.stat_result | None) -> None:
    draft = path.with_name(f".segue-{secrets.token_hex(8)}")
    file = draft.open("xb")
    try:
        with file:
            if old:
                os.fchmod(file.fileno(), 0o600)
            file.write(data)
            file.flush()
            if old:
                # Writing and changing the owner both clear the set-id bits, so the mode comes last.
                os.fchown(file.fileno(), old.st_uid, old.st_gid)
                _copy_attributes(path, file.fileno())
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _copy_attributes(source: Path, target: int) -> None:
    """Copies extended attributes, which include ACLs and security labels."""
    if sys.platform == "linux":
        for name in os.listxattr(source):
            os.setxattr(target, name, os.getxattr(source, name))


def _in_place(path: Path, data: bytes, size: int) -> None:
    with open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b", buffering=0) as file:
        # The growth goes first, so that a full disk leaves the old content whole.
        try:
            _put(file.fileno(), data[size:], size)
        except OSError:
            file.truncate(size)
            raise
        _put(file.fileno(), data[:size], 0)
        file.truncate(len(data))
        os.fsync(file.fileno())


def _put(file: int, data: bytes, offset: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(file, data[done:], offset + done)
