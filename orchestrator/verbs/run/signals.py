"""This verb delivers a signal to one session, or to all that have some labels."""

import json
from itertools import islice

from orchestrator.model.errors import BadInput
from orchestrator.model.filters import SessionFilter
from orchestrator.session import commands as c
from orchestrator.session.events import SignalReceived
from orchestrator.session.waits import signal_name
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.run.envelopes import command
from orchestrator.verbs.run.inputs import storable_text
from orchestrator.verbs.verb import Data, Write

MAX_PAYLOAD = 1_000_000
_CHARACTERS_AT_ONCE, _SESSIONS_AT_ONCE = 20_000_000, 1000


class Signalled(Data):
    name: str
    sessions: list[str]
    repeated: bool = False
    """It was sent before with this id, and counted then."""


class SendSignal(Write, access="run"):
    """A session keeps the signal until a wait takes it."""

    name: Allowed[str]
    payload: Allowed[str] = ""
    session: Allowed[str | None] = None
    labels: Allowed[dict[str, str]] = {}
    """In place of a session: every one with these labels, except sub-agents that have finished."""

    def key(self) -> str | None:
        """One build may send several signals, to several sessions, all under its number."""
        return json.dumps(
            ["signal", self.id, signal_name(self.name), self.session, sorted(self.labels.items())]
        )

    def handle(self, connection: Connection) -> Signalled:
        name, payload = signal_name(self.name), self.payload if self.payload.strip() else ""
        if (self.session is None) != bool(self.labels):
            raise BadInput(
                "A signal goes to one session, or to those with some labels.", "Give one of the two."
            )
        if len(payload) > MAX_PAYLOAD:
            raise BadInput(f"A signal's payload has at most {MAX_PAYLOAD:,} characters.")
        if self.session is None:
            return Signalled(
                name=name, sessions=self._to_labelled(connection, name, payload), repeated=connection.repeated
            )
        session = connection.archive.resolve(self.session)
        received = SignalReceived(name=name, payload=payload and storable_text(connection, session, payload))
        connection.apply([command(session, c.Signal(received=received))], fallback_env=connection.env)
        return Signalled(name=name, sessions=[session], repeated=connection.repeated)

    def _to_labelled(self, connection: Connection, name: str, payload: str) -> list[str]:
        rows, _ = connection.archive.page(SessionFilter(self.labels))
        found = [it for _, it in rows if not it.parent or it.status in ("running", "waiting")]
        if not found:
            raise BadInput("No session has these labels, so the signal went nowhere.", code="not_found")
        keys = {(it.key, it.cwd, it.redacts): it.session for it in found}
        texts = {key: payload and storable_text(connection, it, payload) for key, it in keys.items()}
        orders = (
            connection.named(
                command(
                    it.session,
                    c.Signal(received=SignalReceived(name=name, payload=texts[it.key, it.cwd, it.redacts])),
                ),
                it.session,
            )
            for it in found
        )
        while some := list(islice(orders, min(_SESSIONS_AT_ONCE, _CHARACTERS_AT_ONCE // (len(payload) + 1)))):
            connection.post(some, fallback_env=connection.env)
        return [it.session for it in found]
