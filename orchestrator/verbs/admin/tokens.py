"""These verbs create, rotate, revoke and list the API tokens that a server accepts, and sign browsers in.

The caller generates each secret and sends only its digest.
"""

import time
import unicodedata

from pydantic import Field

from orchestrator.model.errors import BadInput
from orchestrator.queries.tokens import Tokens
from orchestrator.tokens import register as r
from orchestrator.verbs.connection import Connection, envelope
from orchestrator.verbs.permission import Allowed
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


class CreateLink(Write, access="read"):
    """Makes a link that signs one browser in. It has its token's rights, so every scope may make its own."""

    digest: Allowed[str] = Field(pattern=_DIGEST)
    name: str | None = None
    """The token. The default is the caller's."""

    def handle(self, connection: Connection) -> r.Token | None:
        if not (name := self.name or (connection.caller and connection.caller.token.name)):
            raise BadInput("Name the token that the link is for.")
        return _apply(connection, r.LinkCreated(name=_normal(name), digest=self.digest, at=time.time()))


class SignInBrowser(Request, access="local"):
    """The console executes this for a caller who has no token yet. Its fields are `BrowserSignedIn`'s."""

    proof: str
    cookie: str
    write_key: str

    def handle(self, connection: Connection) -> r.Token | None:
        now = time.time()
        if (name := _tokens(connection).register().proven_by(self.proof, now)) is None:
            raise r.not_signed_in()
        return _apply(connection, r.BrowserSignedIn(name=name, at=now, **dict(self)))


class SignOutBrowser(Request, access="local"):
    name: str
    cookie: str

    def handle(self, connection: Connection) -> None:
        _apply(connection, r.BrowserSignedOut(**dict(self)))
