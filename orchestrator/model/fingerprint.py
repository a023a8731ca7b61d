"""Defines `Fingerprint`, by which a session recognises its own keys without storing them."""

from typing import Any

from eventstore.codec import pack, unpack
from eventstore.records import StoredEvent
from orchestrator.model.record import Record

HOLDER = "SEGUE_HOLDER"
"""In an environment that is sent to the engine, this names the client or the server that it came from."""
SERVER = "server@"
"""A server's name as a holder is this and its address, so it is the same after a restart."""
SERVICE = f"{SERVER}service"


class Fingerprint(Record):
    holder: str
    """Who gave the keys. The session takes any environment of theirs."""
    variables: tuple[str, ...] = ()
    """The variables that hold the agents' keys, addresses and tool secrets."""
    salt: str = ""
    keys: str = ""
    """A slow hash of those variables. The session takes anyone's environment that has the same."""
    collector: str = ""
    """The same for the trace collector's address and headers."""
    keyless: bool = False
    """The model needs a key, and none was given."""
    others: dict[str, int] | None = None
    """Sixteen bits of a hash of each other variable. Earlier releases stored none."""


def remove_fingerprint(fields: dict[str, Any]) -> bool:
    """Removes the fingerprint from an event's stored fields, and returns whether there was one."""
    return bool(fields.get("setup", fields).pop("fingerprint", None))


def without_fingerprint(stored: StoredEvent) -> StoredEvent:
    if b"fingerprint" in stored.body and remove_fingerprint(fields := unpack(stored.body)):
        return stored._replace(body=pack(fields))
    return stored
