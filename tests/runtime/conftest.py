import pytest

from tests.runtime.world import World


@pytest.fixture
def world(tmp_path, monkeypatch):
    made = World(tmp_path, monkeypatch)
    try:
        yield made
        made.check()
    finally:
        made.close()
