"""Restricts the stored sessions that an API token can see to those that it started."""

from contextlib import suppress

from eventstore.reader import Reader
from orchestrator.model.errors import BadInput
from orchestrator.model.listing import Info, is_session
from orchestrator.model.text import without_surrogates
from orchestrator.queries.archive import Archive, no_session, only_match
from orchestrator.session.state import State
from orchestrator.tabs.workspace import TabList


class OwnedArchive(Archive):
    def __init__(self, whole: Archive, owner: str) -> None:
        super().__init__(whole.home, whole.location)
        self._whole, self._owner = whole, owner

    def open(self) -> Reader | None:
        return self._whole.open()

    def shows(self, session: str) -> bool:
        return self._owner_of(session) == [self._owner]

    def hides(self, session: str) -> bool:
        """Returns whether the session exists and has another owner."""
        return self._owner_of(session) not in ([], [self._owner])

    def _owner_of(self, session: str) -> list[str | None]:
        with suppress(BadInput):
            return [self._whole.info(session).owner]
        return []

    def resolve(self, name: str) -> str:
        given = without_surrogates(name.strip())
        if is_session(given.lower()) and self.shows(given.lower()):
            return given.lower()
        own = [info for _, info in self.tree()]
        titled = [info.session for info in own if info.title == given]
        begun = [info.session for info in own if given and info.session.startswith(given.lower())]
        return only_match(given, (titled or begun)[:10])

    def info(self, session: str) -> Info:
        if (info := self._whole.info(session)).owner != self._owner:
            raise no_session(session)
        return info

    def tree(self, under: str | None = None, limit: int | None = None) -> list[tuple[int, Info]]:
        rows = [(depth, info) for depth, info in self._whole.tree(under) if info.owner == self._owner]
        tops = [at for at, (depth, _) in enumerate(rows) if not depth]
        return rows[tops[-limit] :] if limit and 0 < limit < len(tops) else rows

    def waiting(self) -> list[Info]:
        return [info for info in self._whole.waiting() if info.owner == self._owner]

    def state(self, session: str, at: int | None = None) -> State:
        return self._whole.state(self.info(session).session, at)

    def workspace(self) -> TabList:
        whole = self._whole.workspace()
        tabs = {session: tab for session, tab in whole.tabs.items() if self.shows(session)}
        return TabList(tabs, starred=set(filter(self.shows, whole.starred)))
