"""The table `terms` indexes the listing. A row is found by its terms, in the order of one term's rank.

It is derived, like the listing. `cards.terms` repeats a row's terms, so that a commit sees whether they have
changed. It is NULL in a row that was copied or that an earlier release wrote, which is not indexed yet.
"""

from collections.abc import Sequence

from eventstore.codec import unpack
from eventstore.dialect import Database
from eventstore.records import FIRST, Cursor, Terms

PLACE = "coalesce((SELECT position FROM events WHERE events.stream = {} AND events.seq = 1), 0)"
"""The rank of a term that has none. Unlike a row's number, it survives a rebuild and a migration."""
_MANY = 500


def replace(db: Database, stream: str, stored: bytes | None, terms: Terms) -> None:
    """Writes only the terms that differ from the `stored` ones."""
    before = unpack(stored) if stored else {}
    if not stored:
        db.send("DELETE FROM terms WHERE stream = ?1", stream)
    for term in before.keys() - terms.keys():
        db.send("DELETE FROM terms WHERE stream = ?1 AND term = ?2", stream, term)
    put = f"""INSERT INTO terms VALUES (?1, ?2, coalesce(CAST(?3 AS FLOAT), {PLACE.format("?1")}))
        ON CONFLICT (stream, term) DO UPDATE SET rank = excluded.rank"""
    for term, rank in terms.items():
        if term not in before or before[term] != rank:
            db.send(put, stream, term, rank)


def query(
    db: Database, terms: Sequence[str], order: str | None, below: Cursor, limit: int
) -> tuple[str, list[object]]:
    """Returns a query for the ranks and streams that have all the terms, highest first, and its parameters.

    The rank is that of the term `order`, if given. The query reads the rows of the rarest term, and looks up
    the others in subqueries, which leaves a planner no choice.
    """
    wanted = [order, *terms] if order else list(terms)
    lead = wanted[0] if len(wanted) == 1 else min(wanted, key=lambda term: _count(db, term, order, below))
    others = [term for term in wanted if term != lead]
    lookups = [
        f"(SELECT rank FROM terms AS other WHERE other.stream = terms.stream AND other.term = ?{number})"
        for number in range(5, 5 + len(others))
    ]
    rank = lookups[0] if order and lead != order else "rank"
    has_all = "".join(f" AND {lookup} IS NOT NULL" for lookup in lookups)
    found = f"""SELECT {rank} AS ranked, stream FROM terms WHERE term = ?1 AND ({rank}, stream) < (?2, ?3)
        {has_all} ORDER BY ranked DESC, stream DESC LIMIT ?4"""
    return found, [lead, *below, limit, *others]


def _count(db: Database, term: str, order: str | None, below: Cursor) -> int:
    """Counts a term's rows, but only so far as to tell a rare term from a common one."""
    highest = below.rank if order in (None, term) else FIRST.rank
    some = f"SELECT 1 FROM terms WHERE term = ?1 AND rank <= ?2 ORDER BY rank DESC LIMIT {_MANY}"
    return int(db.value(f"SELECT count(*) FROM ({some}) AS few", term, highest))
