"""Defines `Record`, the base class of everything stored in the log, and its versioned encoding."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar, get_args

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_snake

from eventstore.codec import pack, unpack
from eventstore.errors import Damaged, TooNew
from eventstore.records import Envelope


class Record(BaseModel):
    """Immutable data that later releases must be able to read.

    Fields that equal their default are not stored, so a released default never changes and a new field needs
    one. JSON from outside is held as text, because msgpack cannot carry every JSON value.
    """

    # Schemas are built on first use, so a command pays only for the records that it touches.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


R = TypeVar("R", bound=Record)

SIGNATURE = "token"
"""The extra field that names the access token behind a command and the events that it caused."""


def signed(body: bytes, token: str) -> bytes:
    return pack(unpack(body) | {SIGNATURE: token})


def signer(body: bytes) -> str | None:
    token: str | None = unpack(body).get(SIGNATURE)
    return token


Upcaster = Callable[[dict[str, Any]], dict[str, Any]]
"""Turns the stored fields of one version into those of the next. Fields at their default are absent."""


class Catalogue(Generic[R]):
    """Maps the record classes in a union to their stored names. No class path is ever stored.

    A class is stored under its name in snake case, or under the keyword that `renamed` gives it. A class that
    is renamed after a release must be given its old name there.
    """

    def __init__(
        self, union: Any, upcasters: Mapping[str, Sequence[Upcaster]] = {}, /, **renamed: type[R]
    ) -> None:
        """A kind starts at version 1, and each upcaster adds one. Stored data is never rewritten."""
        self._names = {kind: to_snake(kind.__name__) for kind in get_args(union) or [union]}
        self._names |= {kind: name for name, kind in renamed.items()}
        self.kinds: dict[str, type[R]] = {name: kind for kind, name in self._names.items()}
        self._upcasters = {name: upcasters.get(name, ()) for name in self.kinds}

    def name(self, record: R) -> str:
        return self._names[type(record)]

    def encode(self, record: R) -> tuple[str, int, bytes]:
        name = self.name(record)
        return name, len(self._upcasters[name]) + 1, pack(record.model_dump(exclude_defaults=True))

    def decode(self, name: str, version: int, body: bytes) -> R:
        steps = self._upcasters.get(name)
        if steps is None or version > len(steps) + 1:
            raise _too_new(f"`{name}` version {version}")
        # This is `model_validate` without its option checks, which would slow a long replay.
        validate: Callable[..., R] = self.kinds[name].__pydantic_validator__.validate_python
        try:
            fields = unpack(body)
            fields.pop(SIGNATURE, None)
            for upcast in steps[version - 1 :]:
                fields = upcast(fields)
            try:
                return validate(fields)
            except ValueError:
                validate(fields, extra="ignore")
        except (ValueError, TypeError, LookupError, AttributeError):
            raise Damaged(f"A stored `{name}` cannot be read.", "Verify the session to find it.") from None
        raise _too_new(f"a field of `{name}`")

    def envelope(self, id: str, stream: str, command: R) -> Envelope:
        return Envelope(id, stream, *self.encode(command))


def _too_new(what: str) -> TooNew:
    return TooNew(f"This release does not know {what}, which a newer one stored.", "Upgrade Segue.")
