"""Creates, rotates and revokes the access tokens for `segue serve`, storing only a hash of each secret."""

import hashlib
import re
import secrets
from dataclasses import dataclass, field, replace
from typing import Literal, assert_never

from orchestrator.model.errors import BadInput
from orchestrator.model.record import Catalogue, Record
from orchestrator.model.text import one_line, utf8

STREAM = "tokens"
Scope = Literal["read", "run", "admin"]
_NAME = re.compile(r"\w[\w.@-]{0,63}")


def new_secret() -> str:
    return f"segue_{secrets.token_hex(32)}"


def digest_of(secret: str) -> str:
    """A secret is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(utf8(secret)).hexdigest()


class TokenCreated(Record):
    name: str
    scope: Scope
    digest: str
    created: float


class TokenRotated(Record):
    name: str
    digest: str


class TokenRevoked(Record):
    name: str


Event = TokenCreated | TokenRotated | TokenRevoked
EVENTS = Catalogue[Event](Event)
COMMANDS = Catalogue[Event](
    Event, create_token=TokenCreated, rotate_token=TokenRotated, revoke_token=TokenRevoked
)
"""Each command has the same record as the event that it produces."""


@dataclass(frozen=True)
class Token:
    id: str
    """The id recorded in events and sessions: the name, or `name#2` for the second token of that name."""
    name: str
    scope: Scope
    created: float


@dataclass
class Register:
    live: dict[str, tuple[Token, str]] = field(default_factory=dict)
    """Each valid token and its secret's digest, by name."""
    issued: dict[str, int] = field(default_factory=dict)
    """How many tokens have had each name."""

    def copy(self) -> "Register":
        return replace(self, live=dict(self.live), issued=dict(self.issued))


def evolve(register: Register, event: Event) -> None:
    name = event.name
    match event:
        case TokenCreated():
            number = register.issued[name] = register.issued.get(name, 0) + 1
            token = Token(name if number == 1 else f"{name}#{number}", name, event.scope, event.created)
            register.live[name] = token, event.digest
        case TokenRotated():
            register.live[name] = register.live[name][0], event.digest
        case TokenRevoked():
            del register.live[name]
        case _:
            assert_never(event)


def decide(register: Register, command: Event) -> list[Event]:
    """Raises BadInput to reject the command."""
    name = one_line(command.name, 70)
    if not isinstance(command, TokenCreated):
        if command.name not in register.live:
            known = f"There are: {', '.join(register.live)}." if register.live else ""
            raise BadInput(f"There is no token `{name}`.", known, code="not_found")
    elif not _NAME.fullmatch(command.name):
        raise BadInput(f"`{name}` cannot name a token.", "Use up to 64 letters, digits, and `_ . @ -`.")
    elif command.name in register.live:
        raise BadInput(f"There is a token `{name}` already.", "Rotate or revoke it.", code="conflict")
    return [command]
