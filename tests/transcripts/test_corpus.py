"""Real transcripts, against counts that were made without these readers."""

from contextlib import suppress

import pytest

from orchestrator.model.errors import BadInput
from orchestrator.model.items import Reply, ToolResult
from orchestrator.session.commands import Cut
from orchestrator.transcripts.contract import ImportedItem
from orchestrator.transcripts.event_builder import is_prompt
from orchestrator.transcripts.read import open_transcript
from tests.transcripts.corpus import CORPUS, corpus_files, expected_rows
from tests.transcripts.importer import fold, news
from tests.transcripts.samples import keys


@pytest.mark.parametrize("row", [pytest.param(row, id=row["file"]) for row in expected_rows()])
def test_a_real_transcript_gives_the_expected_counts(row):
    transcript = open_transcript(CORPUS / row["file"])
    events = list(transcript.read())
    said = [event for event in events if isinstance(event, ImportedItem)]
    replies = [one.item for one in said if isinstance(one.item, Reply)]
    calls = [call.id for reply in replies for call in reply.calls]
    results = [one.item.call for one in said if isinstance(one.item, ToolResult)]
    counts = {
        "user_prompts": sum(map(is_prompt, said)),
        # Codex stores calls apart from messages, and the table counts only the messages.
        "assistant_messages": sum(transcript.format != "codex" or bool(reply.text) for reply in replies),
        "tool_calls": len(calls),
        "tool_results": len(results),
        "orphan_calls": len(set(calls) - set(results)),
        "compactions": sum(isinstance(event, Cut) and event.compaction for event in events),
        "peak_input_tokens": max((one.usage.context for one in said if one.usage), default=0),
    }
    assert counts == {name: int(row[name]) for name in counts}
    assert transcript.format == row["file"].partition("/")[0]
    assert transcript.warnings == []
    assert len({event.key for event in events}) == len(events)
    assert len(set(calls)) == len(calls)
    assert all(one.live for one in said if isinstance(one.item, ToolResult))


def pieces(items):
    """A reply that was imported in two parts counts as the same reply."""
    return [piece for item in items for piece in (item.blocks if isinstance(item, Reply) else [item])]


@pytest.mark.parametrize("name", [name for name in corpus_files() if name.endswith(".jsonl")])
def test_importing_a_real_transcript_as_it_grows_gives_what_one_import_gives(tmp_path, name):
    data, path, events = (CORPUS / name).read_bytes(), tmp_path / "growing", []
    for step in range(1, 14):
        path.write_bytes(data[: len(data) * step // 13])
        with suppress(BadInput):  # The first cuts may hold no whole message.
            events += news(open_transcript(path), set(keys(events)))
    whole = list(open_transcript(path).read())
    assert sorted(keys(events)) == sorted(keys(whole))
    assert sorted(map(repr, pieces(fold(events)))) == sorted(map(repr, pieces(fold(whole))))
