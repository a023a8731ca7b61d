import pytest

from eventstore.records import StoredEvent
from orchestrator.cli.markdown import MarkdownPrinter
from orchestrator.cli.printer import Printer, print_message
from orchestrator.model.items import Message, ModelFacts, Prompt, ToolResult
from orchestrator.model.team import ModelConfig
from orchestrator.session.events import EVENTS, PromptFrozen, ToolFinished
from orchestrator.transport.local import Local
from orchestrator.verbs.run.control import Wait
from orchestrator.verbs.run.follow import Began, Happened


def shown(capsys, *events):
    printer = Printer(as_json=False)
    printer(Began(session="session"))
    for seq, event in enumerate(events, 1):
        name, version, body = EVENTS.encode(event)
        printer(Happened.of("session", StoredEvent(seq, name, version, 0, body)))
    return capsys.readouterr().err


def test_a_warning_about_the_tools_is_shown_once(capsys):
    facts = ModelFacts(model=ModelConfig(api="chat", provider="vllm", model="m"), max_tokens=100)
    frozen = PromptFrozen(
        prompt=Prompt(facts=facts, system=""), summariser=facts, threshold=0.9, warnings=("It is down.",)
    )
    assert shown(capsys, frozen, frozen) == "It is down.\n"


def test_a_final_line_end_is_not_counted_as_a_line(capsys):
    results = (
        ToolFinished(result=ToolResult(call="a", name="shell", text=text)) for text in ("one\n", "a\nb\n")
    )
    assert shown(capsys, *results) == "  ← one\n  ← 2 lines\n"


def test_a_failed_command_shows_the_end_of_its_output(capsys):
    text = "test session starts\n" + "passed\n" * 50 + "1 failed\n[exit status 1]\n[Sandbox: A note.]"
    printed = shown(capsys, ToolFinished(result=ToolResult(call="a", name="shell", text=text, error=True)))
    assert (
        printed.endswith("passed 1 failed [exit status 1]\n  [Sandbox: A note.]\n")
        and "starts" not in printed
    )


def test_a_sub_agents_patch_is_shown_as_a_diff(capsys):
    report = "Done.\ndiff --git a/a b/a\n@@ -1 +1 @@\n-old\n+new\n"
    diff = "  diff --git a/a b/a\n  @@ -1 +1 @@\n  -old\n  +new\n"
    print_message(Message(origin="child", text=report))
    assert capsys.readouterr().err == f"[Report] Done.\n{diff}"
    assert diff in shown(capsys, ToolFinished(result=ToolResult(call="a", name="transfer_task", text=report)))


def test_bad_settings_do_not_cost_a_finished_turn_its_result(world, capsys):
    world.serve(["Hello."])
    session = world.run()
    (world.home / "settings.toml").write_text("yelow = 0.5")
    result = Local(world.home, world.env | world.variables).call(Wait(session=session), Printer(as_json=True))
    assert result.reply == "Hello." and "yelow" in capsys.readouterr().err


@pytest.mark.parametrize("step", [1, 7])
def test_markdown_is_the_same_however_it_is_cut_into_pieces(capsys, step):
    text = "Title\n===\n\n9. a\n\n10. b\n\n```\n# x\n\n- y\n```\nSee\n| a |\n|---|\n| 1 |\n\n[1]: http://a.invalid\n"
    printer, printed = MarkdownPrinter(lambda: 40), []
    for size in (len(text) + 1, step):
        for at in range(0, len(text), size):
            printer.add(text[at : at + size])
        printer.finish()
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1] and "http://a.invalid" in printed[0]
