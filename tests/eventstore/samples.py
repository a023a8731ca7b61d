import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from eventstore.records import Commit, Envelope, StoredEvent


def envelope(id, stream="a", body=b"body"):
    return Envelope(id, stream, "note", 1, body)


def events(first, last, body=b"body", topic=None):
    return [StoredEvent(seq, "noted", 1, 1.5, body, topic) for seq in range(first, last + 1)]


def append(writer, stream, count, **more):
    with writer.transaction():
        epoch, seq = writer.activate(stream).epoch, writer.head(stream).seq
        return writer.commit(Commit(stream, epoch, seq, events=events(seq + 1, seq + count), **more))


@contextmanager
def read_only_copy(files):
    """Modes mean nothing to root, so root is nobody meanwhile."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder, user = Path(name), os.geteuid()
        for file in files:
            Path(shutil.copy(file, folder)).chmod(0o444)
        folder.chmod(0o555)
        os.seteuid(user or 65534)
        try:
            yield folder
        finally:
            os.seteuid(user)
