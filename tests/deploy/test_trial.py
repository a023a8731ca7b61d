"""A short run of `benchmarks.deploy`, on each database."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests import servers

pytestmark = [pytest.mark.ray, pytest.mark.slow, pytest.mark.sqlite]
needs_pooler = pytest.mark.skipif(
    not (servers.INSTALLED and servers.PgBouncer.ROOT.exists()), reason="SEGUE_POSTGRES has no PgBouncer."
)


@pytest.mark.parametrize(
    "options",
    [pytest.param([], id="sqlite"), pytest.param(["--postgres"], id="pgbouncer", marks=needs_pooler)],
)
def test_no_call_runs_for_the_wrong_user_version_or_key_or_twice_through_a_deploy_with_kills(options):
    command = [sys.executable, "-m", "benchmarks.deploy", "--turns=48", "--kills=4", "--seed=1", *options]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=1200
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert sum(json.loads(done.stdout.splitlines()[-1])["outcomes"].values()) == 48
