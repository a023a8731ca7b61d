from orchestrator.cli.live import Printer
from orchestrator.client.follow import Update
from orchestrator.config.spec import Model
from orchestrator.context.items import ModelFacts, Prompt, Result
from orchestrator.session.events import PromptFrozen, ToolFinished


def shown(capsys, *events):
    printer = Printer("session", as_json=False)
    for seq, event in enumerate(events, 1):
        printer(Update("session", seq, event))
    return capsys.readouterr().err


def test_a_warning_about_the_tools_is_shown_once(capsys):
    facts = ModelFacts(model=Model(api="chat", provider="vllm", model="m"), max_tokens=100)
    frozen = PromptFrozen(
        prompt=Prompt(facts=facts, system=""), summariser=facts, threshold=0.9, warnings=("It is down.",)
    )
    assert shown(capsys, frozen, frozen) == "It is down.\n"


def test_a_final_line_end_is_not_counted_as_a_line(capsys):
    results = (ToolFinished(result=Result(call="a", name="shell", text=text)) for text in ("one\n", "a\nb\n"))
    assert shown(capsys, *results) == "  ← one\n  ← 2 lines\n"
