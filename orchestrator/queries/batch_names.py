"""Finds batches by what a user calls them."""

from eventstore.codec import unpack
from orchestrator.batch.events import PREFIX
from orchestrator.queries.archive import Archive


def name_of(archive: Archive, batch: str) -> str:
    configured = archive.reader.last_of(batch, "batch_configured")
    return str(unpack(configured.body)["setup"]["title"]) if configured else ""


def called(archive: Archive, wanted: str, exactly: bool = False) -> list[str]:
    """Returns the batches with this id or name, or else those whose id or name begins so."""
    reader = archive.open()
    names = {
        batch: name_of(archive, batch) for batch in (reader.streams(PREFIX) if reader and wanted else ())
    }
    found = [batch for batch, name in names.items() if name and wanted in (name, batch, batch[-12:])]
    if found or exactly:
        return found
    return [
        it for it, name in names.items() if name and any(x.startswith(wanted) for x in (name, it, it[-12:]))
    ]
