"""These verbs list and find sessions.

They replay no session and import little, so that `segue ls` is quick.
"""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from eventstore.codec import unpack
from orchestrator.model.costs import total
from orchestrator.model.errors import BadInput
from orchestrator.model.filters import SessionFilter
from orchestrator.model.listing import Info
from orchestrator.model.text import as_typed
from orchestrator.queries import batch_names
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.overdue import unattended
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.verb import Data, Request, SessionRequest


class BatchTotals(Data):
    name: str
    statuses: dict[str, int]
    """How many tasks have each status."""
    cost: float | None


class Listing(Data):
    rows: list[tuple[int, Info]]
    """Each session with its depth. The oldest comes first, and each is followed by its sub-agents."""
    stalled: bool
    """Some sessions have work to do, and no engine is running."""
    batches: dict[str, BatchTotals] = {}
    """With `fold`, the totals of each batch. Its newest task represents it in `rows`."""
    unattended: str | None = None
    """Says that a timer is set or overdue, and no engine is running."""
    cursor: str | None = None
    """Continues with older sessions, if there are any."""


class ListSessions(Request, access="read"):
    under: Allowed[str | None] = None
    limit: Allowed[int | None] = None
    """List only this many of the newest, with their sub-agents."""
    fold: Allowed[bool] = False
    """Make one row of each batch."""
    batch: Allowed[str | None] = None
    """Only the tasks of the batch with this id or name, or else of those whose id or name begins so.

    A filter by status then leaves out the tries that a later one replaced.
    """
    filter: Allowed[SessionFilter] = SessionFilter()
    """Only the matches, at any depth, and without their sub-agents."""
    cursor: Allowed[str | None] = None

    def handle(self, connection: Connection) -> Listing:
        listing = self._listing(connection)
        return listing if self.under else listing.model_copy(update={"unattended": unattended(connection)})

    def _listing(self, connection: Connection) -> Listing:
        archive, most = connection.archive, None if self.batch else self.limit
        under, fold = self.under and archive.resolve(self.under), self.fold and not self.filter
        if (under or fold) and (self.filter or self.cursor):
            raise BadInput("A folded listing, or one of sub-agents, takes no filter and no cursor.")
        if under or fold:
            rows, cursor = archive.tree(under, most), None
        else:
            rows, cursor = archive.page(self.filter, most, self.cursor)
        families = _families(rows)
        # Tasks may have crowded out the other sessions, and their batches go further back.
        while fold and most and len(families) == most and _needs_more(families, self.limit or 0):
            families = _families(rows := archive.tree(under, most := most * 10))
        stalled = any(info.status == "running" for _, info in rows) and not connection.link.running()
        if self.batch:
            named = batch_names.called(archive, self.batch.strip())
            chosen = [
                each for each in _families(rows, lambda it: bool(it.batch)) if each[0][1].batch in named
            ]
            if self.filter.status:
                from orchestrator.verbs.run.batch_status import replacements

                replaced = {session for batch in named for session in replacements(archive, batch)}
                chosen = [each for each in chosen if each[0][1].session not in replaced]
            return Listing(
                rows=[row for each in chosen[-(self.limit or 0) :] for row in each], stalled=stalled
            )
        if not fold:
            return Listing(rows=rows, stalled=stalled, cursor=cursor)
        groups = list(_grouped(families).values())[-(self.limit or 0) :]
        tallies = {
            batch: _totals(connection, batch, group) for group in groups if (batch := group[0][0][1].batch)
        }
        shown = [row for group in groups for row in (group[-1][:1] if group[0][0][1].batch else group[0])]
        maps = _grouped(_families(shown, lambda it: bool(it.batch and it.parent)))
        tallies |= {batch: _totals(connection, batch, group) for batch, group in maps.items()}
        hidden = {it.session for group in maps.values() for family in group for _, it in family}
        hidden -= {group[-1][0][1].session for group in maps.values()}
        return Listing(
            rows=[it for it in shown if it[1].session not in hidden], stalled=stalled, batches=tallies
        )


SessionTree = list[tuple[int, Info]]


def _families(rows: SessionTree, is_head: Callable[[Info], bool] | None = None) -> list[SessionTree]:
    """Returns each top session, or else each outermost one that `is_head`, with its descendants."""
    found, head = list[SessionTree](), None
    for depth, info in rows:
        if head is not None and depth > head:
            found[-1].append((depth, info))
        elif (head := depth if (is_head(info) if is_head else not depth) else None) is not None:
            found.append([(depth, info)])
    return found


def _grouped(families: list[SessionTree]) -> dict[str, list[SessionTree]]:
    """Groups each batch's tasks at the position of its newest one."""
    groups: dict[str, list[SessionTree]] = {}
    for family in families:
        name = family[0][1].batch or family[0][1].session
        groups[name] = groups.pop(name, [])
        groups[name].append(family)
    return groups


def _needs_more(families: list[SessionTree], limit: int) -> bool:
    return any(group[0][0][1].batch for group in list(_grouped(families).values())[-limit:]) and (
        families[0][0][1].batch is not None or len(_grouped(families)) < limit
    )


def _totals(connection: Connection, stream: str, tasks: list[SessionTree]) -> BatchTotals:
    from orchestrator.verbs.run.batch_status import count_tasks, load

    archive, counts = connection.archive, Counter[str]()
    with archive.reader.snapshot():
        batch = load(archive, stream)
        counts.update(count_tasks(archive, batch))
    endings = (job.ended for name, job in batch.jobs.items() if name not in batch.queue)
    stopped = sum(ended.outcome == "interrupted" for ended in endings if ended)
    counts.update(failed=-stopped, interrupted=stopped)
    return BatchTotals(
        name=batch.settings.setup.title if batch.settings else "",
        statuses=+counts,
        cost=total(info.cost for family in tasks for _, info in family),
    )


class FindSession(SessionRequest, access="read"):
    def handle(self, connection: Connection) -> Info:
        return connection.archive.info(connection.archive.resolve(self.session))


class FindLatest(Request, access="read"):
    """Finds the most recently active session in this directory, ignoring sub-agents and batch tasks."""

    def handle(self, connection: Connection) -> Info | None:
        return next(iter(_recent(connection)), None)


class ListPrompts(Request, access="read"):
    """Lists the user's messages in this directory's latest sessions, newest first."""

    def handle(self, connection: Connection) -> list[str]:
        found: list[str] = []
        for info in _recent(connection)[:50]:
            events = connection.archive.reader.scan(info.session, ["message_added"])
            messages = [unpack(stored.body)["message"] for stored in events]
            found += [as_typed(it["text"])[0] for it in reversed(messages) if it["origin"] == "user"]
        return list(dict.fromkeys(text for text in found if len(text) < 20_000))[:1000]


def _recent(connection: Connection) -> list[Info]:
    here = str(Path.cwd())
    tops = [
        info for depth, info in connection.archive.tree() if not (depth or info.batch) and info.cwd == here
    ]
    return sorted(tops, key=lambda info: -info.updated)
