import pytest

from tests.actors.rig import Rig


@pytest.fixture
def rig(tmp_path):
    """An engine for one test to start, and perhaps to kill."""
    rig = Rig(tmp_path)
    yield rig
    rig.link.down()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One engine for a file's tests, because starting one takes seconds."""
    rig = Rig(tmp_path_factory.mktemp("engine"), "pool_size = 3\n")
    yield rig
    rig.link.down()
