"""All that a release can read from a state directory, as JSON."""

import hashlib
import json

from orchestrator.batch import events as batch
from orchestrator.model import firing, parking
from orchestrator.model.listing import is_session
from orchestrator.queries.requests import rebuild, recorded
from orchestrator.schedule import events as schedule
from orchestrator.session import commands
from orchestrator.session import events as session
from orchestrator.tabs import workspace as tabs
from orchestrator.tokens import register as tokens

_NAMED = {tabs.STREAM: tabs, tokens.STREAM: tokens, parking.STREAM: parking}


def catalogues(stream):
    """Those of its events and of its commands."""
    if is_session(stream):
        return session.EVENTS, commands.COMMANDS
    kind = _NAMED.get(stream) or (schedule if stream.startswith(firing.PREFIX) else batch)
    return kind.EVENTS, kind.COMMANDS


def _whole(catalogue, stored):
    """With every default written out, since a changed default would change what was stored."""
    record = catalogue.decode(stored.type, stored.version, stored.body)
    return {stored.type: json.loads(json.dumps(record.model_dump(), default=_digest))}


def _digest(data):
    return hashlib.sha256(data).hexdigest()


def _streams(reader):
    return {
        stream: {
            "events": [_whole(catalogues(stream)[0], each) for each in reader.events(stream)],
            "inbox": [_whole(catalogues(stream)[1], each.envelope) for each in reader.inbox(stream)],
            "digest": reader.digest(stream, reader.head(stream).seq).hex(),
        }
        for stream in reader.streams()
    }


def _sessions(archive):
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


def everything(archive):
    reader = archive.reader
    return {
        "streams": _streams(reader),
        "sessions": _sessions(archive),
        "alarms": reader.alarms(),
        "parked": reader.parked(),
        "due": sorted(reader.due()),
    }
