import copy
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventstore.codec import pack
from orchestrator.model.errors import BadInput
from orchestrator.model.items import Reply, ToolResult
from orchestrator.transcripts import read, source
from orchestrator.transcripts.contract import ImportedItem
from orchestrator.transcripts.read import open_transcript
from tests.transcripts import samples
from tests.transcripts.importer import live_items
from tests.transcripts.samples import ClaudeLog, keys, outline, save

LINES = [name for name in samples.FILES if name.endswith(".jsonl")]


@pytest.mark.parametrize("name", LINES)
def test_a_torn_line_and_an_unknown_record_are_reported_and_the_rest_is_read(tmp_path, name):
    records = [*samples.FILES[name][1], {"type": "hologram"}]
    path = save(tmp_path / name, records)
    path.write_bytes(path.read_bytes() + '{"type": "時'.encode()[:-1])
    transcript = open_transcript(path)
    assert outline(live_items(transcript)) == samples.STORY
    assert len(transcript.warnings) == 2
    assert f"Line {len(records) + 1} is cut off, and was skipped." in transcript.warnings
    assert any("hologram" in warning for warning in transcript.warnings)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "is empty"),
        (b"Dear diary\n", "neither JSON nor JSON Lines"),
        (b'{"name": "package"}', "JSON, but not a transcript"),
        (b'{"a": 1}\n{"a": 2}\n', "JSON, but not a transcript"),
        (b'[\n{"role": "user", "content": "hi"},\n{"role"', "cut off at line 3"),
        (json.dumps(samples.OPENAI).encode("utf-16"), "not UTF-8"),
        (json.dumps(samples.CODEX[0]).encode(), "holds no messages"),
        (json.dumps(samples.CODEX).encode(), "Put each on a line"),
        (b'{"format": "segue-json", "version": 2}', "newer Segue"),
        (b"[" * 100_000, "limit of 200 levels"),
        (b'{"a":' * 300 + b"1" + b"}" * 300, "limit of 200 levels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_transcript_is_refused_with_the_reason(tmp_path, content, reason):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(BadInput, match=reason):
        open_transcript(tmp_path / "t")


def test_a_missing_file_a_folder_and_an_oversized_file_are_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(source.MAX_FILE_BYTES + 1)
    for name, reason in [("gone", "No such file"), (".", "not a file"), ("huge", "limit of 2 GiB")]:
        with pytest.raises(BadInput, match=reason):
            open_transcript(tmp_path / name)


@pytest.mark.parametrize("name", samples.FILES)
def test_an_oversized_record_is_refused_on_opening(tmp_path, monkeypatch, name):
    monkeypatch.setattr(source, "MAX_RECORD_BYTES", 2000)
    monkeypatch.setattr(read, "MAX_RECORD_BYTES", 2000)
    path = save(tmp_path / name, samples.FILES[name][1])
    path.write_bytes(path.read_bytes().replace(b"Fixed.", b"x" * 3000))
    with pytest.raises(BadInput, match="for one record"):
        open_transcript(path)


@pytest.mark.parametrize("name", samples.FILES)
def test_too_many_records_are_refused_on_opening(tmp_path, monkeypatch, name):
    monkeypatch.setattr(source, "MAX_RECORDS", 3)
    with pytest.raises(BadInput, match="limit of 3 records"):
        open_transcript(save(tmp_path / name, samples.FILES[name][1]))


@pytest.mark.parametrize("name", ["t.jsonl", "t.json"])
def test_a_transcript_is_never_held_whole(tmp_path, name):
    log = ClaudeLog()
    for number in range(200):
        log.user(f"{number} " + "x" * 100_000)
        log.say("ok")
    path = save(tmp_path / name, log.records if name == "t.jsonl" else [r["message"] for r in log.records])
    tracemalloc.start()
    try:
        assert sum(1 for _ in open_transcript(path).read()) == 400
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 3


_NAMES = [
    *("type", "subtype", "role", "content", "message", "payload", "id", "uuid", "parentUuid", "parentId"),
    *(
        "isCompactSummary",
        "isSidechain",
        "attachment",
        "usage",
        "timestamp",
        "summary",
        "sub_session",
        "info",
    ),
]
_WORDS = [
    *(
        "",
        "\ud800",
        "\x1b[2J",
        "u0",
        "u3",
        "c1",
        "user",
        "assistant",
        "system",
        "attachment",
        "tool",
        "image",
    ),
    *(
        "tool_use",
        "tool_result",
        "compact_boundary",
        "compacted",
        "compaction",
        "token_count",
        "session_meta",
    ),
    *("9999-12-31T23:59:59-23:00", "0001-01-01T00:00:00+23:00", None, True, -1, 10**400, float("nan"), 1e308),
]
VALUES = st.recursive(
    st.sampled_from(_WORDS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_NAMES), inner, max_size=2),
    max_leaves=3,
)


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for member in value.values() if isinstance(value, dict) else value:
            yield from containers(member)


@st.composite
def damaged(draw):
    name = draw(st.sampled_from(sorted(samples.FILES)))
    content = copy.deepcopy(samples.FILES[name][1])
    for _ in range(draw(st.integers(0, 4))):
        target = draw(st.sampled_from(list(containers(content))))
        if isinstance(target, dict):
            target[draw(st.sampled_from([*target, *target, *_NAMES]))] = copy.deepcopy(draw(VALUES))
        elif target:
            at = draw(st.integers(0, len(target) - 1))
            copies = [[], [draw(VALUES)], [target[at]] * 2, [target[-1], target[at]]]
            target[at : at + 1] = map(copy.deepcopy, draw(st.sampled_from(copies)))
    data = ("\n".join(map(json.dumps, content)) if name in LINES else json.dumps(content)).encode()
    if draw(st.booleans()):
        start, length = draw(st.integers(0, len(data))), draw(st.sampled_from([0, 1, 30, 10**6]))
        data = data[:start] + draw(st.binary(max_size=3)) + data[start + length :]
    return data


@pytest.mark.long
@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(data=damaged())
def test_a_damaged_transcript_gives_a_clear_error_or_a_sound_history(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(data)
    try:
        transcript = open_transcript(path)
    except BadInput as error:
        assert str(path) in str(error) and "\n" not in str(error)
        return
    for one in [transcript, *transcript.children]:
        events = list(one.read())
        assert len(set(keys(events))) == len(keys(events))
        assert pack([one.title, one.cwd, one.source_id, *one.warnings])
        assert pack([event.item.model_dump() for event in events if isinstance(event, ImportedItem)])
        waiting = set()
        for item in live_items(one):
            if isinstance(item, ToolResult):
                waiting.remove(item.call)
            else:
                assert not waiting
                waiting = {call.id for call in item.calls} if isinstance(item, Reply) else set()
        assert not waiting
