import pytest

from tests.files.confined import needs_sandbox
from tests.harness import eventually
from tests.parallel.project import CALLER, CHECK, RENAME, edit
from tests.terminal import Terminal

pytestmark = needs_sandbox


@pytest.mark.slow
@pytest.mark.ray
def test_twenty_tasks_are_reviewed_and_land_through_a_kill(project):
    plain = {f"t{n}": edit(5 * n + 20, f"task {n}") for n in range(14)}
    odd = {"one": edit(5, "one"), "two": edit(5, "two"), "rename": RENAME, "caller": CALLER}
    project.batch(plain | odd | {"deleter": "rm test_old.py", "idler": ">All is well."}, check=CHECK)
    project.sh(edit(1, "mine"))
    found = project.review()
    assert {id: it["flags"] for id, it in found.items() if it["flags"]} == {
        "deleter": ["deleted_tests"],
        "idler": ["changed_nothing"],
    }
    overlaps = {id: it["overlaps"] for id, it in found.items() if it["overlaps"]}
    assert overlaps == {"one": ["two"], "two": ["one"]}

    with project.segue.start("land", "night") as first:
        eventually(lambda: "task 7" in project.read("notes.txt"))
        first.kill(), project.kill_engine()
    assert "task 13" not in project.read("notes.txt")
    landed, held = project.land(code=1)
    assert landed == [*plain, "one", "rename", "deleter"]
    assert "conflicts" in held.pop("two") and "AttributeError" in held.pop("caller") and not held
    notes = project.read("notes.txt")
    assert notes.startswith("mine\n") and notes.count("task") == 14 and "<<<" not in notes
    project.sh(CHECK)


@pytest.mark.long
def test_what_conflicts_or_fails_together_is_held_and_resolved_and_all_is_undone(project):
    project.batch(
        {"one": edit(5, "one"), "two": edit(5, "two"), "rename": RENAME, "caller": CALLER}, check=CHECK
    )
    project.sh(f"{edit(1, 'mine')}; git add notes.txt; echo new > untracked.txt")
    before, index = project.files(), project.sh("git ls-files -s; git rev-parse HEAD")
    landed, held = project.land("--dry-run", code=1)
    assert (landed, [*held]) == (["one", "rename", "caller"], ["two"]) and project.files() == before

    landed, held = project.land(code=1)
    assert landed == ["one", "rename"] and "notes.txt" in held["two"] and "AttributeError" in held["caller"]
    assert project.sh("sed -n '1p;5p' notes.txt") == "mine\none\n" and project.sh(f"{CHECK} 2>&1")
    assert [it["landing"] for it in project.review().values()] == ["landed", "held", "landed", "held"]

    project.mend = "sed -i '/^<<<</,/^>>>>/c both' notes.txt; sed -i s/price/cost/ test_price.py"
    assert project.land("--resolve") == (["one", "rename", "two", "caller"], {})
    assert project.sh("sed -n '1p;5,6p' notes.txt") == "mine\nboth\nline 6\n"
    assert "cost()" in project.read("test_price.py")

    assert len(project.segue.json("land", "night", "--undo")["undone"]) == 4
    assert project.files() == before and project.sh("git ls-files -s; git rev-parse HEAD") == index


@pytest.mark.long
def test_markers_that_an_agent_leaves_never_land(project):
    project.batch({"one": edit(5, "one"), "two": edit(5, "two")})
    for options in (["--resolve"], []):
        assert "markers" in project.land(*options, code=1)[1]["two"]
    assert "<<<" not in project.read("notes.txt")


@pytest.mark.long
def test_a_branch_gets_a_commit_for_each_piece_and_none_of_the_users_edits(project):
    project.sh(edit(1, "mine"))
    project.batch({"one": edit(5, "one"), "new": "mkdir lib; echo x > lib/new.py"}, check=CHECK)
    before = project.files()
    assert "checked out" in project.segue("land", "night", "--branch", "main", code=2).stderr
    for _ in range(2):
        assert project.land("--branch", "work") == (["one", "new"], {})
    assert project.sh("git log --format=%s work") == "night/new\nnight/one\nStart\n"
    assert project.sh("git show work:notes.txt | sed -n '1p;5p'") == "line 1\none\n"
    assert project.files() == before
    project.segue("land", "night", "--undo")
    assert project.sh("git branch --format='%(refname:short)'") == "main\n"


@pytest.mark.long
def test_landing_keeps_what_git_does_not_know_and_an_undo_keeps_later_edits(project):
    commands = {"log": "sed -i /log/d .gitignore; echo theirs > my.log", "edit": edit(5, "one")}
    project.batch(commands | {"moved": "mkdir -p a/b; mv shop.py a/b; ln -s b a/link; chmod +x a/b/*"})
    project.sh("echo precious > my.log; chmod 600 notes.txt")
    before = project.files()
    landed, held = project.land(code=1)
    assert landed == ["edit", "moved"] and "my.log" in held["log"] and project.read("my.log") == "precious\n"
    assert project.sh("stat -c %a notes.txt; readlink a/link; test -x a/b/shop.py") == "600\nb\n"

    project.sh(edit(5, "mine"))
    assert "Later edits" in project.land("--undo", code=1)[1]["edit"]
    project.sh(f"{edit(5, 'one')}; {edit(50, 'later')}")
    project.segue("land", "night", "--undo")
    assert project.sh("sed -n '5p;50p' notes.txt") == "line 5\nlater\n"
    project.sh(edit(50, "line 50"))
    assert project.files() == before


@pytest.mark.long
def test_an_edit_made_while_the_check_runs_is_kept(project):
    project.batch({"one": edit(5, "one")})
    [tree] = project.segue.home.glob("scratch/*/worktree")
    with project.segue.start(
        "land", "night", "--check", "touch a.log; until [ -e b.log ]; do sleep .05; done"
    ) as land:
        eventually((tree / "a.log").exists)
        project.sh(edit(50, "mine")), (tree / "b.log").touch()
        assert land.wait() == 0
    assert project.sh("sed -n '5p;50p' notes.txt") == "one\nmine\n"


@pytest.mark.long
def test_work_lands_after_its_worktree_is_cleaned_and_later_work_lands_on_top(project):
    tasks = project.batch({"one": edit(5, "one"), "two": edit(9, "two")})
    project.land("--only", "one")
    project.segue("send", tasks["one"]["session"], f"$ {edit(5, 'again')}")
    project.segue("clean")
    assert not [*project.segue.home.glob("scratch/*/worktree")]
    assert project.land("--check", CHECK) == (["one", "two"], {})
    assert project.sh("sed -n '5p;9p' notes.txt") == "again\ntwo\n"


@pytest.mark.long
def test_review_flags_what_deserves_a_look(project):
    commands = {"asks": ">Which file do you mean?", "weakens": "echo >> test_shop.py", "later": edit(5, "a")}
    tasks = project.batch(commands | {"breaks": "echo '(' > shop.py"}, check=f"touch made; {CHECK}", code=1)
    (project.segue.home / "scratch" / tasks["later"]["session"] / "worktree/by-hand").write_text("x\n")
    found = project.review()
    assert {id: it["flags"] for id, it in found.items()} == {
        "asks": ["changed_nothing", "ended_on_question"],
        "weakens": ["edited_tests"],
        "later": ["changed_after_check"],
        "breaks": ["failed_check"],
    }
    assert found["weakens"]["files"] == [
        {"path": "test_shop.py", "change": "modified", "added": 1, "removed": 0}
    ]
    assert "did not finish" in project.land(code=1)[1]["breaks"] and not (project.folder / "made").exists()


@pytest.mark.long
def test_on_a_terminal_pieces_are_accepted_rejected_and_sent_back(project):
    project.batch({"one": edit(5, "one"), "two": edit(9, "two"), "three": edit(13, "three")})
    with Terminal(project.segue, "review", "night", size=(100, 40)) as terminal:
        for shown, typed in [
            ("(1/3)", "a"),
            ("(2/3)", "r"),
            ("(3/3)", "s"),
            ("comment", f"$ {edit(13, 'b')}"),
        ]:
            terminal.see(shown)
            terminal.picture(f"review-{typed[0]}")
            terminal.type(f"{typed}\n")
        terminal.see("Land the 1")
        terminal.type("\n")
        assert terminal.exit_code() == 0 and "+two" in terminal.text
    eventually(lambda: project.review()["three"]["status"] == "done")
    assert project.land() == (["one", "three"], {})
    assert project.sh("sed -n '5p;9p;13p' notes.txt") == "one\nline 9\nb\n"


def test_a_confined_agent_cannot_land_and_mistakes_are_named(project):
    project.batch({"one": edit(5, "one")})
    marked = {"SEGUE_TOOL_OF": project.review()["one"]["session"]}
    project.segue("land", "night", env=marked, code=1)
    assert "It has: one" in project.segue("land", "night", "--only", "on", code=2).stderr
    assert "no session or batch" in project.segue("review", "day", code=2).stderr
    assert "has landed" in project.segue("land", "night", "--undo", code=2).stderr
    assert not project.sh("git status --short")


@pytest.mark.long
@pytest.mark.parametrize(
    "hide",
    [
        "git update-index --skip-worktree notes.txt",
        "git update-index --assume-unchanged notes.txt",
        "git config filter.a.clean 'sed s/mine/line/'; echo 'notes.txt filter=a' > .git/info/attributes",
    ],
)
def test_edits_that_git_does_not_see_are_kept(project, hide):
    project.sh(f"{hide}; {edit(1, 'mine 1')}")
    project.batch({"far": edit(5, "one"), "near": edit(1, "two")})
    landed, held = project.land(code=1)
    assert landed == ["far"] and "git does not see" in held["near"]
    assert project.sh("sed -n '1p;5p' notes.txt") == "mine 1\none\n"


def test_line_ends_that_git_converts_stay_the_users(project):
    project.sh("git config core.autocrlf input; sed -i 's/$/\\r/' notes.txt")
    project.batch({"one": edit(5, "one")})
    project.land()
    assert (text := (project.folder / "notes.txt").read_bytes()).count(b"\r\n") == 100 and b"one" in text


@pytest.mark.long
def test_renames_are_followed_and_a_deletion_never_wins_unseen(project):
    commands = {"move": "mv notes.txt 'my \"ü\".txt'", "edit": edit(5, "one"), "remove": "rm shop.py"}
    project.batch(commands | {"again": "mv notes.txt other.txt"})
    project.sh(f"{edit(1, 'mine')}; echo '# mine' >> shop.py")
    landed, held = project.land("--resolve", code=1)
    assert (
        landed == ["move", "edit"] and "markers in shop.py" in held["remove"] and "notes.txt" in held["again"]
    )
    assert project.sh("sed -n '1p;5p' my*; ls *.txt | wc -l; tail -1 shop.py") == "mine\none\n1\n# mine\n"


@pytest.mark.long
def test_work_that_was_taken_out_is_not_called_landed_and_each_place_is_undone_alone(project):
    project.batch({"new": "echo x > new.txt; echo report > report.log"})
    assert project.review()["new"]["ignored"] == ["report.log"]
    assert (
        "report.log" in project.segue("clean").stderr
        and "report.log" in project.segue("land", "night").stderr
    )
    project.sh("rm new.txt")
    assert project.land() == ([], {}) and "do not have it" in project.land("--undo", code=1)[1]["new"]
    assert project.land("--only", "new") == (["new"], {}) and project.read("new.txt") == "x\n"
    project.land("--branch", "work"), project.sh("git branch -D work"), project.land("--branch", "work")
    project.segue("land", "night", "--undo")
    assert project.sh("git status --short; git show work:new.txt") == "x\n"
    assert "branch work" in project.segue("land", "night", "--undo", "--branch", "work").stderr


@pytest.mark.long
def test_work_stays_whole_through_checks_follow_ups_cleaning_and_undoing(project):
    project.sh("echo wip > wip.txt")
    session = project.batch({"a": "echo 1 > first"}, check=f"touch litter; {CHECK}")["a"]["session"]
    for options in (["--branch", "work"], [], ["--branch", "work"]):
        shown = project.segue("land", "night", *options).stdout
    assert "a (earlier)" in shown
    project.segue("clean")
    project.segue("send", session, "$ cp first second")
    project.land(), project.land("--undo"), project.land("--undo")
    assert project.sh("git status --short") == "?? wip.txt\n"
    assert [it["path"] for it in project.review()["a"]["files"]] == ["first", "second"]
    project.land()
    assert project.sh("cat first second; git status --short | wc -l") == "1\n1\n3\n"


@pytest.mark.long
@pytest.mark.parametrize("how", ["kill", "interrupt"])
def test_a_landing_that_is_cut_short_in_its_check_leaves_the_work_as_it_was(project, how):
    session = project.batch({"one": edit(5, "one")})["one"]["session"]
    project.sh(edit(50, "mine"))
    [tree] = project.segue.home.glob("scratch/*/worktree")
    check = "test -e a.log || { touch a.log; sleep 600; }"
    with project.segue.start("land", "night", "--check", check) as land:
        eventually((tree / "a.log").exists)
        land.kill()
        project.kill_engine() if how == "kill" else project.segue("interrupt", session)
    eventually(lambda: how == "kill" or "mine" not in (tree / "notes.txt").read_text())
    assert project.land() == (["one"], {}) and project.sh("sed -n '5p;50p' notes.txt") == "one\nmine\n"
    assert "mine" not in project.segue("review", "night", "--patch").stdout + (tree / "notes.txt").read_text()


@pytest.mark.long
def test_a_resolved_follow_up_never_lands_without_its_first_part(project):
    session = project.batch({"a": "echo 1 > first"})["a"]["session"]
    project.land(), project.segue("send", session, f"$ {edit(5, 'one')}"), project.sh(edit(5, "mine"))
    project.mend = "sed -i '/^<<<</,/^>>>>/c both' notes.txt"
    assert project.land("--resolve") == (["a"], {})
    project.land("--undo")
    reason = project.land(code=1)[1]["a"]
    assert "both" not in project.read("notes.txt")
    project.sh(reason.split("`")[1])
    assert project.land() == (["a"], {}) and project.sh("cat first; sed -n 5p notes.txt") == "1\nboth\n"
