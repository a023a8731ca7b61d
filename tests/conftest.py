import pytest

from eventstore.opening import open_writer
from tests.harness import Segue


@pytest.fixture(scope="session")
def shared_base(tmp_path_factory):
    base = tmp_path_factory.mktemp("shared")
    yield base
    Segue(base, base)("down")


@pytest.fixture
def segue(shared_base, tmp_path):
    """The command, run in `tmp_path`, on an engine that tests share. Other tests' sessions are there too."""
    return Segue(shared_base, tmp_path)


@pytest.fixture
def own_segue(tmp_path_factory, tmp_path):
    """The command with an empty state directory, for tests that count sessions or stop the engine."""
    own = Segue(tmp_path_factory.mktemp("own"), tmp_path)
    yield own
    own("down")


@pytest.fixture
def writer(tmp_path):
    writer = open_writer(tmp_path / "segue.db")
    yield writer
    writer.close()
