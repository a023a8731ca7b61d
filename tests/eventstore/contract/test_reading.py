import hashlib
from contextlib import closing

import pytest

from eventstore.codec import digest
from eventstore.errors import StoreError
from eventstore.opening import open_reader
from eventstore.records import Commit, ListingRow, StoredEvent
from tests.eventstore.samples import append, envelope, events


def write(writer, stream, *stored):
    with writer.transaction():
        writer.commit(Commit(stream, writer.activate(stream).epoch, stored[0].seq - 1, events=list(stored)))


def row(parent=None, title="title"):
    return ListingRow(parent, title, False, b"row")


def names(listed):
    return [each.stream for each in listed]


def test_there_is_no_reader_before_the_first_writer(location):
    assert open_reader(location) is None


def test_any_bytes_and_text_come_back_as_they_were(writer, reader):
    bodies = [b"", bytes(range(256)), b"\xc1", b"long " * 50_000]
    odd = "库 \0 \uffff0 ' \" ?1 $1 %s 🙂"
    stored = [StoredEvent(seq, "noted", 2, 1e9 / 7, body, odd) for seq, body in enumerate(bodies, 1)]
    write(writer, "a", *stored)
    append(writer, "b", 1, blobs={str(n): body for n, body in enumerate(bodies)}, listing_row=row(title=odd))
    assert reader.events("a") == reader.topic(odd) == stored
    assert reader.digests("a") == {event.seq: digest("a", event) for event in stored}
    assert [reader.blob(str(n)) for n in range(len(bodies))] == bodies
    assert names(reader.rows_titled(odd)) == ["b"]


def test_a_long_title_or_topic_fits(writer, reader):
    long = "".join(hashlib.sha256(bytes([n])).hexdigest() for n in range(200))
    write(writer, "a", *events(1, 1, topic=long))
    append(writer, "a", 1, listing_row=row(title=long))
    assert reader.streams_on(long) == names(reader.rows_titled(long)) == ["a"]


def test_events_are_chosen_by_number_and_type(writer, reader):
    stored = [StoredEvent(seq, "odd" if seq % 2 else "even", 1, 0.0, b"") for seq in range(1, 7)]
    write(writer, "a", *stored)
    assert reader.events("a", 2, 4) == stored[2:4] and reader.events("a", upto=99) == stored
    assert list(reader.scan("a", ["even", "other"], after=2)) == stored[3::2]
    assert (reader.last_of("a", "odd"), reader.last_of("a", "other")) == (stored[4], None)
    assert (reader.events("b"), reader.head("b")) == ([], None)


def test_a_topic_gathers_streams_in_the_order_of_their_commits(writer, reader):
    for stream, seq in (("b", 1), ("a", 1), ("b", 2)):
        write(writer, stream, *events(seq, seq, f"{stream}{seq}".encode(), "notes"))
    assert [event.body for event in reader.topic("notes")] == [b"b1", b"a1", b"b2"]
    assert sorted(reader.streams_on("notes")) == ["a", "b"]


def test_streams_are_found_by_prefix_in_the_order_of_their_bytes(writer, reader):
    for stream in ("ab", "a-c", "aB", "b", "a%"):
        append(writer, stream, 1)
    writer.activate("a-empty")
    assert reader.streams("a") == ["a%", "a-c", "aB", "ab"]
    assert (reader.streams("a%"), reader.streams(limit=1)) == (["a%"], ["a%"])


def test_a_snapshot_holds_still_and_the_revision_moves(writer, reader):
    append(writer, "a", 1)
    before = reader.revision()
    with reader.snapshot():
        assert reader.head("a").seq == 1
        append(writer, "a", 1)
        assert reader.events("a") == events(1, 1)
    assert reader.head("a").seq == 2 and reader.revision() != before


def test_open_commands_are_found_by_stream_and_by_type(writer, reader):
    sent = [envelope("1", "b"), envelope("2", "a"), envelope("3", "b")]
    writer.enqueue(sent)
    first, second = reader.inbox("b")
    assert reader.inbox("b", first.position) == [second] and reader.outcome("1") is None
    assert reader.open_commands("note") == [sent[1], sent[0], sent[2]]


def test_the_listing_keeps_the_order_of_first_rows(writer, reader):
    for stream, parent in (("c", None), ("b", "c"), ("a", None), ("d", None), ("c", None)):
        append(writer, stream, 1, listing_row=row(parent))
    assert (names(reader.rows_under(None)), names(reader.rows_under(None, 2))) == (list("cad"), list("ad"))
    assert names(reader.rows_under("c")) == ["b"]


def test_a_reader_stands_in_for_a_lost_listing_until_it_is_back(writer, reader):
    append(writer, "a", 1, listing_row=row())
    with writer.transaction():
        writer.clear_listing()
    assert (reader.has_listing(), reader.unlisted()) == (False, ["a"])
    assert not reader.rows_under(None)
    reader.use_temporary_listing({"a": row(title="meanwhile")})
    assert names(reader.rows_under(None)) == ["a"] and not writer.has_listing()
    assert not reader.drop_temporary_listing()
    with writer.transaction():
        writer.put_row("a", row(title="back"))
    assert reader.drop_temporary_listing() and names(reader.rows_titled("back")) == ["a"]
    assert names(reader.rows_under(None)) == ["a"]


def test_the_index_narrows_a_search_and_misses_nothing_new(writer, reader):
    write(writer, "a", *events(1, 1, b"plum"), *events(2, 2, b"pear"))
    index = reader.index(1)
    index.catch_up(lambda _, body: body.decode())
    write(writer, "b", *events(1, 1, b"plum"))
    assert index.behind() == 1
    assert list(index.candidates(["plum"])) == [(name, *events(1, 1, b"plum")) for name in "ba"]
    assert [stream for stream, _ in index.candidates(["plum"], {"b": 1})] == ["b"]
    assert reader.index(2).behind() == 3


def test_a_backup_is_a_whole_store_and_names_damage(writer, reader, tmp_path):
    name = hashlib.sha256(b"data").hexdigest()
    append(writer, "a", 2, blobs={name: b"data"}, envelopes=[envelope("1", "b")], listing_row=row())
    assert reader.backup(tmp_path / "copy.db") == (["a"], 2, 1, None)
    with closing(open_reader(tmp_path / "copy.db")) as copy:
        assert (copy.events("a"), copy.blob(name), copy.due()) == (events(1, 2), b"data", ["b"])
        assert (copy.inbox("b"), copy.head("a")) == (reader.inbox("b"), reader.head("a"))
        assert names(copy.rows_under(None)) == ["a"]
    with pytest.raises(FileExistsError):
        reader.backup(tmp_path / "copy.db")
    writer.db.run("UPDATE events SET at = 7 WHERE seq = 2")
    assert reader.backup(tmp_path / "second.db").damage == "event 2 of a was altered"
    assert reader.check() > 0


def test_a_reader_cannot_write(reader):
    with pytest.raises(StoreError, match=r"read.?only"):
        reader.db.run("DELETE FROM events")
