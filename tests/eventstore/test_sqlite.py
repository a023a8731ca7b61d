import errno
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from eventstore.codec import pack, unpack
from eventstore.compression import Compressor
from eventstore.errors import Damaged, DiskFull, StoreError
from eventstore.opening import open_reader, open_writer
from eventstore.sqlite import schema
from eventstore.sqlite.database import Sqlite, store_error
from tests.eventstore.samples import append, events, read_only_copy


def test_a_second_process_may_not_write(writer):
    with pytest.raises(StoreError, match="Another process"):
        open_writer(writer.db.path)


@pytest.mark.parametrize("opener", [open_reader, open_writer])
def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path, opener):
    path = tmp_path / "segue.db"
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(Damaged, match="backup"):
        opener(path)
    assert path.read_bytes() == b"not a database" * 100


def test_lone_surrogates_survive():
    assert unpack(pack("\ud83d")) == "\ud83d"


APPENDER = """
import itertools, pathlib, sys
from eventstore.records import Commit, StoredEvent
from eventstore.opening import open_writer
writer = open_writer(pathlib.Path(sys.argv[1]))
epoch = writer.activate("a").epoch
for seq in itertools.count(0, 50):
    batch = [StoredEvent(seq + n, "noted", 1, 0.0, bytes(9000)) for n in range(1, 51)]
    with writer.transaction():
        writer.commit(Commit("a", epoch, seq, events=batch))
    print(seq + 50, flush=True)
"""


def test_a_kill_in_mid_append_tears_nothing_and_loses_nothing_acknowledged(tmp_path):
    path = tmp_path / "segue.db"
    with subprocess.Popen([sys.executable, "-c", APPENDER, path], stdout=subprocess.PIPE) as appender:
        first = [appender.stdout.readline() for _ in range(5)]
        appender.kill()
        acknowledged = int([*first, *appender.stdout][-1])
    stored = open_writer(path).events("a")
    assert len(stored) >= acknowledged
    assert len(stored) % 50 == 0


def test_a_failing_disk_is_not_a_full_one(tmp_path, monkeypatch):
    error = sqlite3.OperationalError("disk I/O error")
    error.sqlite_errorname = "SQLITE_IOERR_WRITE"
    failure = store_error(error, tmp_path / "segue.db")
    assert not isinstance(failure, DiskFull) and "SQLITE_IOERR_WRITE" in str(failure)

    def over_quota(_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(os, "fsync", over_quota)
    assert isinstance(store_error(error, tmp_path / "segue.db"), DiskFull)


@pytest.mark.parametrize("left", ["", "-wal", "-wal -shm"])
def test_a_read_only_directory_is_read_whole_and_left_alone(writer, left):
    append(writer, "a", 3)
    if not left:
        writer.scrub()
    files = [Path(f"{writer.db.path}{suffix}") for suffix in ["", *left.split()]]
    with read_only_copy(files) as folder:
        reader = open_reader(folder / "segue.db")
        assert reader.events("a") == events(1, 3)
        assert len(list(reader.index(1).candidates(["body"]))) == 3
        reader.close()
        with pytest.raises(StoreError, match="can write beside it"):
            open_writer(folder / "segue.db")
        assert len(list(folder.iterdir())) == len(files)


def test_ctrl_c_while_zstd_loads_stays_a_ctrl_c(monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    stored = Compressor().compress(bytes(1000))
    monkeypatch.setattr(Compressor, "_decompressor", property(interrupted))
    with pytest.raises(KeyboardInterrupt):
        Compressor().decompress(stored)


def test_a_reader_finds_a_new_store_whole_or_not_at_all(tmp_path, monkeypatch):
    path, found, prepare = tmp_path / "new.db", [], schema.prepare

    def look(_statement):
        if db := Sqlite.for_reading(path):
            with closing(db):
                found.append(db.rows("SELECT sql FROM sqlite_master"))
        else:
            found.append(None)

    def watched(db):
        db.connection.set_trace_callback(look)
        prepare(db)
        db.connection.set_trace_callback(None)

    monkeypatch.setattr(schema, "prepare", watched)
    open_writer(path).close()
    assert "cards" in str(found[-1]) and None in found
    assert all(each in (None, found[-1]) for each in found)
