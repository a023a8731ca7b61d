"""Plans a rewind: which files to restore, merge, move or keep. It never plans to destroy an only copy."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.files import databases, git_folders, git_restore, packs
from orchestrator.files.disk import Disk
from orchestrator.files.merging import carry, chains
from orchestrator.files.repository import Owner, Repository
from orchestrator.model.changes import FOLDER, REBUILT, Change, Changes, Miss, Version, is_under
from orchestrator.session.outcomes import RewindPlan

_BEST_COMPRESSION = 2000


def plan(
    repository: Repository,
    directory: Path,
    owner: Owner,
    steps: Sequence[Changes],
    force: bool = False,
    ending: databases.Ending | None = None,
) -> RewindPlan:
    """Plans taking back `steps`, oldest first. It stores whatever would be overwritten, for an undo."""
    with repository.locked():
        planner = _Planner(repository, directory, steps, force, ending)
        found = planner.plan()
        objects = {side.object for it in found.changes.values() for side in it[:2] if side and side.stored}
        repository.require(objects)
        if objects:
            with packs.writing(repository) as pack:
                tree = pack.tree(dict.fromkeys(objects, False))
            repository.keep(owner, tree)
    return found


class _Database(NamedTuple):
    name: str
    """Its main file, or its folder."""
    parts: dict[str, Version | None]
    """Each of its paths, as it was before the steps."""
    complete: bool = True
    """Whether the steps say how all of it was."""
    grown: bool = False
    """Whether someone else has added files to it."""


class _Planner:
    def __init__(
        self,
        repository: Repository,
        directory: Path,
        steps: Sequence[Changes],
        force: bool,
        ending: databases.Ending | None,
    ) -> None:
        self._repository, self._steps, self._force, self._ending = repository, steps, force, ending
        self._chains = chains(steps)
        self._disk = Disk(directory, (change for step in steps for change in step.values()))
        self._inside = {path: chain[-1].repository for path, chain in self._chains.items()}
        self._now: dict[str, Version | None] = {}
        self._wanted: dict[str, Version | None] = {}
        self._collisions: set[str] = set()
        self._stops: set[str] = set()
        """Conflicts at paths that would not change themselves."""
        self._missed: dict[str, Miss] = {}

    def plan(self) -> RewindPlan:
        self._look(list(self._chains))
        heads = {path for path, inside in self._inside.items() if inside and path == f"{inside}HEAD"}
        absent = {self._inside[path] for path in heads if not self._now[path]}
        made = {self._inside[path] for path in heads if not self._chains[path][0].old} - absent
        refs = {path for path, chain in self._chains.items() if chain[0].ref}
        moved = any(it.old != it.new and not it.foreign for path in refs for it in self._chains[path])
        for path, chain in self._chains.items():
            if moved or path not in refs or chain[-1].foreign:
                self._go_back(path, chain, whole=self._inside[path] in absent | made)
        if not moved:
            self._require_the_same_branch(heads)
        edited = {
            path for path, it in self._chains.items() if len(it) > 1 or self._now[path] not in it[0][:2]
        }
        self._spare_only_copies(self._match_omitted())
        going = self._take_databases_whole(edited)
        for inside in made:
            self._remove_repository(inside)
        self._clear_the_way()
        self._pair_moves()
        while torn := [
            it for it in going if any(self._wanted[path] != old for path, old in it.parts.items())
        ]:
            for database in torn:
                going.remove(database)
                self._keep_database(database, "database")
            self._pair_moves()
        # What only has to stay as it is binds an undo too.
        binding = {path for it in going for path in it.parts} | (refs if moved else set())
        collisions = self._stops | {it for it in self._collisions if self._now[it] != self._wanted[it]}
        changes = {
            path: Change(now, self._wanted[path], self._inside.get(path, ""))
            for path, now in sorted(self._now.items())
            if now != self._wanted[path] or path in binding or path in collisions
        }
        return RewindPlan(changes, sorted(collisions), dict(sorted(self._missed.items())))

    def _require_the_same_branch(self, heads: set[str]) -> None:
        """Reports a conflict if the changes only seem to be gone because the user switched branches."""
        gone = any(
            chain[-1].new != chain[0].old == self._now[path] and not (chain[0].ignored or self._inside[path])
            for path, chain in self._chains.items()
        )
        self._stops.update(
            path for path in heads if gone and self._now[path] not in (None, self._chains[path][-1].new)
        )

    def _look(self, paths: Sequence[str]) -> None:
        with packs.writing(self._repository) as objects:
            for path in paths:
                last = self._chains[path][-1].new if path in self._chains else None
                found = self._disk.version(
                    objects, path, self._inside.get(path, ""), last.object if last else ""
                )
                self._now[path] = self._wanted[path] = found

    def _keep(self, path: str, why: Miss | None) -> None:
        self._wanted[path] = self._now[path]
        self._collisions.discard(path)
        if why:
            self._missed.setdefault(path, why)

    def _go_back(self, path: str, chain: Sequence[Change], whole: bool) -> None:
        """Works out one path's earlier version. `whole` means that its repository is restored or removed."""
        inside, now = self._inside[path], self._now[path]
        name, wanted, clean = path.removeprefix(inside), now, True
        if inside and not whole and (git_folders.is_history(name) or name == "packed-refs"):
            first = next((change.old for change in chain if change.old), None)
            damaged = now in (None, chain[-1].new)
            if name == "packed-refs":  # Its refs go back one by one, so this is only about its permissions.
                damaged = bool(first and now and first.object == now.object)
            self._wanted[path] = first if first and damaged else now
            return
        for change in reversed(chain):
            back = Change(change.new, change.old)
            if path[-1] == "/":
                wanted = _carry_folder(back, wanted)
            elif inside and name == "index":
                wanted = git_restore.carry_index(self._repository, back, wanted)
            elif inside and name != "config":
                wanted, clean = back.new, clean and wanted in back[:2]
            elif back.old != back.new:
                wanted, fits = carry(self._repository, back, wanted)
                clean &= fits
        self._wanted[path] = wanted
        if wanted != now and any(change.foreign for change in chain) and now:
            self._keep(path, "other_session" if chain[0].ref else "only_copy")
        elif not clean and wanted != now and all(change.ignored for change in chain) and not self._force:
            # A log or a build's output changes whenever the project is run, and must not stop every rewind.
            self._keep(path, "changed")
        elif not clean:
            self._collisions.add(path)

    def _match_omitted(self) -> list[Version]:
        """Plans moving omitted files back. Returns those that are gone and cannot be rebuilt."""
        now, wanted, lost = self._now, self._wanted, []
        sources = {it.identity: path for path, it in now.items() if it and it.omitted and it != wanted[path]}
        due = {path: it for path, it in wanted.items() if it and it.omitted and it != now[path]}
        moving = {sources[it.identity] for it in due.values() if it.identity in sources}
        for path, version in due.items():
            source = sources.pop(version.identity, None)
            found = now[source] if source else None
            if source and found:
                wanted[path] = found._replace(mode=version.mode)
                occupant = now[path]
                if occupant and occupant.omitted and path not in moving and not wanted[source]:
                    # What was put in its place cannot be removed either, so the two swap.
                    wanted[source] = occupant
                    self._missed[source] = "dependencies" if occupant.omitted in REBUILT else "only_copy"
                    self._collisions.discard(path)
                    del sources[occupant.identity]
                self._collisions -= {path} if source == path else {source}
            elif path in moving:
                wanted[path] = None
            else:
                self._keep(path, None)
            if not found or found.signature != version.signature:
                self._missed[path] = "dependencies" if version.omitted in REBUILT else "lost"
                lost += [version] if version.omitted not in REBUILT and not self._inside[path] else []
        for path in sources.values():
            present = now[path]
            assert present
            # Only what holds the place of a file that is recorded, and can be stored, gives way to it.
            if not (wanted[path] and not lost and self._store_large(path)):
                why: Miss = "dependencies" if present.omitted in REBUILT else "only_copy"
                quiet = present.omitted == "cache" or (path[-1] == "/" and self._chains[path][0].old)
                self._keep(path, None if quiet else why)
        return lost

    def _store_large(self, path: str) -> bool:
        version, wanted = self._now[path], self._wanted[path]
        if not (version and wanted and wanted.stored and version.omitted == "large" and path[-1] != "/"):
            return False
        file = str(self._disk.directory / path)
        self._now[path] = Version(
            version.mode, self._repository.name("hash-object", "-w", "--no-filters", file)
        )
        return True

    def _spare_only_copies(self, lost: Sequence[Version]) -> None:
        """Keeps the files made before an omitted file was lost, since they may be archives of it."""
        identities = {version.identity for version in lost}
        last = -1
        for n, step in enumerate(self._steps):
            if any(it.old and it.old.identity in identities and it.old != it.new for it in step.values()):
                last = n
        sizes = [int(it.signature.partition("-")[0]) if stat.S_ISREG(it.mode) else 0 for it in lost]
        suspects = {
            path for step in self._steps[: last + 1] for path, it in step.items() if it.new and it.new.stored
        }
        if not suspects:
            return
        # A suspect that a later step moved or changed is put back as the loss left it, and stays so.
        later, edited = chains(self._steps[last + 1 :]), {}
        for path in suspects:
            then = later[path][0].old if path in later else self._now[path]
            wanted = self._wanted[path]
            if then and then.stored and then != wanted and not self._inside[path]:
                edited[path] = then
        grown = [
            (path, then, old) for path, then in edited.items() if (old := self._wanted[path]) and old.stored
        ]
        lengths = iter(self._repository.sizes(it.object for _, *pair in grown for it in pair))
        for path, _, _ in grown:
            if next(lengths) - next(lengths) < min(sizes) // _BEST_COMPRESSION:
                del edited[path]
        for path, then in edited.items():
            if path in later and self._now[path] == later[path][-1].new:
                self._wanted[path], self._missed[path] = then, "only_copy"
            else:
                self._keep(path, "only_copy")

    def _database_folders(self) -> list[_Database]:
        listed: dict[str, list[str]] = {}
        for path in self._chains:
            above, slash, name = path.rstrip("/").rpartition("/")
            listed.setdefault(above + slash, []).append(name)
        found = []
        for folder in databases.folders_of(
            self._chains, lambda it: [*listed.get(it, ()), *self._disk.names(it[:-1])]
        ):
            own = ({k: v for k, v in step.items() if databases.is_part(k, folder)} for step in self._steps)
            if first := next(filter(None, own), None):
                paths = [
                    it for it in {*self._chains, *self._disk.below(folder)} if databases.is_part(it, folder)
                ]
                self._look([path for path in paths if path not in self._now])
                added = [path for path in paths if path not in first]
                grown = any(self._chains[it][0].old if it in self._chains else self._now[it] for it in added)
                parts = dict.fromkeys(added) | {path: change.old for path, change in first.items()}
                found.append(_Database(folder, parts, any(map(databases.is_marker, first)), grown))
        return found

    def _database_files(self, folders: tuple[str, ...]) -> list[_Database]:
        bases = {databases.base_of(it) for it in self._chains if databases.base_of(it) != it}
        found = []
        for base in sorted(it for it in bases if not it.startswith(folders)):
            parts = {it: self._chains[it][0].old for it in databases.parts_of(base) if it in self._chains}
            omitted = any(change.omitted for change in self._chains.get(base, ()))
            staying = self._now.get(base) == self._wanted.get(base)
            if databases.all_listed(base, parts):
                found.append(_Database(base, parts))
            elif staying and (omitted or databases.is_database(self._disk.directory / base)):
                found.append(_Database(base, parts, complete=False))
        return found

    def _take_databases_whole(self, edited: set[str]) -> list[_Database]:
        """Restores each database whole or not at all. Returns those that are restored.

        `edited` are the paths that someone else has changed since the first step.
        """
        found, due, going = self._database_folders(), [], []
        for database in (*found, *self._database_files(tuple(it.name for it in found))):
            index = database.name + databases.INDEX
            self._look([] if index in self._now or database.name[-1] == "/" else [index])
            if any(self._now[path] != old for path, old in database.parts.items()):
                due.append(database)
            else:
                self._keep_database(database, None)
        in_use = databases.in_use(self._disk.directory, [it.name for it in due], self._ending)
        for database in due:
            name, parts = database.name, database.parts
            omitted = self._omitted_parts(database)
            alone = not any(old or self._now[path] for path, old in parts.items() if path != name)
            if omitted and alone and name not in in_use:
                continue  # It can only be moved back, as any other omitted file.
            intact = not database.grown and edited.isdisjoint(parts)
            data = (it for it in parts if it in self._chains and databases.base_of(it) == it)
            ignored = all(self._chains[path][0].ignored for path in data)
            why = next(
                (self._missed[it] for it in parts if self._missed.get(it, "changed") != "changed"), None
            )
            if name in in_use:
                why = "in_use"
            elif not (why or (database.complete and all(self._wanted[it] == parts[it] for it in omitted))):
                why = "database"
            elif not (why or intact or self._force) and ignored:
                why = "changed"
            if why:
                self._keep_database(database, why)
                continue
            for path in {*parts, name + databases.INDEX} & self._now.keys():
                self._keep(path, None)
                self._missed.pop(path, None)
                self._wanted[path] = parts.get(path)
            self._stops |= set() if intact else {name}
            going.append(database)
        return going

    def _omitted_parts(self, database: _Database) -> list[str]:
        return [
            path
            for path, old in database.parts.items()
            if any(it and it.omitted for it in (old, self._now[path]))
        ]

    def _keep_database(self, database: _Database, why: Miss | None) -> None:
        for path in {*database.parts, database.name + databases.INDEX} & self._now.keys():
            self._keep(path, None)
            self._missed.pop(path, None)
        if why:
            self._missed[database.name] = why

    def _remove_repository(self, inside: str) -> None:
        """Removes a repository that the steps made. Later work in it is a conflict."""
        own = [path for path in self._now if is_under(path, inside)]
        if any(self._missed.get(path) in ("only_copy", "other_session") for path in own):
            for path in own:
                self._keep(path, None)
                self._missed.pop(path, None)
            self._missed[inside] = "other_session" if git_folders.common_of(inside) != inside else "only_copy"
            return
        others = self._disk.refs(inside) - self._chains.keys()
        if self._used_since(inside, others):
            self._stops.add(inside)
        found = [path for path in (*self._disk.below(inside), *others) if path not in self._now]
        self._inside |= dict.fromkeys(found, inside)
        self._look(found)
        for path in (*own, *found):
            # A ref that has moved since is still a collision. Git's other files change all the time.
            is_ref, version = path in self._chains and self._chains[path][0].ref, self._now[path]
            if not (is_ref or (version and version.omitted)):
                self._wanted[path] = None
                self._collisions.discard(path)

    def _used_since(self, inside: str, refs: set[str]) -> bool:
        """Whether it has new refs, hooks, settings or staged files, or its own worktree has edits."""
        index = f"{inside}index"
        staged = self._chains[index][-1].new if index in self._chains else None
        self._look([] if index in self._now else [index])
        directory = self._disk.directory
        checkout = git_folders.pointer(directory / inside / "gitdir")
        tree = os.path.relpath(checkout.parent, directory) if checkout else inside.removesuffix(".git/")
        return (
            any(not git_folders.is_history(path.removeprefix(inside)) for path in refs)
            or any(path not in self._chains for path in self._disk.below(f"{inside}hooks"))
            or f"{inside}config" in self._collisions
            or not git_restore.same_index(self._repository, staged, self._now[index])
            or any(why == "changed" and tree and is_under(path, tree) for path, why in self._missed.items())
        )

    def _clear_the_way(self) -> None:
        """Files where the plan needs a folder, and whatever is in a folder where it needs a file."""
        for path, wanted in list(self._wanted.items()):
            if not wanted or wanted == self._now[path] or self._inside.get(path):
                continue
            parents = map(str, Path(f"{path}_").parents[:-1])
            blocking = [it for it in parents if self._disk.status(it) and not self._disk.is_folder(it)]
            if path[-1] != "/" and self._disk.is_folder(path):
                blocking += [f"{path}/", *self._disk.below(path)]
            self._look([each for each in blocking if each not in self._now])
            staying = [each for each in blocking if self._wanted[each]]
            if any(each in self._missed or ((it := self._now[each]) and it.omitted) for each in staying):
                self._keep(path, "blocked")
            else:
                self._wanted |= dict.fromkeys(staying)
                self._collisions.update(each for each in staying if each[-1] != "/")

    def _pair_moves(self) -> None:
        """What is not recorded leaves its place only for another, so keeping one end of a move keeps both."""
        while True:
            changing = [
                (path, now, self._wanted[path])
                for path, now in self._now.items()
                if now != self._wanted[path]
            ]
            leaving = {now.identity: path for path, now, _ in changing if now and now.omitted}
            arriving = {new.identity: path for path, _, new in changing if new and new.omitted}
            if leaving.keys() == arriving.keys():
                return
            for identity in leaving.keys() ^ arriving.keys():
                why: Miss = "only_copy" if identity in leaving else "blocked"
                self._keep((leaving | arriving)[identity], why)


def _carry_folder(change: Change, onto: Version | None) -> Version | None:
    """Applies a change to a folder. A non-empty one stays, and so do permissions that changed since."""
    old, new = change.old, change.new
    if new == FOLDER:
        return onto or new
    if old and new and onto and not (old.omitted or new.omitted):
        return new if onto == old else onto
    return onto if old is None and onto and new and not new.omitted else new
