"""The worked example in docs/debugging.md, as it is written there."""

import re
import shlex
from pathlib import Path

from tests.fake_model import FakeModel, use
from tests.harness import agent_file

PAGE = Path(__file__).parents[2] / "docs" / "debugging.md"
SERVICES = ["api.yaml", "worker.yaml", "web.yaml"]


def scripted(request):
    if request.results and request.results[-1].name == "write_file":
        return "I wrote staging.env."
    unread = ["NOTES.md", *SERVICES][len(re.findall(rb'"tool_use"', request.body)) :]
    if unread:
        return use("read_file", path=unread[0])
    seen = re.search(r"port (\d+)", request.text)
    return use("write_file", path="staging.env", content=f"DB_PORT={seen[1] if seen else 5432}\n")


def play(segue, directory, commands):
    """What each command prints."""
    (directory / "NOTES.md").write_text("Deploys go out on Tuesdays.\nStaging's database is on port 6543.\n")
    for name in SERVICES:
        lines = (f"{Path(name).stem}_option_{n}: enabled\n" for n in range(170))
        (directory / name).write_text("".join(lines))
    with FakeModel(scripted) as model:
        agent_file(directory, model, toolsets=[{"type": "filesystem"}], max_old_tool_call_tokens=2000)
        for program, *arguments in map(shlex.split, commands):
            yield (directory / arguments[0]).read_text() if program == "cat" else segue(*arguments).stdout


def steady(text):
    """Ids are random, and sizes follow the tools' descriptions and the tokenizer."""
    return re.sub(r"\b[0-9a-f]{12}\b|\b[0-9a-f]{6}(?=:)|\d+,\d{3}", "#", text.strip())


def test_the_worked_example_goes_as_written(segue, tmp_path):
    blocks = "".join(re.findall(r"```console\n(.*?)```", PAGE.read_text(), re.DOTALL))
    commands, shown = zip(*(step.split("\n", 1) for step in re.split(r"(?m)^\$ ", blocks)[1:]), strict=True)
    printed = list(play(segue, tmp_path, commands))
    assert list(map(steady, printed)) == list(map(steady, shown))
    assert [text for text in printed if text.startswith("DB_PORT")] == ["DB_PORT=5432\n", "DB_PORT=6543\n"]
