"""Segue from Python: a step with a tool of the program's own, and how soon a user can begin."""

import json
import os
import pty
import subprocess
import sys
import time
from statistics import median

from benchmarks.contenders import COMMAND, DBOS, ROOT, Bench
from benchmarks.model import write_source
from benchmarks.peers import INSTRUCTION, KEY
from benchmarks.rows import Row, Target
from benchmarks.steps import median_step

_RUNS = 7
_PROGRAM = """
import json, sys, segue
from benchmarks.peers import read_file
model, instruction, prompt = json.load(sys.stdin)
agent = segue.Agent("reader", model=segue.Model(**model), instruction=instruction, tools=[read_file])
with segue.Client() as client:
    client.run(agent, prompt)
"""
_TEST = """
import segue
from segue.testing import ScriptedModel, call

def add(a: int, b: int) -> int:
    "Add two numbers."
    return a + b

def test_adds(tmp_path):
    model = ScriptedModel([call("add", a=2, b=3), "It is 5."])
    with segue.Client(tmp_path, in_process=True) as client:
        assert client.run(segue.Agent("sums", model=model, tools=[add]), "2 + 3?").reply == "It is 5."
"""


def _first_prompt(bench: Bench) -> float:
    """Seconds until a chat's prompt is drawn, with no engine running. Nothing is sent."""
    with bench.segue() as segue:
        ours, theirs = pty.openpty()
        env = bench.env | {"SEGUE_HOME": str(segue.home), "ANTHROPIC_API_KEY": KEY, "TERM": "xterm"}
        began, seen = time.monotonic(), b""
        with subprocess.Popen(
            COMMAND, cwd=bench.directory, env=env, stdin=theirs, stdout=theirs, stderr=theirs
        ) as chat:
            os.close(theirs)
            while b">" not in seen:
                seen += os.read(ours, 4096)
            seconds = time.monotonic() - began
            chat.kill()
        os.close(ours)
    return seconds


def library(bench: Bench) -> list[Row]:
    rounds = bench.sized(200)
    write_source(bench.directory, rounds)
    ours, beside = bench.model.job(rounds), {}
    model = json.loads((bench.directory / bench.agent_file()).read_text())["models"]["main"]
    with bench.segue() as segue:
        segue.warm()
        env = {"SEGUE_HOME": str(segue.home), "BENCHMARK_KEY": KEY, "PYTHONPATH": str(ROOT)}
        bench.run([sys.executable, "-c", _PROGRAM], env, json.dumps([model, INSTRUCTION, ours.prompt]))
    for name in bench.rivals(DBOS):
        bench.peer(name, [job := bench.model.job(rounds)])
        beside[name] = median_step(bench, job)

    def seconds(*arguments: str) -> float:
        plain = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return median(bench.run([sys.executable, *arguments], plain).seconds for _ in range(_RUNS))

    (bench.directory / "test_sums.py").write_text(_TEST)
    bare = {"with its names, which load on first use": seconds("-c", "from segue import *")}
    return [
        Row("A step with a Python tool", "ms", median_step(bench, ours), beside, Target(0.25, (DBOS,))),
        Row("`import segue`, with Python's start", "s", seconds("-c", "import segue"), bare, Target(0.3)),
        Row(
            "A test file with one agent and one tool",
            "s",
            seconds("-m", "pytest", "test_sums.py"),
            target=Target(2),
        ),
        Row(
            "`segue` to its first prompt",
            "s",
            median(_first_prompt(bench) for _ in range(_RUNS)),
            target=Target(0.5),
        ),
    ]
