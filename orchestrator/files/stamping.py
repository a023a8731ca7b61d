"""Hashes the status of a folder's files into a stamp, which changes whenever one of them does.

Asking for each file's status is most of a checkpoint's time, and threads cannot share that work. So for a
large directory this file also runs as a second process. It needs only the standard library.
"""

import marshal
import os
import sys
from collections.abc import Iterable
from operator import attrgetter

STAMP = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")


def of(statuses: Iterable[os.stat_result]) -> int:
    return hash(tuple(map(STAMP, statuses)))


def _main() -> None:
    """Reads folders' paths and names from standard input, and writes their stamps."""
    found = {}
    for path, names in marshal.loads(sys.stdin.buffer.read()).items():
        try:
            folder = os.open(path or ".", os.O_RDONLY | os.O_DIRECTORY)
            try:
                found[path] = of([os.lstat(name, dir_fd=folder) for name in names.split("/")])
            finally:
                os.close(folder)
        except OSError:
            continue
    sys.stdout.buffer.write(marshal.dumps(found))


if __name__ == "__main__":
    _main()
