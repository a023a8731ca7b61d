"""Finds and reads stored sessions straight from the database, whether or not the engine is running."""

import copy
import hashlib
import json
import threading
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Self

from eventstore.codec import unpack
from eventstore.location import Location
from eventstore.opening import open_reader
from eventstore.reader import Reader
from eventstore.records import Head
from orchestrator.model.errors import BadInput
from orchestrator.model.filters import SessionFilter
from orchestrator.model.listing import SESSION_ID_LENGTH, TOP, Info, is_session
from orchestrator.model.text import without_surrogates
from orchestrator.queries import finding
from orchestrator.queries.finding import info_of
from orchestrator.system.home import database

if TYPE_CHECKING:
    from orchestrator.session.fold import Lineage
    from orchestrator.session.state import State
    from orchestrator.tabs.workspace import TabList


LABELLED_PREFIX = 8
"""A shorter prefix could be an id of the caller's own, such as 42, for a session that does not exist."""


def derived_id(key: str, token: str | None, kind: str, number: int) -> str:
    """Returns the id of the `number`th thing of its kind that a write makes under an idempotency key."""
    return key_hash(key if token is None else (token, key), kind, number)


def key_session(key: str, token: str | None, number: int) -> str:
    """Returns the id of the `number`th session under an idempotency key. Each purge frees it for the next."""
    return derived_id(key, token, "session", number)[:SESSION_ID_LENGTH]


def key_uses(reader: Reader, key: str, token: str | None) -> int:
    """Counts the sessions, purged ones included, that were started under an idempotency key."""

    def unused(number: int) -> bool:
        return reader.head(key_session(key, token, number)) is None

    limit = 1
    while not unused(limit):
        limit *= 2
    return bisect_left(range(1, limit), True, lo=limit // 2, key=unused)


def is_stored(head: Head | None) -> bool:
    """A purged session leaves a head with nothing in it."""
    return bool(head and (head.seq or head.due or head.parked))


def key_hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def no_session(name: str) -> BadInput:
    return BadInput(f"There is no session `{name}`. `segue ls` lists them.", code="not_found")


def not_started(session: str) -> BadInput:
    return BadInput(f"Session {session} has not started yet. Try again in a moment.")


class Archive:
    def __init__(self, home: Path, location: Location | None = None, timeout: float = 30) -> None:
        """A read waits up to `timeout` seconds for a database server that has gone away."""
        self.home, self.location, self._timeout = home, location or database(home), timeout
        self._local = threading.local()
        self._tabs: list[tuple[int, TabList]] = []
        """The last folded event and its result. The pair is never mutated, so threads can share it."""
        self._token: str | None = None

    def for_token(self, token: str | None) -> Self:
        """Returns a view in which the caller's own ids are those of this API token."""
        view = copy.copy(self)
        view._token = token
        return view

    def release(self) -> None:
        """Lets go of every thread's reader. A view keeps other threads' readers, so their calls go on."""
        vars(self._local).clear()
        self._local = threading.local()

    def open(self) -> Reader | None:
        """Returns this thread's reader, or None while nothing is stored."""
        reader: Reader | None = getattr(self._local, "reader", None)
        if reader is None and (reader := open_reader(self.location, self._timeout)):
            self._local.reader = reader
            if not reader.has_listing() and reader.streams(limit=1):
                self._local.standing_in = _stand_in_for_listing(reader)
        elif reader and getattr(self._local, "standing_in", False):
            self._local.standing_in = not reader.drop_temporary_listing()
        return reader

    @property
    def reader(self) -> Reader:
        if reader := self.open():
            return reader
        raise BadInput("There are no sessions yet. Start one with `segue run`, or try `segue demo`.")

    @property
    def unconcealed(self) -> Reader:
        """Like `reader`, with the events as they are stored even for a `run` token. Show it none of them."""
        return self.reader

    def resolve(self, name: str) -> str:
        """Returns the id of a session, given that id, the caller's own id for it, its title or a prefix."""
        given = without_surrogates(name.strip())
        if is_session(as_id := given.lower()) and self._exists(as_id):
            return as_id
        if own := self._started_as(name):
            # Once it is purged, its id must not come to mean another session.
            if self._exists(own):
                return own
            raise no_session(given)
        titled = list(islice(self._titled(given), 10)) if given else []
        if not (found := [info.session for info in titled if not info.quoted_title]) and given:
            begun = (each for each in self.reader.streams(as_id) if is_session(each) and self.shows(each))
            short = len(given) < LABELLED_PREFIX
            near = list(islice(begun, 10))
            found = [each for each in near if not (short and self._labelled(each))]
            if (titled or near) and not found:
                raise BadInput(
                    f"There is no session `{given}`.",
                    f"Name one that has labels by {LABELLED_PREFIX} or more characters of its id, by your "
                    "own id or by a title that you gave it.",
                    code="not_found",
                )
            found = near
        if len(found) > 1:
            raise BadInput(f"`{given}` matches several sessions: {', '.join(found)}. Give one id.")
        if not found:
            raise self._not_found(given)
        return found[0]

    def _not_found(self, name: str) -> BadInput:
        """`ls` shows a batch's id among those of sessions. A token is not told of others' batches."""
        from orchestrator.batch.events import PREFIX

        if self._token is None and is_session(name) and self.open() and self.reader.head(PREFIX + name):
            advice = f"`segue ls --batch {name}` lists its tasks, and the command that began it resumes it."
            return BadInput(f"`{name}` is a batch, and not a session.", advice, code="not_found")
        return no_session(name)

    def split(self, reference: str) -> tuple[str, str]:
        """Splits `SESSION:NUMBER`, whose number is optional. The caller's own id may have a colon too."""
        name, _, number = reference.strip().partition(":")
        numbered = is_session(name) and self._exists(name)
        return (reference, "") if not numbered and self._started_as(reference) else (name, number)

    def _started_as(self, key: str) -> str | None:
        """Returns the session, perhaps a purged one, that the caller started under this id of its own."""
        uses = key_uses(self.reader, key, self._token)
        return key_session(key, self._token, uses) if uses else None

    def _exists(self, session: str) -> bool:
        return is_stored(self.reader.head(session)) and self.shows(session)

    def _labelled(self, session: str) -> bool:
        return bool((listed := self.reader.listing_row(session)) and Info.of(listed).labels)

    def _titled(self, title: str) -> list[Info]:
        renamed = self._renamed()
        found = [info for info in self._stored_under(title) if info.session not in renamed]
        return found + [Info(each) for each, new in renamed.items() if new == title and self.shows(each)]

    def _stored_under(self, title: str) -> list[Info]:
        return list(map(Info.of, self.reader.rows_titled(title)))

    def shows(self, session: str) -> bool:
        """Whether the caller may see the session."""
        return True

    def _renamed(self) -> dict[str, str]:
        """Returns the renames that still wait in busy sessions' inboxes, so that they show at once."""
        commands = (each for each in self.reader.open_commands("change") if is_session(each.stream))
        changes = ((each.stream, unpack(each.body)["change"]) for each in commands)
        return {stream: change["title"] for stream, change in changes if "title" in change}

    def info(self, session: str) -> Info:
        reader = self.reader
        with reader.snapshot():
            listed = reader.listing_row(session)
            if listed:
                return info_of(listed)
            if found := finding.unstarted(reader, session):
                return found[1]
        raise no_session(session)

    def tree(self, under: str | None = None, limit: int | None = None) -> list[tuple[int, Info]]:
        """Lists the newest `limit` sessions below `under`, with descendants and depths, oldest first."""
        if (reader := self.open()) is None:
            return []
        with reader.snapshot():
            return self._with_descendants(under, limit)

    def _with_descendants(
        self, under: str | None, limit: int | None = None, tops: Sequence[Info] | None = None
    ) -> list[tuple[int, Info]]:
        reader, queued = self.reader, dict[str | None, list[Info]]()
        for _, info in finding.queued(reader):
            queued.setdefault(info.parent, []).append(info)

        def below(parent: str | None, most: int | None = None) -> list[Info]:
            found = [*map(info_of, reader.rows_under(parent, most or -1)), *queued.get(parent, ())]
            return found[-most:] if most else found

        def walk(sessions: Sequence[Info], depth: int) -> Iterator[tuple[int, Info]]:
            for info in sessions:
                yield depth, info
                yield from walk(below(info.session), depth + 1)

        return self._retitled(list(walk(below(under, limit) if tops is None else tops, 0)))

    def _retitled(self, rows: list[tuple[int, Info]]) -> list[tuple[int, Info]]:
        new = self._renamed()
        return [
            (depth, replace(it, title=new[it.session]) if it.session in new else it) for depth, it in rows
        ]

    def scope(self) -> list[str]:
        """Returns the terms that every session has which the caller may see."""
        return []

    def page(
        self, wanted: SessionFilter, limit: int | None = None, cursor: str | None = None
    ) -> tuple[list[tuple[int, Info]], str | None]:
        """Returns the newest `limit` matches before `cursor`, oldest first, and the cursor of those before.

        A sub-agent matches on its own. An empty filter gives the rows of `tree`.
        """
        below, limit = finding.read_cursor(cursor, wanted), min(limit or 2**62, 2**62)
        if limit < 0:
            raise BadInput("A limit is not negative.")
        if (reader := self.open()) is None:
            return [], None
        with reader.snapshot():
            terms = self.scope() if wanted else [*self.scope(), TOP]
            found = list(islice(finding.find(reader, wanted, terms, below, limit + 1), limit + 1))
            earlier = finding.cursor_text(found[limit - 1][0], wanted) if len(found) > limit else None
            matches = [info for _, info in reversed(found[:limit])]
            if wanted:
                return self._retitled([(0, info) for info in matches]), earlier
            return self._with_descendants(None, tops=matches), earlier

    def waiting(self) -> list[Info]:
        reader = self.open()
        return [info_of(listed) for listed in reader.rows_for_attention()] if reader else []

    def awaited(self, info: Info) -> list[str]:
        """Returns the sub-agents that a session waits for, and its map's tasks that wait themselves."""
        tasks = []
        for each in self.waiting() if info.map else ():
            task = each
            while task.parent and task.parent != info.session:
                task = self.info(task.parent)
            tasks += [task.session] if task.batch == info.map else []
        return [*info.awaits, *dict.fromkeys(tasks)]

    def lineage(self) -> "Lineage":
        from orchestrator.session.fold import Lineage

        return Lineage(lambda stream, at: self.reader.events(stream, upto=at))

    def state(self, session: str, at: int | None = None) -> "State":
        """Returns the session's state now, or after event `at`."""
        from orchestrator.session.state import State

        events = self.reader.events(session, upto=at)
        if at is not None and not 1 <= at <= len(events):
            head = self.reader.head(session)
            raise BadInput(f"Session {session} has events 1 to {head.seq if head else 0}, and no event {at}.")
        return self.lineage().fold(State(session), events)

    def workspace(self) -> "TabList":
        from orchestrator.tabs import workspace as tabs

        (seq, known), reader = next(iter(self._tabs), (0, tabs.TabList())), self.open()
        workspace = known.copy()
        for stored in reader.events(tabs.STREAM, seq) if reader else ():
            tabs.evolve(workspace, tabs.EVENTS.decode(stored.type, stored.version, stored.body))
            seq = stored.seq
        self._tabs[:] = [(seq, workspace.copy())]
        return workspace


def _stand_in_for_listing(reader: Reader) -> bool:
    """Builds a temporary listing for this connection, until the engine rebuilds the stored one."""
    # A new store's first session may have come, with its row, since the listing was found empty.
    if not any(map(is_session, reader.streams())) or reader.has_listing():
        return False
    from orchestrator.queries.listing import missing_rows

    reader.use_temporary_listing(missing_rows(reader))
    return True
