"""What every store must do. A new implementation adds a line to `location`, and passes all of it."""

from contextlib import closing

import pytest

from eventstore.opening import open_reader, open_writer


@pytest.fixture(params=["sqlite", "postgres", "pooled"])
def location(request, tmp_path):
    return tmp_path / "segue.db" if request.param == "sqlite" else request.getfixturevalue(request.param)


@pytest.fixture
def writer(location):
    with closing(open_writer(location)) as writer:
        yield writer


@pytest.fixture
def reader(writer, location):
    with closing(open_reader(location)) as reader:
        yield reader
