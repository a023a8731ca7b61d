import asyncio

import pytest

from tests.tools.desk import Desk


@pytest.fixture
def cwd(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def desk(tmp_path, cwd):
    """Makes toolboxes that share one event loop and one log of notes."""
    desks, log = [], []
    with asyncio.Runner() as runner:

        def make(*toolsets, **settings):
            desks.append(Desk(runner, log, tmp_path, settings.pop("cwd", cwd), toolsets, **settings))
            return desks[-1]

        yield make
        for made in desks:
            made.close()
