import pytest

from eventstore.writer import Writer


@pytest.fixture
def writer(tmp_path):
    writer = Writer(tmp_path / "segue.db")
    yield writer
    writer.close()
