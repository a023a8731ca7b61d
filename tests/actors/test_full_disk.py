"""A real file system that fills up. Mounting one takes a namespace, so the scenario is its own program."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.actors.rig import needs_namespaces
from tests.fake_model import FakeModel
from tests.harness import Segue, agent_file, eventually

pytestmark = pytest.mark.ray


@pytest.mark.long
@needs_namespaces
def test_a_full_disk_stops_work_with_a_clear_message_and_work_resumes_with_room(tmp_path):
    unshare = ["unshare", "--map-root-user", "--mount"]
    subprocess.run([*unshare, sys.executable, "-m", "tests.actors.test_full_disk", tmp_path], check=True)


def scenario(work):
    (disk := work / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", disk], check=True)
    segue, full = Segue(disk, work), threading.Event()

    def fill():
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(8 * 2**20))

    try:
        with FakeModel(lambda _: full.wait(120) and "word " * 30_000) as model:
            session = segue.json("run", agent_file(work, model), "Go.", "--detach")["session"]
            eventually(lambda: model.count)
            fill()
            full.set()
            with (work / "reply").open("w") as reply, segue.start("wait", session, stdout=reply) as waiting:
                eventually(lambda: "is full" in (line := waiting.stderr.readline()) or not line)
                assert waiting.poll() is None
                assert "is full. Make room" in segue("send", session, "More.", "--detach", code=1).stderr
                assert "0 MB left" in segue("doctor", code=1).stdout
                (disk / "filler").unlink()
                waiting.communicate()
            assert (waiting.returncode, model.count) == (0, 1)
    finally:
        segue("down")
    fill()
    assert "backup" not in segue("ls", code=None).stderr
    (disk / "filler").unlink()
    segue("replay", session, "--verify")


if __name__ == "__main__":
    scenario(Path(sys.argv[1]))
