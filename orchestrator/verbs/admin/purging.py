"""These verbs delete sessions permanently, one by name or many by a filter."""

from functools import partial
from typing import Any

from orchestrator.model.engine import Erase
from orchestrator.model.errors import BadInput
from orchestrator.model.filters import SessionFilter
from orchestrator.model.firing import PREFIX
from orchestrator.model.listing import Info, is_session
from orchestrator.queries import purge_plan, purged_tasks, schedules
from orchestrator.queries.purge_plan import PurgePlan
from orchestrator.schedule import events as schedule
from orchestrator.tabs import workspace as tabs
from orchestrator.verbs.connection import Connection, envelope
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.verb import Data, Request, SessionRequest


class Purged(Data):
    session: str | None = None
    """None in a purge by filter."""
    labels: dict[str, str] = {}
    """Those of the session, or of the filter."""
    purged: bool
    sessions: list[str] = []
    sub_agents: list[str] = []
    dependants: list[str] = []
    skipped: dict[str, str] = {}
    """The matches of a filter that stay, each with the reason."""
    withdrawn: int = 0
    """How many queued tasks of the matches' batches go too."""
    notes: list[str] = []
    titles: dict[str, str] = {}


class _Purge(Request):
    cascade: Allowed[bool] = False
    dry_run: Allowed[bool] = False
    confirmed: Allowed[list[str] | None] = None
    """The sessions that a dry run showed the user. No other is deleted."""

    def _execute(
        self, connection: Connection, planned: PurgePlan, session: str | None, matching: SessionFilter | None
    ) -> Purged:
        reader, restricted = connection.archive.reader, bool(connection.archive.scope())
        # The notes name the server's paths.
        notes = [] if restricted else purge_plan.notes(reader, planned.sessions, connection.home)
        infos = {row.stream: Info.of(row) for row in map(reader.listing_row, planned.sessions) if row}
        labels = matching.labels if matching else infos[session].labels if session in infos else {}
        idle = schedules.writing_to(reader, set(planned.sessions))
        if idle and not restricted:
            names = ", ".join(it.removeprefix(PREFIX) for it in idle)
            notes.append(f"The purge pauses the schedules that write to it: {names}.")
        if planned.sessions and not self.dry_run:
            for stream in idle:
                connection.apply([envelope(schedule.COMMANDS, stream, schedule.Paused())])
            # The tabs go first, so that none is ever left pointing at nothing.
            if gone := tabs.forgetting(connection.archive.workspace(), planned.sessions):
                connection.apply([envelope(tabs.COMMANDS, tabs.STREAM, each) for each in gone])
            count = connection.link.maintain(Erase(planned.sessions, connection.home, matching, restricted))
            if count < len(planned.sessions):
                planned = planned.without({each for each in planned.sessions if reader.listing_row(each)})
        return Purged(
            session=session,
            labels=labels,
            purged=not self.dry_run,
            notes=notes,
            titles={each: info.title for each, info in infos.items()},
            **planned._asdict(),
        )


class Purge(_Purge, SessionRequest, access="run"):
    """Deletes a session permanently. It also takes a purged session's full id, to finish a failed purge."""

    def handle(self, connection: Connection) -> Purged:
        archive, given = connection.archive, self.session.strip().lower()
        known = is_session(given) and archive.reader.head(given) and archive.shows(given)
        session = given if known else archive.resolve(self.session)
        planned = purge_plan.plan(archive.reader, session, self.cascade, archive.shows)
        if self.confirmed is not None and not set(self.confirmed).issuperset(planned.sessions):
            raise BadInput(f"More sessions began to draw on {session} just now.", "Purge it again.")
        return self._execute(connection, planned, session, None)


class PurgeMatching(_Purge, access="run"):
    """Deletes the sessions that match a filter, and names those that must stay."""

    filter: Allowed[SessionFilter]

    def handle(self, connection: Connection) -> Purged:
        purge_plan.require_narrow(self.filter)
        if (reader := connection.archive.open()) is None:
            return Purged(labels=self.filter.labels, purged=not self.dry_run)
        scope, among = connection.archive.scope(), None if self.confirmed is None else set(self.confirmed)
        plan = partial(purge_plan.plan_matching, reader, self.filter, self.cascade, scope=scope, among=among)
        planned = plan()
        batches = purged_tasks.unfinished(reader, planned)
        stopping = purged_tasks.to_withdraw(batches, self.filter, planned.sessions)
        for batch in () if self.dry_run else stopping:
            connection.apply([purged_tasks.withdrawal(batch)])
        if stopping and not self.dry_run:  # A queued task may have started meanwhile.
            planned = plan()
        done = self._execute(connection, planned, None, self.filter)
        if not self.dry_run and (reports := purged_tasks.reports(reader, batches)):
            connection.post(reports)
        return done.model_copy(update={"withdrawn": sum(len(batch.queue) for batch in stopping)})


def purge_of(session: str | None, wanted: SessionFilter, **how: Any) -> Purge | PurgeMatching:
    if session is None:
        return PurgeMatching(filter=wanted, **how)
    if wanted:
        raise BadInput("Name a session or give a filter, but not both.")
    return Purge(session=session, **how)
