"""Everything that the workspace shows apart from the conversation, read without folding any session."""

from contextlib import suppress
from dataclasses import dataclass, field

from eventstore.codec import unpack
from orchestrator.model.errors import BadInput
from orchestrator.model.listing import Approval
from orchestrator.queries.archive import Archive, Info
from orchestrator.tabs import workspace as tabs
from orchestrator.verbs.tabs import OpenTab, described


@dataclass(frozen=True)
class Request:
    """A tool call or a question that waits for the user."""

    id: str
    agent: str
    concerns: tuple[str, ...]
    """The session that asks, and those above it."""
    tool: str
    arguments: str
    reason: str
    question: bool


@dataclass(frozen=True)
class Overview:
    tabs: tuple[OpenTab, ...] = ()
    reopenable: bool = False
    starred: frozenset[str] = frozenset()
    requests: tuple[Request, ...] = ()
    session: str | None = None
    """The session that `family` and `queued` are about."""
    family: tuple[tuple[int, Info], ...] = ()
    """Its whole tree from the top, with depths."""
    queued: tuple[str, ...] = ()

    def tab(self, session: str | None) -> OpenTab | None:
        return next((each for each in self.tabs if each.session == session), None)

    def requests_for(self, session: str | None) -> list[Request]:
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


def ancestry(archive: Archive, info: Info) -> list[Info]:
    """The session, then each one above it."""
    chain = [info]
    with suppress(BadInput):
        while parent := chain[-1].parent:
            chain.append(archive.info(parent))
    return chain


def family(archive: Archive, info: Info) -> tuple[tuple[int, Info], ...]:
    top = ancestry(archive, info)[-1]
    return ((0, top), *((depth + 1, each) for depth, each in archive.tree(top.session)))


def _request(info: Info, concerns: tuple[str, ...], asked: Approval) -> Request:
    fields = asked["tool"], asked["arguments"], asked["reason"], asked["question"]
    return Request(asked["id"], info.agent, concerns, *fields)


@dataclass
class Surveyor:
    """Keeps the tabs folded between two looks."""

    archive: Archive
    _workspace: tabs.Workspace = field(default_factory=tabs.Workspace)
    _seq: int = 0

    def look(self, session: str | None) -> Overview:
        archive = self.archive
        if (reader := archive.open()) is None:
            return Overview()
        with reader.snapshot():
            for stored in reader.events(tabs.STREAM, self._seq):
                tabs.evolve(self._workspace, tabs.EVENTS.decode(stored.type, stored.version, stored.body))
                self._seq = stored.seq
            shown = described(archive, self._workspace.tabs.values())
            requests = [
                _request(info, tuple(each.session for each in ancestry(archive, info)), asked)
                for info in archive.waiting()
                for asked in info.approvals
            ]
            info = next((each.info for each in shown if each.session == session), None)
            inbox = [envelope for _, envelope in reader.inbox(info.session)] if info else []
            return Overview(
                tabs=tuple(shown),
                reopenable=bool(self._workspace.closed),
                starred=frozenset(self._workspace.starred),
                requests=tuple(requests),
                session=session,
                family=family(archive, info) if info else (),
                queued=tuple(unpack(each.body)["message"]["text"] for each in inbox if each.type == "send"),
            )
