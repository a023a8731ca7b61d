"""The base of everything that is stored in the log."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Frozen data that outlives releases.

    Fields that equal their default are not stored, so a released default never changes and a new field
    needs one. JSON from outside is held as text, because msgpack cannot carry every JSON value.
    """

    # Schemas are built on first use, so a command pays only for the records that it touches.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
