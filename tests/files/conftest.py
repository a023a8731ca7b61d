import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import eventually


@pytest.fixture
def ignoring_case(tmp_path):
    """An empty folder in which `A` and `a` are one name."""
    if not (shutil.which("fusermount3") and os.geteuid() == 0 and os.path.exists("/dev/fuse")):
        pytest.skip("needs FUSE 3, and root")
    backing, mount = tmp_path / "backing", tmp_path / "caseless"
    backing.mkdir(), mount.mkdir()
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name("caseless.py"), backing, mount]
    ) as server:
        try:
            eventually(lambda: mount.is_mount() or server.poll() is not None)
            assert mount.is_mount()
            yield mount
        finally:
            subprocess.run(["fusermount3", "-uz", mount])
            server.kill()
