import json

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from orchestrator.display.markdown import LONGEST_MARKDOWN, MarkdownRenderer
from orchestrator.model.items import Call
from orchestrator.tui.widgets.rows import describe, summary

REPLY = """\
## Plan
Mend **setup.py**, as [the docs](https://example.invalid) say.

9. First a step that is long enough to wrap
10. Then
    - one within

> Quoted

```python
total = sum(line.price for line in lines)
```

| File | Lines |
|---|--:|
| 漢字 and a name that is too long | 3 |
"""


def drawn(text, width, typesetter=None):
    return [(line.margin + line.text).plain for line in (typesetter or MarkdownRenderer()).lines(text, width)]


def test_blocks_are_set_apart_and_wrap_under_their_own_start():
    assert drawn(REPLY, 32) == [
        "Plan",
        "",
        "Mend setup.py, as the docs say.",
        "",
        " 9. First a step that is long",
        "    enough to wrap",
        "10. Then",
        "    • one within",
        "",
        "▎ Quoted",
        "",
        "total = sum(line.price for lin",
        "↳ e in lines)",
        "",
        "File                       Lines",
        "─────────────────────────  ─────",
        "漢字 and a name that is        3",
        "too long",
    ]


def test_a_table_with_too_many_columns_is_shown_a_row_at_a_time():
    table = "|Directory|Ownership|Condition|\n|-|-|-|\n|src|me|fine|"
    assert drawn(table, 20) == ["Directory: src", "Ownership: me", "Condition: fine"]


def test_a_file_name_is_no_link():
    [line] = MarkdownRenderer().lines("See setup.py, __init__.py and notes.md", 80)
    assert not line.text.spans and "__init__.py" in line.text.plain


def test_a_growing_reply_is_set_as_if_it_had_come_whole():
    typesetter = MarkdownRenderer()
    for end in range(0, len(REPLY) + 1, 3):
        assert drawn(REPLY[:end], 32, typesetter) == drawn(REPLY[:end], 32)


def test_a_very_long_reply_is_shown_as_it_is():
    assert drawn("**a**\n" * LONGEST_MARKDOWN + "end", 80)[-2:] == ["**a**", "end"]


def test_emphasis_nested_past_all_reason_is_shown_as_it_is():
    text = "**" * 2000 + "a" + "**" * 2000
    assert "".join(drawn(text, 80)) == text


PIECES = [
    *"\n\n\n \t>*`|-#漢é",
    "- ",
    "1. ",
    "```",
    "|-|-|\n",
    "[a](b)",
    "![](c)",
    "&#x1b;",
    "&#10;",
    "\x1b",
    "word ",
]


@seed(6)
@settings(max_examples=150, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=60).map("".join), st.integers(10, 40))
def test_any_text_fits_its_width_and_holds_no_control_character(text, width):
    for line in MarkdownRenderer().lines(text, width):
        whole = line.margin + line.text
        assert whole.rstrip().cell_length <= width and whole.plain.isprintable()


def edit(edits):
    return Call(id="", name="edit_file", arguments=json.dumps({"path": "a.py", "edits": edits}))


def test_an_edit_is_shown_as_a_diff():
    call = edit([{"oldText": "keep\nold", "newText": "keep\nnew"}, {"oldText": "gone", "newText": ""}])
    assert describe(call).plain == "path: a.py\n keep\n-old\n+new\n⋯\n-gone"
    assert summary(call) == "path=a.py edits=2"


@pytest.mark.parametrize(
    "edits",
    [[{"oldText": "a", "newText": "b", "everywhere": True}], [{"oldText": 1, "newText": 2}], ["ab"], 7],
)
def test_edits_of_another_shape_are_shown_whole(edits):
    assert describe(edit(edits)).plain == f"path: a.py\nedits: {json.dumps(edits)}"
