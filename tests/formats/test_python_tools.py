"""Sessions that an earlier release left waiting for a Python program go on. Never regenerate their store."""

import shutil
from pathlib import Path

import pydantic
import pytest

import segue
from orchestrator.runtime import python_tools
from tests.harness import eventually

pytestmark = pytest.mark.sqlite
UNKNOWN = "Outcome unknown: the program ended while this tool ran"


@pytest.fixture
def client(tmp_path, monkeypatch):
    """It has no key, so a session pauses before it would call the stored agent's server."""
    monkeypatch.setattr(python_tools, "LEASE_SECONDS", 0)
    (home := tmp_path / "state").mkdir(mode=0o700)
    shutil.copy(Path(__file__).with_name("python-tools") / "segue.db", home)
    with segue.Client(home, env={"HOME": str(tmp_path), "SEGUE_OFFLINE": "1"}, in_process=True) as made:
        yield made


@pytest.mark.long
def test_open_tool_calls_are_answered_once_and_in_order(client):
    ran = []

    def look(n: int, call: segue.ToolCall) -> str:
        """Look."""
        ran.append((call.session, "look", call.key))
        return f"Looked at {n}."

    def charge(n: int, call: segue.ToolCall) -> str:
        """Charge."""
        ran.append((call.session, "charge", call.key))
        return f"Charged {n}."

    # Serving sends no command, so the calls must be found in the listing as that release wrote it.
    client.serve(segue.Agent("clerk", tools=[look, charge]), block=False)
    client.up()
    expected = {
        "offered": (["Charged 1.", "Looked at 2."], ["charge", "look"]),
        "running": ([UNKNOWN, "Looked at 2."], ["look"]),
        "repeatable": (["Looked at 1.", "Charged 2."], ["look", "charge"]),
        "answered": (["Charged before the upgrade.", "Looked at 2."], ["look"]),
    }
    ids = {info.title: info.session for info in client.sessions()}
    eventually(lambda: {info.title for info in client.sessions() if info.need == "key"} == set(expected))
    for title, (results, tools) in expected.items():
        found = [entry.text for entry in client.history(title) if entry.role == "tool"]
        assert [text[: len(start)] for text, start in zip(found, results, strict=True)] == results
        assert [tool for session, tool, _ in ran if session == ids[title]] == tools
        client.verify(title)
    assert (ids["repeatable"], "look", f"{ids['repeatable']}-6") in ran, "A retry keeps its key."


@pytest.mark.long
def test_an_open_output_check_is_answered(client):
    class Total(pydantic.BaseModel):
        cents: int

    assert client.wait("checking", agent=segue.Agent("typed", output=Total)).output == Total(cents=4)
