import pytest

import segue
from tests.harness import Segue


@pytest.fixture
def place(tmp_path_factory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Segue(tmp_path_factory.mktemp("client"), tmp_path)


@pytest.fixture
def client(place):
    with segue.Client(place.home, env=place.env, in_process=True) as made:
        yield made


@pytest.fixture
def other(place, client):
    """Another program, on the same engine."""
    client.up()
    with segue.Client(place.home, env=place.env) as made:
        yield made
