"""This module runs the maintenance jobs that need the database writer: purge, reindex and bundle import."""

from eventstore.writer import Writer
from orchestrator.model.engine import Erase, Install, Job, Relist
from orchestrator.queries import listing, purge, restore


def perform(writer: Writer, job: Job) -> int:
    match job:
        case Erase(sessions, home):
            purge.perform(writer, sessions, home)
            return len(sessions)
        case Relist():
            return listing.rebuild(writer)
        case Install(arrivals, blobs):
            return restore.install(writer, arrivals, blobs)
