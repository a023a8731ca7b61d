import base64
import hashlib
import json
import re
import sys
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from textual.theme import BUILTIN_THEMES

from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.items import Call, Message, Reply, Text, Thinking, ToolResult
from orchestrator.transcripts.contract import Marker
from orchestrator.transcripts.gist import publish_gist
from orchestrator.transcripts.html import theme_colours, to_html
from orchestrator.transcripts.markdown import to_markdown
from orchestrator.transcripts.read import open_transcript
from orchestrator.transcripts.segue_json import to_json
from tests.transcripts.importer import fold
from tests.transcripts.samples import AWKWARD, COMPACTION, IMAGE, PNG_TEXT, conversation, outline

COLOURS = theme_colours("nord")
HOSTILE = [
    "</pre></title></style><script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "![pixel](http://127.0.0.1:9/pixel.png)",
    "[click](javascript:alert(1)) [file](/etc/passwd)",
    '```"><iframe src=x>\nnever closed',
    "<!-- never closed",
    "\x1b]0;title\x07\x9b2J",
]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def everywhere(words):
    call = Call(id=words, name=words, arguments=json.dumps({words: words}))
    whole = conversation(
        *(Message(origin=origin, text=words) for origin in ("user", "notice", "summary")),
        Reply(blocks=(Text(text=words), Thinking(model=words, block_json="{}", readable=words), call)),
        ToolResult(
            call=words, name=words, text=words, images=(IMAGE.model_copy(update={"media_type": words}),)
        ),
        Marker(words, words),
        Message(origin="child", text="# The end"),
    )
    return replace(whole, title=words, agent=words, model=words, cwd=words, session=words)


def test_the_page_has_the_whole_conversation_with_folded_calls():
    answer = Reply(blocks=(Text(text="| a | b |\n|--:|---|\n| 1 | 2 |\n\n```python\nimport os\n```"),))
    source = to_html(conversation(*AWKWARD, COMPACTION, answer), COLOURS)
    page = Page(source)
    for words in (
        *("Segue", "coder", "/project", "2026-09-21", "11,200 in, 345 out", "$0.0421", "#2E3440"),
        *("parser was rewritten", "clock slow", "clock.py", "TICK = 1.1", "bad arguments", COMPACTION.text),
    ):
        assert words in page.text
    assert {"table", "code", "details"} <= set(page.tags)
    assert not {"open", "style"} & {name for name, _ in page.attributes}
    states = re.findall(r'<details class="(\w+)"', source)
    assert states == ["done", "failed", "unanswered"]
    assert ("class", "kn") in page.attributes and ("class", "right") in page.attributes
    assert page.attributes.count(("src", f"data:image/png;base64,{PNG_TEXT}")) == 2


def test_a_long_page_lists_its_prompts_and_compactions_with_links():
    prompts = [Message(origin="user", text=words) for words in HOSTILE]
    assert "nav" not in Page(to_html(conversation(*prompts[:2]), COLOURS)).tags
    page = Page(to_html(conversation(*prompts, COMPACTION), COLOURS).partition("<body>")[2])
    links, places = ([value for name, value in page.attributes if name == each] for each in ("href", "id"))
    assert links == [f"#{place}" for place in places] and len(links) == len(prompts) + 1
    assert not {"script", "img", "iframe", "style"} & set(page.tags)


def test_the_policy_allows_the_pages_own_style_and_nothing_else():
    source = to_html(conversation(), COLOURS)
    style = re.search("<style>(.*)</style>", source, re.DOTALL)[1]
    allowed = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    assert f"default-src 'none'; img-src data:; style-src 'sha256-{allowed}';" in source


@pytest.mark.parametrize("words", HOSTILE)
def test_text_stays_text_in_every_export(words):
    hostile = everywhere(words)
    html, markdown = to_html(hostile, COLOURS), to_markdown(hostile)
    for page in (Page(html.partition("<body>")[2]), Page(MarkdownIt().render(markdown))):
        assert not {"script", "img", "iframe", "style"} & set(page.tags)
        assert page.tags.count("h1") == 2, "what follows was swallowed"
        assert not any(value.startswith("javascript") for _, value in page.attributes)
    assert {name for name, _ in Page(html.partition("<body>")[2]).attributes} <= {
        "class",
        "dir",
        "data-seq",
        "title",
    }
    assert "script" not in Page(html).tags
    assert not re.search("[\x07\x1b\x9b]", html + markdown + to_json(hostile))


@pytest.mark.parametrize("words", [">" * 300 + " needle", "[a]: needle", "[" * 200_000 + "needle"], ids=len)
def test_odd_markdown_hides_nothing(words):
    odd = conversation(Reply(blocks=(Text(text=words),)))
    assert "needle" in Page(to_html(odd, COLOURS)).text
    assert "needle" in Page(MarkdownIt().render(to_markdown(odd))).text


def test_every_theme_gives_a_page_and_other_colours_are_refused():
    for name in BUILTIN_THEMES:
        colours = theme_colours(name)
        assert colours["background"] != colours["foreground"]
        assert colours["primary"] in to_html(conversation(), colours)
    with pytest.raises(BadInput, match="nord"):
        theme_colours("plaid")
    with pytest.raises(BadInput, match="primary"):
        to_html(conversation(), {**COLOURS, "primary": "red}</style>"})


def test_markdown_keeps_formatting_and_fences_tool_output():
    reply = Reply(
        blocks=(Text(text="Use `<b>`:\n\n```py\nx = 1\n```"), Call(id="c", name="cat", arguments="{}"))
    )
    markdown = to_markdown(conversation(reply, ToolResult(call="c", name="cat", text="```\nx"), COMPACTION))
    assert f"## Assistant\n\n{reply.text}\n\n**Call of cat**" in markdown
    assert "````\n```\nx\n````" in markdown
    assert f"**Compaction**\n\n{COMPACTION.text}" in markdown


def test_the_json_export_imports_again_without_the_users_authority(tmp_path):
    (tmp_path / "t").write_text(to_json(conversation(*AWKWARD, COMPACTION)), encoding="utf-8")
    transcript = open_transcript(tmp_path / "t")
    items = fold(transcript.read())
    expected = [line.replace("user:", "imported:").replace("child:", "notice:") for line in outline(AWKWARD)]
    assert outline(items) == expected
    assert (transcript.title, transcript.cwd, items[1].images) == ("Clock", "/project", (IMAGE,))


def stand_in(folder, body):
    (folder / "gh").write_text(f"#!{sys.executable}\nimport json, sys\n{body}\n")
    (folder / "gh").chmod(0o755)
    return {"PATH": str(folder)}


@pytest.mark.parametrize("public", [False, True])
def test_a_gist_is_secret_unless_asked_and_its_text_goes_through_a_pipe(tmp_path, public):
    record = "json.dump([sys.argv[1:], sys.stdin.buffer.read().decode()], open(sys.argv[0] + '.json', 'w'))"
    env = stand_in(tmp_path, f"{record}\nprint('https://gist.example/1')")
    assert publish_gist("時計 $(date)", "--public.md", public=public, env=env) == "https://gist.example/1"
    arguments, sent = json.loads((tmp_path / "gh.json").read_text())
    assert arguments == ["gist", "create", "--filename=--public.md", *(["--public"] if public else []), "-"]
    assert sent == "時計 $(date)"


def test_a_missing_or_failing_gh_is_explained(tmp_path):
    with pytest.raises(BadInput, match="Install it"):
        publish_gist("x", "x.md", public=False, env={"PATH": str(tmp_path)})
    for body, reason in [("sys.exit('not logged in')", "not logged in"), ("pass", "no address")]:
        with pytest.raises(SegueError, match=reason):
            publish_gist("x", "x.md", public=False, env=stand_in(tmp_path, body))


def test_a_patch_in_a_report_is_a_diff_and_not_a_list():
    patch = "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n- <old>\n+ new"
    report = Message(origin="child", text=f"It is **done**:\n{patch}\n\n*More*")
    source = to_html(conversation(report), COLOURS)
    assert '<span class="gd">- &lt;old&gt;</span>' in source and patch in (page := Page(source)).text
    assert {"strong", "em"} <= set(page.tags) and "li" not in page.tags


def test_a_prompt_keeps_what_markdown_would_drop():
    typed = "# See __init__.py in C:\\dir\\_x\n    indented"
    assert typed in Page(to_html(conversation(Message(origin="user", text=typed)), COLOURS)).text
