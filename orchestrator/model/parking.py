"""Defines the stream that records each parked stream, which cannot record that itself."""

from orchestrator.model.record import Catalogue, Record

STREAM = "parked"


class StreamParked(Record):
    stream: str


EVENTS = COMMANDS = Catalogue[StreamParked](StreamParked)
