"""A directory with its checkpoints, and random things to do to it."""

import os
import shutil
import stat
import subprocess
import time
from contextlib import contextmanager

from orchestrator.files import checkpoints, planning, restoring
from orchestrator.files.comparison import compare
from orchestrator.files.repository import Owner, Repository

IDENTITY = {
    f"GIT_{role}_{part}": "t" if part == "NAME" else "t@localhost"
    for role in ("AUTHOR", "COMMITTER")
    for part in ("NAME", "EMAIL")
}


def everything(path):
    """Every file, link and folder, with its permissions and bytes."""
    found = {}
    for each in path.rglob("*"):
        name, mode = str(each.relative_to(path)), each.lstat().st_mode
        if ".git" not in each.relative_to(path).parts:
            if stat.S_ISLNK(mode):
                found[name] = os.readlink(each)
            else:
                found[name] = ("folder", oct(mode)) if stat.S_ISDIR(mode) else (oct(mode), each.read_bytes())
    return found


class Folder:
    def __init__(self, base, inside="work"):
        self.path, self.checkpoints = base / inside, base / "state" / "checkpoints"
        self.path.mkdir(parents=True, exist_ok=True)
        self.repository = Repository.of(self.checkpoints, str(self.path))
        self.steps, self.home = [], base / "home"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.home), **IDENTITY}

    def write(self, name, content):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def take(self, *named, session="a", turn=0):
        self.taken = checkpoints.take(self.repository, self.path, Owner(session, turn), named, self.env)
        return self.taken.commit

    def sh(self, command, check=True):
        done = subprocess.run(
            command, shell=True, cwd=self.path, env=self.env, capture_output=True, text=True, errors="replace"
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout

    def agent(self, command, check=True):
        with self.step():
            self.sh(command, check)

    @contextmanager
    def step(self, *named):
        before, began = self.take(*named), time.time()
        yield
        commits = before, self.take(*named)
        self.steps.append(compare(self.repository, self.path, Owner("a"), commits, began, env=self.env))

    def plan(self, steps=None, force=False):
        return planning.plan(
            self.repository, self.path, Owner("a"), self.steps if steps is None else steps, force
        )

    def rewind(self, steps=None, force=False):
        plan = self.plan(steps, force)
        assert force or not plan.collisions
        assert restoring.apply(self.repository, self.path, plan.changes) == []
        return plan


NAMES = ["a", "b.txt", "d", "d/e", "d/e/f", "d/名前", "x y/-z", "n\nl", "*"]


def disturb(path, random):
    """One random change, which may turn a file into a folder or a link, or back."""
    target = path / random.choice(NAMES)
    action = random.choice(["write", "write", "binary", "delete", "link", "folder", "mode"])
    for parent in reversed(target.relative_to(path).parents[:-1]):
        if (path / parent).is_symlink() or (path / parent).is_file():
            (path / parent).unlink()
    target.parent.mkdir(parents=True, exist_ok=True)
    plain = target.is_file() and not target.is_symlink()
    if action == "mode":
        if plain:
            target.chmod(random.choice([0o600, 0o644, 0o755, 0o750]))
        return
    if target.is_symlink() or (plain and action in ("delete", "link", "folder")):
        target.unlink()
    elif target.is_dir():
        shutil.rmtree(target)
    if action == "write":
        target.write_bytes(f"{random.randrange(10)}\r\n".encode())
    elif action == "binary":
        target.write_bytes(b"\0" + random.randbytes(20))
    elif action == "link":
        target.symlink_to(random.choice(["nowhere", "b.txt", "."]))
    elif action == "folder":
        target.mkdir()
