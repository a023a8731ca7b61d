"""Finds changes deep inside folders that checkpoints leave out, such as `node_modules`.

A checkpoint samples only the top of such a folder, to stay quick. A rewind or a diff can afford to walk it.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from orchestrator.files import omissions
from orchestrator.files.comparison import CLOCK_LAG
from orchestrator.files.listings import Checkpoint
from orchestrator.files.repository import Pruned, Repository
from orchestrator.model.changes import Miss
from orchestrator.session.files_state import Step


def changed_during(repository: Repository, steps: Sequence[Step]) -> dict[str, Miss]:
    """Returns the omitted folders in which something was modified while one of these steps ran."""
    steps = [it for it in steps if it.before.commit and it.after.commit and not it.before.exact]
    if not steps or not repository.directory:
        return {}

    def during(moment: float) -> bool:
        return any(step.began - CLOCK_LAG <= moment <= step.ended for step in steps)

    with suppress(Pruned), repository.reading() as read:
        before, after = (
            {
                entry.omission.identity: (path, entry.omission.omitted)
                for path, entry in Checkpoint(repository, read, commit).everything().items()
                if entry.folder and entry.omission and entry.omission.omitted != "cache"
            }
            for commit in (steps[0].before.commit, steps[-1].after.commit)
        )
        return {
            path: "dependencies" if why == "dependencies" else "lost"
            for identity, (path, why) in before.items()
            if identity in after and _modified(f"{repository.directory}/{after[identity][0]}", during)
        }
    return {}


def _modified(top: str, during: Callable[[float], bool]) -> bool:
    for folder, below, files in os.walk(top):
        caches = [*filter(omissions.is_cache, below)]
        below[:] = [name for name in below if name not in caches]
        with suppress(OSError):
            moment = os.lstat(folder).st_mtime
            # Merely running a program adds a cache, and that changes the time of the folder around it.
            if during(moment) and not any(_made_at(f"{folder}/{name}", moment) for name in caches):
                return True
            if any(during(os.lstat(f"{folder}/{name}").st_mtime) for name in files):
                return True
    return False


def _made_at(path: str, moment: float) -> bool:
    birth = omissions.born(path, os.lstat(path))
    return birth is None or abs(birth / 1e9 - moment) < 1e-3
