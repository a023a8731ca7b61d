import sqlite3
import subprocess
import sys

import pytest

from eventstore.codec import digest, pack, unpack
from eventstore.errors import Damaged, Stale, StoreError
from eventstore.opening import open_reader, open_writer
from eventstore.records import Commit, ListingRow
from tests.eventstore.samples import append, envelope, events


def test_a_command_is_kept_once_even_after_it_is_settled(writer):
    assert writer.enqueue([envelope("1"), envelope("1")]) == ["a"]
    append(writer, "a", 1, settled=[("1", pack({"seq": 1}))], seen=1, release=True)
    assert writer.enqueue([envelope("1")]) == []
    assert (writer.inbox("a"), writer.due(), writer.outcome("1")) == ([], [], {"seq": 1})


def test_a_second_writer_of_a_stream_shuts_the_first_out(writer):
    first, second = writer.activate("a"), writer.activate("a")
    with pytest.raises(Stale):
        writer.commit(Commit("a", first.epoch, 0, events=events(1, 1, b"zombie")))
    writer.commit(Commit("a", second.epoch, 0, events=events(1, 1)))
    assert writer.events("a") == events(1, 1)


def test_a_commit_is_refused_if_the_stream_has_moved(writer):
    epoch = writer.activate("a").epoch
    commit = Commit("a", epoch, 0, events=events(1, 2))
    writer.commit(commit)
    with pytest.raises(Stale):
        writer.commit(commit)


def test_a_command_that_comes_during_a_release_keeps_the_stream_due(writer):
    writer.enqueue([envelope("1")])
    activation = writer.activate("a")
    writer.enqueue([envelope("2")])
    arrived, _ = writer.commit(Commit("a", activation.epoch, 0, activation.inbox[0].position, release=True))
    assert [queued.envelope.id for queued in arrived] == ["2"]
    assert writer.due() == ["a"]


def test_a_commit_sends_its_commands_and_records_their_sender(writer):
    assert append(writer, "a", 1, envelopes=[envelope("1", "b")]) == ([], ["b"])
    assert writer.head("b").sender == "a"


def test_a_parked_stream_shuts_out_its_writer_and_returns_with_a_command(writer):
    writer.enqueue([envelope("1")])
    epoch = writer.activate("a").epoch
    writer.park("a", "It crashes.")
    assert (writer.due(), writer.head("a").parked) == ([], "It crashes.")
    with pytest.raises(Stale):
        writer.commit(Commit("a", epoch, 0))
    writer.enqueue([envelope("2")])
    assert (writer.due(), writer.head("a").parked) == (["a"], None)


def test_activation_sends_the_log_only_to_a_writer_whose_copy_is_behind(writer):
    append(writer, "a", 2)
    tip = digest("a", events(2, 2)[0])
    assert writer.activate("a", tip).resumed
    append(writer, "a", 1)
    assert writer.activate("a", tip).events == events(1, 3)


def test_activation_brings_sources_at_every_depth(writer):
    append(writer, "a", 3)
    append(writer, "b", 2, sources=[("a", 2)])
    append(writer, "c", 1, sources=[("b", 1)])
    assert writer.activate("c").sources == {"a": events(1, 2), "b": events(1, 1)}


@pytest.mark.parametrize("missing", [1, 2, 3])
def test_a_missing_event_is_reported_by_number(writer, missing):
    append(writer, "a", 3)
    writer.db.connection.execute("DELETE FROM events WHERE seq = ?", (missing,))
    with pytest.raises(Damaged, match=f"Event {missing} of a is missing"):
        writer.activate("a")


def test_a_blob_is_stored_once(writer):
    for stream in "ab":
        append(writer, stream, 1, blobs={"name": b"data"})
    assert writer.db.connection.execute("SELECT count(*) FROM blobs").fetchone() == (1,)
    with pytest.raises(Damaged):
        writer.blob("other")


def test_the_listing_follows_a_change_of_title(writer):
    append(writer, "a", 1, listing_row=ListingRow(None, "old", False, pack({"n": 1})))
    append(writer, "a", 1, listing_row=ListingRow(None, "new", True, pack({"n": 2})))
    append(writer, "b", 1)
    assert writer.rows_titled("old") == []
    assert [unpack(listed.body) for listed in writer.rows_for_attention()] == [{"n": 2}]
    assert writer.unlisted() == ["b"]


def test_a_second_process_may_not_write(writer):
    with pytest.raises(StoreError, match="Another process"):
        open_writer(writer.db.path)


def test_a_reader_cannot_write(writer):
    with pytest.raises(sqlite3.OperationalError, match="readonly"):
        open_reader(writer.db.path).db.connection.execute("DELETE FROM events")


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
from eventstore.records import Commit, Stored
from eventstore.opening import open_writer
writer = open_writer(pathlib.Path(sys.argv[1]))
epoch = writer.activate("a").epoch
for seq in itertools.count(0, 50):
    batch = [Stored(seq + n, "noted", 1, 0.0, bytes(9000)) for n in range(1, 51)]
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
