import pytest

from eventstore.codec import digest, pack, unpack
from eventstore.errors import Damaged, Stale, StoreError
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
    writer.db.run("DELETE FROM events WHERE seq = ?1", missing)
    with pytest.raises(Damaged, match=f"Event {missing} of a is missing"):
        writer.activate("a")


def test_a_blob_is_stored_once(writer):
    for stream in "ab":
        append(writer, stream, 1, blobs={"name": b"data"})
    assert writer.db.value("SELECT count(*) FROM blobs") == 1
    with pytest.raises(Damaged):
        writer.blob("other")


def test_the_listing_follows_a_change_of_title(writer):
    append(writer, "a", 1, listing_row=ListingRow(None, "old", False, pack({"n": 1})))
    append(writer, "a", 1, listing_row=ListingRow(None, "new", True, pack({"n": 2})))
    append(writer, "b", 1)
    assert writer.rows_titled("old") == []
    assert [unpack(listed.body) for listed in writer.rows_for_attention()] == [{"n": 2}]
    assert writer.unlisted() == ["b"]


def test_a_failed_transaction_leaves_nothing_and_an_inner_one_spares_its_neighbours(writer, reader):
    with pytest.raises(ZeroDivisionError), writer.transaction():
        writer.enqueue([envelope("lost")])
        raise ZeroDivisionError
    with writer.transaction():
        writer.enqueue([envelope("before")])
        with pytest.raises(StoreError), writer.transaction():
            writer.enqueue([envelope("inner")])
            writer.commit(Commit("a", writer.activate("a").epoch, 0, events=events(1, 1) * 2))
        assert writer.in_transaction()
        writer.enqueue([envelope("after")])
        assert reader.inbox("a") == []
    assert [queued.envelope.id for queued in reader.inbox("a")] == ["before", "after"]
    assert not writer.in_transaction()


def test_erasing_takes_all_that_only_that_stream_owns_and_fences_it(writer):
    row = ListingRow(None, "title", False, b"")
    append(writer, "b", 1, blobs={"shared": b"1"})
    append(writer, "a", 2, blobs={"shared": b"1", "own": b"2"}, sources=[("b", 1)], listing_row=row)
    writer.enqueue([envelope("1")])
    epoch = writer.head("a").epoch
    with writer.transaction():
        writer.erase(["a"])
    writer.scrub()
    assert (writer.streams(), writer.due(), writer.inbox("a"), writer.dependants("b")) == (["b"], [], [], [])
    assert writer.listing_row("a") is None and writer.blob("shared") == b"1"
    with pytest.raises(Damaged):
        writer.blob("own")
    with pytest.raises(Stale):
        writer.commit(Commit("a", epoch, 0, events=events(1, 1)))


def test_a_redacted_event_has_a_digest_that_fits(writer):
    append(writer, "a", 2)
    [blanked] = events(1, 1, b"blank")
    with writer.transaction():
        writer.redact("a", blanked)
    assert writer.events("a") == [blanked, *events(2, 2)]
    assert writer.digest("a", 1) == digest("a", blanked)
