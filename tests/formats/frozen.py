"""Puts frozen stores in place, and compares them with what was read from them then."""

import json
import lzma
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from eventstore.opening import open_writer
from orchestrator.queries.archive import Archive
from orchestrator.queries.verify import verify
from orchestrator.system.home import DATABASE_URL, database
from tests import servers
from tests.formats import reading

HERE = Path(__file__).parent


def expected(name):
    return json.loads((HERE / name / "expected.json").read_bytes())


def kinds_in(read):
    return {kind for stream in read["streams"].values() for event in stream["events"] for kind in event}


def as_then(now, then):
    """`now` without the keys that later releases added."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: as_then(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(as_then, now, then))
    return now


def assert_reads_as_then(segue, then):
    location = database(segue.home, segue.env)
    open_writer(location).close()
    archive = Archive(segue.home, location)
    assert as_then(reading.everything(archive), then) == then
    for session, read in then["sessions"].items():
        assert verify(archive.reader, session).requests == len(read["requests"])


@contextmanager
def unpacked(archive, base):
    """The log names its directories, so they have a fixed place, where tests take turns."""
    with FileLock(base.with_suffix(".lock")):
        shutil.rmtree(base, ignore_errors=True)
        base.mkdir()
        subprocess.run(["tar", "xpf", HERE / archive, "-C", base], check=True)
        yield
        shutil.rmtree(base)


def migrate_if_on_postgres(segue):
    if url := segue.env.get(DATABASE_URL):
        segue("migrate", "--to", url, env={DATABASE_URL: None})


def load_dump(segue, server, name):
    """Gives `segue` a new database that holds the dump."""
    url, dump = server.new_database(), (HERE / name).read_bytes()
    load = [servers.program("psql"), "-qv", "ON_ERROR_STOP=1", url]
    text = lzma.decompress(dump) if name.endswith(".xz") else dump
    subprocess.run(load, input=text, check=True, capture_output=True)
    segue.env[DATABASE_URL] = url
