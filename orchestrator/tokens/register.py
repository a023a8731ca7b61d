"""Keeps the server's access tokens, and the browsers that they signed in. It stores only hashes."""

import hashlib
import re
import secrets
from dataclasses import dataclass, field
from typing import Literal, TypeVar, assert_never

from orchestrator.model.errors import BadInput
from orchestrator.model.record import Catalogue, Record
from orchestrator.model.text import one_line, utf8

STREAM = "tokens"
Scope = Literal["read", "run", "admin"]
LINK_SECONDS, BROWSER_SECONDS = 15 * 60, 30 * 86_400
MAX_EACH = 100
"""A token keeps this many of its newest links, and as many browsers."""
T = TypeVar("T")
_NAME = re.compile(r"\w[\w.@-]{0,63}")


def new_secret() -> str:
    return f"segue_{secrets.token_hex(32)}"


def new_link(origin: str) -> tuple[str, str]:
    """Returns an address that signs a browser in, and the digest to store for it."""
    code = secrets.token_hex(20)  # Short enough for a QR code in a terminal.
    return f"{origin.rstrip('/')}/signin?code={code}", digest_of(code)


def digest_of(secret: str) -> str:
    """A secret is at least 160 random bits, so a slow hash would add nothing."""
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


class LinkCreated(Record):
    """A link that signs one browser in to the console, as the token `name`."""

    name: str
    digest: str
    at: float


class BrowserSignedIn(Record):
    name: str
    proof: str
    """The digest of a link, which this uses up, or of the token itself."""
    cookie: str
    write_key: str
    """The digests of the browser's two secrets. The cookie lets it read, and both let it write."""
    at: float


class BrowserSignedOut(Record):
    name: str
    cookie: str


Event = TokenCreated | TokenRotated | TokenRevoked | LinkCreated | BrowserSignedIn | BrowserSignedOut
EVENTS = Catalogue[Event](Event)
COMMANDS = Catalogue[Event](
    Event,
    create_token=TokenCreated,
    rotate_token=TokenRotated,
    revoke_token=TokenRevoked,
    create_link=LinkCreated,
    sign_in=BrowserSignedIn,
    sign_out=BrowserSignedOut,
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

    links: dict[str, dict[str, LinkCreated]] = field(default_factory=dict)
    browsers: dict[str, dict[str, BrowserSignedIn]] = field(default_factory=dict)
    """Both are by the token's name, and then by digest. The inner ones are replaced, never changed."""

    def copy(self) -> "Register":
        return Register(dict(self.live), dict(self.issued), dict(self.links), dict(self.browsers))

    def proven_by(self, proof: str, now: float) -> str | None:
        """Returns the name of the token that has this digest, or an unused link with it."""
        for name, (_, digest) in self.live.items():
            link = self.links.get(name, {}).get(proof)
            if proof == digest or (link and now < link.at + LINK_SECONDS):
                return name
        return None


def credential(cookie: str, write_key: str = "") -> str:
    """Returns what a browser's token is found by, given digests. No bearer token can have this digest."""
    return f"{cookie}/{write_key}"


def not_signed_in() -> BadInput:
    return BadInput("That link or token has been used, has expired or was revoked.", code="forbidden")


def _with(held: dict[str, T], digest: str, value: T) -> dict[str, T]:
    return dict([*held.items(), (digest, value)][-MAX_EACH:])


def _without(held: dict[str, T], digest: str) -> dict[str, T]:
    return {key: value for key, value in held.items() if key != digest}


def evolve(register: Register, event: Event) -> None:
    name = event.name
    links, browsers = register.links.get(name, {}), register.browsers.get(name, {})
    match event:
        case TokenCreated():
            number = register.issued[name] = register.issued.get(name, 0) + 1
            token = Token(name if number == 1 else f"{name}#{number}", name, event.scope, event.created)
            register.live[name] = token, event.digest
        case TokenRotated():
            register.live[name] = register.live[name][0], event.digest
        case TokenRevoked():
            del register.live[name]
        case LinkCreated():
            register.links[name] = _with(links, event.digest, event)
        case BrowserSignedIn():
            register.links[name] = _without(links, event.proof)
            register.browsers[name] = _with(browsers, event.cookie, event)
        case BrowserSignedOut():
            register.browsers[name] = _without(browsers, event.cookie)
        case _:
            assert_never(event)
    if isinstance(event, TokenRotated | TokenRevoked):
        register.links[name], register.browsers[name] = {}, {}


def decide(register: Register, command: Event) -> list[Event]:
    """Raises BadInput to reject the command."""
    name = one_line(command.name, 70)
    if isinstance(command, BrowserSignedIn):
        if register.proven_by(command.proof, command.at) != command.name:
            raise not_signed_in()
    elif not isinstance(command, TokenCreated):
        if command.name not in register.live:
            known = f"There are: {', '.join(register.live)}." if register.live else ""
            raise BadInput(f"There is no token `{name}`.", known, code="not_found")
    elif not _NAME.fullmatch(command.name):
        raise BadInput(f"`{name}` cannot name a token.", "Use up to 64 letters, digits, and `_ . @ -`.")
    elif command.name in register.live:
        raise BadInput(f"There is a token `{name}` already.", "Rotate or revoke it.", code="conflict")
    return [command]
