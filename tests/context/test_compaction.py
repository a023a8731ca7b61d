"""Tests the rules that apply to compaction both with and without a model."""

import pytest

from orchestrator.context import gauge
from orchestrator.context.compaction import summarise
from orchestrator.context.compaction.limits import ineligible
from orchestrator.context.compaction.records import CannotShrink
from orchestrator.model.items import Image, Message, Reply, Thinking, ToolDef, handle
from tests.context.session import Session, assert_paired, prompt, prose


@pytest.mark.parametrize("budget", range(600, 4000, 340))
def test_a_reply_and_its_results_stay_together_wherever_the_cut_falls(compact, budget):
    session = Session()
    session.say("Check the three services.")
    for _ in range(12):
        session.round(prose(200), prose(90), prose(150))
    compact(session, budget=budget)
    assert_paired(session.view)
    assert gauge.measure(session.context).tokens <= budget


def test_one_prompt_and_many_rounds_are_cut_between_rounds_and_the_prompt_stays(compact):
    session = Session()
    task = session.say("Port the parser to the new grammar.")
    session.work(120, 150)
    latest = session.view[-2:]
    assert gauge.must_compact(session.context)
    rewrite = compact(session)
    assert session.view[0] is task
    assert session.view[1].item == rewrite.briefing
    assert isinstance(session.view[2].item, Reply)
    assert session.view[-2:] == latest
    assert rewrite.tokens_after < 0.6 * gauge.trigger(session.context)
    assert "Carry on" in rewrite.briefing.text


def test_what_cannot_shrink_is_named(compact):
    tools = (ToolDef(name="big", description=prose(2000), parameters_json="{}"),)
    session = Session(4000, prompt=prompt(prose(1700), tools=tools))
    session.say("Use tabs.", "pin")
    session.say("Go.")
    session.work(3)
    with pytest.raises(CannotShrink, match=r"system prompt [\d,]+, tool definitions [\d,]+, pins \d+"):
        compact(session)


def test_a_tail_that_does_not_fit_beside_the_prompt_is_cut_and_compaction_does_not_repeat(compact):
    session = Session(8000, prompt=prompt(prose(4500)))
    session.say("Read the log.")
    (result,) = session.round(f"first line\n{prose(9000)}\nlast line")
    compact(session)
    assert not gauge.must_compact(session.context)
    assert_paired(session.view)
    text = session.view[-1].item.text
    assert text.startswith("first line") and text.endswith("last line") and handle(result.ref) in text


def test_a_request_larger_than_the_window_is_cut_with_its_handle(compact):
    session = Session(8000)
    request = session.say(f"Review this:\n{prose(20_000)}\nAnswer in French.")
    compact(session)
    assert not gauge.must_compact(session.context)
    assert session.view[-1].item.origin == "user"
    assert "Answer in French." in session.text and handle(request.ref) in session.text


def test_a_large_request_that_fits_stays_whole(compact):
    session = Session()
    request = session.say(prose(9000))
    session.work(30)
    compact(session)
    assert session.view[0] is request
    assert not gauge.must_compact(session.context)


def test_results_that_the_model_has_not_read_stay_whole(compact):
    session = Session()
    session.say("Go.")
    session.work(45)
    results = session.round(prose(2500), prose(2500))
    session.say("A sub-agent is done.", "child")
    compact(session)
    assert session.view[-3:-1] == results


def test_huge_arguments_stay_a_json_object(compact):
    session = Session(4000)
    session.say("Write it.")
    session.round("Written.", name="write_file", arguments={"path": "a.txt", "content": prose(9000)})
    compact(session)
    assert_paired(session.view)
    assert '"path": "a.txt"' in session.view[-2].item.calls[0].arguments


def test_a_rule_survives_ten_compactions_word_for_word(compact):
    session = Session(8000)
    session.say("Upgrade the ORM.")
    session.answer("Started.")
    session.say("Never touch migrations/")
    session.answer("Understood.")
    session.say(f"{prose(900)} You must keep Python 3.9 working. {prose(900)}")
    session.answer("Yes.")
    pin = session.say("Answer in Dutch.", "pin")
    for turn in range(10):
        for part in range(15):
            session.say(f"Next is part {turn}.{part}, please.")
            session.work(1)
            session.answer("Done.")
        compact(session)
        assert "Never touch migrations/" in session.text
        assert "Upgrade the ORM." in session.text
        assert pin in session.view
    assert sum(getattr(entry.item, "origin", "") == "summary" for entry in session.view) == 1


def test_a_rule_inside_a_long_message_is_carried(compact):
    session = Session()
    session.say(f"{prose(3000)} You must keep Python 3.9 working. {prose(3000, 'rest')}")
    session.work(30)
    session.say("Go on.")
    assert "You must keep Python 3.9 working." in compact(session).briefing.text


def test_the_new_request_is_active_and_the_finished_one_is_history(compact):
    session = Session()
    session.say("Fix the login bug.")
    session.work(30)
    session.answer("The login bug is fixed.")
    request = session.say("Now write the changelog.")
    briefing = compact(session).briefing.text
    assert session.view[-1] is request
    assert "Now write the changelog." not in briefing
    assert "history" in briefing.partition("Fix the login bug.")[0].rpartition("##")[2]


def test_screenshots_are_budgeted_by_bytes_whatever_the_window(compact):
    session = Session(None)
    session.say("Click through the app.")
    compactions = 0
    for shot in range(40):
        image = Image(blob=f"blob{shot}", media_type="image/png", size=3_000_000)
        session.round("Shot.", images=(image,))
        if gauge.must_compact(session.context):
            compact(session)
            compactions += 1
        shown = [image for entry in session.view for image in getattr(entry.item, "images", ())]
        assert sum(image.size for image in shown) * 4 / 3 <= gauge.REQUEST_BYTES
        assert shown[-1] == image
    assert 5 <= compactions < 20


def test_files_todos_and_children_are_carried_through_every_compaction(compact):
    session = Session(todos=["Add the index"], children=["tester 77aa01"])
    session.say("Go.")
    session.round("Done.", name="Edit", arguments={"file_path": "/app/db.py", "old_string": "a"})
    session.round("Done.", name="apply_patch", arguments={"input": "*** Update File: web/ui.ts\n+x"})
    session.round("", arguments={"cmd": "echo hi > notes.txt; cat setup.cfg"})
    session.round("x", name="str_replace_editor", arguments={"command": "view", "path": "/app/api.py"})
    session.round("No.", name="write_file", arguments={"path": "/etc/locked.conf"}, error=True)
    for _ in range(3):
        session.work(50)
        rewrite = compact(session)
    sections = dict(part.split("\n", 1) for part in rewrite.briefing.text.split("\n\n## ")[1:])
    assert sections["Files changed"].split("\n") == ["- notes.txt", "- web/ui.ts", "- /app/db.py"]
    assert sections["Files read most recently"].split("\n") == ["- /app/api.py", "- setup.cfg"]
    assert "locked.conf" in sections["Failed attempts"]
    assert "Add the index" in sections["Todos"]
    assert "tester 77aa01" in sections["Sub-agents still running"]
    assert rewrite.receipt.kept["files_changed"] == 3


def test_another_tools_todos_are_carried_with_their_progress():
    session = Session()
    session.say("Go.", "imported")
    todos = [{"content": "Old thing", "status": "completed"}, {"content": "New thing", "status": "pending"}]
    session.round("Noted.", name="TodoWrite", arguments={"todos": todos})
    session.work(30)
    text = session.extract().briefing.text
    assert "- Old thing (completed)\n- New thing (pending)" in text


def test_the_receipt_lists_exactly_what_left(compact):
    session = Session()
    session.say("Go.")
    names = [f"handler_{at}" for at in range(700)] + [f"src/part{at}/main.go" for at in range(500)]
    session.round("\n".join(names))
    session.work(10)
    receipt = compact(session, budget=2000).receipt
    lost = set(names) - set(session.text.split())
    assert receipt.lost_total == len(lost) < len(names)
    assert receipt.lost_paths and receipt.lost_identifiers
    assert {*receipt.lost_paths, *receipt.lost_identifiers} <= lost


def test_a_compaction_that_would_not_shrink_is_refused(compact):
    session = Session()
    session.say("Hello.")
    session.answer("Hello.")
    with pytest.raises(CannotShrink, match="would not make the context smaller"):
        compact(session)


def test_a_budget_that_is_too_small_says_which_would_do(compact):
    session = Session(prompt=prompt(prose(500)))
    session.say("Go.")
    session.work(20)
    with pytest.raises(CannotShrink, match="system prompt") as refusal:
        compact(session, budget=300)
    least = int(str(refusal.value).split()[-1].strip(".").replace(",", ""))
    assert session.extract(budget=least).tokens_after <= least


def test_thinking_leaves_with_the_prefix_that_signed_it(compact):
    session = Session()
    session.say("Go.")
    for _ in range(30):
        session.round(prose(300), blocks=[Thinking(model="m", block_json='{"signature": "secret"}')])
    compact(session)
    assert "secret" not in repr(session.view) + repr(session.asked)


def test_the_extractive_method_is_deterministic_and_its_preview_is_true():
    session = Session()
    session.say("Go.")
    session.work(40)
    preview = summarise.preview(session.context, use_model=False, budget=3000)
    assert session.extract(budget=3000) == preview.model_copy(update={"reason": "test"})


def test_another_tools_summary_is_passed_on_whole_by_the_extractive_method():
    session = Session()
    summary = "We chose SQLite.\nThe cache was the culprit."
    session.add(Message(origin="summary", text=summary))
    for _ in range(3):
        session.say("Go on.")
        session.work(40)
        assert session.extract().summary == summary
        assert session.text.count(summary) == 1


@pytest.mark.parametrize(
    ("window", "messages", "tokens", "eligible"),
    [(200_000, 7, 5, False), (200_000, 8, 5, True), (200_000, 1, 2400, True), (2000, 1, 600, True)],
)
def test_any_one_condition_makes_a_session_eligible(window, messages, tokens, eligible):
    session = Session(window)
    for _ in range(messages):
        session.say(prose(tokens))
    reason = ineligible(session.context)
    assert reason is None if eligible else "too small" in reason
