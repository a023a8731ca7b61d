"""The `ReadOverwritten` verb brings back an edit that a command or a job overwrote while it ran."""

import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from orchestrator.config.env_files import is_env_file
from orchestrator.config.keys import Keys
from orchestrator.config.local_settings import may_be_settings
from orchestrator.files import packs
from orchestrator.files.clean_patch import cleaned
from orchestrator.files.disk import Disk
from orchestrator.files.merging import carry, patch
from orchestrator.files.repository import Repository
from orchestrator.model.changes import Change, Overwritten, Version
from orchestrator.model.errors import BadInput
from orchestrator.model.text import one_line, visible
from orchestrator.queries.changes import overwritten_so_far, session_steps
from orchestrator.session.rewinding import named
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.files.changes import (
    REDACTED,
    Diff,
    changed_files,
    from_directory,
    prefix_of,
    repository_of,
    secrets_of,
)
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.verb import SessionRequest

_TEXT_MODE = 0o100644


class ReadOverwritten(SessionRequest, access="read"):
    """Returns, as a patch to the file as it is now, an edit that existed only while a command or job ran."""

    path: Allowed[str]
    """The file, or the id of one of its versions."""
    here: Allowed[str] = ""
    """The caller's directory, for `from_directory`."""

    def handle(self, connection: Connection) -> Diff:
        archive = connection.archive
        work = session_steps(archive, session := archive.resolve(self.session))
        versions = [it for step in work.steps for it in step.after.overwritten]
        versions += overwritten_so_far(archive, work, connection.env)
        versions.sort(key=lambda it: it.by_hand)  # Of two with the same content, the later one counts.
        path = from_directory(connection, work, self.here, self.path)
        if not (fitting := {it.id: it for it in versions if self.path == it.id or path == it.path}):
            paths = sorted({it.path for it in versions})
            raise BadInput(
                f"No version of {visible(self.path)} that a command overwrote was kept.",
                "What was saved before a command began shows in `segue diff`, and a rewind restores it."
                + f" There are versions of {named(paths)}." * bool(paths),
            )
        keys, store, directory = (
            secrets_of(connection, work),
            repository_of(connection, work),
            Path(work.directory),
        )
        with store.borrowed() as repository:
            for each in fitting.values():
                if is_env_file(each.path) or may_be_settings(each.path):
                    keys.learn(repository.run("cat-file", "blob", each.object), each.path)
            [chosen, *rivals] = [it for it in fitting.values() if it.by_hand] or fitting.values()
            if rivals:
                listing = _listing(repository, [*fitting.values()], keys)
                raise BadInput(f"There are several versions. Give one's id in place of the path:\n{listing}")
            with packs.writing(repository) as objects:
                now = Disk(directory).version(objects, chosen.path)
            wanted, clean = carry(repository, _edit(chosen, now), now, markers=True)
            changes = {chosen.path: Change(now, wanted)} if now != wanted else {}
            text = patch(repository, changes, prefix_of(repository, directory))
            shown, left_out, redacted = cleaned(text, keys, repository)
            others = _listing(repository, [it for it in fitting.values() if it != chosen], keys)
        notes = [f"Other versions, whose ids can stand for the path:\n{others}"] if others else []
        notes += ["The file has this edit already."] * (not changes)
        notes += ["The file has changed in the same place since, so read the patch first."] * bool(
            now and not clean
        )
        notes += [REDACTED] * bool(redacted or left_out)
        if (redacted or left_out or not clean) and not connection.token:
            notes.append(f"`git -C {shlex.quote(str(store.path))} show {chosen.object}` prints the file.")
        return Diff(session=session, files=changed_files(changes), not_covered=notes, patch=shown)


def _edit(version: Overwritten, now: Version | None = None) -> Change:
    mode = now.mode if now and now.regular else _TEXT_MODE
    return Change(Version(mode, version.base) if version.base else None, Version(mode, version.object))


def _listing(repository: Repository, versions: Sequence[Overwritten], keys: Keys) -> str:
    """Gives each version's id and time, and the start of what it changed."""
    lines = []
    for each in sorted(versions, key=lambda it: it.at):
        text = keys.scrub(patch(repository, {each.path: _edit(each)}).decode(errors="replace"))
        changed = [line for line in text.partition("\n@@")[2].splitlines()[1:] if line[:1] in ("+", "-")]
        start = one_line(" ".join(sorted(changed, key=lambda line: line[0] == "-")[:5]), 100)
        lines.append(
            f"  {each.id}  {time.strftime('%H:%M:%S', time.localtime(each.at))}  {start or '(binary)'}"
        )
    return "\n".join(lines)
