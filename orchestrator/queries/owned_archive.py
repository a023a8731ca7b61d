"""Restricts what a `run` token can see to the sessions that it started, without their agents' definitions."""

from contextlib import suppress
from itertools import islice
from typing import cast

from eventstore.reader import Reader
from orchestrator.model.errors import BadInput
from orchestrator.model.filters import SessionFilter
from orchestrator.model.listing import Info, term
from orchestrator.queries.archive import Archive, no_session
from orchestrator.queries.concealment import Concealer, ConcealingReader
from orchestrator.queries.finding import find
from orchestrator.session.state import State
from orchestrator.tabs.workspace import TabList


class OwnedArchive(Archive):
    def __init__(self, whole: Archive, owner: str, concealer: Concealer | None = None) -> None:
        super().__init__(whole.home, whole.location)
        self._whole, self._owner, self._token = whole, owner, owner
        self._concealer = concealer or Concealer((), {})

    def open(self) -> Reader | None:
        return (reader := self._whole.open()) and cast(Reader, ConcealingReader(reader, self._concealer))

    @property
    def unconcealed(self) -> Reader:
        return self._whole.reader

    def shows(self, session: str) -> bool:
        return self._owner_of(session) == [self._owner]

    def hides(self, session: str) -> bool:
        """Returns whether the session exists and has another owner."""
        return self._owner_of(session) not in ([], [self._owner])

    def _owner_of(self, session: str) -> list[str | None]:
        with suppress(BadInput):
            return [self._whole.info(session).owner]
        return []

    def scope(self) -> list[str]:
        return [term("owner", self._owner)]

    def _stored_under(self, title: str) -> list[Info]:
        with self.reader.snapshot():
            found = find(self.reader, SessionFilter(), [term("title", f"{self._owner} {title}")], expected=10)
            return list(islice((info for _, info in found if info.title == title), 10))

    def info(self, session: str) -> Info:
        if (info := self._whole.info(session)).owner != self._owner:
            raise no_session(session)
        return info

    def tree(self, under: str | None = None, limit: int | None = None) -> list[tuple[int, Info]]:
        if under is None:
            return self.page(SessionFilter(), limit)[0]
        return [(depth, info) for depth, info in self._whole.tree(under, limit) if info.owner == self._owner]

    def waiting(self) -> list[Info]:
        return [info for info in self._whole.waiting() if info.owner == self._owner]

    def state(self, session: str, at: int | None = None) -> State:
        """It has the whole agent, which a fork needs. What a verb returns of it is concealed afterwards."""
        return self._whole.state(self.info(session).session, at)

    def workspace(self) -> TabList:
        whole = self._whole.workspace()
        tabs = {session: tab for session, tab in whole.tabs.items() if self.shows(session)}
        return TabList(tabs, starred=set(filter(self.shows, whole.starred)))
