"""Finding, paging and purging sessions in a large store, beside the same in a small one."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

from benchmarks.contenders import Bench
from benchmarks.model import Failed
from benchmarks.rows import Row, Target
from eventstore.location import Location, Server
from eventstore.opening import open_writer
from eventstore.writer import Writer
from orchestrator.model.filters import SessionFilter
from orchestrator.model.listing import SESSION_ID_LENGTH, Info
from orchestrator.queries.archive import Archive, derived_id
from orchestrator.queries.owned_archive import OwnedArchive
from orchestrator.queries.purge import perform
from orchestrator.queries.purge_plan import plan_matching
from orchestrator.transport.monitor import StoreMonitor
from tests import servers

_SMALL, _PAGE, _ROUNDS, _YEAR = 1000, 20, 31, 365 * 86_400


def _infos(count: int) -> Iterator[Info]:
    """A year's sessions, 50 for each user. The oldest 50 are waiting, and have a token of their own."""
    now = time.time()
    for n in range(count):
        yield Info(
            derived_id(f"ticket-{n}", None, "session", 1)[:SESSION_ID_LENGTH],
            title=f"Where is order {n % 100}?",
            owner="early" if n < 50 else "web",
            labels={
                "user": f"u{n % (count // 50)}",
                "plan": "free" if n % 2 else "paid",
                "shard": str(n % 10),
            },
            status="waiting" if n < 50 else "idle",
            updated=now - _YEAR * (1 - n / count),
        )


def _fill(writer: Writer, count: int) -> None:
    """Inserts what a commit would, without its round trips. The listing and its index are written as ever."""
    rows = (
        "streams (id, seq) VALUES (?1, 1)",
        "events (stream, seq, type, version, at, digest, body) VALUES (?1, 1, 'note', 1, 0, ?2, ?2)",
        "inbox (id, stream, type, version, outcome) VALUES (?1, ?1, 'start', 1, ?2)",
    )
    with writer.db.without_timeout(), writer.transaction():
        for info in _infos(count):
            writer.db.send(f"INSERT INTO {rows[0]}", info.session)
            for row in rows[1:]:
                writer.db.send(f"INSERT INTO {row}", info.session, b"\x80")
            writer.put_row(info.session, info.row())


def _queries(archive: Archive, count: int) -> dict[str, Callable[[], object]]:
    def page(wanted: SessionFilter, of: Archive = archive, cursor: str | None = None) -> Callable[[], object]:
        if len(of.page(wanted, _PAGE, cursor)[0]) != _PAGE:
            raise Failed(f"{wanted} does not fill a page.")
        return lambda: of.page(wanted, _PAGE, cursor)

    free, monitor = SessionFilter({"plan": "free"}), StoreMonitor(archive)
    return {
        "one user": page(SessionFilter({"user": "u7"})),
        "a late page of half of all": page(free, cursor=archive.page(free, count * 2 // 5)[1]),
        "a common label and a rare status": page(SessionFilter({"plan": "free"}, "waiting")),
        "an age": page(SessionFilter(older_than=_YEAR / 2)),
        "one user and an age": page(SessionFilter({"user": "u7"}, older_than=_YEAR / 2)),
        "a common label and an age": page(SessionFilter({"plan": "free"}, older_than=_YEAR / 2)),
        "a `run` token with few": page(SessionFilter(), OwnedArchive(archive, "early")),
        "a `run` token with nearly all": page(SessionFilter(), OwnedArchive(archive, "web")),
        "your own id": lambda: archive.resolve("ticket-7"),
        "a scrape of the metrics": lambda: ([*monitor.finished_calls()], monitor.waiting_approvals()),
    }


def _ms(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def _measure(place: Path, location: Location, count: int) -> tuple[dict[str, float], float]:
    """Returns each query's time, and that of a purge of a tenth of the sessions, for each of them."""
    place.mkdir(exist_ok=True)
    archive, some = Archive(place, location), SessionFilter({"shard": "3"})
    with closing(open_writer(location)) as writer:
        _fill(writer, count)
        with closing(archive.reader):
            queries = _queries(archive, count)
            times = {name: median(_ms(each) for _ in range(_ROUNDS)) for name, each in queries.items()}
        purge = _ms(lambda: perform(writer, plan_matching(writer, some).sessions, place, some))
    return times, purge / (count / 10)


def finding(bench: Bench) -> list[Row]:
    large, small, rows = bench.sized(100_000, 2 * _SMALL), f"among {_SMALL:,}", []
    with ExitStack() as held:
        stores: dict[str, Callable[[Path], Location]] = {"SQLite": lambda place: place / "segue.db"}
        if servers.INSTALLED:
            server = held.enter_context(closing(servers.Postgres()))
            stores["PostgreSQL"] = lambda place: Server(server.new_database(), place)
        for kind, locate in stores.items():
            places = {count: bench.directory / f"{kind}-{count}" for count in (_SMALL, large)}
            (few, purge_few), (many, purge_many) = (_measure(at, locate(at), n) for n, at in places.items())
            few["purging a tenth, a session"], many["purging a tenth, a session"] = purge_few, purge_many
            rows += [
                Row(f"Among {large:,} on {kind}: {name}", "ms", took, {small: few[name]}, Target(2, (small,)))
                for name, took in many.items()
            ]
    return rows
