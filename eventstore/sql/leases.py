"""Which engine runs which stream. An engine renews one row, however many streams it holds.

Leases only keep engines from fighting over a stream. It is the epoch that makes a wrong one harmless.
"""

from collections.abc import Collection

from eventstore.dialect import Database, Writable
from eventstore.records import Engine, Signal

_HELD = "FROM leases JOIN engines ON engines.id = leases.engine AND expires > clock()"
_FORGOTTEN_SECONDS = 86_400


def engines(db: Database) -> list[Engine]:
    if not db.has_table("engines"):
        return []
    query = "SELECT id, expires - clock(), about FROM engines WHERE expires > clock() ORDER BY id"
    return list(map(Engine._make, db.rows(query)))


def holders(db: Database) -> dict[str, str]:
    return dict(db.rows(f"SELECT stream, engine {_HELD}")) if db.has_table("engines") else {}


def unclaimed(db: Database) -> list[str]:
    free = f"AND NOT EXISTS (SELECT 1 {_HELD} WHERE stream = streams.id)" if db.has_table("engines") else ""
    return db.column(f"SELECT id FROM streams WHERE due {free}")


def renew(db: Writable, engine: str, seconds: float, about: bytes) -> bool:
    lease = "UPDATE engines SET expires = clock() + ?2, about = ?3 WHERE id = ?1 AND expires > clock()"
    if db.run(lease, engine, seconds, about):
        return True
    db.send("DELETE FROM engines WHERE id = ?1 OR expires < clock() - ?2", engine, _FORGOTTEN_SECONDS)
    db.send("INSERT INTO engines VALUES (?1, clock() + ?2, ?3)", engine, seconds, about)
    return False


def holds(db: Writable, engine: str, stream: str) -> bool:
    db.lock("streams", [stream])
    return bool(db.value(f"SELECT engine {_HELD} WHERE stream = ?1", stream) == engine)


def claim(db: Writable, engine: str, streams: Collection[str]) -> list[str]:
    if not db.value("SELECT 1 FROM engines WHERE id = ?1 AND expires > clock()", engine):
        return []
    db.lock("streams", streams)
    standing = """SELECT engine, expires > clock() FROM streams LEFT JOIN leases ON stream = streams.id
        LEFT JOIN engines ON engines.id = engine WHERE streams.id = ?1"""
    take = "INSERT INTO leases VALUES (?1, ?2) ON CONFLICT (stream) DO UPDATE SET engine = ?2"
    won = []
    for stream in streams:
        for holder, alive in db.rows(standing, stream):
            if holder != engine and not alive:
                db.send(take, stream, engine)
                db.send("UPDATE streams SET epoch = epoch + 1 WHERE id = ?1", stream)
            if holder == engine or not alive:
                won.append(stream)
    return won


def release(db: Writable, engine: str, streams: Collection[str]) -> None:
    db.lock("streams", streams)
    for stream in streams:
        held = db.run("DELETE FROM leases WHERE stream = ?1 AND engine = ?2", stream, engine)
        if held and db.value("SELECT 1 FROM streams WHERE id = ?1 AND due", stream):
            db.signal(Signal("woken", stream))


def resign(db: Writable, engine: str) -> None:
    release(db, engine, db.column("SELECT stream FROM leases WHERE engine = ?1", engine))
    db.send("DELETE FROM engines WHERE id = ?1", engine)
