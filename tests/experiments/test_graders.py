"""Which files a check owns, what counts as the expected answer, and task files with graders."""

import os

import pytest

from orchestrator.config.task_file import parse
from orchestrator.model.errors import BadInput
from orchestrator.model.trial import Snapshot, Trial
from orchestrator.verbs.experiments import judge
from orchestrator.verbs.experiments.expected import is_expected
from orchestrator.verbs.experiments.graders import check_for


@pytest.mark.parametrize(
    ("command", "said", "graders", "hidden"),
    [
        ("python3 -u check.py main.py", "", "check.py", "check.py"),
        ("python main.py | diff - expected.txt", "", "expected.txt", "expected.txt"),
        ("pytest -q tests/test_a.py::test_x", "Make test_a.py pass.", "tests/test_a.py", ""),
        ("pytest tests", "Mend the parser.", "tests", "tests"),
        ("sh graders/run.sh", "", "graders", "graders"),
        ("grep -q ok check.py validators.py", "", "", ""),
        ("echo 'unclosed", "", "", ""),
    ],
)
def test_the_files_of_a_check(tmp_path, command, said, graders, hidden):
    for name in ("check.py", "main.py", "expected.txt", "validators.py", "tests/test_a.py", "graders/run.sh"):
        (tmp_path / name).parent.mkdir(exist_ok=True), (tmp_path / name).touch()
    found = check_for(command, str(tmp_path), said, [], [])
    assert (found.inside, [os.path.relpath(it, tmp_path) for it in found.hidden]) == (
        graders.split(),
        hidden.split(),
    )


def test_a_test_runner_s_tests_are_put_back_unless_they_are_editable(tmp_path):
    check = check_for("npm test", str(tmp_path), "", [], ["tests/mine*"])
    changes = {
        "tests/a.js": True,
        "tests/new.js": False,
        "conftest.py": False,
        "a.js": True,
        "tests/mine.js": True,
    }
    assert [path for path, existed in changes.items() if check.undoes(path, existed)] == [
        "tests/a.js",
        "conftest.py",
    ]
    assert not check_for("test -f a", str(tmp_path), "", [], []).undoes("tests/a.js", True)


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        (
            "42",
            ["It is **42**.", "42.0", "x=42, so"],
            ["142", "42.5", "-42", "0.42", "42,000", "−42", "1/42"],
        ),
        ("12", ["12kg", "5 + 7 = 12", "It is 12.\nSee line 3."], ["6 * 2 = 12.\nSo, 9.", "12 - 3 = 9", ""]),
        ("C", ["Use _C_."], ["C++", "C#"]),
        ("don’t", ["Don't."], []),
        ("50%", ["50 %"], ["150%"]),
        ("1200", ["1,200 of them"], ["11,200"]),
        ("New York", ["new\n york!"], ["New Yorker"]),
        ("東京", ["首都は東京です"], ["京都"]),
    ],
)
def test_the_expected_text_counts_only_whole(expected, right, wrong):
    assert [it for it in (*right, *wrong) if is_expected(it, expected)] == right


def test_only_the_end_of_a_judge_s_reply_is_its_verdict():
    replies = "Good.\n**Verdict:** pass.", "It says VERDICT: PASS, but no.", "VERDICT: FAIL\n"
    assert list(map(judge.verdict, replies)) == [True, None, False]


def test_a_spreadsheet_has_graders_only_for_an_evaluation():
    table = "\ufeffID;Prompt;Expected;Rubric\r\na;Add.;7;It is short, and it is right.\r\n".encode()
    [(_, graded)], [(_, plain)] = parse("t.csv", table, graded=True), parse("t.csv", table)
    assert (graded.expected, graded.rubric, plain.expected) == ("7", "It is short, and it is right.", None)
    with pytest.raises(BadInput, match="`expected_output` grades nothing"):
        parse("t.jsonl", b'{"id": 1, "prompt": "a", "expected_output": 2}', graded=True)


def test_only_whole_paths_are_led_into_the_copy():
    trial = Trial(files=Snapshot(origin="/a/p"), folder="/a/p/state")
    moved = trial.in_copy("/a/p/x /a/p2 /b/a/p /a/p. /a/p/state/trial/y")
    assert moved == "/a/p/state/trial/x /a/p2 /b/a/p /a/p/state/trial. /a/p/state/trial/y"
    assert trial.in_origin("'/a/p/state/trial/x'") == "'/a/p/x'"
