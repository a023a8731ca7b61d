"""Works out from checkpoints which files a session and its sub-agents changed."""

import os
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from orchestrator.files.checkpoints import take
from orchestrator.files.git_restore import made_or_removed
from orchestrator.files.overwritten import Sweeper
from orchestrator.files.pulse import changes_since
from orchestrator.files.repository import Owner, Pruned, Repository
from orchestrator.model.changes import Changes, Overwritten, unpacked
from orchestrator.model.errors import BadInput
from orchestrator.queries.archive import Archive
from orchestrator.queries.overlaps import Overlaps
from orchestrator.session.files_state import Step
from orchestrator.session.rewinding import named, overwritten_warning
from orchestrator.session.state import State
from orchestrator.system.home import checkpoints

_JOB_TOOLS = ("run_background_job", "wait_background_job", "stop_background_job")


class SessionSteps(NamedTuple):
    directory: str
    family: list[State]
    """The session and its descendants."""
    steps: list[Step]
    """Their steps in this directory, oldest first."""
    taken_back: set[str]

    def after(self, seq: int, at: float) -> list[Step]:
        """Returns the steps after the session's event `seq`, made at time `at`, that were not undone."""
        own = self.family[0].id
        return [
            step
            for step in self.steps
            if step.ref not in self.taken_back
            and (step.seq > seq if step.session == own else (step.began if step.idle else step.ended) > at)
        ]


def session_steps(archive: Archive, session: str) -> SessionSteps:
    family = [archive.state(session)]
    for state in family:
        family += map(archive.state, state.family.children)
        tasks = (
            it.stream for it in archive.reader.rows_under(state.id) if it.stream not in state.family.children
        )
        family += (archive.state(it) for it in tasks if archive.reader.last_of(it, "checkpoint_taken"))
    above = family[:1]
    while parent := above[-1].setup.parent:
        above.append(archive.state(parent))
    directory = os.path.realpath(family[0].setup.cwd)
    steps = [step for state in family for step in state.files.steps if step.before.directory == directory]
    taken_back = {ref for state in (*family, *above) for ref in state.files.taken_back}
    return SessionSteps(directory, family, sorted(steps, key=lambda step: step.ended), taken_back)


def changes_of(archive: Archive, step: Step) -> Changes:
    return unpacked(archive.reader.blob(step.after.changes)) if step.after.changes else {}


def _unfinished(work: SessionSteps) -> Iterator[tuple[Step, Owner]]:
    """Yields the steps whose commands or jobs still run, or were cut short."""
    for state in work.family:
        step = state.files.open or state.files.watch
        if step and step.before.commit and step.before.directory == work.directory:
            yield step, Owner(state.id, state.files.turn)


class NetChanges(NamedTuple):
    """The changes that are surely the session's, and those that may be. Each list is oldest first."""

    steps: list[tuple[Step, Changes]]
    disputed: list[tuple[Step, Changes]]
    """Changes made while another session's command also ran."""
    refs_moved: set[str]
    """The steps in which anyone moved a ref. A file that such a step lacks may be on another branch."""


def net_changes(
    archive: Archive, work: SessionSteps, seq: int, at: float, env: Mapping[str, str]
) -> NetChanges:
    """Returns the changes since event `seq`, without other sessions' work."""
    found = [(step, changes_of(archive, step)) for step in work.after(seq, at) if step.after.changes]
    repository = Repository.of(checkpoints(archive.home), work.directory)
    for step, owner in _unfinished(work):
        with suppress(Pruned):
            if work._replace(steps=[step]).after(seq, at):
                changes = changes_since(repository, step, owner, env, attended=False).changes
                found += [(step._replace(ended=time.time()), changes)] if changes else []
    overlaps = Overlaps(archive, work.directory, [step for step, _ in found])
    ours, result = [each.id for each in work.family], NetChanges([], [], set())
    confined = {each.id for each in work.family if each.confined}

    @cache
    def made_here() -> tuple[str, ...]:
        return _whole_repositories([changes_of(archive, step) for step in work.steps if step.calls])

    for step, whole in found:
        if any(it.ref and it.new and it.new != it.old for it in whole.values()):
            result.refs_moved.add(step.ref)
        only_jobs = step.idle or (step.calls and all(call.name in _JOB_TOOLS for call in step.calls))
        in_git = {path: it for path, it in whole.items() if it.repository and it.old != it.new}
        if only_jobs and in_git and step.session in confined:
            # A confined job can write in no git folder but the agent's own, so the rest is the user's work.
            writable = (*made_here(), *_whole_repositories([whole]))
            users = {path for path, it in in_git.items() if not it.repository.startswith(writable)}
            whole = {path: it for path, it in whole.items() if path not in users}
        own = overlaps.own(step, whole, ours)
        result.steps.extend((step, part) for part in own.parts)
        result.disputed.extend([(step, own.disputed)] if own.disputed else [])
    return result


def _whole_repositories(steps: Sequence[Changes]) -> tuple[str, ...]:
    """Returns the repositories that were made or removed. A worktree is only part of one."""
    return tuple(it for changes in steps for it in made_or_removed(changes) if "/.git/" not in f"/{it[:-1]}")


def overwritten_so_far(archive: Archive, work: SessionSteps, env: Mapping[str, str]) -> list[Overwritten]:
    """Returns the versions that are not in the log yet, as their command or job runs on or was cut short."""
    repository, directory = Repository.of(checkpoints(archive.home), work.directory), Path(work.directory)
    logged, versions = {it for step in work.steps for it in step.after.overwritten}, list[Overwritten]()
    for step, owner in _unfinished(work):
        sweeper = Sweeper(repository, directory, env, step.session, step.began)
        if sweeper.has_versions:
            commits = step.before.commit, take(repository, directory, owner, (), env).commit
            versions += sweeper.store(owner, commits, ended=False, by_job=step.before.background)
    # The last step's copies may still be there.
    return [it for it in versions if not any(it.object == old.object and it.at == old.at for old in logged)]


def not_covered(work: SessionSteps, seq: int, at: float, so_far: Sequence[Overwritten] = ()) -> list[str]:
    """Describes what may have changed after event `seq` without a checkpoint recording it."""
    steps = work.after(seq, at)
    versions = [*(it for step in steps for it in step.after.overwritten), *so_far]
    lost = overwritten_warning(versions, work.family[0].id)
    return list(filter(None, dict.fromkeys([*_of_steps(steps), lost, *_of_sessions(work, seq, at)])))


def _of_steps(steps: Sequence[Step]) -> Iterator[str]:
    yield from (step.after.problem for step in steps if step.after.problem)
    if paths := sorted({path for step in steps for path in step.after.uncovered}):
        yield f"Not covered, as outside the directory, too large or changed after a crash: {named(paths)}."


def _of_sessions(work: SessionSteps, seq: int, at: float) -> Iterator[str]:
    for state in work.family:
        first = state is work.family[0]
        if state.files.unrecorded > seq if first else state.files.unrecorded and state.updated > at:
            yield f"Not covered: calls of {state.id} that ran without checkpoints."
        if state.files.open and state.files.open.calls:
            yield f"A call of {state.id} has not ended, and may change more."
        since = seq if first else 0 if state.updated > at else state.seq
        if tools := sorted(name for name, last in state.files.unrecorded_tools.items() if last > since):
            yield f"Not covered: any file that {named(tools)} wrote. Mark such a tool `writes=True`."
        for step in state.files.steps:
            if state.in_worktree and step.before.directory == state.setup.cwd != work.directory:
                if step.after.changes and step.ended > at:
                    review = f"`segue review {work.family[0].id}`"
                    yield f"Workers' worktrees are not covered. {review} shows them."
            elif step.before.directory != work.directory and step.after.changes and step.ended > at:
                there = step.before.directory
                yield (
                    f"Not covered: what {state.id} changed in {there}. `diff` and `rewind` cover that after "
                    f"`segue wait {state.id} --cwd {shlex.quote(there)}`. If the folder was moved, move it "
                    "back first, and undo any rewind since."
                )
    if any(int(ref.partition(":")[2]) > seq for ref in work.family[0].imports.brought_by):
        yield "Not covered: what happened in an imported transcript."


def checkpoint_near(work: SessionSteps, seq: int, at: float, now: float) -> str | None:
    """Returns the commit closest to the session's event `seq`, or None if nothing changed since."""
    later = work._replace(taken_back=set()).after(seq, at)
    refs = {step.ref for step in later}
    earlier = [step for step in work.steps if step.ref not in refs][-1:]
    found: list[tuple[float, str | None]] = [
        (step.ended, "" if step.after.problem else step.after.commit) for step in earlier
    ]
    found += [(step.began, "" if step.after.problem else step.before.commit) for step in later[:1]]
    rewinds = [when for state in work.family for when in state.files.rewound_at]
    usable = [
        (abs(when - at), commit)
        for when, commit in (found if later else [*found, (now, None)])
        if commit != "" and not any(min(when, at) < each < max(when, at) for each in rewinds)
    ]
    if not usable or work.family[0].files.unrecorded > seq:
        raise BadInput(f"No checkpoint shows the files as they were at event {seq}.")
    return min(usable, key=lambda each: each[0])[1]
