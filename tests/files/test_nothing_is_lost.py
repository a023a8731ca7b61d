"""A rewind never destroys what it cannot account for."""

import gzip
import os
import random
import shlex
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing, suppress

import pytest

from orchestrator.files import checkpoints, omissions
from orchestrator.model.changes import files_in, is_under
from tests.files.folder import Folder, everything

LIMIT = 20_000


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(omissions, "MAX_FILE_BYTES", LIMIT)
    return Folder(tmp_path)


def large(seed=0):
    """Over the limit, and under it when compressed."""
    return random.Random(seed).randbytes(200) * 150


def test_ignored_files_that_were_moved_or_compressed_come_back(folder):
    (
        folder.write(".gitignore", ".env\ndata/\n*.csv\n"),
        folder.write(".env", "A=1"),
        folder.write("config/a", ""),
    )
    folder.write("data/x", "x"), folder.write("data/huge", large()), folder.write("small.csv", "1,2")
    before = everything(folder.path)
    folder.agent("mv .env config/app.env; mv data dataset; gzip small.csv")
    after, plan = everything(folder.path), folder.rewind()
    assert everything(folder.path) == before and not plan.missed
    folder.rewind([plan.changes])
    assert everything(folder.path) == after


@pytest.mark.parametrize(
    "commands",
    [["gzip big"], ["gzip -k big", "rm big"], ["gzip big", "mv big.gz other"], ["gzip <big >old; rm big"]],
)
def test_what_an_unrecorded_file_went_into_is_kept_and_named(folder, commands):
    folder.write("big", large()), folder.write("old", "old"), folder.write("code", "old")
    for command in (*commands, "echo new >code"):
        folder.agent(command)
    missed = folder.rewind().missed
    [kept] = [path for path, why in missed.items() if why == "only_copy"]
    assert gzip.decompress((folder.path / kept).read_bytes()) == large()
    assert missed["big"] == "lost" and (folder.path / "code").read_text() == "old"


@pytest.mark.parametrize(
    "command", ["mv ../mine .", "mv ../mine .; echo >>mine", "gzip ../mine; mv ../mine.gz mine"]
)
def test_a_file_that_was_moved_in_from_outside_is_kept(folder, command):
    (folder.path.parent / "mine").write_text("the only copy")
    time.sleep(0.05)
    folder.agent(f"{command}; echo made >made")
    assert folder.rewind().missed == {"mine": "only_copy"}
    assert list(everything(folder.path)) == ["mine"]


def test_two_unrecorded_files_that_swapped_names_swap_back(folder):
    folder.write("a", large(1)), folder.write("b", large(2))
    before = everything(folder.path)
    folder.agent("mv a t; mv b a; mv t b")
    assert not folder.rewind().missed and everything(folder.path) == before


def test_a_file_that_an_ignore_rule_brings_into_view_stays(folder):
    folder.write(".gitignore", "*.db\n"), folder.write("app/users.db", "rows")
    before = everything(folder.path)
    folder.agent("echo '!users.db' >app/.gitignore")
    folder.rewind()
    assert everything(folder.path) == before


def test_a_recorded_file_that_grew_past_the_limit_goes_back_and_forward(folder):
    file = folder.write("notes", "old")
    with folder.step():
        file.write_bytes(large())
    plan = folder.rewind()
    assert file.read_text() == "old"
    folder.rewind([plan.changes])
    assert file.read_bytes() == large()


@pytest.mark.parametrize(
    "command", ["mv app web", "rm -rf app", "chmod -R go+rx app/*", "mv app web; rm -r web/*"]
)
def test_folders_come_back_whole_with_their_modes(folder, command):
    for name in ("app/.env", "app/git~1", "app/.GIT/x", "app/private/key", "app/read-only/f"):
        folder.write(name, name)
    folder.sh("echo .env >.gitignore; chmod 700 app/private; chmod 555 app/read-only; mkdir -m 750 app/empty")
    folder.sh(
        "cd app; git init -q; git add private; git commit -qm one; "
        "git gc -q; git commit -qm two --allow-empty"
    )
    before, history = everything(folder.path), everything(folder.path / "app/.git")
    folder.agent(f"chmod u+w app/read-only; {command}")
    assert not folder.rewind().missed
    assert (everything(folder.path), everything(folder.path / "app/.git")) == (before, history)


def test_dependencies_are_moved_back_or_named_and_caches_pass_in_silence(folder):
    (
        folder.write("app/node_modules/a/index.js", "a"),
        folder.write("env/pyvenv.cfg", ""),
        folder.write("env/lib/x", ""),
    )
    folder.agent(
        "mv app web; rm -r env/lib; mkdir -p pkg/__pycache__ .pytest_cache; touch pkg/__pycache__/a.pyc"
    )
    assert folder.rewind().missed == {"env/": "dependencies"}
    assert (folder.path / "app/node_modules/a/index.js").read_text() == "a"
    assert sorted(os.listdir(folder.path)) == [".pytest_cache", "app", "env"]


def test_a_folder_does_not_pass_for_rebuildable_if_it_holds_work(folder):
    folder.write("node_modules/vendored.js", "tracked"), folder.write("data/rows", "rows")
    folder.write("api/pyvenv.cfg", ""), folder.write("api/main.py", "code")
    folder.sh("git init -q; git add node_modules; git commit -qm one")
    before = everything(folder.path)
    folder.agent("touch data/CACHEDIR.TAG")
    folder.agent("rm -r data api node_modules")
    assert not folder.rewind().missed and everything(folder.path) == before


ENVIRONMENT = "mkdir -p .venv/lib/pkg; echo $$ | tee .venv/pyvenv.cfg .venv/lib/pkg/a; ln -s lib .venv/lib64"


def clone(place):
    return f"git init -q {place}; cd {place}; echo work >w; git add w; git commit -qm unpushed; echo more >u"


@pytest.mark.parametrize(
    ("place", "command", "named"),
    [
        (".venv/src/lib", f"rm -rf .venv; {ENVIRONMENT}", {".venv/lib/", ".venv/lib64", ".venv/pyvenv.cfg"}),
        (".venv/src/lib", "rm -rf .venv", {".venv/lib/", ".venv/lib64", ".venv/pyvenv.cfg"}),
        (".venv/src/lib", "rm -rf .venv/src", set()),
        (".venv/src/lib", "mv .venv old", set()),
        (".venv/src/lib", "cd .venv/src/lib; echo agent >w; git commit -qam agent", set()),
        ("node_modules/@me/lib", "rm -rf node_modules", {"node_modules/pkg/"}),
    ],
)
def test_a_repository_among_dependencies_is_recorded_without_them(folder, place, command, named):
    folder.sh(ENVIRONMENT), folder.write("node_modules/pkg/a", "a"), folder.take()
    folder.sh(clone(place))
    log = f"git --git-dir={place}/.git log --all --stat"
    whole, before, history = everything(folder.path), everything(folder.path / place), folder.sh(log)
    folder.agent(command)
    after, plan = everything(folder.path), folder.rewind()
    assert plan.missed == dict.fromkeys(named, "dependencies")
    assert (everything(folder.path / place), folder.sh(log)) == (before, history)
    assert named or everything(folder.path) == whole
    assert not any(path.endswith("pkg/a") for path in folder.steps[0])
    folder.rewind([plan.changes])
    assert everything(folder.path) == after


def test_an_environment_that_is_emptied_and_filled_around_a_clone_stays_cheap(folder):
    folder.sh(f"{ENVIRONMENT}; {clone('.venv/src/lib')}")
    folder.agent("rm -r .venv/lib* .venv/pyvenv.cfg"), folder.agent(ENVIRONMENT)
    assert {change.omitted for change in folder.steps[1].values()} == {"dependencies"}


def test_a_clone_among_dependencies_that_is_too_large_is_left_out_alone(folder, monkeypatch):
    monkeypatch.setattr(checkpoints, "MAX_BYTES", 5000)
    folder.sh(f"{ENVIRONMENT}; {clone('.venv/src/lib')}"), folder.take()
    assert (folder.taken.partial, folder.taken.unrecorded) == ("", [".venv/src/lib/"])


def test_an_ignored_file_that_changed_again_is_named_and_stops_nothing(folder):
    folder.write(".gitignore", "*.log\n"), folder.write("code", "old")
    folder.agent("echo new >code; echo run >>test.log")
    folder.sh("echo again >>test.log")
    assert folder.plan(force=True).changes.keys() == {"code", "test.log"}
    assert folder.rewind().missed == {"test.log": "changed"}
    assert (folder.path / "code").read_text() == "old"


@pytest.mark.parametrize("since", ["nothing", "a write and a kill", "a server"])
def test_a_database_and_its_journal_go_back_together_or_not_at_all(tmp_path, since):
    def run(sql, end="db.close()"):
        code = f"import os, sqlite3; db = sqlite3.connect('app.db'); db.executescript({sql!r}); {end}"
        subprocess.run([sys.executable, "-c", code], cwd=folder.path, check=True)

    def tables():
        with closing(sqlite3.connect(folder.path / "app.db")) as db:
            assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
            return [name for (name,) in db.execute("select name from sqlite_master")]

    folder = Folder(tmp_path)
    folder.write(".gitignore", "*.db*\n"), run("pragma journal_mode=wal; create table a(x)")
    with folder.step():
        run("create table b(x)")
    if since == "a server":
        with closing(sqlite3.connect(folder.path / "app.db")) as server:
            server.execute("select * from b")
            assert folder.plan(force=True).missed == {"app.db": "in_use"}
            assert not folder.rewind().changes
    elif since != "nothing":
        run("insert into b values (randomblob(9000))", "os._exit(0)")
        assert (plan := folder.plan()).missed == {"app.db": "changed"} and not plan.changes
    plan = folder.rewind(force=since != "nothing")
    assert tables() == ["a"]
    folder.rewind([plan.changes])
    assert tables() == ["a", "b"]


def test_a_journal_is_not_put_back_under_a_database_that_stays(tmp_path):
    folder = Folder(tmp_path)
    folder.write("app.db", b"SQLite format 3\0".ljust(512)), folder.write("app.db-wal", "stale")
    folder.agent("rm app.db-wal; echo >>app.db")
    without_the_database = {path: it for path, it in folder.steps[0].items() if path != "app.db"}
    assert "app.db-wal" in without_the_database and not folder.plan([without_the_database]).changes


STORES = {
    "app.db": ("app.db", b"SQLite format 3\0", "app.db-wal"),
    "app.duckdb": ("app.duckdb", b"checksumDUCK", "app.duckdb.wal"),
    "level/": ("level/000005.ldb", b"", "level/000006.log", "level/MANIFEST-000004"),
    "pg/": ("pg/base/1/16384", b"", "pg/pg_wal/0001", "pg/pg_xact/0000"),
}


def store(folder, name, size):
    """Writes a database, and returns the paths of its main file and its log."""
    main, header, log, *others = STORES[name]
    folder.write(".gitignore", "app.*\nlevel\npg\nold\n"), folder.write(main, header.ljust(size))
    for path in (log, *others):
        folder.write(path, "first")
    return main, log


@pytest.mark.parametrize("name", STORES)
def test_all_of_a_database_is_protected_if_a_part_is_too_large_to_record(folder, name):
    main, log = store(folder, name, 2 * LIMIT)
    folder.write("app.py", ""), folder.take()
    assert set(folder.taken.unrecorded) == {main, name if name[-1] == "/" else log}


@pytest.mark.parametrize("name", STORES)
@pytest.mark.parametrize("command", ["rm {log}", "echo more >>{log}", "rm {log} {main}"])
@pytest.mark.parametrize("force", [False, True])
def test_a_log_never_goes_back_beside_newer_data_that_no_checkpoint_has(folder, name, command, force):
    main, log = store(folder, name, 2 * LIMIT)
    folder.agent(command.format(log=log, main=main))
    if "main" not in command:
        folder.sh(f"echo later >>{main}")
    before = everything(folder.path)
    assert [*folder.rewind(force=force).missed] == [name] and everything(folder.path) == before


@pytest.mark.parametrize("name", STORES)
@pytest.mark.parametrize("size", [512, 2 * LIMIT])
@pytest.mark.parametrize("command", ["rm {log}", "mkdir old; mv {name}* old"])
def test_a_database_that_nobody_has_used_since_goes_back(folder, name, size, command):
    _, log = store(folder, name, size)
    before = everything(folder.path)
    folder.agent(command.format(log=log, name=name.rstrip("/")))
    after, plan = everything(folder.path), folder.rewind()
    assert not plan.missed and everything(folder.path) == before
    assert not folder.rewind([plan.changes]).missed and everything(folder.path) == after


@pytest.mark.parametrize("name", STORES)
def test_a_large_database_that_was_moved_and_then_used_stays_in_one_piece(folder, name):
    _, log = store(folder, name, 2 * LIMIT)
    folder.agent(f"mkdir old; mv {name.rstrip('/')}* old")
    folder.write(f"old/{log}", "later")
    files = {path: it for path, it in everything(folder.path).items() if it[0] != "folder"}
    assert f"old/{name}" in folder.rewind().missed
    assert {path: it for path, it in everything(folder.path).items() if it[0] != "folder"} == files


@pytest.mark.parametrize("later", ["level/000005.ldb", "level/000007.log"])
def test_a_folder_that_is_a_database_is_not_mixed_from_two_times(folder, later):
    _, log = store(folder, "level/", 512)
    before = everything(folder.path)
    folder.agent(f"echo more >>{log}")
    with folder.write(later, "later").open():
        assert folder.plan(force=True).missed == {"level/": "in_use"}
    assert (plan := folder.plan()).missed == {"level/": "changed"} and not plan.changes
    folder.rewind(force=True)
    assert everything(folder.path) == before


def test_a_deleted_database_is_not_forced_back_under_the_journal_of_a_new_one(folder):
    _, log = store(folder, "app.db", 512)
    folder.sh(f"rm {log}")
    before = everything(folder.path)
    folder.agent("rm app.db"), store(folder, "app.db", 1024), folder.rewind(force=True)
    assert everything(folder.path) == before


@pytest.mark.parametrize("name", ["node_modules/x", "data/big"])
def test_what_was_moved_aside_for_a_new_one_gets_its_place_back(folder, name):
    folder.write(name, large(1))
    top = name.partition("/")[0]
    folder.agent(f"mv {top} {top}.old")
    with folder.step():
        folder.write(name, large(2))
    after, plan = everything(folder.path), folder.rewind()
    assert (folder.path / name).read_bytes() == large(1)
    [kept] = plan.missed
    assert kept.startswith(f"{top}.old/") and (
        folder.path / name.replace(top, f"{top}.old")
    ).read_bytes() == large(2)
    folder.rewind([plan.changes])
    assert everything(folder.path) == after


def test_the_user_s_global_ignore_file_counts(folder):
    (folder.home / ".config/git").mkdir(parents=True), (folder.home / ".config/git/ignore").write_text("a\n")
    folder.agent("touch a b c")
    (
        (folder.home / ".gitconfig").write_text("[core]\nexcludesFile = ~/rules\n"),
        (folder.home / "rules").write_text("b"),
    )
    folder.agent("echo | tee a b c")
    assert [[path for path, it in step.items() if it.ignored] for step in folder.steps] == [["a"], ["b"]]


def test_a_rename_of_case_alone_is_taken_back_where_case_is_ignored(tmp_path, ignoring_case):
    folder = Folder(tmp_path, ignoring_case.name)
    folder.write("src/button.tsx", "code")
    before = everything(folder.path)
    folder.agent("mv src/button.tsx t; mv t src/Button.tsx; mv src t; mv t Src")
    assert (folder.path / "SRC/BUTTON.tsx").exists()
    folder.rewind()
    assert everything(folder.path) == before


FOLDERS = ["", "src/", "src/deep/", "data/", "data/raw/", "lib/inner/", "node_modules/pkg/", "sp ace/"]
NAMES = ["a.py", "b.txt", ".env", "app.db", "big.csv", "git~1", "名前", "-x"]
RULES = ["*.db", ".env", "data/", "!app.db", "*", "*.csv", "src/deep"]


def plant(folder, chance):
    for _ in range(18):
        name = chance.choice(FOLDERS) + chance.choice(NAMES)
        content = large(chance.random()) if chance.random() < 0.2 else chance.randbytes(40)
        folder.write(name, content).chmod(chance.choice([0o644, 0o600, 0o755]))
    (
        folder.write(".gitignore", "\n".join(chance.sample(RULES, 3))),
        folder.write("lib/inner/f", chance.randbytes(9)),
    )
    (folder.path / "link").symlink_to(chance.choice(["src", "nowhere", ".env"]))
    for each in sorted(folder.path.iterdir()):
        each.chmod(chance.choice([0o755, 0o700])) if each.is_dir() and not each.is_symlink() else None
    folder.sh("cd lib/inner; git init -q; git add -f f; git commit -qm inner")
    if chance.random() < 0.7:
        folder.sh("git init -q; git add . 2>&1; git commit -qm one --allow-empty; git branch other")
    (folder.path.parent / "outside").write_bytes(chance.randbytes(40))
    if chance.random() < 0.5:
        folder.sh(clone("node_modules/own"))
    time.sleep(0.05)


def some_command(folder, chance):
    paths = sorted(everything(folder.path)) or ["gone"]
    one, other = (shlex.quote(f"./{chance.choice(paths)}") for _ in range(2))
    new = f"./new{chance.randrange(3)}"
    return chance.choice(
        [
            *(
                f"mv {one} {new}",
                f"mv {one} {other}",
                f"rm -rf {one}",
                f"gzip -f {one}",
                f"cp -a {one} {new}",
            ),
            *(f"tar czf {new}.tgz {one} && rm -rf {one}", f"cat {one} >>{other}; rm {one}", f": >{one}"),
            *(
                f"chmod 750 {one}",
                f"ln -sfn {one} {new}",
                f"find {one} -name '*.*' -delete",
                f"mv ../outside {new}",
            ),
            *(f"echo '{chance.choice(RULES)}' >>{chance.choice(['', 'src/'])}.gitignore", "rm -f .gitignore"),
            *("git clean -fdxq", "git add -A; git commit -qm two", "git stash -uq", "git checkout -q other"),
            "rm -rf .git",
        ]
    )


def refs(folder):
    """Of each repository, with a check that its history is whole."""
    return {
        place: folder.sh(
            f"git --git-dir={place} for-each-ref; git --git-dir={place} log --all --stat; cat {place}/HEAD"
        )
        for place in (".git", "lib/inner/.git", "node_modules/own/.git")
        if (folder.path / place / "HEAD").exists()
    }


def contents(path):
    found = set()
    for each in path.rglob("*"):
        with suppress(OSError):
            found |= {each.read_bytes()} if stat.S_ISREG(each.lstat().st_mode) else set()
    return found


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEGUE_SEEDS", 40))))
def test_after_any_rewind_every_byte_is_in_place_or_named(folder, seed):
    chance, commands, states = random.Random(seed), [], []
    plant(folder, chance)
    outside = (folder.path.parent / "outside").read_bytes()
    for _ in range(4):
        states.append((everything(folder.path), refs(folder)))
        commands.append("; ".join(some_command(folder, chance) for _ in range(chance.randint(1, 3))))
        folder.agent(f"export GIT_CEILING_DIRECTORIES={folder.path.parent}; {commands[-1]}", check=False)
    keep, last, held = chance.randrange(4), everything(folder.path), contents(folder.path)
    plan = folder.rewind(folder.steps[keep:])
    (before, history), now = states[keep], everything(folder.path)

    def named(path):
        return any(is_under(path, each) or is_under(each, path) for each in plan.missed)

    wrong = [path for path in before.keys() | now.keys() if before.get(path) != now.get(path)]
    assert [path for path in wrong if not named(path)] == [], (commands[keep:], plan.missed)
    assert refs(folder) == history or any(".git" in path for path in plan.missed), commands[keep:]
    # No only copy is destroyed: not what came from outside, and not what was too large to record.
    only = {
        it
        for it in held
        if (it == outside and not (folder.path.parent / "outside").exists()) or len(it) > LIMIT
    }
    was_large = {
        it[1] for it in before.values() if isinstance(it[1:2] and it[1], bytes) and len(it[1]) > LIMIT
    }
    assert only & ({outside} | was_large) <= contents(folder.path), commands[keep:]
    # What is recorded always comes back, unless an only copy is in its place.
    assert all(why in ("lost", "only_copy", "blocked", "dependencies") for why in plan.missed.values()), (
        plan.missed
    )
    if not any(change.omitted or change.foreign for step in folder.steps[keep:] for change in step.values()):
        assert not plan.missed and not wrong
    folder.rewind([plan.changes])
    assert everything(folder.path) == last, (commands[keep:], files_in(plan.changes))
