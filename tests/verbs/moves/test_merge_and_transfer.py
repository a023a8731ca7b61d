import json
import threading
from pathlib import Path

import pytest

from orchestrator.context.sizes import total
from orchestrator.model.errors import BadInput
from orchestrator.model.items import Entry
from orchestrator.system.tokenizer import TOKENIZER
from orchestrator.transcripts.native import FORMATS as NATIVE
from orchestrator.transcripts.read import open_transcript
from orchestrator.verbs.context import forks, moves
from orchestrator.verbs.run import control
from tests.fake_model import FakeModel, say, use
from tests.harness import KEY_NAME, agent_file, eventually, model_entry
from tests.transcripts.importer import live_items
from tests.transcripts.samples import codex_turn
from tests.verbs.moves.scenes import FILES, busy_log, claude_log, imported, run, send, state, tabs, team, view

SIZES = ("tokens_before", "tokens_after", "cleaned", "compacted", "losses")


def reader(request):
    return use("read_file", path="notes.txt") if request.last_text.startswith("Read") else "Noted."


@pytest.fixture
def model():
    with FakeModel(reader, thinking=True) as model:
        yield model
    assert not model.refused


def test_a_fork_goes_on_from_a_safe_point_and_leaves_its_source(segue, tmp_path, model):
    (tmp_path / "notes.txt").write_text("4471")
    source = run(segue, agent_file(tmp_path, model, toolsets=FILES), "Read it.")
    at = len(segue.events(source))
    send(segue, source, "Later words.")
    before = segue.events(source)
    copy = segue("fork", source, "--at", at).stdout.strip()
    send(segue, copy, "Another way.")
    assert "4471" in model.requests[-1].text and "Later words." not in model.requests[-1].text
    assert segue.events(source) == before and copy in tabs(segue)
    inside = before.index("tool_started") + 1
    assert "not a safe point" in segue("fork", source, "--at", inside, code=2).stderr


def test_a_merge_labels_both_histories_and_holds_what_they_share_once(segue, tmp_path, model):
    target = run(segue, agent_file(tmp_path, model), "Common start.")
    source = segue.call(forks.Fork(session=target))
    send(segue, target, "Only in the target.")
    send(segue, source, "Only in the source.")
    before = [segue.events(each) for each in (source, target)]
    merged = segue.json("merge", source, target)["session"]
    send(segue, merged, "Go on.")
    text = model.requests[-1].text
    order = [f"part 1 of 2: the history of session {target}", "Common start.", "Only in the target."]
    order += [f"part 2 of 2: the history of session {source}", "Only in the source.", "Go on."]
    assert [text.count(words) for words in order] == [1] * 6
    assert sorted(order, key=text.index) == order
    assert [segue.events(each) for each in (source, target)] == before and tabs(segue)[-1] == merged
    assert "itself" in segue("merge", source, source[:8], code=2).stderr


def test_a_title_that_is_cut_shows_it(segue):
    connection, long = segue.connection(), imported(segue, claude_log("Mend the clock, " * 3))
    copy = segue.call(forks.Fork(session=long))
    assert "… (fork " in connection.archive.info(copy).title
    assert "… + " in connection.archive.info(segue.call(moves.Merge(session=copy, target=long)).session).title


def test_cleaning_works_across_both_blocks_and_a_preview_gives_the_true_sizes(segue, tmp_path, model):
    (tmp_path / "notes.txt").write_text(" ".join(f"fact{n}" for n in range(400)))
    file = agent_file(tmp_path, model, toolsets=FILES)
    source, target = run(segue, file, "Read it."), run(segue, file, "Read it too.")
    open_tabs = tabs(segue)
    preview = segue.json("merge", source, target, "--clean", "--dry-run")
    assert tabs(segue) == open_tabs and preview["session"] is None
    done = segue.json("merge", source, target, "--clean")
    assert [done[key] for key in SIZES] == [preview[key] for key in SIZES]
    merged = state(segue, done["session"])
    assert total(merged.view, TOKENIZER) == done["tokens_after"] < 0.7 * done["tokens_before"]
    assert [sum("fact399" in e.item.text for e in each) for each in (merged.view, merged.history)] == [1, 2]


@pytest.mark.long
def test_a_large_merge_warns_and_is_compacted_to_fit(segue, tmp_path):
    with FakeModel(["Fine."], window=32_000) as model:
        file = agent_file(tmp_path, model, window=32_000, background_compaction=False)
        target = imported(segue, claude_log("Small."), file)
        source = imported(segue, busy_log(220))
        preview = segue.call(moves.Merge(session=source, target=target, dry_run=True))
        done = segue.call(moves.Merge(session=source, target=target))
        assert done.tokens_before > 100_000 and "large merge" in done.warnings[0]
        assert done.compacted and done.tokens_after == preview.tokens_after < 24_000
        assert total(state(segue, done.session).view, TOKENIZER) == done.tokens_after
        send(segue, done.session, "Go on.")
    assert len(model.requests) == 1 and "Never touch migrations/." in model.requests[0].text


def test_a_transfer_to_a_busy_session_waits_for_its_safe_point(segue, tmp_path):
    go = threading.Event()
    (tmp_path / "notes.txt").write_text("4471")

    def script(request):
        assert go.wait(60)
        return reader(request)

    source = imported(segue, claude_log("The gate is blue."))
    with FakeModel(script) as model:
        target = run(segue, agent_file(tmp_path, model, toolsets=FILES), "Read it.", detach=True)
        eventually(lambda: "request_sent" in segue.events(target))
        queued = segue.json("transfer", source, "--to", target, "--detach")
        assert queued["queued"] and "context_adopted" not in segue.events(target)
        go.set()
        segue.call(control.Wait(session=target))
    events = segue.events(target)
    assert events.index("tool_finished") < events.index("context_adopted")
    assert "The gate is blue." in model.requests[-1].text and not model.refused
    with pytest.raises(BadInput, match="nothing in its context that the target lacks"):
        segue.call(moves.TransferToSession(session=source, target=target))


def test_a_full_target_makes_room_in_a_way_that_can_be_undone(segue, tmp_path, model):
    target = imported(segue, busy_log(30), agent_file(tmp_path, model, window=32_000))
    done = segue.call(
        moves.TransferToSession(session=imported(segue, busy_log(60)), target=target, clean=False)
    )
    assert done.compacted and total(state(segue, target).view, TOKENIZER) < 24_000
    segue("compact", target, "--undo")
    assert sum(line.startswith("result: w0x0") for line in view(segue, target)) == 1


def test_a_transfer_is_cleaned_unless_verbatim_and_keeps_to_its_budget(segue, tmp_path, model):
    source, file = imported(segue, busy_log(6, 9000)), agent_file(tmp_path, model)

    def transfer(**options):
        return segue.call(moves.TransferToAgent(session=source, team=team(segue, file), **options))

    verbatim, cleaned, small = transfer(clean=False), transfer(), transfer(budget=1500)
    assert verbatim.tokens_before == verbatim.tokens_after > 2 * cleaned.tokens_after
    assert total(state(segue, small.session).view[1:], TOKENIZER) == small.tokens_after <= 1500
    assert transfer(budget=1500, dry_run=True).tokens_after == small.tokens_after
    open_tabs = tabs(segue)
    assert "too small" in segue("transfer", source, "--to", file, "--budget", 5, code=2).stderr
    assert "agent file" in segue("transfer", source, "--to", "nothing.yaml", code=2).stderr
    assert tabs(segue) == open_tabs and not model.requests


def test_signed_thinking_and_long_call_ids_reach_another_provider_mended(segue, tmp_path):
    long_id = "c" * 450
    log = claude_log()
    log.user("Look.")
    log.call("m", long_id)
    log.result(long_id, "the answer is 4471")
    with FakeModel([say("Seen."), "Still 4471."], thinking=True) as model:
        source = imported(segue, log, agent_file(tmp_path, model))
        send(segue, source, "And?")
        other = model_entry(model, provider="openai", model="other", base_url=f"{model.url}/v1")
        agents = {"critic": {"toolsets": FILES}}
        file = agent_file(tmp_path, model, name="other.yaml", agents=agents, top={"models": {"main": other}})
        (tmp_path / "elsewhere").mkdir()
        done = segue.json("transfer", source, "--to", f"{file}:critic", "--cwd", "elsewhere")
        send(segue, done["session"], "What was it?")
    assert any("Thinking" in loss for loss in done["losses"]) and "1 call id replaced" in done["losses"]
    request = model.requests[-1]
    [call] = [call for message in request.json["messages"] for call in message.get("tool_calls", ())]
    [result] = [message for message in request.json["messages"] if message["role"] == "tool"]
    assert call["id"] == result["tool_call_id"] != long_id and "4471" in result["content"]
    assert b"signature" not in request.body and "You are critic." in request.system and not model.refused
    assert state(segue, done["session"]).setup.cwd == str(tmp_path / "elsewhere")


def test_claude_code_goes_to_codex_with_no_key_and_only_what_is_new_comes_back(segue):
    session, no_key = imported(segue, busy_log(4, 9000)), {KEY_NAME: None}
    preview = segue.json("transfer", session, "--to", "codex", "--dry-run", env=no_key)
    done = segue.json("transfer", session, "--to", "codex", env=no_key)
    path = Path(done["path"])
    assert "codex resume" in done["resume"] and preview["path"] is None
    written = path.read_text()
    assert "Never touch migrations/." in written and "truncated" in written and "recall" not in written
    assert preview["tokens_after"] == done["tokens_after"] < done["tokens_before"] / 2
    assert segue.json("import", path)["added"] == 0

    before = view(segue, session)
    with path.open("a") as file:
        file.writelines(json.dumps(line) + "\n" for line in codex_turn("Now in Codex.", "Finished."))
    back = segue.json("import", path, env=no_key)
    assert (back["session"], back["added"]) == (session, 2)
    assert view(segue, session) == [*before, "imported: Now in Codex.", "reply: Finished."]
    assert state(segue, session).requests.sent == 0


def test_a_hand_over_is_never_said_to_grow(segue):
    log = claude_log()
    for prompt in ("One.", "Two."):
        log.user(prompt)
        log.say("The same answer, and long enough to be worth a marker in its place. " * 2)
    log.call("m", "unanswered")
    session = imported(segue, log)
    for clean in (True, False):
        done = segue.call(moves.TransferToNative(session=session, format="codex", clean=clean, dry_run=True))
        assert done.tokens_after == done.tokens_before and not done.cleaned


@pytest.mark.parametrize("format", NATIVE)
def test_a_native_session_keeps_to_its_budget_and_promises_no_recall(segue, format):
    done = segue.call(
        moves.TransferToNative(session=imported(segue, busy_log(20)), format=format, budget=2000)
    )
    items = live_items(open_transcript(Path(done.path)))
    assert done.compacted and done.tokens_after <= 2000
    # Reading it back frames each prompt a second time.
    assert abs(total((Entry("", item) for item in items), TOKENIZER) - done.tokens_after) < 100
    assert not any("recall" in item.text for item in items)


def test_a_move_with_an_id_happens_once(segue):
    source, target = (imported(segue, claude_log(prompt)) for prompt in ("One.", "Two."))
    for kind in (moves.Merge, moves.TransferToSession):
        move = kind(session=source, target=target, id=f"{kind.__name__} {source}")
        first = segue.call(move)
        seq = state(segue, first.session).seq
        again = segue.call(move)
        assert (again.session, again.tokens_after) == (first.session, first.tokens_after)
        assert state(segue, first.session).seq == seq
