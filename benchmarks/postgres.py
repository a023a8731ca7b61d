"""The log on PostgreSQL beside SQLite, both syncing to the same disk. SEGUE_POSTGRES names the server."""

import multiprocessing
import secrets
import time
from contextlib import closing
from dataclasses import replace

from benchmarks.contenders import Bench
from benchmarks.model import Failed, prose, write_source
from benchmarks.rows import Row, Target
from benchmarks.steps import median_step
from eventstore.codec import pack
from eventstore.location import Location, Server
from eventstore.opening import open_writer
from eventstore.records import Commit, StoredEvent
from tests import servers

_SQLITE, _SECONDS = "SQLite", 3


def _step(bench: Bench) -> float:
    with bench.segue() as segue:
        segue.warm()
        segue("run", bench.agent_file(), (job := bench.model.job(bench.sized(200))).prompt)
    return median_step(bench, job)


def _commits_a_second(location: Location, together: int) -> float:
    """Each commit is one event of 2 kB. A transaction holds those of `together` sessions."""
    body, seq, names = pack({"text": prose(2000, 1)}), 0, [secrets.token_hex(6) for _ in range(together)]
    with closing(open_writer(location)) as writer:
        with writer.transaction():
            epochs = {name: writer.activate(name).epoch for name in names}
        began = time.monotonic()
        while (took := time.monotonic() - began) < _SECONDS:
            with writer.transaction():
                for name, epoch in epochs.items():
                    writer.commit(
                        Commit(name, epoch, seq, events=[StoredEvent(seq + 1, "note", 1, time.time(), body)])
                    )
            seq += 1
    return seq * together / took


def _rate(location: Location, writers: int, together: int) -> float:
    with multiprocessing.get_context("spawn").Pool(writers) as pool:
        return sum(pool.starmap(_commits_a_second, [(location, together)] * writers, 1))


def postgres(bench: Bench) -> list[Row]:
    if not servers.INSTALLED:
        raise Failed("SEGUE_POSTGRES names no PostgreSQL. `just postgres` installs one.")
    write_source(bench.directory, bench.sized(200))
    with closing(servers.Postgres(durable=True)) as server, closing(servers.PgBouncer(server)) as pooler:
        step = _step(replace(bench, variables={"SEGUE_DATABASE_URL": server.new_database()}))
        rows = [Row("A step on PostgreSQL", "ms", step, {_SQLITE: _step(bench)}, Target(1.3, (_SQLITE,)))]
        pooled = _step(replace(bench, variables={"SEGUE_DATABASE_URL": pooler.new_database()}))
        rows.append(Row("A step through PgBouncer", "ms", pooled, {"direct": step}))
        location = Server(server.new_database(), bench.directory)
        for together in (1, 32):
            for writers in (1, 2, 4):
                beside = {_SQLITE: _rate(bench.directory / "segue.db", 1, together)} if writers == 1 else {}
                measure = (
                    f"Commits a second, {together} to a transaction, {writers} writer{'s' * (writers > 1)}"
                )
                rows.append(Row(measure, "", _rate(location, writers, together), beside))
        through = Server(pooler.url(location.url), bench.directory)
        for together in (1, 32):
            measure = f"Commits a second through PgBouncer, {together} to a transaction, 1 writer"
            rows.append(
                Row(measure, "", _rate(through, 1, together), {"direct": _rate(location, 1, together)})
            )
    return rows
