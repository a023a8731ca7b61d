"""Picks a session's own environment from those that the engine has, before each of its effects.

Every use of an environment goes through here, so it does not matter how another caller's got to the engine.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from orchestrator.config import literals
from orchestrator.config.expand import label_of, without_literals
from orchestrator.config.fingerprints import ORDINARY, Env, differing, own_among, values_in
from orchestrator.config.keys import Keys
from orchestrator.model.errors import Remedy
from orchestrator.model.fingerprint import HOLDER, SERVICE, Fingerprint
from orchestrator.model.team import Team
from orchestrator.runtime.active import ActiveSession
from orchestrator.session import outcomes as o
from orchestrator.session.commands import Resume
from orchestrator.session.decide import Effect, waits_for_own_keys
from orchestrator.session.state import State

_ON_ITS_WAY = 2
"""Seconds to wait for the environment of a message, which can reach a running session after the message."""


class Environment:
    def __init__(self, active: ActiveSession) -> None:
        self._active = active
        self._offered: Sequence[Env] = ()
        self._arrival = asyncio.Event()
        self._chosen_for: tuple[Sequence[Env], Fingerprint | None, Team | None] | None = None
        self._own: Env | None = None
        self._lost: set[str] = set()
        self._of_processes: Env | None = None
        """The environment that the session's running processes were started with."""

    def receive(self, offered: Sequence[Env]) -> None:
        self._offered, self._chosen_for = offered, None
        self._arrival.set()

    async def choose(self) -> None:
        """Sets the session's environment. While its own is missing, that holds nobody's secrets."""
        active, state = self._active, self._active.state
        if not self._offered:  # A playback has set it.
            return
        fingerprint, team = state.setup.fingerprint, state.setup.team
        if self._chosen_for != (self._offered, fingerprint, team):
            self._own = await self._find(fingerprint)
            self._chosen_for = self._offered, fingerprint, team
            given = self._offered[0] if self._own is None else self._own
            other = differing(fingerprint, given) if self._own is not None else set()
            # The service's file is meant for every session. Another shell's values are not.
            withheld = set() if given.get(HOLDER) == SERVICE else other
            kept = ORDINARY if self._own is None else given.keys() - {HOLDER} - withheld
            lost = other & (fingerprint.others or {}).keys() if fingerprint else set()
            if lost != self._lost:
                self._lost, active.lost_variables = lost, sorted(lost)
            env = {name: value for name, value in without_literals(given).items() if name in kept}
            if team and self._own is not None:
                env |= literals.values_of(team, [active.env, *self._offered], active.home)
            active.env = env
        if self._own is not None and waits_for_own_keys(state):
            active.journal.decide(Resume())
        if self._own is not None and self._own is not self._of_processes and state.safe:
            if fingerprint and self._of_processes and _differ(fingerprint, self._own, self._of_processes):
                await active.close()
            self._of_processes = self._own

    def _look(self, fingerprint: Fingerprint | None) -> Env | None:
        return own_among(fingerprint, self._known)

    @property
    def _known(self) -> list[Env]:
        """The engine may have forgotten the one in use."""
        return [*self._offered, *filter(None, [self._own])]

    async def _find(self, fingerprint: Fingerprint | None) -> Env | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_ON_ITS_WAY):
                while self._look(fingerprint) is None and self._active.journal.keys_changed:
                    self._arrival.clear()
                    await self._arrival.wait()
        return self._look(fingerprint)

    def has_keys(self, fingerprint: Fingerprint | None) -> bool:
        return not self._offered or self._look(fingerprint) is not None

    def without_secrets(self, text: str, team: Team | None) -> str:
        """It needs no choice of an environment, so it works before the session has started."""
        for env in self._known:
            text = Keys(team, env).scrub(text)
        return text

    def pause_if_missing(self, effect: Effect) -> bool:
        """Makes the session wait, if the effect needs an environment that is not here."""
        state = self._active.state
        if not self._offered or self._own is not None or not _needs_keys(effect, state):
            return False
        assert state.setup.fingerprint
        reason = (
            "The session waits for the keys that it had, which the engine holds only in memory: "
            f"{', '.join(map(label_of, state.setup.fingerprint.variables))}."
        )
        self._active.report(o.EffectFailed(o.Ending("refused", reason, Remedy("give_keys", state.id)), "key"))
        return True


def _differ(fingerprint: Fingerprint, one: Env, other: Env) -> bool:
    """Whether they are different users'. A server that has rotated its key is the same user."""
    names = fingerprint.variables
    return one.get(HOLDER) != other.get(HOLDER) and values_in(one, names) != values_in(other, names)


def _needs_keys(effect: Effect, state: State) -> bool:
    """Only what calls no model and runs no tool goes on without them. An interrupt is never held up."""
    if effect == "compact":
        return bool(state.compaction and state.compaction.started.use_model)
    if effect == "end":
        return bool(state.turn and not state.turn.closing and (state.setup.check or state.agent.hooks))
    return effect not in ("program", "validate", "checkpoint", "rewind", "land", "wait_for_summary")
