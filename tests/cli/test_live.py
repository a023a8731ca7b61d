import json

import pytest
import typer

from orchestrator.cli.live import Printer, conclude
from orchestrator.model.items import ModelFacts, Prompt, Result
from orchestrator.model.team import Model
from orchestrator.session.events import PromptFrozen, ToolFinished
from orchestrator.transport.local import Local
from orchestrator.verbs.follow import Update, standing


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


def test_bad_settings_do_not_cost_a_finished_turn_its_result(world, capsys):
    world.serve(["Hello."])
    session = world.run()
    (world.home / "settings.toml").write_text("yelow = 0.5")
    connection = Local(world.home, world.env).connection
    with pytest.raises(typer.Exit) as ended:
        conclude(connection, standing(connection.archive, session), as_json=True)
    printed = capsys.readouterr()
    assert (
        ended.value.exit_code == 0 and json.loads(printed.out)["reply"] == "Hello." and "yelow" in printed.err
    )
