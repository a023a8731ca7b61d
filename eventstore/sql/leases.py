"""Which engine runs which stream. An engine renews one row, however many streams it holds.

Leases only keep engines from fighting over a stream. It is the epoch that makes a wrong one harmless.
"""

from collections.abc import Collection

from eventstore.dialect import Database, Writable
from eventstore.records import Engine

_HELD = "FROM leases JOIN engines ON engines.id = leases.engine AND expires > clock()"
_FORGOTTEN_SECONDS = 86_400


def engines(db: Database) -> list[Engine]:
    if not db.has_table("engines"):
        return []
    busy = "SELECT engine, count(*) FROM streams JOIN leases ON stream = id WHERE due GROUP BY engine"
    owing = dict(db.rows(busy))
    living = db.rows("SELECT id, expires - clock() FROM engines WHERE expires > clock() ORDER BY id")
    return [Engine(name, left, owing.get(name, 0)) for name, left in living]


def holder(db: Database, stream: str) -> str | None:
    found: str | None = db.value(f"SELECT engine {_HELD} WHERE stream = ?1", stream)
    return found


def due(db: Database, engine: str) -> list[str]:
    elsewhere = f"SELECT 1 {_HELD} WHERE stream = streams.id AND engine != ?1"
    return db.column(f"SELECT id FROM streams WHERE due AND NOT EXISTS ({elsewhere})", engine)


def renew(db: Writable, engine: str, seconds: float) -> bool:
    lease = "UPDATE engines SET expires = clock() + ?2 WHERE id = ?1 AND expires > clock()"
    if db.run(lease, engine, seconds):
        return True
    db.send("DELETE FROM engines WHERE id = ?1 OR expires < clock() - ?2", engine, _FORGOTTEN_SECONDS)
    db.send("INSERT INTO engines VALUES (?1, clock() + ?2)", engine, seconds)
    return False


def holds(db: Writable, engine: str, stream: str) -> bool:
    db.lock("streams", [stream])
    return holder(db, stream) == engine


def claim(db: Writable, engine: str, streams: Collection[str]) -> list[str]:
    if not db.value("SELECT 1 FROM engines WHERE id = ?1 AND expires > clock()", engine):
        return []
    db.lock("streams", streams)
    standing = """SELECT engine, expires > clock() FROM streams LEFT JOIN leases ON stream = streams.id
        LEFT JOIN engines ON engines.id = engine WHERE streams.id = ?1"""
    take = "INSERT INTO leases VALUES (?1, ?2) ON CONFLICT (stream) DO UPDATE SET engine = ?2"
    won = []
    for stream in streams:
        for holding, alive in db.rows(standing, stream):
            if holding != engine and not alive:
                db.send(take, stream, engine)
                db.send("UPDATE streams SET epoch = epoch + 1 WHERE id = ?1", stream)
            if holding == engine or not alive:
                won.append(stream)
    return won


def release(db: Writable, engine: str, streams: Collection[str]) -> None:
    db.lock("streams", streams)
    for stream in streams:
        db.send("DELETE FROM leases WHERE stream = ?1 AND engine = ?2", stream, engine)


def resign(db: Writable, engine: str) -> None:
    """What it held is free for any, and its own again if it comes back first."""
    db.send("DELETE FROM engines WHERE id = ?1", engine)
