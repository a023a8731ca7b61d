"""What writing and editing keep, and what they refuse."""

import os

import pytest

from tests.tools.bench import picture

LEGACY = {"latin-1": "# señal\n", "cp1251": "# привет\n", "shift_jis": "# 表示\n", "gbk": "# 中文\n"}


@pytest.fixture
def tools(bench):
    return bench("filesystem")


def edit(tools, old, new, **more):
    return tools.run("edit_file", path="a", edits=[{"oldText": old, "newText": new, **more}])


@pytest.mark.parametrize("encoding", LEGACY)
def test_a_file_in_another_encoding_is_never_corrupted(tools, cwd, encoding):
    (cwd / "a").write_bytes(data := f"{LEGACY[encoding]}year = 1\n".encode(encoding))
    shown = tools.text("read_file", path="a")
    assert "not valid UTF-8" in shown
    for content in (shown, "plain\n"):
        assert "not valid UTF-8" in tools.error("write_file", path="a", content=content)
    assert "not valid UTF-8" in edit(tools, "year", "año").text
    assert (cwd / "a").read_bytes() == data
    assert not edit(tools, "year", "month").error
    assert (cwd / "a").read_bytes() == data.replace(b"year", b"month")


def test_an_edit_never_splits_a_character_of_two_bytes(tools, cwd):
    (cwd / "a").write_bytes("表 a\\b".encode("shift_jis"))
    assert "inside a character" in edit(tools, "\\", "/", replace_all=True).text


@pytest.mark.parametrize(
    "data",
    [b"a\r\nb\nc\r\n", b"a\nb\r\nc\n", b"a\rb\r\r\nc", "a\nb\nc".encode("utf-32"), "a\ufffdc".encode()],
)
def test_what_is_read_and_written_back_keeps_its_bytes(tools, cwd, data):
    (cwd / "a").write_bytes(data)
    tools.text("write_file", path="a", content=tools.text("read_file", path="a"))
    assert (cwd / "a").read_bytes() == data


def test_lines_that_a_write_keeps_keep_their_endings(tools, cwd):
    (cwd / "a").write_bytes(b"a\r\nb\nc\r\n")
    tools.text("write_file", path="a", content="a\nb\nnew\n")
    assert (cwd / "a").read_bytes() == b"a\r\nb\nnew\r\n"


@pytest.mark.parametrize("new", ["", "much longer"])
def test_hard_links_stay_one_file(tools, cwd, new):
    (cwd / "a").write_text("an old text")
    os.link(cwd / "a", cwd / "b")
    edit(tools, "old", new)
    assert (cwd / "b").read_text() == f"an {new} text"
    tools.text("write_file", path="a", content=new)
    assert ((cwd / "b").read_text(), (cwd / "a").stat().st_nlink) == (new, 2)


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a file away.")
def test_the_owner_and_the_set_id_bits_are_kept(tools, cwd):
    (cwd / "a").write_text("old")
    try:
        os.chown(cwd / "a", 1234, 5678)
    except OSError:
        pytest.skip("This user namespace has no other users.")
    (cwd / "a").chmod(0o6777)
    assert not edit(tools, "old", "new").error
    status = (cwd / "a").stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o7777) == (1234, 5678, 0o6777)


def test_a_file_that_cannot_be_given_back_to_its_owner_is_written_in_place(tools, cwd, monkeypatch):
    def refuse(*arguments):
        raise PermissionError(1, "Operation not permitted")

    (cwd / "a").write_text("old")
    inode = (cwd / "a").stat().st_ino
    monkeypatch.setattr(os, "fchown", refuse)
    edit(tools, "old", "new")
    assert ((cwd / "a").read_text(), (cwd / "a").stat().st_ino, os.listdir(cwd)) == ("new", inode, ["a"])


def test_a_file_that_changed_since_it_was_read_is_not_overwritten(tools, cwd):
    (cwd / "a").write_text("one\n")
    (cwd / "link").symlink_to("a")
    tools.text("read_multiple_files", paths=["link"])
    (cwd / "a").write_text("one\ntheirs\n")
    assert "has changed since" in tools.error("write_file", path="a", content="mine\n")
    assert edit(tools, "e", "E", replace_all=True).error
    assert "That change was kept" in edit(tools, "one", "1").text
    assert "has changed since" in tools.error("write_file", path="a", content="mine\n")
    assert tools.text("read_file", path="a") == "1\ntheirs\n"
    assert tools.text("write_file", path="a", content="mine\n") == "Wrote a."
    edit(tools, "mine", "ours")
    assert tools.text("write_file", path="a", content="again\n") == "Wrote a."


def test_what_post_edit_does_is_the_agents_own_change(bench):
    tools = bench(
        {"type": "filesystem", "post_edit": [{"path": "~/*/${NAME}", "cmd": "echo >> $path"}]},
        env={"NAME": "a"},
    )
    for content in ("one", "two"):
        assert tools.text("write_file", path="a", content=content) == "Wrote a."
    assert tools.text("read_file", path="a") == "two\n"


def test_a_write_says_what_it_replaced_unread_but_quotes_nothing_that_is_denied(bench, cwd):
    tools = bench("filesystem", rules=[{"deny": ["read_file:path=a"]}])
    for name in "abc":
        (cwd / name).write_text("first\nsecond\n")
    assert "second" not in edit(tools, "secont", "").text
    assert tools.text("write_file", path="a", content="").endswith("had not read: 2 lines, 13 bytes.")
    assert tools.text("write_file", path="b", content="").endswith("beginning: first second")
    tools.text("read_file", path="c", limit=1)
    assert "only in part" in tools.text("write_file", path="c", content="")


def test_replace_all_counts_and_keeps_line_ends(tools, cwd):
    (cwd / "a").write_bytes(b"x\r\ny\r\nx\r\n")
    assert "at line 1, 3." in edit(tools, "x", "z").text
    assert edit(tools, "x\n", "1\n2\n", replace_all=True).text == "Edited a. Made 2 replacements."
    assert (cwd / "a").read_bytes() == b"1\r\n2\r\ny\r\n1\r\n2\r\n"


@pytest.mark.parametrize(
    ("old", "shown"),
    [
        ("def area(r):\n  return pi*r*r", "4\tdef area(r):\n5\t\treturn pi * r * r"),
        ("def lenght(r):", "1\tdef length(r):"),
        ("aera", None),
    ],
)
def test_a_failed_edit_shows_the_nearest_match(tools, cwd, old, shown):
    (cwd / "a").write_text("def length(r):\n\treturn 2 * pi * r\n\ndef area(r):\n\treturn pi * r * r\n")
    assert edit(tools, old, "").text.endswith(f"numbers:\n{shown}" if shown else "No edit was made.")


def test_a_range_can_be_read_with_line_numbers(tools, cwd):
    (cwd / "a").write_text("a\nb\x0c\nc\nd\n")
    shown = tools.text("read_file", path="a", line=2, limit=2, line_numbers=True)
    assert shown == "2\tb\x0c\n3\tc\n[Lines 2 to 3 of 4.]"


def test_an_image_is_scaled_or_refused_as_it_is_read(tools, cwd):
    (cwd / "tall.png").write_bytes(picture((10, 9000)))
    (cwd / "cut.png").write_bytes(picture()[:40])
    assert "Scaled from 10×9000 to 2×2000" in tools.text("read_file", path="tall.png")
    assert "damaged" in tools.error("read_file", path="cut.png")


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("*.py", "a.py src/b.py src/deep/c.py"),
        ("src/*.py", "src/b.py"),
        ("./src/**/*.{js,py}", "src/b.py src/deep/c.py src/deep/d.js"),
        ("#*", "#x"),
        ("*.go", "No files match."),
    ],
)
def test_files_are_found_by_name(tools, cwd, pattern, found):
    for path in ("a.py", "src/b.py", "src/deep/c.py", "src/deep/d.js", "build/e.py", "#x", ".gitignore"):
        tools.text("write_file", path=path, content="build/\n")
    assert tools.text("find_files", pattern=pattern).split() == found.split()


def test_allow_and_deny_lists_hold_for_every_file_tool_and_through_links(bench, cwd, tmp_path):
    for folder in (cwd / "private", tmp_path / "outside", tmp_path / "notes"):
        folder.mkdir()
        (folder / "a").write_text("needle")
    (cwd / "link").symlink_to(tmp_path / "outside")
    lists = {"allow_list": [".", "~/notes"], "deny_list": ["${HIDDEN}"]}
    tools = bench({"type": "filesystem", **lists}, env={"HIDDEN": "private"}, yolo=True)
    assert tools.text("read_file", path="../notes/a") == "needle"
    calls = {
        **{name: {} for name in ("read_file", "directory_tree", "create_directory", "remove_directory")},
        "write_file": {"content": ""},
        "edit_file": {"edits": [{"oldText": "needle", "newText": ""}]},
        "find_files": {"pattern": "*"},
        "search_files_content": {"query": "needle"},
    }
    for name, more in calls.items():
        for path, cause in (("private/a", "deny_list"), ("link/a", "allow_list"), ("../x", "allow_list")):
            assert cause in tools.error(name, path=path, **more)
    assert tools.text("directory_tree") == "link/"
    assert tools.text("search_files_content", query="needle") == "No matches."


@pytest.mark.parametrize("folder", ["$UNSET/x", "${env.UNSET}", "${EMPTY}/"])
def test_a_list_with_a_variable_that_has_no_value_lets_nothing_through(bench, folder):
    tools = bench({"type": "filesystem", "deny_list": [folder]}, env={"EMPTY": ""})
    assert "Set it" in tools.error("list_directory")
