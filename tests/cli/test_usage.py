import re

import pytest
from typer.main import get_command

from orchestrator.cli.app import app
from tests.fake_model import FakeModel
from tests.harness import KEY
from tests.terminal import Terminal


@pytest.mark.parametrize(
    ("arguments", "cause", "command"),
    [
        (["lss"], "Did you mean 'ls'", "segue"),
        (["—help"], "No such command", "segue"),
        (["compact", "a", "--budget", "100k"], "'--budget'", "segue compact"),
        (["tab", "close"], "Missing argument", "segue tab close"),
    ],
)
def test_a_mistyped_command_gets_two_lines(segue, arguments, cause, command):
    problem, remedy = segue(*arguments, code=2).stderr.splitlines()
    assert cause in problem
    assert remedy == f"See `{command} --help`."


def test_no_arguments_give_the_help(segue):
    done = segue(code=2)
    assert "Run agents" in done.stdout
    assert not done.stderr


def test_the_help_leads_with_ten_commands_and_gives_flags_no_type(segue):
    first = segue("--help").stdout.split("Start here")[1].split("╰")[0]
    assert len(names := re.findall(r"(?m)^│ (\w+)", first)) == 10 and {"chat", "run", "diff"} <= {*names}
    for words in ((), ("run",), ("tab",), ("token", "create")):
        assert "<bool>" not in segue(*words, "--help").stdout
    commands = [get_command(app)]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        assert type(command).__module__ == "orchestrator.cli.app", command.name


def test_a_prompt_needs_no_command_and_no_file(segue):
    with FakeModel(lambda request: f"Reply {model.count}.") as model:
        env = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url}
        for missing in ("agnet", "my agent.yaml", "./my agent"):
            assert missing.removeprefix("./") in segue("run", missing, env=env, code=2).stderr
        assert segue("run", "read https://a.invalid/", "--no-sandbox", env=env).stdout == "Reply 1.\n"
        assert segue("--no-sandbox", "修复测试", env=env).stdout == "Reply 2.\n"
        with Terminal(segue, "fix the tests", "--no-sandbox", env=env) as terminal:
            terminal.see("Reply 3.")
            terminal.ready()
        assert segue("--continue", "and the docs", env=env).stdout == "Reply 4.\n"
        with Terminal(segue, "-c", env=env) as terminal:
            terminal.see("> and the docs")
            assert "> fix the tests" in terminal.text
    said = [request.last_text for request in model.requests]
    assert said == ["read https://a.invalid/", "修复测试", "fix the tests", "and the docs"]


def test_what_is_piped_to_a_short_form_is_attached(segue):
    with FakeModel(lambda request: f"Seen: {'heron' in request.last_text}") as model:
        env = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url}
        for form in ([], ["run"], ["-p"], ["-c", "-p"], ["-p", "-c"]):
            assert segue(*form, "explain this", input="heron", env=env).stdout == "Seen: True\n"
        assert segue("run", "coder", "explain this", input="heron", env=env).stdout == "Seen: False\n"
    assert "in quotes" in segue("fix", "the", "tests", code=2).stderr
