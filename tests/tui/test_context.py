import json
import re
import threading

import pytest

from orchestrator.model.errors import BadInput
from orchestrator.queries.conversation import conversation
from orchestrator.verbs.context import forks, moves
from orchestrator.verbs.read.pages import PAGE, EventRange, ReadPage
from orchestrator.verbs.run import sessions
from tests.fake_model import FakeModel, use
from tests.harness import agent_file, model_entry
from tests.tui.driver import Window, alone, start

SUMMARY = "## Goal\nCount the words.\n\n## Progress\nSeveral rounds of counting are done.\n\n## Next\nGo on."


def words(number, size=600):
    return " ".join(f"w{number}x{n}" for n in range(size))


def is_summary(request):
    return "You are root." not in request.system and "You are helper." not in request.system


def talker(request):
    return SUMMARY if is_summary(request) else words(len(request.messages))


def talked(segue, file, turns, **options):
    session = start(segue, file, "Count the words.", **options)
    for turn in range(turns - 1):
        segue.call(sessions.Send(session=session, text=f"Round {turn}"))
    return session


@pytest.mark.long
def test_the_banner_turns_yellow_then_red_and_compacts_into_a_new_tab(segue, tmp_path):
    go = threading.Event()
    with FakeModel(lambda request: (not is_summary(request) or go.wait(60)) and talker(request)) as model:
        models = {"main": model_entry(model, 16_000), "roomy": model_entry(model)}
        file = agent_file(tmp_path, model, compaction_model="roomy", top={"models": models})
        session = alone(segue, talked(segue, file, 1, title="long"))
        with Window(segue, session) as ui:
            banner, levels = ui.workspace.query_one("Banner"), {}
            while (info := ui.connection.archive.info(session)).tokens < 0.8 * 16_000:
                segue.call(sessions.Send(session=session, text="More"))
                info = ui.connection.archive.info(session)
                ui.until(lambda info=info: ui.workspace.tab.info.seq == info.seq)
                levels[info.tokens / 16_000] = ui.do(lambda: banner.display and set(banner.classes))
            expected = {share: share >= 0.6 and {"-red" if share >= 0.8 else "-yellow"} for share in levels}
            assert levels == expected and {"-yellow"} in levels.values()
            ui.click("Compact & Continue")
            ui.see("Summarizing chunk 1/")
            ui.type("Typed meanwhile")
            go.set()
            ui.see("long (compacted) ▾", "Compacted from", "Typed meanwhile")
            assert ui.workspace.tab.info.tokens < info.tokens == ui.connection.archive.info(session).tokens


@pytest.mark.long
def test_context_compacts_a_sub_agent_and_slash_commands_work_on_the_tab(segue, tmp_path):
    def script(request):
        if "You are root." in request.system and len(request.messages) == 1:
            return use("transfer_task", agent="helper", task="Count.")
        return talker(request)

    with FakeModel(script) as model:
        models = {"main": model_entry(model, model="a-rather-long-name-scripted")}
        file = agent_file(
            tmp_path, model, sub_agents=["helper"], agents={"helper": {}}, top={"models": models}
        )
        session = alone(segue, talked(segue, file, 6))
        [(_, child)] = segue.connection().archive.tree(session)
        for _ in range(6):
            segue.call(sessions.Send(session=child.session, text="More"))
        with Window(segue, session, (80, 40)) as ui:
            ui.type("/cont")
            ui.see("Show what fills the context")
            ui.press("enter", "enter")
            ui.see("Total", "Automatic compaction starts at")
            ui.press("down", "enter")
            ui.see("Compacted: ")
            assert "context_rewritten" in set(segue.events(child.session)) - set(segue.events(session))
            ui.press("escape")
            ui.enter("/pin Never touch migrations/")
            ui.see("Pinned by the user")
            ui.enter("/compact Keep the numbers")
            ui.see("Compacted from")
            assert "Keep the numbers" in model.requests[-1].text
            ui.enter("/cost")
            rows = ui.see("With its sub-agents $", "scripted (compaction)", child.session).split("\n")
            ends = [found.end(1) for row in rows if (found := re.search(r"│.*  (Cost) *│", row))]
            assert len(ends) == 3 and len(set(ends)) == 1
            assert sum(bool(re.search(r"\d  \$\d\.\d{4} *│", row)) for row in rows) == 2 + 8
            ui.press("escape")
            ui.enter("/undo")
            ui.see("was undone")


@pytest.fixture
def pair(segue, tmp_path):
    with FakeModel(lambda request: "The same long answer. " * 100) as model:
        file = agent_file(tmp_path, model, agents={"critic": {}})
        source = alone(segue, talked(segue, file, 3, title="source"))
        yield source, start(segue, file, "Review.", agent="critic", title="review"), file


def figures(moved):
    if moved.tokens_before == moved.tokens_after:
        return f"{moved.tokens_after:,} tokens, without cleaning"
    return f"{moved.tokens_before:,} → {moved.tokens_after:,} tokens"


@pytest.mark.long
def test_a_merge_shows_the_true_figures_and_opens_a_new_tab(segue, pair):
    source, target, file = pair
    start(segue, file, agent="critic", title="spare")
    with Window(segue, source) as ui:
        whole, clean = (
            segue.call(moves.Merge(session=source, target=target, clean=c, dry_run=True))
            for c in (False, True)
        )
        assert clean.tokens_after < whole.tokens_after
        ui.command("merge into")
        listing = ui.see("critic · 2 tabs", "○ idle", file.parent.name[-20:], figures(whole))
        ui.press("ctrl+p")
        ui.type(source)
        assert ui.see("cannot be merged into itself").index("Paste ID") == listing.index("Paste ID")
        ui.press("ctrl+p")
        ui.type("review")
        ui.lose("spare  ")
        ui.click("Clean context")
        ui.see(figures(clean))
        ui.click("Merge Into")
        ui.see("review + source ▾", f"Merged: {figures(clean)}")
        ui.press("f5")
        ui.see("M merge")


@pytest.mark.long
def test_a_context_is_sent_to_a_pasted_id_an_agent_file_and_another_tool(segue, pair):
    source, target, file = pair
    with Window(segue, source) as ui:
        planned = segue.call(moves.TransferToSession(session=source, target=target, dry_run=True))
        for pasted, shown in ((target, "review ▾"), (f"{file}:critic", "source (to critic) ▾")):
            ui.press("alt+a")
            ui.click("Paste ID")
            ui.type(pasted)
            ui.see(figures(planned))
            ui.press("enter")
            ui.see(shown, "Transferred from")
            ui.do(lambda: ui.workspace.select(source))
        ui.press("alt+a")
        ui.see("Other tools")
        ui.enter("codex")
        ui.see("codex resume")
    assert list(segue.home.parent.glob("user/.codex/sessions/**/*.jsonl"))


@pytest.mark.long
def test_a_conversation_is_exported_copied_and_published(segue, pair, tmp_path):
    gh = tmp_path / "bin" / "gh"
    gh.parent.mkdir()
    gh.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/asked\necho https://gist.github.com/stand-in\n')
    gh.chmod(0o755)
    segue.env["PATH"] = str(gh.parent)
    page = tmp_path / "page.html"
    page.write_text("mine")
    with Window(segue, pair[0]) as ui:
        ui.command("export as html")
        ui.see("Export as HTML to")
        ui.enter(str(page))
        ui.see("Replace it")
        assert page.read_text() == "mine"
        ui.click("Replace it")
        ui.see("Exported to")
        assert "The same long answer." in page.read_text()
        ui.command("copy to clipboard")
        ui.until(lambda: "Round 1" in ui.app.clipboard)
        ui.command("gist")
        ui.click("Secret gist")
        ui.until(lambda: ui.app.clipboard == "https://gist.github.com/stand-in")
    assert "--public" not in (tmp_path / "asked").read_text()


@pytest.mark.long
def test_the_timeline_shows_each_context_and_exact_request_and_forks(segue, tmp_path):
    with FakeModel(talker) as model:
        session = alone(segue, talked(segue, agent_file(tmp_path, model), 6, title="traced"))
        segue("compact", session)
        with Window(segue, session) as ui:

            def detail():
                return "".join(text for text, _ in ui.app.screen.detail.lines)

            ui.enter("/timeline")
            assert re.search(r"^ +C *$", ui.see("C compaction", "█"), re.M)
            ui.see("turn ended: done")
            ui.until(lambda: "Summary written by a program" in detail())
            ui.press("home", "right", "right")
            ui.until(lambda: detail().endswith("Round 0"))
            ui.press("3")
            ui.until(lambda: detail().endswith(model.requests[1].body.decode()))
            ui.press("right_square_bracket", "4")
            ui.see("context_rewritten", json.dumps("compaction"))
            ui.press("home", "right", "f")
            ui.click("Fork from event")
            ui.see("traced (fork", "Forked from")
            assert ui.workspace.tab.info.entries == 1


def test_earlier_pages_are_read_only_when_they_are_scrolled_to(segue, tmp_path):
    with FakeModel(lambda request: f"Reply {len(request.messages) // 2}.") as model:
        session = talked(segue, agent_file(tmp_path, model), PAGE + 4)
    with Window(segue, session, (80, 24)) as ui:
        ui.see(f"Reply {PAGE + 3}.")
        assert len(ui.workspace.conversation.children) == PAGE
        ui.until(lambda: ui.press("pageup", "pageup") or "Reply 0." in ui.text())
        assert len(ui.workspace.conversation.children) == 2 * (PAGE + 4)


def test_pages_read_backwards_give_the_whole_conversation_through_forks_and_merges(segue, tmp_path):
    connection = segue.connection()
    with FakeModel(lambda request: f"About {request.last_text}") as model:
        trunk = talked(segue, agent_file(tmp_path, model), 8)
        branch = segue.call(forks.Fork(session=trunk))
        for session in (trunk, branch) * 4:
            segue.call(sessions.Send(session=session, text=f"More for {session}"))
    merged = segue.call(forks.Fork(session=segue.call(moves.Merge(session=branch, target=trunk)).session))
    page = segue.call(ReadPage(session=merged))
    rows = page.rows
    while page.earlier:
        page = segue.call(ReadPage(session=merged, earlier=page.earlier))
        rows[:0] = page.rows
    with pytest.raises(BadInput, match="no part of"):
        segue.call(ReadPage(session=trunk, earlier=[EventRange(session=merged, upto=1)]))

    def items(contents):
        return [each for each in contents if type(each).__name__ != "Marker"]

    whole = items(line.content for line in conversation(connection.archive, merged)[0].lines)
    assert items(rows) == whole and len(whole) > PAGE
