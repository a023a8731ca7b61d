import asyncio

import pytest

from tests.tools.bench import Bench


@pytest.fixture
def cwd(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def bench(tmp_path, cwd):
    """Makes toolboxes that share one event loop and one log of notes."""
    benches, log = [], []
    with asyncio.Runner() as runner:

        def make(*toolsets, **settings):
            benches.append(Bench(runner, log, tmp_path, settings.pop("cwd", cwd), toolsets, **settings))
            return benches[-1]

        yield make
        for made in benches:
            made.close()
