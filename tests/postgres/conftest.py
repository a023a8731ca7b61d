import pytest

from orchestrator.system.home import DATABASE_URL
from orchestrator.transport.link import Link
from tests.harness import Segue


@pytest.fixture
def node(postgres_server, tmp_path_factory, tmp_path):
    """Makes a state directory of its own, on the database with this URL."""
    made = []

    def make(url):
        made.append(segue := Segue(tmp_path_factory.mktemp("node"), tmp_path))
        segue.env = {name: value for name, value in (segue.env | {DATABASE_URL: url}).items() if value}
        return segue

    yield make
    for segue in made:
        Link(segue.home).down()
