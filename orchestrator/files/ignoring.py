"""Finds which of the user's files git ignores or tracks."""

import os
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.files import git_folders
from orchestrator.files.repository import GIT_SECONDS, Repository, listed, names
from orchestrator.model.errors import SegueError
from orchestrator.system.git_root import git_root

_CHECK = ("check-ignore", "--no-index", "-z", "--stdin")


def top_of(repository: Repository, directory: Path) -> Path:
    """Returns the folder whose ignore rules apply: the repository's top, unless they ignore `directory`."""
    top = git_root(directory) or directory
    if top == directory:
        return top
    inside, env = listed([f"./{directory.relative_to(top)}/"]), {"GIT_WORK_TREE": str(top)}
    return directory if repository.run(*_CHECK, stdin=inside, cwd=top, env=env, good=(0, 1)) else top


def tracked(repository: Repository, directory: Path) -> list[str]:
    """Lists the paths in the user's index, relative to `directory`."""
    if found := git_folders.find(directory):
        env = {"GIT_INDEX_FILE": str(found.own / "index"), "GIT_WORK_TREE": str(found.top)}
        with suppress(SegueError):  # An index in a format that only its own repository can read.
            return names(repository.run("ls-files", "-z", cwd=directory, env=env))
    return []


def ignored_folders(repository: Repository, directory: Path, top: Path, env: Mapping[str, str]) -> list[str]:
    """Lists the topmost ignored folders that hold no tracked file."""
    own = {"GIT_WORK_TREE": str(top)}
    if found := git_folders.find(directory):
        own["GIT_INDEX_FILE"] = str(found.own / "index")
    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    with suppress(SegueError), _personal_rules(repository, directory, env) as options:
        paths = names(repository.run(*options, *listing, cwd=directory, env=own))
        return [path for path in paths if path.endswith("/") and path != "./"]
    return []


def ignored_files(
    repository: Repository, directory: Path, paths: Collection[str], env: Mapping[str, str]
) -> set[str]:
    """Returns the paths that the rules on disk ignore."""
    own, asked = {"GIT_WORK_TREE": str(top_of(repository, directory))}, listed(f"./{it}" for it in paths)
    with _personal_rules(repository, directory, env) as options:
        said = repository.run(*options, *_CHECK, stdin=asked, cwd=directory, env=own, good=(0, 1))
    found = {path.removeprefix("./") for path in names(said)}
    return found.difference(tracked(repository, directory)) if found else found


def ignored(
    repository: Repository,
    directory: Path,
    top: Path,
    paths: Collection[str],
    rule_sets: Collection[Mapping[str, bytes]],
    env: Mapping[str, str],
) -> set[str]:
    """Returns the paths that any rule set ignores. A set has the content of `.gitignore` files, by path."""
    prefix, found = f"{directory.relative_to(top)}/".removeprefix("./"), set[str]()
    above = {
        str(file.relative_to(top)): file.read_bytes()
        for file in (each / ".gitignore" for each in directory.parents if each.is_relative_to(top))
        if file.is_file()
    }
    asked = listed(f"./{prefix}{path}" for path in paths)
    with _personal_rules(repository, directory, env) as options:
        for rules in rule_sets:
            with tempfile.TemporaryDirectory(dir=repository.path) as folder:
                for path, content in (above | {prefix + path: it for path, it in rules.items()}).items():
                    Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
                    Path(folder, path).write_bytes(content)
                own = {"GIT_WORK_TREE": folder}
                said = repository.run(*options, *_CHECK, stdin=asked, cwd=Path(folder), env=own, good=(0, 1))
            found.update(path.removeprefix(f"./{prefix}") for path in names(said))
    return found.difference(tracked(repository, directory)) if found else found


@contextmanager
def _personal_rules(repository: Repository, directory: Path, env: Mapping[str, str]) -> Iterator[list[str]]:
    """Yields git options for the user's global ignore file and their repository's `info/exclude`."""
    home = Path(env.get("XDG_CONFIG_HOME") or Path(env.get("HOME") or Path.home(), ".config"))
    files = [home / "git" / "ignore"]
    with suppress(OSError, subprocess.TimeoutExpired):
        own = {"PATH": os.environ.get("PATH", os.defpath)}
        asking = ["git", "config", "--path", "--get", "core.excludesFile"]
        said = subprocess.run(
            asking, cwd=directory, env={**env, **own}, capture_output=True, timeout=GIT_SECONDS
        )
        files = [directory / os.fsdecode(said.stdout.rstrip(b"\n"))] if said.stdout.strip() else files
    if found := git_folders.find(directory):
        files.append(found.common / "info" / "exclude")
    with tempfile.NamedTemporaryFile(dir=repository.path) as joined:
        joined.write(b"\n".join(file.read_bytes() for file in files if file.is_file()))
        joined.flush()
        yield ["-c", f"core.excludesFile={joined.name}"]
