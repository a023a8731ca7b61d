import codecs
import os

import pytest

from orchestrator.model.errors import BadInput
from orchestrator.tools import directories, files
from orchestrator.tools.surroundings import environment_info, prompt_files
from orchestrator.tools.tool import ToolError
from tests.tools.bench import PNG, call

SAVED = {
    "plain": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.fixture
def tools(bench):
    return bench("filesystem")


def change(old, new):
    return {"oldText": old, "newText": new}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_file_reads_the_same_however_it_was_saved_and_stays_saved_that_way(tools, cwd, save):
    (cwd / "a").write_bytes(save("один\ntwo\nthree\n"))
    assert tools.text("read_file", path="a") == "один\ntwo\nthree\n"
    assert tools.text("read_file", path="a", line=2, limit=1) == "two"
    assert tools.text("search_files_content", query="^two$", is_regex=True) == "a:2: two"
    assert prompt_files(["a"], cwd, {}, cwd)[0][0].text == "один\ntwo\nthree\n"
    tools.text("edit_file", path="a", edits=[change("two\nthree", "2\n3\n4")])
    assert (cwd / "a").read_bytes() == save("один\n2\n3\n4\n")
    tools.text("write_file", path="a", content="new\n")
    assert (cwd / "a").read_bytes() == save("new\n")


def test_an_edit_keeps_the_mode_the_link_and_bytes_that_are_not_text(tools, cwd):
    (cwd / "a").write_bytes(b"caf\xe9 old\n")
    (cwd / "a").chmod(0o750)
    (cwd / "link").symlink_to("a")
    tools.text("edit_file", path="link", edits=[change("old", "new")])
    assert (cwd / "a").read_bytes() == b"caf\xe9 new\n"
    assert ((cwd / "a").stat().st_mode & 0o777, (cwd / "link").is_symlink()) == (0o750, True)


@pytest.mark.parametrize(("old", "cause"), [("x", "more than once"), ("z", "not in the file"), ("", "empty")])
def test_if_one_edit_fails_none_is_made(tools, cwd, old, cause):
    (cwd / "a").write_text("x x y")
    assert cause in tools.error("edit_file", path="a", edits=[change("y", "w"), change(old, "q")])
    assert (cwd / "a").read_text() == "x x y"


def test_what_is_not_text_is_an_image_or_a_clear_error(tools, cwd):
    (cwd / "image").write_bytes(PNG)
    (cwd / "binary").write_bytes(bytes(9))
    (cwd / "huge").touch()
    os.truncate(cwd / "huge", files.FILE_LIMIT + 1)
    os.mkfifo(cwd / "pipe")
    assert tools.run("read_file", path="image").images == (("image/png", PNG),)
    causes = {"binary": "binary", "huge": "limit", "pipe": "regular", ".": "directory", "no": "No such file"}
    for path, cause in causes.items():
        assert cause in tools.error("read_file", path=path)
    several = tools.run("read_multiple_files", paths=["no", "nul\0", "image"])
    assert (several.error, len(several.images), "No such file" in several.text) == (False, 1, True)


def test_listings_and_searches_follow_gitignore_unless_told_not_to(bench, tools):
    for path in ("src/a.py", "src/b.log", "build/c.py"):
        tools.text("write_file", path=path, content="needle\n")
    tools.text("write_file", path=".gitignore", content="\ufeff*.log\r\nbuild/\r\n")
    assert tools.text("directory_tree") == ".gitignore\nsrc/\n  a.py"
    assert tools.text("list_directory", path="build") == "c.py"
    assert tools.text("search_files_content", query="needle") == "src/a.py:1: needle"
    everything = bench({"type": "filesystem", "ignore_vcs": False})
    found = everything.text("search_files_content", query="needle", excludePatterns=["*.py"])
    assert found == "src/b.log:1: needle"


def test_a_search_ignores_case_and_shows_context_on_request(tools, cwd):
    (cwd / "a").write_text("Été\ntwo\nété\nfour\nfive\nsix\nÉTÉ\n")
    assert tools.text("search_files_content", query="été") == "a:3: été"
    found = tools.text("search_files_content", query="été", ignore_case=True, context=1)
    assert found == "a:1: Été\na-2- two\na:3: été\na-4- four\na-6- six\na:7: ÉTÉ"


def test_a_search_stops_at_its_limits(tools, cwd, monkeypatch):
    (cwd / "a").write_text("x\n" * 3_000 + "a" * 60 + "!\n")
    assert tools.text("search_files_content", query="x").endswith("2,000 matching lines.]")
    assert "regular expression" in tools.error("search_files_content", query="(", is_regex=True)
    monkeypatch.setattr(directories, "SEARCH_SECONDS", 0.1)
    assert "Stopped after" in tools.text("search_files_content", query="(a|aa)+$", is_regex=True)


def test_only_an_empty_directory_is_removed(tools, cwd):
    tools.text("create_directory", path="a/b")
    refusal = tools.error("remove_directory", path="a")
    assert "not empty" in refusal and "/a" in refusal and "None" not in refusal
    tools.text("remove_directory", paths=["a/b", "a"])
    assert not any(cwd.iterdir())


def test_post_edit_gets_the_path_as_one_word_and_its_failure_is_reported(bench, cwd):
    steps = [{"path": "*.py", "cmd": "cp $path copy"}, {"path": "*.go", "cmd": "echo bad syntax; exit 4"}]
    tools = bench({"type": "filesystem", "post_edit": steps})
    tools.text("write_file", path="src/a b $(touch ran) *.py", content="one")
    assert {path.name for path in cwd.iterdir()} == {"src", "copy"}
    assert "bad syntax" in tools.error("write_file", path="a.go", content="two")
    assert ((cwd / "copy").read_text(), (cwd / "a.go").read_text()) == ("one", "two")


def test_prompt_files_come_from_the_nearest_folder_and_from_home(tmp_path, cwd):
    (cwd / "src").mkdir()
    (tmp_path / "home").mkdir()
    for folder in (tmp_path, cwd, tmp_path / "home"):
        (folder / "RULES.md").write_text(folder.name)
    names, env = ["RULES.md", "no-such-file.md", "~/RULES.md"], {"HOME": str(tmp_path / "home")}
    assert [file.text for file in prompt_files(names, cwd / "src", env, cwd)[0]] == ["project", "home"]


@pytest.mark.parametrize(
    ("data", "cause"), [(b"x" * 1_000_001, "limit"), (PNG, "not valid UTF-8")], ids=["big", "png"]
)
def test_an_unusable_prompt_file_is_refused(cwd, data, cause):
    (cwd / "RULES.md").write_bytes(data)
    with pytest.raises(BadInput, match=cause):
        prompt_files(["RULES.md"], cwd, {}, cwd)


def test_environment_info_names_the_directory_and_its_repository(tmp_path, cwd):
    (tmp_path / ".git").mkdir()
    assert f"{cwd}\nIn a git repository: yes" in environment_info(cwd)


def test_a_question_about_a_write_or_an_edit_has_its_diff(bench, cwd):
    (cwd / "a.txt").write_text("one\ntwo\n")
    tools = bench("filesystem")

    def diff(name, **arguments):
        asked = call(name, path="a.txt", **arguments)
        return tools.wait(tools.box.before_asking(asked, tools.wait(tools.box.screen(asked)))).diff

    assert (
        diff("edit_file", edits=[{"oldText": "two", "newText": "2"}]) == "@@ -1,2 +1,2 @@\n one\n-two\n+2\n"
    )
    assert diff("write_file", content="one\ntwo").endswith("+two\n\\ No newline at end of file\n")
    assert (cwd / "a.txt").read_text() == "one\ntwo\n"


def test_a_link_that_appears_after_a_path_was_judged_is_not_followed(tmp_path, cwd):
    (outside := tmp_path / "outside").mkdir()
    (outside / "a.txt").write_text("private")
    (cwd / "sub").symlink_to(outside)
    for act in (files.load, lambda path: files.write(path.with_name("b.txt"), "x", files.LastSeen())):
        with pytest.raises(ToolError, match="moved or replaced"):
            act(cwd / "sub" / "a.txt")
    assert [path.name for path in outside.iterdir()] == ["a.txt"]
