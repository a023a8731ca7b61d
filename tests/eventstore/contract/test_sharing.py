"""Leases and rate limits. tests/eventstore/postgres tries them with several writers."""

import time

import pytest

from eventstore.errors import Stale
from eventstore.records import Commit
from tests.eventstore.samples import envelope


@pytest.fixture
def engines(writer):
    writer.enqueue([envelope("1", "a"), envelope("2", "b")])
    assert not writer.renew("one", 60) and not writer.renew("two", 60)


def holders(writer):
    return [writer.holder("a"), writer.holder("b")]


def lapse(writer, engine):
    writer.renew(engine, 0.001)
    time.sleep(0.005)


def test_a_stream_has_one_holder(writer, engines):
    assert writer.claim("one", ["a", "unknown"]) == ["a"] and writer.due("two") == ["b"]
    epoch = writer.activate("a", engine="one").epoch
    assert writer.claim("two", ["a", "b"]) == ["b"] and writer.claim("one", ["a"]) == ["a"]
    assert holders(writer) == ["one", "two"] and writer.due("one") == ["a"] and writer.due("three") == []
    with pytest.raises(Stale):
        writer.activate("a", engine="two")
    writer.commit(Commit("a", epoch, 0))
    first, _ = writer.engines()
    assert (first.id, first.due) == ("one", 1) and 0 < first.seconds_left <= 60


def test_taking_over_from_a_lapsed_lease_fences_its_writer_at_once(writer, engines):
    writer.claim("one", ["a", "b"])
    epoch = writer.activate("a", engine="one").epoch
    lapse(writer, "one")
    assert [engine.id for engine in writer.engines()] == ["two"] and sorted(writer.due("two")) == ["a", "b"]
    assert writer.claim("one", ["a"]) == [] and writer.claim("two", ["a"]) == ["a"]
    with pytest.raises(Stale):
        writer.commit(Commit("a", epoch, 0))
    assert not writer.renew("one", 60) and writer.renew("one", 60)
    assert holders(writer) == ["two", "one"]
    with pytest.raises(Stale):
        writer.activate("a", engine="one")


def test_only_its_holder_can_give_a_stream_up(writer, engines):
    writer.claim("one", ["a", "b"])
    writer.release("two", ["a"])
    writer.release("one", ["b"])
    assert holders(writer) == ["one", None]
    writer.resign("one")
    assert holders(writer) == [None, None] and [engine.id for engine in writer.engines()] == ["two"]


def test_turns_at_a_limit_are_a_gap_apart(writer):
    turns = [writer.take_turn("one", 100, earliest) for earliest in (0, 0, 50, 1000, 0)]
    assert turns == pytest.approx([0, 100, 200, 1000, 1100], abs=10)
    assert writer.take_turn("other", 100) == 0
