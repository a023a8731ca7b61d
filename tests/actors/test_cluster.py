"""The engine on a Ray cluster that it did not start."""

import json
import socket
import subprocess
import sys

import pytest

from tests.actors.rig import needs_namespaces

pytestmark = pytest.mark.ray


def test_an_address_where_nothing_listens_is_refused_and_not_remembered(own_segue):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert f"{address} cannot be joined" in own_segue("up", "--ray-address", address, code=1).stderr
    assert own_segue.json("status")["ray_address"] is None
    assert "HOST:PORT" in own_segue("up", "--ray-address", "ray://head:10001", code=2).stderr


@pytest.mark.slow
@needs_namespaces
def test_a_batch_survives_kills_a_lost_node_a_frozen_node_and_a_restart_of_the_head():
    command = [sys.executable, "-m", "benchmarks.chaos", "--tasks=12", "--kills=4", "--seed=1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout.splitlines()[-1])
    assert report["tasks"] == 12
    assert report["times the cap was reached"] and report["waits"] and report["firings"]
    assert {"killed node", "frozen node"} <= report["seconds to recover"].keys()
