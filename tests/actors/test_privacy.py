"""By its own settings, the engine talks to nobody, and keeps keys in memory."""

import ipaddress
import os
import pickle
import re
import shutil
import stat
import subprocess
import sys

import psutil
import pytest

from tests.actors.rig import KEY, Rig, alive, until
from tests.fake_model import FakeModel, use

pytestmark = pytest.mark.ray

STRACE = shutil.which("strace")
SEND = """
import os, pathlib, pickle, sys
from orchestrator.transport.link import Link
Link(pathlib.Path(sys.argv[1])).send([pickle.load(sys.stdin.buffer)], env=os.environ)
"""


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """An engine that has run a session. Its HOME is empty, and its caller has none of Ray's settings."""
    root = tmp_path_factory.mktemp("privacy")
    rig = Rig(root)
    rig.trace = root / "trace"
    tracing = [STRACE, "-f", "--seccomp-bpf", "-o", rig.trace, "-e", "trace=connect,bind,sendmmsg"]
    with FakeModel([use("shell", cmd="env"), "Done."], key=KEY) as model:
        envelope = rig.opening(model, "Go.")
        command = [*(tracing if STRACE else []), sys.executable, "-c", SEND, rig.home]
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=rig.env, umask=0) as client:
            try:
                client.stdin.write(pickle.dumps(envelope))
                client.stdin.close()
                until(lambda: model.count == 2)
                assert rig.finish(envelope.stream)["status"] == "idle"
                rig.port = model.port
                yield rig
            finally:
                rig.link.down()


def test_it_listens_only_on_loopback(used):
    sockets = [each for process in used.processes() for each in process.net_connections("inet")]
    assert any(each.status == psutil.CONN_LISTEN for each in sockets)
    assert all(is_loopback(each.laddr.ip) for each in sockets)


def test_ray_refuses_a_caller_without_the_token(used):
    [port] = used.link.files.directory().glob("ray/session_2*/gcs_server_port_*")
    script = (
        f"import ray._raylet as r; r.GcsClient(address='127.0.0.1:{port.read_text()}').get_all_node_info()"
    )
    env = {**used.env, "RAY_AUTH_MODE": "disabled", "RAY_py_gcs_connect_timeout_s": "1"}
    tried = subprocess.run(
        [sys.executable, "-c", script], env=env, capture_output=True, text=True, timeout=90
    )
    assert tried.returncode
    assert "authentication" in tried.stderr.lower()


def test_no_key_is_in_a_file_or_in_a_process_environment(used):
    files = [*used.home.rglob("*"), *used.link.files.directory().rglob("*")]
    assert used.home / "segue.db" in files
    assert [file for file in files if file.is_file() and KEY.encode() in file.read_bytes()] == []
    for process in used.processes():
        assert KEY not in repr([process.environ(), process.cmdline()])


def test_only_the_owner_can_open_the_state(used):
    directory = used.link.files.directory()
    for path in [*used.home.rglob("*"), directory, directory / "socket", directory / "token"]:
        assert stat.S_IMODE(os.stat(path).st_mode) & 0o077 == 0, path


@pytest.mark.skipif(not STRACE, reason="needs strace")
def test_it_connects_only_to_loopback_from_start_to_stop(used):
    processes = used.processes()
    used.link.down()
    assert not any(map(alive, processes[2:])), "`down` returns when the processes are gone"
    trace = until(lambda: (text := used.trace.read_text()) and f"htons({used.port})" in text and text)
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace))
    assert "127.0.0.1" in addresses
    assert [address for address in addresses if not is_loopback(address)] == []
    assert "htons(53)" not in trace
