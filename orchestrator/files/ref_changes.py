"""Turns changes to the files in `.git` into changes to branches and tags, whether loose or packed."""

import os
import re
from pathlib import Path

from orchestrator.files import git_folders
from orchestrator.files.git_folders import Refs
from orchestrator.files.listings import Checkpoint
from orchestrator.model.changes import Change, is_under

_SCRATCH = re.compile(r"(?:FETCH_HEAD|ORIG_HEAD|AUTO_MERGE|COMMIT_EDITMSG|gc\.\w+|info/refs|.*\.lock)\Z")


def _refs_of(checkpoint: Checkpoint) -> Refs:
    def content(path: str) -> bytes | None:
        file = checkpoint.entry(path)
        return checkpoint.read(file.object) if file and file.version.regular else None

    return Refs(content)


def rewrite(changes: dict[str, Change], old: Checkpoint, new: Checkpoint, lasting: set[str]) -> None:
    """Rewrites `changes` in place, dropping git's scratch files. `lasting` are the git folders in both."""
    before, after, refs = _refs_of(old), _refs_of(new), dict[str, set[str]]()
    for path, change in list(changes.items()):
        if not (inside := change.repository):
            continue
        name = path.removeprefix(inside)
        if git_folders.is_ref(name):
            refs.setdefault(inside, set()).add(name)
            del changes[path]
        elif inside in lasting and (_SCRATCH.match(name) or _grew(name, change, new)):
            del changes[path]
        elif name == "packed-refs":
            differing = before.packed(inside).items() ^ after.packed(inside).items()
            refs.setdefault(inside, set()).update(each for each, _ in differing)
    for inside, names in refs.items():
        for name in names:
            was, now = before.value(inside, name), after.value(inside, name)
            if was != now and not (inside in lasting and git_folders.is_history(name) and now):
                changes[inside + name] = Change(was, now, inside)
    for inside in {*refs, old.notes.own_git} - {""} if changes else ():
        _bind(changes, inside, before, after, own=inside == old.notes.own_git)


def _grew(name: str, change: Change, checkpoint: Checkpoint) -> bool:
    old, new = change.old, change.new
    if not (git_folders.is_history(name) and new):
        return False
    if old and old.stored and new.stored and old.mode == new.mode and name.startswith("logs/"):
        return checkpoint.read(new.object).startswith(checkpoint.read(old.object))
    return old is None


def _bind(changes: dict[str, Change], inside: str, before: Refs, after: Refs, own: bool) -> None:
    """Adds HEAD and its branches, unchanged, since a rewind of the files depends on where they point."""
    heads, common = [before.value(inside, "HEAD"), after.value(inside, "HEAD")], git_folders.common_of(inside)
    branches = {it.object.removeprefix("ref: ") for it in heads if it and it.object.startswith("ref: refs/")}
    involved = [(inside, "HEAD"), *((common, name) for name in branches)]
    moved = any(folder + name in changes for folder, name in involved)
    for folder, name in (involved if moved else involved[:own]) if all(heads) else ():
        if value := after.value(folder, name):
            changes.setdefault(folder + name, Change(value, value, folder))


def leave_other_worktrees(changes: dict[str, Change], directory: Path, lasting: set[str]) -> None:
    """Drops or marks changes that another worktree made to its own files and branch."""
    in_git = any(it.repository and it.old != it.new for it in changes.values())
    if not (in_git and (git := git_folders.find(directory))):
        return
    common = f"{os.path.relpath(git.common, directory)}/"
    for other in git.elsewhere(directory):
        inside = f"{os.path.relpath(other, directory)}/"
        theirs = [path for path in changes if other != git.common and is_under(path, inside)]
        if (other / "HEAD").is_file():
            theirs.append(common + git_folders.ref_value((other / "HEAD").read_bytes()).removeprefix("ref: "))
        for path in theirs:
            if (change := changes.get(path)) and change.old != change.new and change.new:
                if inside in lasting and not (change.ref and change.repository == common):
                    del changes[path]
                else:
                    changes[path] = change._replace(foreign=True)
