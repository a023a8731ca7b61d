"""The worked example in docs/debugging.md, as it is written there."""

import re
from pathlib import Path

import pytest

from tests.docs.console import play
from tests.fake_model import FakeModel, use
from tests.harness import agent_file

SERVICES = ["api.yaml", "worker.yaml", "web.yaml"]


def scripted(request):
    if request.results and request.results[-1].name == "write_file":
        return "I wrote staging.env."
    unread = ["NOTES.md", *SERVICES][len(re.findall(rb'"tool_use"', request.body)) :]
    if unread:
        return use("read_file", path=unread[0])
    seen = re.search(r"port (\d+)", request.text)
    return use("write_file", path="staging.env", content=f"DB_PORT={seen[1] if seen else 5432}\n")


def steady(text):
    """Ids are random, times vary, and sizes and costs follow the tools' descriptions and the tokenizer."""
    return re.sub(r"\b[0-9a-f]{12}\b|\b[0-9a-f]{6}(?=:)|\d+,\d{3}|\$0\.\d+|\d\.\d s", "#", text.strip())


@pytest.mark.long
def test_the_worked_example_goes_as_written(segue, tmp_path):
    (tmp_path / "NOTES.md").write_text("Deploys go out on Tuesdays.\nStaging's database is on port 6543.\n")
    for name in SERVICES:
        lines = (f"{Path(name).stem}_option_{n}: enabled\n" for n in range(170))
        (tmp_path / name).write_text("".join(lines))
    with FakeModel(scripted) as model:
        agent_file(tmp_path, model, toolsets=[{"type": "filesystem"}], max_old_tool_call_tokens=2000)
        printed = play(segue, "debugging.md", steady)
    assert [text for text in printed if text.startswith("DB_PORT")] == ["DB_PORT=5432\n", "DB_PORT=6543\n"]
