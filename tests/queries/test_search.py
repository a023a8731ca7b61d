import subprocess
import sys

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orchestrator.queries import event_text
from orchestrator.queries import search as finder
from orchestrator.queries.search import search, unindexed, update_index
from orchestrator.session import commands as c
from tests.fake_model import say, use
from tests.queries.scene import filler
from tests.runtime.world import SUMMARY

SAID = (
    '数据库连接失败了 Straße cafe\u0301 src/app/main.py get_user_by_id "a" OR (b* NEAR -c) 100% ПРИВЕТ \0 🙂'
)


@pytest.fixture(params=["scanned", "indexed"])
def either_way(request, monkeypatch):
    if request.param == "indexed":
        monkeypatch.setattr(finder, "BACKLOG", 0)


def sources(scene, text, **options):
    return [hit.source for hit in search(scene.archive, text, **options)]


def test_any_script_path_or_punctuation_is_found_as_typed(scene, either_way):
    scene.serve(["Noted."])
    scene.run(SAID)
    for text in (
        "连接",
        "库",
        "STRASSE",
        "café",
        "app/main.py",
        "user_by",
        '"a" OR (b*',
        "0%",
        "привет",
        "🙂",
    ):
        assert sources(scene, text) == ["user"], text
    for text in ("接连", "main_py", "get%id", "noted OR straße", "st*", '"""', "text:noted", "\ud800"):
        assert not sources(scene, text), text


def test_calls_clipped_originals_and_summaries_are_searched(scene, either_way):
    files = filler("x") + "a needle in the middle\n" + filler("y"), *map(filler, "abcdefgh")
    session = scene.reading(*files, summary=f"{SUMMARY}\nquokka", max_tool_result_tokens=900)
    assert "a needle" not in scene.model.requests[1].text
    scene.apply(session, c.Compact(force=True, budget=4000))
    [hit] = scene.json("search", "needle in the")
    assert (hit["session"], hit["seq"]) == (session, scene.seqs(session, "tool_finished")[0])
    assert "a needle in the middle" in hit["excerpt"] and len(hit["excerpt"]) < 120
    assert sources(scene, "quokka") == ["briefing", "summary"]
    scene.serve([say("Writing.") + use("write_file", path="a", content='say "héllo"\nworld'), "Done."])
    scene.run()
    assert sources(scene, 'say "héllo" world') == ["assistant"]


def test_scattered_words_are_the_second_choice(scene, either_way):
    scene.serve(lambda _: "Fine.")
    session = scene.run("The gate has a code.")
    assert [hit.exact for hit in search(scene.archive, "gate code")] == [False]
    scene.send(session, "The gate code is 4471.")
    assert [hit.exact for hit in search(scene.archive, "gate code")] == [True]


def test_limit_and_session_narrow_the_newest_matches(scene, either_way):
    scene.serve(lambda _: "Fine.")
    first, second = scene.run("plum one"), scene.run("plum two")
    copy = scene.fork(first)
    scene.send(copy, "plum three")
    scene.send(first, "plum four")
    assert [hit["session"] for hit in scene.json("search", "plum", "--limit", 3)] == [first, copy, second]
    assert "--limit" in scene.printed.err.decode()
    within = scene.json("search", "plum", "--session", copy)
    assert [hit["excerpt"] for hit in within] == ["plum three", "plum one"]


def test_events_after_the_index_are_found_while_another_process_holds_it(scene, monkeypatch):
    session = scene.reading("old plum")
    update_index(scene.archive)
    scene.send(session, "new plum")
    monkeypatch.setattr(finder, "BACKLOG", 0)
    with FileLock(scene.home / "search.lock"):
        assert sources(scene, "plum") == ["user", "read_file result"] and unindexed(scene.archive)
    assert sources(scene, "plum") == ["user", "read_file result"] and not unindexed(scene.archive)


@pytest.mark.parametrize(
    "spoil", [None, lambda _: b"junk" * 999, lambda data: data[:4096] + bytes(len(data))]
)
def test_a_deleted_or_ruined_index_is_made_again(scene, monkeypatch, spoil):
    monkeypatch.setattr(finder, "BACKLOG", 0)
    scene.reading("plum")
    before, index = search(scene.archive, "plum"), (scene.home / "search.db")
    index.write_bytes(spoil(index.read_bytes())) if spoil else index.unlink()
    assert before and search(scene.archive, "plum") == before
    assert not unindexed(scene.archive) and index.stat().st_mode & 0o777 == 0o600


def test_the_index_of_another_log_is_not_believed(scene):
    session = scene.reading("plum")
    update_index(scene.archive)
    scene.forge(session, 2, lambda body: body["message"].update(text="quince"))
    scene.forge(session, scene.state(session).seq, lambda body: body.update(reason="Otherwise."))
    assert sources(scene, "quince") == ["user"]


def test_a_damaged_event_does_not_end_the_search(scene, either_way):
    scene.reading("plum")
    scene.sql("UPDATE events SET body = ?1 WHERE seq = 2", b"a plum, torn")
    assert sources(scene, "plum") == ["read_file result", "damaged event"]


@settings(max_examples=150, derandomize=True, suppress_health_check=list(HealthCheck), deadline=None)
@given(start=st.integers(0, len(SAID) - 1), length=st.integers(1, 60))
def test_the_index_misses_no_part_of_a_text(scene, start, length):
    if not scene.archive.reader.streams():
        scene.serve(["."])
        scene.run(SAID)
        update_index(scene.archive)
    part = event_text.normalised(SAID)[start : start + length]
    assert not part.strip() or "user" in sources(scene, part)


def test_the_index_is_smaller_than_the_text(scene):
    files = [filler(f"module_{n * 7919}", 1200) for n in range(10)]
    scene.reading(*files)
    update_index(scene.archive)
    assert (scene.home / "search.db").stat().st_size < sum(map(len, files)) / 2


def test_the_command_loads_nothing_heavy(scene):
    scene.reading("plum")
    command = [sys.executable, "-X", "importtime", "-m", "orchestrator.cli", "search", "plum"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "plum" in done.stdout and "orchestrator.queries.search" in done.stderr
    assert "orchestrator.session" not in done.stderr and "sqlite_utils" not in done.stderr


def test_nothing_stored_and_bad_text_get_plain_answers(scene, monkeypatch):
    monkeypatch.setenv("SEGUE_HOME", str(scene.cwd / "none"))
    assert scene.json("search", "plum") == [] and not (scene.cwd / "none").exists()
    assert "blank" in scene.cli("search", "\n", code=2)
    assert "10,000" in scene.cli("search", "x" * 10_001, code=2)
