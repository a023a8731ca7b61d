"""docs/tutorial.md, as it is written there."""

import re
import shlex
from pathlib import Path

from tests.fake_model import FakeModel, use
from tests.harness import KEY_NAME

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"
CONSOLE = re.compile(r"(?s)```console\n(.*?)```")


def scripted(request):
    if "Never deploy on a Friday" in request.text:
        return "Yes, unless tomorrow is a Friday."
    if not request.results:
        return use("read_file", path="NOTES.md")
    return "Nothing says how to roll back." if "important gap" in request.system else "On Tuesdays."


def play(segue, commands):
    """What each command prints."""
    history = (f"Release {n} went out in week {n % 52 + 1}, with no trouble.\n" for n in range(600))
    (segue.cwd / "NOTES.md").write_text("Deploys go out on Tuesdays.\n" + "".join(history))
    with FakeModel(scripted) as model:
        served = f"base_url: {model.url}, token_key: {KEY_NAME}, provider_opts: {{context_size: 200000}}"
        agents = re.search(r"(?s)```yaml\n(.*?)```", PAGE.read_text())[1]
        (segue.cwd / "agent.yaml").write_text(f"{agents}providers: {{anthropic: {{{served}}}}}\n")
        return [segue(*shlex.split(command)[1:]).stdout for command in commands]


def steady(text):
    """Ids are random, and sizes follow the tools' descriptions and the tokenizer."""
    return re.sub(r"\b[0-9a-f]{12}\b|\d[\d,.]*k?|[▒█─]+", "#", text).split()


def test_it_goes_as_written(own_segue):
    steps = re.split(r"(?m)^\$ ", "".join(CONSOLE.findall(PAGE.read_text())))[1:]
    commands, shown = zip(*(step.split("\n", 1) for step in steps), strict=True)
    assert list(map(steady, play(own_segue, commands))) == list(map(steady, shown))
