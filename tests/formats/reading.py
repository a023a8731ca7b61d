"""All that a release can read from a state directory, as JSON."""

import hashlib
import json

from orchestrator.batch import events as batch
from orchestrator.model.listing import is_session
from orchestrator.queries.archive import Archive
from orchestrator.queries.requests import rebuild, recorded
from orchestrator.session import commands
from orchestrator.session import events as session
from orchestrator.tabs import workspace as tabs
from orchestrator.tokens import register as tokens


def catalogue(stream):
    return (
        session if is_session(stream) else {tabs.STREAM: tabs, tokens.STREAM: tokens}.get(stream, batch)
    ).EVENTS


def _whole(catalogue, stored):
    """With every default written out, since a changed default would change what was stored."""
    record = catalogue.decode(stored.type, stored.version, stored.body)
    return {stored.type: json.loads(json.dumps(record.model_dump(), default=_digest))}


def _digest(data):
    return hashlib.sha256(data).hexdigest()


def streams(home):
    reader = Archive(home).reader
    return {
        stream: {
            "events": [_whole(catalogue(stream), each) for each in reader.events(stream)],
            "inbox": [_whole(commands.COMMANDS, each.envelope) for each in reader.inbox(stream)],
            "digest": reader.digest(stream, reader.head(stream).seq).hex(),
        }
        for stream in reader.streams()
    }


def sessions(home):
    archive = Archive(home)
    return {
        name: {
            "view": [entry.item.model_dump(mode="json") for entry in archive.state(name).view],
            "requests": [
                _digest(rebuild(recorded(archive.reader, name), number, archive.reader.blob))
                for number in recorded(archive.reader, name)
            ],
            "cost": archive.info(name).cost,
            "title": archive.info(name).title,
        }
        for name in filter(is_session, archive.reader.streams())
    }
