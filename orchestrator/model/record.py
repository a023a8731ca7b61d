"""The base of everything that is stored in the log."""

from typing import Generic, TypeVar

from pydantic import BaseModel, ConfigDict

from eventstore.codec import pack, unpack
from eventstore.errors import Damaged
from eventstore.records import Envelope


class Record(BaseModel):
    """Frozen data that outlives releases.

    Fields that equal their default are not stored, so a released default never changes and a new field
    needs one. JSON from outside is held as text, because msgpack cannot carry every JSON value.
    """

    # Schemas are built on first use, so a command pays only for the records that it touches.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


R = TypeVar("R", bound=Record)


class Catalogue(Generic[R]):
    """The names under which one kind of stream stores its records. No class path is ever stored."""

    VERSION = 1

    def __init__(self, **kinds: type[R]) -> None:
        self.kinds = kinds
        self._names = {kind: name for name, kind in kinds.items()}

    def name(self, record: R) -> str:
        return self._names[type(record)]

    def encode(self, record: R) -> tuple[str, int, bytes]:
        return self.name(record), self.VERSION, pack(record.model_dump(exclude_defaults=True))

    def decode(self, name: str, version: int, body: bytes) -> R:
        kind = self.kinds.get(name)
        if kind is None or version > self.VERSION:
            raise Damaged(f"This release does not know `{name}` version {version}. Upgrade Segue.")
        try:
            # `model_validate` is this call, behind checks of its options that a long replay would feel.
            record: R = kind.__pydantic_validator__.validate_python(unpack(body))
        except (ValueError, TypeError):
            raise Damaged(f"A stored `{name}` cannot be read. `segue replay --verify` finds it.") from None
        return record

    def envelope(self, id: str, stream: str, command: R) -> Envelope:
        return Envelope(id, stream, *self.encode(command))
