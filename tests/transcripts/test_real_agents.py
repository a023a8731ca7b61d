"""The real Claude Code and Codex resume what Segue writes, judged by what they send to a model."""

import pytest

from orchestrator.model.items import Message, Reply, ToolResult
from orchestrator.transcripts.contract import ImportedItem
from orchestrator.transcripts.find import find_transcripts
from orchestrator.transcripts.native import FORMATS, write_native
from orchestrator.transcripts.portable import UNANSWERED
from orchestrator.transcripts.read import open_transcript
from tests.fake_model import FakeModel, use
from tests.transcripts.corpus import CORPUS, corpus_files
from tests.transcripts.importer import fold, live_items, news
from tests.transcripts.real_agents import Agent, environment, needs_agents
from tests.transcripts.samples import AWKWARD, BLOB, NOW, keys, outline

pytestmark = needs_agents


def script(request):
    if "Run echo" in request.last_text:
        if "Bash" in request.tools:
            return use("Bash", command="echo pendulum")
        return use("exec_command", cmd="echo pendulum", login=False)
    return "It printed." if request.results and "pendulum" in request.results[0].text else "Carrying on."


@pytest.fixture
def model():
    with FakeModel(script, window=1_000_000) as model:
        yield model
    assert not model.refused


@pytest.fixture
def agent(tmp_path, model):
    cwd = tmp_path / "it's a 時計"
    cwd.mkdir()
    env = environment(tmp_path / "home", model.url)
    return lambda format: Agent(format, cwd, env)


def hand_to(agent, items, path=None, blob=BLOB):
    return write_native(
        agent.format, items, cwd=agent.cwd, env=agent.env, blob=blob, now=NOW, title="Clock", path=path
    )


def spoken(events):
    """Each agent also adds notices of its own, such as a description of the machine."""
    return [line for line in outline(fold(events)) if not line.startswith("notice:")]


@pytest.mark.parametrize("elsewhere", [False, True], ids=["in its folder", "from a file"])
@pytest.mark.parametrize("format", FORMATS)
def test_an_agent_resumes_with_the_whole_history(agent, model, tmp_path, format, elsewhere):
    target = agent(format)
    written = hand_to(target, AWKWARD, tmp_path / "an export.jsonl" if elsewhere else None)
    assert "Carrying on." in target.resume(written.resume, "What next?")
    request = model.requests[-1]
    expected = [AWKWARD[0].framed, "Why is the clock slow?", "I will look.", "clock.py", "TICK = 1.1"]
    expected += ["bad arguments", AWKWARD[5].framed, UNANSWERED, "TICK should be 1.", "What next?"]
    positions = [request.text.index(words) for words in expected]
    assert positions == sorted(positions)
    assert [call.name for turn in request.messages for call in turn.calls] == ["files_read", "shell", "shell"]
    assert sum(turn.images for turn in request.messages) == 2
    assert b"SIGNED" not in request.body


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("end", [2, 5], ids=["on a prompt", "on a result"])
def test_a_history_that_ends_in_mid_turn_is_resumed_and_not_imported_twice(agent, model, format, end):
    target = agent(format)
    written = hand_to(target, AWKWARD[:end])
    target.resume(written.resume, "What next?")
    assert all(item.text in model.requests[-1].text for item in AWKWARD[:end])
    added = news(open_transcript(written.path), set(written.keys))
    assert spoken(added) == ["imported: What next?", "reply: Carrying on."]


@pytest.mark.parametrize(("first", "second"), [FORMATS, FORMATS[::-1]])
def test_a_conversation_goes_to_the_other_agent_and_only_the_new_part_returns(agent, model, first, second):
    source, target = agent(first), agent(second)
    source.start("Run echo for the first agent.")
    [found] = find_transcripts(source.cwd, source.env)
    original = open_transcript(found.path)
    items = live_items(original)
    assert (original.format, original.warnings) == (first, [])
    assert any(isinstance(item, ToolResult) and "pendulum" in item.text for item in items)

    written = hand_to(target, items)
    before = len(model.requests)
    target.resume(written.resume, "Run echo for the second agent.")
    arrived = model.requests[before].text
    assert all((item.framed if isinstance(item, Message) else item.text) in arrived for item in items)

    grown = open_transcript(written.path)
    added = list(news(grown, set(written.keys)))
    assert (grown.source_id, grown.warnings) == (written.source_id, [])
    assert keys(grown.read()) == [*written.keys, *keys(added)]
    prompt, call, result, answer = spoken(added)
    assert (prompt, answer) == ("imported: Run echo for the second agent.", "reply: It printed.")
    assert call in ("reply: Bash()", "reply: exec_command()") and "pendulum" in result
    billed = [
        event.usage.context
        for event in added
        if isinstance(event, ImportedItem) and isinstance(event.item, Reply)
    ]
    assert billed == [request.usage.context for request in model.requests[before:]]

    target.resume(written.resume, "Once more.")
    again = news(open_transcript(written.path), {*written.keys, *keys(added)})
    assert spoken(again) == ["imported: Once more.", "reply: Carrying on."]


@pytest.mark.parametrize("format", FORMATS)
def test_after_an_agents_own_compaction_the_context_is_the_one_that_it_sends(agent, model, format):
    target = agent(format)
    written = hand_to(target, AWKWARD)
    target.resume(written.resume, "First.")
    model.script = lambda request: "The gist of it."
    if format == "claude-code":
        target.resume(written.resume, "/compact")
    else:
        target.resume(written.resume + " -c model_auto_compact_token_limit=100", "Second.")
    model.script = script
    target.resume(written.resume, "Third.")
    grown, sent = open_transcript(written.path), model.requests[-1].text
    summary, *rest, _ = live_items(grown)
    assert summary.origin == "summary" and "The gist of it." in summary.text
    assert all(item.text.strip() in sent for item in [summary, *rest])
    for words in [*(item.text for item in AWKWARD if item.text), "First.", "Carrying on.", "Third."]:
        assert (words in sent) == any(words in item.text for item in rest), words
    assert keys(grown.read())[: len(written.keys)] == written.keys
    assert grown.warnings == []


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", corpus_files())
def test_an_agent_resumes_a_real_transcript(agent, model, format, name):
    transcript, target = open_transcript(CORPUS / name), agent(format)
    blobs = {
        key: data for e in transcript.read() if isinstance(e, ImportedItem) for key, data in e.blobs.items()
    }
    items = live_items(transcript)
    written = hand_to(target, items, blob=blobs.__getitem__)
    target.resume(written.resume, "What next?")
    request = model.requests[0]
    assert sum(len(turn.calls) for turn in request.messages) == sum(isinstance(i, ToolResult) for i in items)
    assert all(item.text.strip() in request.text for item in items if isinstance(item, Message))
    assert spoken(news(open_transcript(written.path), set(written.keys)))[-2:] == [
        "imported: What next?",
        "reply: Carrying on.",
    ]


def test_a_sub_agent_of_claude_code_is_read_as_a_child(agent, model):
    def delegating(request):
        if "Delegate this" in request.last_text:
            return use("Agent", description="Count", prompt="Count the gears.", run_in_background=False)
        return "Twelve gears." if "Count the gears." in request.last_text else "Done."

    model.script, claude = delegating, agent("claude-code")
    claude.start("Delegate this.")
    [found] = find_transcripts(claude.cwd, claude.env)
    [child] = open_transcript(found.path).children
    assert spoken(child.read()) == ["imported: Count the gears.", "reply: Twelve gears."]
    assert child.warnings == []
