"""These verbs create, rotate, revoke and list the API tokens that a server accepts.

The caller generates each secret and sends only its digest.
"""

import time
import unicodedata

from pydantic import Field

from orchestrator.queries.tokens import Tokens
from orchestrator.tokens import register as r
from orchestrator.verbs.connection import Connection, envelope
from orchestrator.verbs.run.approver import refuse_tools
from orchestrator.verbs.verb import Request, Write

_DIGEST = "^[0-9a-f]{64}$"


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def _tokens(connection: Connection) -> Tokens:
    refuse_tools(connection, "manage tokens", "do that")
    return Tokens(connection.archive)


def _apply(connection: Connection, command: r.Event) -> r.Token | None:
    """Returns the token of that name as it is afterwards."""
    tokens = _tokens(connection)
    if not connection.repeated:
        r.decide(tokens.register(), command)  # Reject a bad command without an engine.
    connection.apply([envelope(r.COMMANDS, r.STREAM, command)])
    found = tokens.register().live.get(command.name)
    return found[0] if found else None


class CreateToken(Write):
    name: str
    scope: r.Scope
    digest: str = Field(pattern=_DIGEST)

    def handle(self, connection: Connection) -> r.Token | None:
        """Returns the token, or None if it has been revoked already."""
        made = r.TokenCreated(
            name=_normal(self.name), scope=self.scope, digest=self.digest, created=time.time()
        )
        return _apply(connection, made)


class RotateToken(Write):
    """Gives a token another secret. It keeps its scope and its sessions."""

    name: str
    digest: str = Field(pattern=_DIGEST)

    def handle(self, connection: Connection) -> r.Token | None:
        return _apply(connection, r.TokenRotated(name=_normal(self.name), digest=self.digest))


class RevokeToken(Write):
    name: str

    def handle(self, connection: Connection) -> None:
        _apply(connection, r.TokenRevoked(name=_normal(self.name)))


class ListTokens(Request):
    """Lists the valid tokens, oldest first."""

    def handle(self, connection: Connection) -> list[r.Token]:
        return [token for token, _ in _tokens(connection).register().live.values()]
