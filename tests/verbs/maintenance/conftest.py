import pytest

from tests.queries.scene import Scene


@pytest.fixture
def scene(tmp_path, monkeypatch, capsysbinary):
    made = Scene(tmp_path, monkeypatch, capsysbinary)
    yield made
    made.close()
