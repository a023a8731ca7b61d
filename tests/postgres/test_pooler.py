"""Segue behind PgBouncer in transaction mode. The store's whole contract also runs through it."""

import asyncio
import json
from contextlib import ExitStack, aclosing, closing

import pytest

from eventstore.errors import InDoubt, Unavailable
from eventstore.location import Server
from eventstore.opening import open_writer
from eventstore.records import Signal
from tests import servers
from tests.eventstore.samples import envelope
from tests.fake_model import FakeModel, say, use
from tests.harness import agent_file, eventually
from tests.serve.conftest import Server as Http

LEFT_BEHIND = """SELECT name || '=' || setting FROM pg_settings
        WHERE source = 'session' AND setting <> reset_val
    UNION ALL SELECT statement FROM pg_prepared_statements
    UNION ALL SELECT 'LISTEN ' || pg_listening_channels()
    UNION ALL SELECT 'temporary schema' WHERE pg_my_temp_schema() <> 0
    UNION ALL SELECT 'advisory lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"""


def left_behind(url):
    """What another application finds, when it holds all three of the pool's connections at once."""
    import psycopg

    with ExitStack() as stack:
        others = [stack.enter_context(psycopg.connect(url)) for _ in range(3)]
        assert len({other.execute("SELECT pg_backend_pid()").fetchone() for other in others}) == 3
        return [found for other in others for (found,) in other.execute(LEFT_BEHIND)]


def test_everything_works_and_other_applications_find_nothing_on_their_connections(node, pgbouncer, tmp_path):
    segue = node(url := pgbouncer.new_database())
    with FakeModel([use("shell", cmd="echo ran >> ran"), "Done.", "Also."]) as model:
        file = agent_file(tmp_path, model, toolsets=[{"type": "shell"}])
        first, second = (segue.json("run", file, "Go", "--yolo") for _ in range(2))
    assert (first["reply"], (tmp_path / "ran").read_text()) == ("Done.", "ran\n")
    segue("purge", second["session"], "--yes")
    assert segue.json("backup", tmp_path / "copy.db")["events"]
    assert first["session"] in segue("search", "Done").stdout
    segue("replay", first["session"], "--verify")
    assert left_behind(url) == []

    segue("down")
    pgbouncer.server.sql("DROP TABLE segue.cards CASCADE", url.rpartition("/")[2])
    listed = segue("ls").stdout
    assert first["session"] in listed and second["session"] not in listed
    assert left_behind(url) == []


@pytest.mark.parametrize("lost", ["request", "answer"])
def test_a_writer_finds_out_about_a_commit_that_it_lost_touch_with(pgbouncer, tmp_path, lost):
    name = pgbouncer.new_database().rpartition("/")[2]
    with (
        closing(servers.Line(pgbouncer.port)) as line,
        closing(open_writer(Server(servers.url(line.port, name=name), tmp_path))) as writer,
    ):
        line.fault = lambda data: lost if b"COMMIT\0" in data else None
        with pytest.raises(InDoubt) as doubt, writer.transaction():
            writer.enqueue([envelope("1", "a")])
        assert writer.landed(doubt.value.transaction) == (lost == "answer") == bool(writer.inbox("a"))


def test_a_writer_that_freezes_in_a_transaction_loses_its_locks(pooled):
    with closing(open_writer(pooled)) as frozen, closing(open_writer(pooled)) as other:
        with pytest.raises(Unavailable), frozen.transaction():
            frozen.enqueue([envelope("1", "a")])
            with other.transaction():
                assert other.enqueue([envelope("2", "a")]) == ["a"]
            frozen.inbox("a")
        assert [each.id for _, each in other.inbox("a")] == ["2"]


@pytest.mark.parametrize("route", ["pooled to pooled", "pooled to direct", "direct to pooled"])
def test_signals_arrive_in_order_and_only_if_committed(pgbouncer, tmp_path, route):
    direct = pgbouncer.server.new_database()
    urls = {"direct": direct, "pooled": pgbouncer.url(direct)}
    sent = [Signal("wrote", "a", ["é\0", number]) for number in range(50)]

    async def exchange(sender, receiver):
        async with asyncio.timeout(30), aclosing(receiver.signals()) as signals:
            assert (await anext(signals)).kind == "listening"
            with receiver.transaction():
                receiver.signal(Signal("own", ""))
            with pytest.raises(KeyError), sender.transaction():
                sender.signal(Signal("undone", ""))
                sender.due()
                raise KeyError
            with sender.transaction():
                for signal in sent:
                    sender.signal(signal)
            return [await anext(signals) for _ in sent]

    with ExitStack() as stack:
        ends = [Server(urls[end], tmp_path) for end in route.split(" to ")]
        assert (
            asyncio.run(exchange(*(stack.enter_context(closing(open_writer(end))) for end in ends))) == sent
        )
    assert pgbouncer.server.sql("SELECT * FROM segue.signals", direct.rpartition("/")[2]) == []


def test_work_goes_on_after_the_pooler_is_killed(node, pgbouncer, tmp_path):
    script = [use("shell", cmd="echo ran >> ran; until [ -e go ]; do sleep 0.1; done; touch ended"), "Done."]
    with closing(servers.PgBouncer(pgbouncer.server)) as pooler, FakeModel(script) as model:
        segue = node(pooler.new_database())
        file = agent_file(tmp_path, model, toolsets=[{"type": "shell"}])
        session = segue.json("run", file, "Go", "--yolo", "-d")["session"]
        eventually((tmp_path / "ran").exists)
        pooler.kill()
        (tmp_path / "go").touch()
        eventually((tmp_path / "ended").exists)
        pooler.start()
        assert segue.json("wait", session)["reply"] == "Done." and (tmp_path / "ran").read_text() == "ran\n"
        segue("down")


@pytest.mark.parametrize("through", ["postgres_server", "pgbouncer"])
def test_the_server_beside_another_engine_streams_a_reply_that_had_begun(request, node, tmp_path, through):
    url, reply = request.getfixturevalue(through).new_database(), "".join(f"{n} " for n in range(2000))
    first, second = node(url), node(url)
    with FakeModel([say(reply).slowly(0.6)]) as model, closing(Http(second)) as server, server.http:
        server.start(file := agent_file(tmp_path, model))
        session = first.json("run", file, "Go", "-d")["session"]
        eventually(lambda: model.count)
        pieces, name = [], None
        with server.stream("read", f"/v1/sessions/{session}/events") as response:
            for line in response.iter_lines():
                assert "reply_received" not in line
                if name == "event: wrote":
                    pieces.append(json.loads(line.removeprefix("data: "))["text"])
                if len(pieces) == 2:
                    break
                name = line
        assert len(pieces) == 2 and reply.startswith("".join(pieces))
        second("interrupt", session)
