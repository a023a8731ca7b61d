from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.model.team import Permissions
from orchestrator.tools.permissions import decide


def shell(command, *layers, yolo=False):
    rules = [Permissions(**layer) for layer in layers]
    return decide("shell", {"cmd": command}, rules, cwd=Path("/project"), yolo=yolo).decision


@pytest.mark.parametrize("command", ["git status", " git status -s ", "git status 'a;b' \"$HOME\""])
def test_an_allowed_prefix_allows_a_simple_command(command):
    assert shell(command, {"allow": ["shell:cmd=git status*"]}) == "allow"


@pytest.mark.parametrize(
    "rest",
    [
        *("; rm x", " && rm x", " | sh", " & rm x", "\nrm x", " $(rm x)", ' "$(rm x)"', " `rm x`", " > x"),
        *(" <(rm x)", " ${x:=y}", " $'\\''; rm x #'", " \\\\; rm x", " 'open", " #'\nrm x #'"),
    ],
)
def test_an_allowed_prefix_does_not_allow_a_chained_or_substituted_command(rest):
    assert shell(f"git status{rest}", {"allow": ["shell:cmd=git status*"]}) == "ask"


@pytest.mark.parametrize(
    "command",
    [
        *("rm x", "  rm   x", "/bin/rm x", "'rm' x", "r\\m x", "ls; rm x", "ls\nrm x", 'echo "$(rm x)"'),
        *("echo `rm x`", "(rm x)", "A=1 rm x", "sudo -u me rm x", "ls | xargs rm", "bash -c 'ls && rm x'"),
        *("find . -exec rm {} +", "if true; then rm x; fi", ">out rm x", "# it's\nrm x", "x" * 100_001),
    ],
    ids=lambda command: command[:30],
)
def test_deny_wins_over_allow_and_yolo_wherever_the_command_stands(command):
    assert shell(command, {"allow": ["shell"], "deny": ["shell:cmd=rm *"]}, yolo=True) == "deny"


@pytest.mark.parametrize("command", ["echo rm x", "git commit -m 'rm x; rm y'", "rmdir x"])
def test_deny_does_not_catch_a_mere_mention(command):
    assert shell(command, {"deny": ["shell:cmd=rm *"]}, yolo=True) == "allow"


@pytest.mark.parametrize(
    ("rest", "decision"),
    [
        *((rest, "ask") for rest in ("{--output=x,}", "$X--output=x", '"$X"', "*", "--o[u]tput=x", "''*")),
        *((rest, "allow") for rest in ("src/*.py", "'$X' '*'", "HEAD@{1}", "main..HEAD")),
    ],
)
def test_an_expansion_does_not_get_around_a_rule_for_its_program(rest, decision):
    rules = {"allow": ["shell:cmd=git diff *", "shell:cmd=echo *"], "ask": ["shell:cmd=git * --ou*"]}
    assert (shell(f"git diff -p {rest}", rules), shell(f"echo {rest}", rules)) == (decision, "allow")


def test_ask_beats_allow_and_yields_to_yolo():
    layer = {"allow": ["shell"], "ask": ["shell:cmd=git push*"]}
    assert [shell("ls", layer), shell("git push", layer)] == ["allow", "ask"]
    assert shell("git push", layer, yolo=True) == "allow"


def test_every_allow_list_must_agree():
    parent, child = {"allow": ["shell:cmd=git *"]}, {"allow": ["shell:cmd=git log*", "shell:cmd=ls"]}
    assert [shell(command, parent, child) for command in ("git log", "git push", "ls")] == [
        "allow",
        "ask",
        "ask",
    ]
    assert shell("git push", parent, {"deny": ["fetch"]}) == "allow"
    assert shell("ls", {}, child) == "ask"


PATTERNS = st.lists(st.sampled_from(["*", "shell", "shell:cmd=ls*", "shell:cmd=rm *", "fetch"]), max_size=2)
LAYERS = st.fixed_dictionaries({"allow": PATTERNS, "ask": PATTERNS, "deny": PATTERNS})


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(LAYERS, min_size=2, max_size=3), st.sampled_from(["ls", "rm x", "ls; rm x"]), st.booleans())
def test_a_child_never_has_more_than_its_parent(layers, command, yolo):
    freedom = ["deny", "ask", "allow"].index
    assert freedom(shell(command, *layers, yolo=yolo)) <= freedom(shell(command, *layers[:-1], yolo=yolo))


def test_reading_inside_the_working_directory_is_free_and_all_else_asks(bench, cwd, tmp_path):
    (cwd / "out").symlink_to(tmp_path)
    (tmp_path / "alias").symlink_to(cwd)
    tools = bench("filesystem", "shell", cwd=tmp_path / "alias")
    for path in ("a", "sub/../a", str(cwd / "a"), "out/project/a"):
        assert tools.decision("read_file", path=path) == "allow"
    for path in ("../a", "out/a", "out/../project/a", "~/a", f"{cwd}-other/a"):
        assert tools.decision("read_file", path=path) == "ask"
        assert tools.decision("read_multiple_files", paths=["nul\0", "a", path]) == "ask"
    assert tools.decision("list_directory") == "allow"
    assert tools.decision("write_file", path="a", content="") == "ask"
    assert tools.decision("shell", cmd="ls") == "ask"


def test_a_denied_file_is_out_of_reach_of_every_reading_tool(bench, cwd, tmp_path):
    (cwd / ".env").write_text("needle=secret\n")
    (tmp_path / "outside").write_text("needle=secret\n")
    (cwd / "link").symlink_to(".env")
    (cwd / "out").symlink_to(tmp_path / "outside")
    tools = bench(
        "filesystem", rules=[{"deny": ["read_file:path=.env", "read_file:path=~/.ssh/*"]}], yolo=True
    )
    for path in (".env", "./x/../.env", "link", str(cwd / ".env"), str(tmp_path / ".ssh/id")):
        assert tools.decision("read_file", path=path) == "deny"
    assert tools.decision("read_multiple_files", paths=["a", ".env"]) == "deny"
    assert (
        tools.text("search_files_content", query="needle")
        == "[Permission rules kept 1 files out of the search.]"
    )


def test_a_child_in_another_directory_cannot_read_what_its_parent_is_denied(bench, cwd, tmp_path):
    (tmp_path / "worktree").mkdir()
    rules = [{"deny": ["read_file:path=./secrets/*"]}]
    child = bench("filesystem", cwd=tmp_path / "worktree", rules=rules, yolo=True)
    assert child.decision("read_file", path=str(cwd / "secrets/key")) == "deny"
    assert child.decision("read_file", path=str(cwd / "README.md")) == "allow"


def test_an_allowed_folder_does_not_reach_past_itself(bench, cwd, tmp_path):
    (cwd / "src").mkdir()
    (cwd / "src/out").symlink_to(tmp_path)
    tools = bench("filesystem", rules=[{"allow": ["write_file:path=src/*"]}])
    paths = ("src/a/b.py", "src/../b.py", "src/out/b.py")
    assert [tools.decision("write_file", path=path, content="") for path in paths] == ["allow", "ask", "ask"]


def test_deny_is_checked_again_when_the_call_runs(bench, cwd):
    (cwd / "secret").write_text("secret")
    tools = bench("filesystem", rules=[{"deny": ["read_file:path=secret"]}])
    assert tools.decision("read_file", path="later") == "allow"
    (cwd / "later").symlink_to("secret")
    assert "denies" in tools.error("read_file", path="later")


def test_a_background_job_is_no_way_round_a_rule_for_the_shell(bench):
    tools = bench("shell", rules=[{"deny": ["shell:cmd=rm *"]}], yolo=True)
    assert tools.decision("run_background_job", cmd="rm x") == "deny"


def test_the_runners_own_tools_are_free_unless_a_rule_speaks(bench):
    tools = bench("background_agents", rules=[{"deny": ["transfer_task:agent=admin"], "ask": ["handoff"]}])
    assert tools.names() == []
    assert tools.decision("transfer_task", agent="coder") == "allow"
    assert tools.decision("transfer_task", agent="admin") == "deny"
    assert tools.decision("handoff", agent="coder") == "ask"
