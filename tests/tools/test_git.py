import subprocess

import pytest


@pytest.fixture
def tools(bench, cwd):
    (cwd / "a.txt").write_text("first\n")
    (cwd / ".env").write_text("hidden\n")
    for words in (
        "init -qb trunk",
        "add -A",
        "-c user.name=Dev -c user.email=dev@example.com commit -qm Begin",
    ):
        subprocess.run(["git", *words.split()], cwd=cwd, check=True)
    (cwd / "a.txt").write_text("second\n")
    return bench("git", rules=[{"deny": ["read_file:path=.env"]}])


def test_it_reads_the_repository_unasked(tools):
    assert tools.text("git_status") == "## trunk\n M a.txt" and tools.decision("git_status") == "allow"
    assert "Dev: Begin" in tools.text("git_log", path="a.txt", limit=1)
    assert "* trunk" in tools.text("git_branches")
    assert "a.txt | 1 +" in tools.text("git_show")
    assert "first" in tools.text("git_blame", path="a.txt")


def test_it_writes_nothing_and_shows_no_file_that_a_rule_hides(tools, cwd):
    tools.error("git_log", ref="--output=made")
    assert not (cwd / "made").exists()
    assert tools.decision("git_blame", path=".env") == "deny"
    assert "hidden" not in tools.text("git_show") + tools.error("git_show", ref="HEAD:.env")
