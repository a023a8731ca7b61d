import pytest

from tests.parallel.project import Project


@pytest.fixture
def project(own_segue, tmp_path):
    with Project(own_segue, tmp_path / "project") as made:
        yield made
