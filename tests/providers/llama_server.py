"""Runs real llama.cpp from the folder that scripts/llama/prepare.sh filled and SEGUE_LLAMA names."""

import contextlib
import http.client
import os
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

needs_llama = pytest.mark.skipif(not os.environ.get("SEGUE_LLAMA"), reason="SEGUE_LLAMA is not set")


@dataclass(frozen=True)
class Llama:
    url: str
    window: int


@contextlib.contextmanager
def llama_server(window=1024):
    folder = Path(os.environ["SEGUE_LLAMA"]).resolve()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [folder / "env/bin/llama-server", "--model", folder / "model.gguf", "--offline"]
    command += ["--host", "127.0.0.1", "--port", str(port), "-c", str(window)]
    # Threads that wait for each other by spinning crawl on a busy machine.
    command += ["--parallel", "1", "--threads", "1", "--temp", "0"]
    with tempfile.TemporaryDirectory() as home, (log := Path(home, "log")).open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env={"HOME": home})
        try:
            deadline = time.monotonic() + 120
            while not _healthy(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"llama-server did not start:\n{log.read_text(errors='replace')[-2000:]}")
                time.sleep(0.2)
            yield Llama(f"http://127.0.0.1:{port}", window)
        finally:
            process.kill()
            process.wait()


def _healthy(port):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False
