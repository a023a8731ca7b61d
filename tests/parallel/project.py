"""A repository with tests of its own, and a model that does what its prompt spells out."""

import json
import os
import signal
import subprocess

from tests.batch.scene import write_tasks
from tests.fake_model import FakeModel, use
from tests.files.folder import IDENTITY
from tests.harness import KEY

CHECK = "python3 -B -m unittest -q"
FILES = {
    ".gitignore": "*.log\n",
    "notes.txt": "".join(f"line {n}\n" for n in range(1, 101)),
    "shop.py": "def price():\n    return 3\n",
    "test_shop.py": "import unittest, shop\nclass T(unittest.TestCase):\n def test(self): assert shop\n",
    "test_old.py": "import unittest\nclass T(unittest.TestCase):\n def test(self): pass\n",
}
RENAME = "sed -i s/price/cost/ shop.py"
CALLER = "printf 'import shop\\nassert shop.price() == 3\\n' > test_price.py"
"""It passes alone, and so does RENAME."""


def edit(line, word):
    return f"sed -i '{line}s/.*/{word}/' notes.txt"


class Project:
    """The built-in agent, with default settings. A prompt `$ COMMAND` has it run that command."""

    def __init__(self, segue, folder):
        self.segue, self.folder, self.mend = segue, folder, "true"
        self.script = self.obey
        self.model = FakeModel(lambda request: self.script(request))
        folder.mkdir()
        for name, text in FILES.items():
            (folder / name).write_text(text)
        self.sh("git init -q -b main; git add .; git commit -qm Start")

    def __enter__(self):
        self.segue.cwd = self.folder
        self.segue.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": self.model.__enter__().url}
        return self

    def __exit__(self, *error):
        self.model.__exit__(*error)
        assert not self.model.refused

    def obey(self, request):
        if request.results:
            return f"It printed: {request.results[-1].text}"
        if "could not be landed" in request.last_text or "until this check passes" in request.last_text:
            return use("shell", cmd=self.mend)
        _, dollar, command = request.last_text.rpartition("$ ")
        return use("shell", cmd=command) if dollar else command

    def sh(self, command):
        env = {"PATH": "/usr/bin:/bin", **IDENTITY}
        done = subprocess.run(command, shell=True, cwd=self.folder, env=env, capture_output=True, text=True)
        assert not done.returncode, done.stderr
        return done.stdout

    def batch(self, commands, *options, check=None, code=0):
        """Runs a task for each command, in worktrees, as the batch `night`. Returns the tasks by id."""
        prompts = {id: it[1:] if it[0] == ">" else f"$ {it}" for id, it in commands.items()}
        tasks = [{"id": id, "prompt": it} | ({"check": check} if check else {}) for id, it in prompts.items()]
        file = write_tasks(self.folder.parent, tasks, "night.jsonl")
        done = self.segue.json("batch", "coder", file, "--worktree", *options, code=code)
        return {task["id"]: task for task in done["tasks"]}

    def land(self, *options, code=0, target="night"):
        """Returns the ids that landed, and the reason for each that was held."""
        done = self.segue.json("land", target, *options, code=code)
        return done["landed"], {it["id"]: it["reason"] for it in done["held"]}

    def review(self, target="night"):
        return {task["id"]: task for task in self.segue.json("review", target)["tasks"]}

    def read(self, name):
        return (self.folder / name).read_text()

    def rows(self, name):
        return [json.loads(line) for line in self.read(name).splitlines()]

    def files(self):
        paths = (it for it in self.folder.rglob("*") if ".git" not in it.parts)
        return {it: (it.lstat().st_mode, it.is_file() and it.read_bytes()) for it in paths}

    def kill_engine(self):
        os.kill(self.segue.connection().link.status().pid, signal.SIGKILL)
