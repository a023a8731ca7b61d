"""These verbs give the terminal workspace its overview of tabs, approvals and sub-agents.

They read only the listing, and replay no session's events.
"""

import time
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.model.costs import total
from orchestrator.model.errors import BadInput
from orchestrator.model.listing import Info
from orchestrator.queries.archive import Archive
from orchestrator.tabs import workspace as tabs
from orchestrator.verbs.blockers import family
from orchestrator.verbs.connection import POLL, Connection
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.run.approvals import ApprovalRequest, full_request
from orchestrator.verbs.run.follow import live_update
from orchestrator.verbs.run.queued_messages import queued_in
from orchestrator.verbs.verb import Request, SessionRequest, Tick, Update
from orchestrator.verbs.workspace.tabs import OpenTab, open_tabs

_FRAME = 0.05


class PendingApproval(ApprovalRequest):
    concerns: tuple[str, ...]
    """The session that asks, and those above it."""


@dataclass(frozen=True)
class Overview:
    tabs: tuple[OpenTab, ...] = ()
    reopenable: bool = False
    starred: frozenset[str] = frozenset()
    requests: tuple[PendingApproval, ...] = ()
    session: str | None = None
    """The session that `family` and `queued` are about."""
    family: tuple[tuple[int, Info], ...] = ()
    """That session's whole tree from the root, with depths."""
    queued: tuple[str, ...] = ()
    stopped: bool = False
    """The user has stopped the engine."""

    def tab(self, session: str | None) -> OpenTab | None:
        return next((each for each in self.tabs if each.session == session), None)

    def requests_for(self, session: str | None) -> list[PendingApproval]:
        return [request for request in self.requests if session in request.concerns]

    def status(self, info: Info) -> str:
        """A session waits when one of its sub-agents does."""
        return "waiting" if self.requests_for(info.session) else info.status

    def below(self, session: str) -> list[Info]:
        found: dict[str | None, Info] = {}
        for _, info in self.family:
            if info.parent == session or info.parent in found:
                found[info.session] = info
        return list(found.values())

    def tree_cost(self, info: Info) -> float | None:
        return total(each.cost for each in (info, *self.below(info.session)))


def ancestry(archive: Archive, info: Info) -> list[Info]:
    """Returns the session, and then each of its ancestors."""
    chain = [info]
    with suppress(BadInput):
        while parent := chain[-1].parent:
            chain.append(archive.info(parent))
    return chain


def _family(archive: Archive, info: Info) -> tuple[tuple[int, Info], ...]:
    top = ancestry(archive, info)[-1]
    return ((0, top), *((depth + 1, each) for depth, each in archive.tree(top.session)))


class Survey(Request, access="read"):
    session: Allowed[str | None] = None
    """The id of the session in the selected tab."""

    def handle(self, connection: Connection) -> Overview:
        archive = connection.archive
        if (reader := archive.open()) is None:
            return Overview()
        with reader.snapshot():
            workspace = archive.workspace()
            shown = open_tabs(archive, workspace.tabs.values())
            requests = [
                PendingApproval(
                    concerns=tuple(each.session for each in ancestry(archive, info)),
                    **dict(full_request(archive, info, asked)),
                )
                for info in archive.waiting()
                for asked in info.approvals
            ]
            info = next((each.info for each in shown if each.session == self.session), None)
            return Overview(
                tabs=tuple(shown),
                reopenable=bool(workspace.closed),
                starred=frozenset(workspace.starred),
                requests=tuple(requests),
                session=self.session,
                family=_family(archive, info) if info else (),
                queued=tuple(it.shown for it in queued_in(archive, info.session)) if info else (),
                stopped=connection.link.stopped(),
            )


class ListFamilies(Request, access="read"):
    """Lists the whole trees that these sessions are in, with depths."""

    sessions: Allowed[list[str]]

    def handle(self, connection: Connection) -> list[tuple[int, Info]]:
        archive = connection.archive
        trees = (_family(archive, archive.info(archive.resolve(name))) for name in self.sessions)
        return list({info.session: (depth, info) for tree in trees for depth, info in tree}.values())


class SumCosts(Request, access="read"):
    """Returns what each session has cost together with its sub-agents, for those that have any."""

    sessions: Allowed[list[str]]

    def handle(self, connection: Connection) -> dict[str, float | None]:
        archive = connection.archive
        parents = [it for it in self.sessions if archive.reader.rows_under(it, 1)]
        return {it: total(each.cost for each in family(archive, archive.resolve(it))) for it in parents}


class Changed(Update):
    """The result of `Survey` may have changed."""


class WatchTabs(Request, access="read"):
    """Streams changes and the tabs' live text, with a tick after each group, until the observer raises."""

    def handle(self, connection: Connection) -> None:
        archive, link, streams = connection.archive, connection.link, {tabs.STREAM}
        watch, seen, wanted = link.watch(streams), None, streams
        try:
            while True:
                reader = archive.open()
                if seen != (now := (reader and reader.revision(), link.stopped())):
                    seen, wanted = now, {tabs.STREAM, *archive.workspace().tabs}
                    connection.tell(Changed())
                deltas = []
                # Every tab is watched, so that a reply is whole when its tab comes to the front.
                if streams != wanted:
                    earlier, watch, streams = watch, link.watch(wanted), wanted
                    with earlier:
                        deltas = earlier.poll(0)
                # Sub-agents are not watched, so their changes are found by polling.
                for delta in deltas or watch.poll(POLL):
                    connection.tell(live_update(delta))
                connection.tell(Tick())
                time.sleep(_FRAME)
        finally:
            watch.close()


class KeepGoing(SessionRequest, access="run"):
    """Restarts an engine that died while this session had work. Returns any other problem that blocks it."""

    def handle(self, connection: Connection) -> str:
        if (status := connection.link.status()).running:
            return status.problem or ""
        if not connection.link.stopped():
            connection.link.resume(connection.archive.resolve(self.session), connection.env)
        return ""
