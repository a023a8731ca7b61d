import json

import pytest

from orchestrator.display.approvals import approval_text, reveal_hidden
from orchestrator.verbs.run.approvals import ApprovalRequest


def lines(arguments, **more):
    given = {"session": "s", "agent": "root", "id": "s:1", "tool": "shell", "reason": "", "question": False}
    shown = approval_text(ApprovalRequest(arguments=json.dumps(arguments), cwd="/work", **given | more))
    return [text for text, _ in shown.lines[1:]]


@pytest.mark.parametrize(
    "hidden",
    ["\x1b", "\r", "\0", "\x08", "\x9b", "\xa0", "\u200b", "\u202e", "\u2028", "\u3164", "\U000e0041"],
)
def test_what_would_not_be_seen_is_spelled_out(hidden):
    assert reveal_hidden(f"rm{hidden}[0m x") == f"rm⟨U+{ord(hidden):04X}⟩[0m x"


def test_other_scripts_and_tabs_are_left_as_they_are():
    assert reveal_hidden(text := "é\t日本語 שלום ü") == text


def test_a_command_is_whole_and_cannot_push_itself_out_of_sight():
    command = "rm -rf x" + "\n" * 300 + "ls" + " " * 500 + "; " + "y" * 200_000
    assert lines({"cmd": command}) == [
        "cmd:",
        "│ rm -rf x",
        "│ ⟨299 blank lines⟩",
        "│ ls⟨500 blanks⟩; " + "y" * 200_000,
    ]


def test_a_diff_stands_for_the_content_and_for_no_other_argument():
    assert lines({"path": "a\nb", "content": "new", "mode": 7}, diff="@@ -1 +1 @@\n-old\n+new\n") == [
        "path:",
        "│ a",
        "│ b",
        "mode: 7",
        "@@ -1 +1 @@",
        "-old",
        "+new",
    ]
