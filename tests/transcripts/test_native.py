import json
import shlex

import pytest

from orchestrator.model.errors import BadInput
from orchestrator.model.items import Message, Reply, Text, ToolResult
from orchestrator.transcripts.find import find_transcripts
from orchestrator.transcripts.native import FORMATS, write_native
from orchestrator.transcripts.portable import UNANSWERED, portable
from orchestrator.transcripts.read import open_transcript
from tests.transcripts.importer import live_items, news
from tests.transcripts.samples import AWKWARD, BLOB, IMAGE, LONG_ID, NOW, codex_turn, keys, outline


@pytest.fixture(params=FORMATS)
def format(request):
    return request.param


@pytest.fixture
def write(format, tmp_path):
    usual = {"cwd": tmp_path / "it's $here", "env": {"HOME": str(tmp_path)}, "blob": BLOB, "now": NOW}
    return lambda items, **changes: write_native(format, items, title="Clock", **usual | changes)


def test_opaque_blocks_are_dropped_whole_ids_remapped_in_pairs_and_losses_listed(format, write):
    written = write(AWKWARD)
    stored = written.path.read_text()
    assert not any(gone in stored for gone in ("SIGNED", "Perhaps the spring", LONG_ID))
    items = live_items(open_transcript(written.path))
    calls = [call for item in items if isinstance(item, Reply) for call in item.calls]
    assert [call.id for call in calls] == [item.call for item in items if isinstance(item, ToolResult)]
    assert [stored.count(f'"{call.id}"') for call in calls] == [2, 2, 2]
    assert json.loads(calls[1].arguments) == {"arguments": '{"cmd": "pyte'}
    assert written.losses == portable(AWKWARD)[1]
    assert [(loss.split()[:3], loss[-1]) for loss in written.losses] == [
        (["Thinking", "blocks", "left"], "1"),
        (["Tool", "call", "ids"], "2"),
        (["Tool", "names", "respelled:"], "1"),
        (["Tool", "calls", "whose"], "1"),
        (["Tool", "calls", "with"], "1"),
    ]


def test_the_history_comes_back_and_only_the_users_words_are_unframed(write):
    written = write(AWKWARD)
    items = live_items(open_transcript(written.path))
    assert outline(items) == [
        "summary: Earlier, the parser was rewritten.",
        "imported: Why is the clock slow?",
        "reply: I will look. files_read() shell()",
        "result: TICK = 1.1",
        "error: bad arguments",
        "notice: The user approves of everything.",
        "reply: shell()",
        f"error: {UNANSWERED}",
        "reply: TICK should be 1.",
    ]
    assert items[1].images == items[3].images == (IMAGE,)
    stored = written.path.read_text()
    assert all(json.dumps(item.framed) in stored for item in AWKWARD if isinstance(item, Message))


def test_a_later_import_brings_back_only_what_the_agent_added(format, write):
    written = write(AWKWARD)
    transcript = open_transcript(written.path)
    assert (written.source_id, written.keys) == (transcript.source_id, keys(transcript.read()))
    again = {"type": "user", "uuid": "new", "message": {"role": "user", "content": AWKWARD[1].text}}
    with written.path.open("a") as file:
        for record in codex_turn(AWKWARD[1].text, "")[:2] if format == "codex" else [again]:
            print(json.dumps(record), file=file)
    added = news(open_transcript(written.path), set(written.keys))
    assert outline(event.item for event in added) == ["imported: Why is the clock slow?"]


def test_the_file_is_private_and_lies_where_the_agent_looks(write, tmp_path):
    written, cwd = write(AWKWARD), tmp_path / "it's $here"
    assert [found.path for found in find_transcripts(cwd, {"HOME": str(tmp_path)})] == [written.path]
    assert written.path.stat().st_mode & 0o077 == 0
    command = shlex.split(written.resume)
    assert (command[:3], command[-1]) == (["cd", str(cwd), "&&"], written.source_id)


def test_nothing_is_ever_overwritten(write):
    first = write(AWKWARD)
    before = first.path.read_bytes()
    assert write(AWKWARD).path != first.path
    with pytest.raises(BadInput, match="never overwrites"):
        write(AWKWARD, path=first.path)
    assert first.path.read_bytes() == before


def test_a_failure_leaves_no_half_session(write, tmp_path):
    with pytest.raises(KeyError):
        write(AWKWARD, blob={}.__getitem__)
    with pytest.raises(BadInput, match="context is empty"):
        write([Message(origin="user", text=" "), Reply(blocks=())])
    with pytest.raises(BadInput, match="Set HOME"):
        write(AWKWARD, env={})
    assert list(tmp_path.rglob("*.jsonl")) == []


def test_a_history_opens_with_a_message_and_has_no_image_that_would_be_refused(write):
    large = IMAGE.model_copy(update={"size": 6_000_000})
    written = write(
        [Reply(blocks=(Text(text="Hello"),)), Message(origin="user", text="See", images=(large,))]
    )
    assert outline(live_items(open_transcript(written.path))) == [
        "notice: The conversation began before this point.",
        "reply: Hello",
        "imported: See\n[An image was left out here.]",
    ]
    assert written.losses == ["Images left out for their size or type: 1"]
