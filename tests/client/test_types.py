"""What a type checker knows of the public names."""

import asyncio
import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

import segue
from orchestrator.client import typed_events
from orchestrator.client.agents import AgentKeys, ModelKeys
from orchestrator.config.values import Section
from orchestrator.session.events import EVENTS
from segue.testing import ScriptedModel, call

TYPED = Path(__file__).parent / "typed"


@pytest.mark.slow
def test_mypy_reports_each_mistake_and_nothing_else(tmp_path):
    pytest.importorskip("mypy")
    files = sorted(TYPED.glob("*.py"))
    wanted = {
        (file.name, str(number), found[1])
        for file in files
        for number, line in enumerate(file.read_text().splitlines(), 1)
        if (found := re.search(r"  # error: ([\w-]+)$", line))
    }
    options = ["--strict", "--config-file=", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    command = [sys.executable, "-m", "mypy", *options, *files]
    done = subprocess.run(command, cwd=TYPED.parents[2], capture_output=True, text=True)
    reported = set(re.findall(r"(\w+\.py):(\d+): error: .*\[([\w-]+)\]$", done.stdout, re.MULTILINE))
    assert wanted and reported == wanted, done.stdout + done.stderr


def test_the_typed_program_runs(place, client, monkeypatch, capsys):
    script = [call("my_orders"), call("refund", cents=500), {"refunded": True}, {"refunded": False}]
    model = ScriptedModel([*script, '{"refunded":  true}'])
    agent, connect = segue.Agent, segue.AsyncClient
    monkeypatch.setattr(segue, "Agent", lambda name, **keys: agent(name, **keys | {"model": model}), False)
    monkeypatch.setattr(segue, "AsyncClient", lambda: connect(place.home, env=place.env), False)
    client.up()
    asyncio.run(runpy.run_path(TYPED / "shop.py")["main"]())
    assert capsys.readouterr().out.startswith('refunded=True\n{"refunded":  true}[Info(')
    first, _ = client.sessions(labels={"user": "alice"})
    entries = list(client.events(first.session, follow=False))
    assert all(isinstance(it, segue.Event) and type(it.event) is EVENTS.kinds[it.type] for it in entries)
    assert [it.event.result.text for it in entries if it.type == "tool_finished"] == ["[7]", "Refunded"]


def test_annotations_can_be_evaluated():
    for generic in (segue.Agent, segue.Result, segue.Update, segue.TaskStatus, segue.BatchSummary):
        assert get_args(generic[int] | None)
    assert all(getattr(segue, name) for name in segue.__all__)


def test_every_kind_of_event_is_paired_with_its_record():
    pairs = re.findall(r'Literal\["(\w+)"\], e\.(\w+)', inspect.getsource(typed_events))
    assert dict(pairs) == {name: kind.__name__ for name, kind in EVENTS.kinds.items()}


def test_the_keywords_are_the_keys_that_an_agent_file_takes(client, monkeypatch):
    asked, read = {}, Section.__getitem__

    def noting(section, key):
        asked.setdefault(section.value.path, set()).add(key)
        return read(section, key)

    def keywords(kind, more):
        parameters = inspect.signature(kind.__init__).parameters.values()
        return {it.name for it in parameters if it.kind is it.KEYWORD_ONLY} | more.__optional_keys__

    monkeypatch.setattr(Section, "__getitem__", noting)
    shared = {"budget": {"max_cost": 1}, "mcps": {}, "models": {}, "providers": {}}
    assert client.run(segue.Agent("a", model=ScriptedModel(["Hi."]), **shared), "Go.").reply == "Hi."
    refused = {"rag", "code_mode_tools", "cache", "routing"}
    only_in_files = {"use_toolsets", "use_commands", "use_skills", "first_available"}
    only_in_code = {"version", "tools", "output"}
    assert keywords(segue.Model, ModelKeys) == asked["models", "model-1"] - refused - only_in_files
    of_agents = asked["agents", "a"] - refused - only_in_files
    assert keywords(segue.Agent, AgentKeys) == of_agents | only_in_code | shared.keys()
