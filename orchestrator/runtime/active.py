"""What a session's effects work with: its journal, its caller's environment and its tools."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from orchestrator.config.keys import Keys
from orchestrator.model.errors import SegueError
from orchestrator.model.items import Message
from orchestrator.model.ports import Host
from orchestrator.model.team import HookEvent
from orchestrator.model.tools import Note, Place, Verdict
from orchestrator.runtime.bodies import Bodies
from orchestrator.runtime.external_work import Work
from orchestrator.runtime.journal import Journal
from orchestrator.session.draft import Draft
from orchestrator.session.events import MessageAdded, Need, NoteWritten
from orchestrator.session.fold import decode
from orchestrator.session.state import State
from orchestrator.tools.hooks import run_hooks
from orchestrator.tools.toolbox import Toolbox


class Blocked(SegueError):
    """The work can go on once the user supplies something."""

    def __init__(self, need: Need, reason: str) -> None:
        super().__init__(reason)
        self.need = need


class ActiveSession:
    def __init__(self, journal: Journal, host: Host, env: Mapping[str, str]) -> None:
        self.journal, self.host, self.env = journal, host, env
        self.bodies = Bodies()
        self.work: Work | None = None
        self.deadline: asyncio.Timeout | None = None
        self._toolbox: tuple[object, Toolbox] | None = None
        self._keys: tuple[object, object, Keys] | None = None

    @property
    def state(self) -> State:
        return self.journal.state

    @property
    def draft(self) -> Draft:
        return self.journal.draft

    @property
    def keys(self) -> Keys:
        team = self.state.setup.team
        if self._keys is None or self._keys[0] is not team or self._keys[1] is not self.env:
            self._keys = team, self.env, Keys(team, self.env)
        return self._keys[2]

    @property
    def place(self) -> Place:
        state = self.state
        cwd, scratch = Path(state.setup.cwd), self.host.scratch / state.id
        return Place(state.id, state.root, cwd, self.keys.env_without, scratch, self.notes)

    @property
    def live(self) -> bool:
        return self.work is not None or (self._toolbox is not None and self._toolbox[1].live)

    async def idle(self, seconds: float) -> None:
        """Waits without using up the session's time limit."""
        if self.deadline and not self.deadline.expired() and (when := self.deadline.when()):
            self.deadline.reschedule(when + seconds)
        await asyncio.sleep(seconds)

    async def toolbox(self) -> Toolbox:
        state, setup = self.state, self.state.setup
        # A new environment reaches the tools too, unless that would cost them their servers and jobs.
        basis = (setup.team, setup.agent, setup.cwd, setup.yolo)
        if self._toolbox:
            built_on, toolbox = self._toolbox
            env = self.keys.env_without
            if built_on == basis and (toolbox.place.env is env or toolbox.live):
                return toolbox
            await self.close()
        self._toolbox = basis, Toolbox(state.agent, self.place, state.rules, setup.yolo)
        return self._toolbox[1]

    async def dismiss(self) -> None:
        """Stops the external agent's process, if there is one."""
        work, self.work = self.work, None
        if work:
            await work.adapter.close()

    async def close(self) -> None:
        await self.dismiss()
        held, self._toolbox = self._toolbox, None
        if held:
            await held[1].close()

    async def notes(self, scope: str) -> list[Note]:
        if not scope:
            return [note for note in self.state.conversation.notes if not note.scope]
        await self.journal.commit()
        events = map(decode, await self.journal.store.topic(scope))
        return [event.note for event in events if isinstance(event, NoteWritten)]

    def tell(self, text: str) -> None:
        """Adds what a hook printed to the context."""
        if text.strip():
            self.draft.record(MessageAdded(message=Message(origin="notice", text=text)))

    async def hook(self, event: HookEvent, **payload: object) -> Verdict:
        if self.state.setup.team is None or all(hook.event != event for hook in self.state.agent.hooks):
            return Verdict("allow")
        await self.journal.commit()
        verdict = await run_hooks(self.state.agent, event, self.place, payload)
        return Verdict(verdict.decision, self.keys.scrub(verdict.reason))
