import gc
import os
import signal
import sys
import tempfile
from collections import Counter
from contextlib import closing, nullcontext

import pytest

from eventstore.location import Server
from eventstore.opening import open_writer
from orchestrator.config.services import BUILT_IN
from orchestrator.system.home import DATABASE_URL
from orchestrator.transport import launch
from orchestrator.transport.link import Link
from orchestrator.transport.local import Local
from tests import servers
from tests.forks import Forks, real_launch
from tests.harness import Segue
from tests.haste import hasten


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="keep the tests' logs in PostgreSQL")
    parser.addoption("--pgbouncer", action="store_true", help="with --postgres, go through PgBouncer")
    parser.addoption("--slow", action="store_true", help="also run the tests marked `long` or `slow`")


def pytest_configure(config):
    Segue.thorough = config.getoption("slow")
    hasten()
    # Without bytecode, each process that a test starts would compile Segue again.
    sys.dont_write_bytecode = False
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # `nohup` and `&` ignore these, and the commands that tests signal would inherit that.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.pop(DATABASE_URL, None)  # It would send the tests to the developer's own database.
    for service in BUILT_IN.values():  # Or their keys and prompts to the developer's own gateway.
        os.environ.pop(service.url_variable or "", None)
    directory = tempfile.TemporaryDirectory(prefix="forks-", dir="/tmp")  # A socket's path must be short.
    Segue.forks = Forks(f"{directory.name}/socket")
    config.add_cleanup(directory.cleanup)
    config.add_cleanup(Segue.forks.close)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collection imports everything. The garbage collector would scan all of it again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """This comes before any fixture, whatever its scope."""
    long = item.get_closest_marker("long") and not item.config.getoption("postgres")
    if (long or item.get_closest_marker("slow")) and not Segue.thorough:
        pytest.skip("It is slow. `--slow` runs it.")
    if item.config.getoption("postgres"):
        if item.get_closest_marker("sqlite"):
            pytest.skip("It is about SQLite's files.")
        if not servers.INSTALLED:
            raise pytest.UsageError("--postgres needs SEGUE_POSTGRES. `just postgres` sets it.")
        if servers.everywhere is None:
            servers.everywhere = servers.Postgres()
            item.config.add_cleanup(servers.everywhere.close)
            if item.config.getoption("pgbouncer"):
                servers.pooler = servers.PgBouncer(servers.everywhere)
                item.config.add_cleanup(servers.pooler.close)
    Segue.ray = bool(item.get_closest_marker("ray"))
    launch.launch = real_launch if Segue.ray else Segue.forks.launch


def pytest_terminal_summary(terminalreporter):
    faults = Counter()
    for report in terminalreporter.stats.get("", ()):
        faults.update(dict(report.user_properties).get("faults", {}))
    if faults:
        counts = ", ".join(f"{kind} {count:,}" for kind, count in faults.most_common())
        terminalreporter.write_line(f"Simulated faults: {counts}")


@pytest.fixture(scope="session")
def shared_bases(tmp_path_factory):
    """One for the engine without Ray, and one for the engine on Ray."""
    bases = [tmp_path_factory.mktemp("shared") for _ in range(2)]
    yield bases
    for base in bases:
        Link(Segue(base, base).home).down()


@pytest.fixture
def shared_base(shared_bases):
    return shared_bases[Segue.ray]


@pytest.fixture
def segue(shared_base, tmp_path):
    """The command, run in `tmp_path`, on an engine that tests share. Other tests' sessions are there too."""
    return Segue(shared_base, tmp_path)


@pytest.fixture
def local(tmp_path_factory, tmp_path):
    """A transport for verbs, on an empty state directory, whose engine is a thread of this process."""
    own = Segue(tmp_path_factory.mktemp("local"), tmp_path)
    with closing(Local(own.home, own.env, in_process=True)) as made:
        yield made


@pytest.fixture
def own_segue(tmp_path_factory, tmp_path):
    """The command with an empty state directory, for tests that count sessions or stop the engine."""
    own = Segue(tmp_path_factory.mktemp("own"), tmp_path)
    yield own
    Link(own.home).down()


@pytest.fixture
def writer(tmp_path):
    writer = open_writer(tmp_path / "segue.db")
    yield writer
    writer.close()


@pytest.fixture(scope="session")
def postgres_server():
    if not servers.INSTALLED:
        pytest.skip("SEGUE_POSTGRES names no PostgreSQL. `just postgres` installs one.")
    with nullcontext(servers.everywhere) if servers.everywhere else closing(servers.Postgres()) as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres_server):
    """Its pools are small, so that clients take turns on each connection."""
    if not servers.PgBouncer.ROOT.exists():
        pytest.skip("SEGUE_POSTGRES has no PgBouncer. `just postgres` fetches Debian's.")
    with closing(servers.PgBouncer(postgres_server, size=3)) as pooler:
        yield pooler


@pytest.fixture
def pooled(pgbouncer, tmp_path):
    """The location of an empty database behind PgBouncer."""
    return Server(pgbouncer.new_database(), tmp_path)


@pytest.fixture
def postgres(postgres_server, tmp_path):
    """The location of an empty database."""
    return Server(postgres_server.new_database(), tmp_path)
