"""These migrations create the event store's SQLite tables. They may add, but never rewrite an event."""

import sqlite_utils

from eventstore.sqlite.database import Sqlite

migrations = sqlite_utils.Migrations("eventstore")

TEMPORARY = {
    "engines": "id TEXT PRIMARY KEY, expires REAL",
    "leases": "stream TEXT PRIMARY KEY, engine TEXT",
    # `free`: when a rate limit next allows a request.
    "turns": "id TEXT PRIMARY KEY, free REAL",
}
"""Tables that coordinate writers. SQLite has only one writer, so they are temporary and need no fsync."""


@migrations()
def m001_format_1(db: sqlite_utils.Database) -> None:
    for statement in (
        # `due`: the stream has work to do. `sender`: the stream whose command created it.
        """CREATE TABLE streams (
            id TEXT PRIMARY KEY, seq INTEGER NOT NULL DEFAULT 0, epoch INTEGER NOT NULL DEFAULT 0,
            due INTEGER NOT NULL DEFAULT 0, parked TEXT, sender TEXT
        ) WITHOUT ROWID""",
        "CREATE INDEX streams_due ON streams (id) WHERE due",
        """CREATE TABLE events (
            position INTEGER PRIMARY KEY AUTOINCREMENT, stream TEXT NOT NULL, seq INTEGER NOT NULL,
            type TEXT NOT NULL, version INTEGER NOT NULL, at REAL NOT NULL, topic TEXT,
            digest BLOB NOT NULL, body BLOB NOT NULL, UNIQUE (stream, seq)
        )""",
        "CREATE INDEX events_topic ON events (topic) WHERE topic IS NOT NULL",
        # A settled command keeps its id and outcome. Its body is dropped: the events hold what it did.
        """CREATE TABLE inbox (
            position INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, stream TEXT NOT NULL,
            type TEXT NOT NULL, version INTEGER NOT NULL, outcome BLOB, body BLOB
        )""",
        "CREATE INDEX inbox_open ON inbox (stream, position) WHERE outcome IS NULL",
        "CREATE TABLE blobs (name TEXT PRIMARY KEY, data BLOB NOT NULL)",
        "CREATE TABLE blob_users (stream TEXT, name TEXT, PRIMARY KEY (stream, name)) WITHOUT ROWID",
        """CREATE TABLE sources (
            stream TEXT, source TEXT, upto INTEGER NOT NULL, PRIMARY KEY (stream, source)
        ) WITHOUT ROWID""",
        # `pots` are budgets, and `holds` are reservations against them.
        """CREATE TABLE pots (
            id TEXT PRIMARY KEY, max_cost REAL, max_tokens INTEGER, max_seconds REAL,
            cost REAL NOT NULL DEFAULT 0, tokens INTEGER NOT NULL DEFAULT 0, seconds REAL NOT NULL DEFAULT 0
        ) WITHOUT ROWID""",
        """CREATE TABLE holds (
            stream TEXT, number INTEGER, pot TEXT, cost REAL NOT NULL, tokens INTEGER NOT NULL,
            PRIMARY KEY (stream, number, pot)
        ) WITHOUT ROWID""",
        "PRAGMA user_version = 1",
    ):
        db.execute(statement)


@migrations()
def m002_format_2(db: sqlite_utils.Database) -> None:
    """Raises the format number, because an earlier release would take compressed data for damage."""
    db.execute("PRAGMA user_version = 2")


def create_listing(db: Sqlite) -> None:
    """Creates `cards`, which holds the listing, and the indexes by which sessions are found."""
    db.run("""CREATE TABLE IF NOT EXISTS cards (
        stream TEXT PRIMARY KEY, parent TEXT, title TEXT NOT NULL, attention INTEGER NOT NULL,
        body BLOB NOT NULL
    )""")
    db.run("CREATE INDEX IF NOT EXISTS cards_parent ON cards (parent)")
    db.run("CREATE INDEX IF NOT EXISTS cards_title ON cards (title)")
    db.run("CREATE INDEX IF NOT EXISTS cards_attention ON cards (stream) WHERE attention")
    if not db.value("SELECT 1 FROM pragma_table_info('cards') WHERE name = 'terms'"):
        db.run("ALTER TABLE cards ADD COLUMN terms BLOB")
    db.run("CREATE INDEX IF NOT EXISTS cards_unindexed ON cards (stream) WHERE terms IS NULL")
    db.run("CREATE INDEX IF NOT EXISTS streams_parked ON streams (id) WHERE parked IS NOT NULL")
    db.run("""CREATE TABLE IF NOT EXISTS terms (
        stream TEXT, term TEXT, rank REAL NOT NULL, PRIMARY KEY (stream, term)
    ) WITHOUT ROWID""")
    db.run("CREATE INDEX IF NOT EXISTS terms_ranked ON terms (term, rank, stream)")


def prepare(db: Sqlite) -> None:
    db.format()
    db.value("PRAGMA journal_mode = WAL")
    db.value("PRAGMA synchronous = FULL")
    # On macOS a plain fsync leaves the data in the drive's cache. Other systems ignore `fullfsync`.
    db.value("PRAGMA fullfsync = ON")
    db.value("PRAGMA journal_size_limit = 16777216")
    # One transaction, because a reader that sees a format number takes all the tables to be there.
    db.run("BEGIN IMMEDIATE")
    migrations.apply(sqlite_utils.Database(db.connection))
    create_listing(db)
    db.run("CREATE INDEX IF NOT EXISTS sources_source ON sources (source)")
    # `at`: when a stream that rests becomes due.
    db.run("CREATE TABLE IF NOT EXISTS alarms (stream TEXT PRIMARY KEY, at REAL NOT NULL) WITHOUT ROWID")
    db.run("CREATE INDEX IF NOT EXISTS alarms_at ON alarms (at)")
    # How far a reader that acts on the log has come, and which engine acts for it until when.
    db.run("""CREATE TABLE IF NOT EXISTS bookmarks (
        id TEXT PRIMARY KEY, position INTEGER NOT NULL, engine TEXT NOT NULL, expires REAL NOT NULL
    ) WITHOUT ROWID""")
    db.run("COMMIT")
    for name, columns in TEMPORARY.items():
        db.run(f"CREATE TEMP TABLE {name} ({columns}) WITHOUT ROWID")
