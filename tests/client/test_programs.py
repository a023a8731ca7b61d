"""Whole programs, each in a process of its own."""

import random
import re
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.fake_model import FakeModel, say, use
from tests.harness import eventually, model_entry

ROOT = Path(__file__).parents[2]
ORDERS = 40
SCRIPT = """
import time, segue

def charge(n: int) -> str:
    "Charge."
    with open("charged", "a") as file:
        print(n, file=file)
    time.sleep(0.05)
    return "Charged."

agent = segue.Agent("clerk", model=segue.Model(**{entry}), tools=[charge])
with segue.Client() as client:
    for n in range({orders}):
        print(n, client.run(agent, f"Order {{n}}", id=f"order-{{n}}").reply, flush=True)
"""


def python(segue, *arguments, fresh=False):
    env = segue.env | {"PYTHONPATH": str(ROOT / "examples")}
    command = [*([sys.executable] if fresh else segue.python()), *map(str, arguments)]
    done = subprocess.run(command, cwd=segue.cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_script_killed_50_times_repeats_no_effect_and_no_finished_call(own_segue, tmp_path):
    def script(request):
        number = int(re.search(r"Order (\d+)", request.text)[1])
        return (use("charge", n=number * 3 + request.round) if request.round < 3 else say("Done.")).after(
            0.03
        )

    chance, command = random.Random(1), [sys.executable, "job.py"]
    own_segue.prepare()
    with FakeModel(script) as model:
        (tmp_path / "job.py").write_text(SCRIPT.format(entry=model_entry(model), orders=ORDERS))
        for _ in range(50):
            before = model.count
            with subprocess.Popen(command, cwd=tmp_path, env=own_segue.env, stdout=subprocess.DEVNULL) as job:
                eventually(lambda before=before: model.count > before)
                time.sleep(chance.random() * 0.12)
                job.kill()
            assert job.returncode == -9
        assert python(own_segue, "job.py").count("Done.") == ORDERS
    assert max(Counter((tmp_path / "charged").read_text().split()).values()) == 1
    assert model.count == ORDERS * 4 == len({request.body for request in model.requests})


def test_importing_segue_loads_no_ray_and_no_sdk(segue):
    loaded = python(segue, "-c", "from segue import *; import sys; print(*sys.modules)", fresh=True).split()
    assert not {"ray", "anthropic", "openai", "tiktoken", "mcp", "httpx2"} & set(loaded)


@pytest.mark.long
def test_the_support_examples_approval_outlives_its_process(own_segue, tmp_path):
    own_segue.prepare()
    with FakeModel([use("refund", number=7, cents=2400), '{"refunded": true, "note": "Sorry."}']) as model:
        main = f"import segue, support_agent as it; it.main(segue.Model(**{model_entry(model)}), 't', 'Hm')"
        own_segue(*python(own_segue, "-c", main).split("waits: segue ")[1].split()[:3])
        assert not (tmp_path / "refunds.db").exists()
        for _ in range(2):
            assert python(own_segue, "-c", main) == "refunded=True note='Sorry.'\n"
    assert sqlite3.connect(tmp_path / "refunds.db").execute("SELECT cents FROM refunds").fetchall() == [
        (2400,)
    ]


def test_the_review_example_stops_at_its_cap_and_goes_on(segue, tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.md").write_text(f"Page {name}")
    segue.prepare()
    with FakeModel(lambda request: f'{{"summary": "{request.last_text}", "clarity": 4}}') as model:
        main = f"it.main(segue.Model(**{model_entry(model)}), it.Path(), %f)"
        main = f"import segue, review_documents as it; {main}"
        assert "/5" not in python(segue, "-c", main % 0.001)
        assert python(segue, "-c", main % 1).splitlines() == [f"{it}.md: 4/5. Page {it}" for it in "abc"]
    assert model.count == 3


def test_the_example_test_file_passes(segue):
    assert "1 passed" in python(segue, "-m", "pytest", "-p", "no:cacheprovider", ROOT / "examples")


@pytest.mark.slow
def test_the_manuals_programs_pass_strict_mypy(tmp_path):
    pytest.importorskip("mypy")
    pages = [
        (ROOT / name).read_text(encoding="utf-8")
        for name in ("README.md", "docs/python.md", "docs/programs.md")
    ]
    blocks = [block for page in pages for block in re.findall(r"(?s)```python\n(import .*?)```", page)]
    assert len(blocks) >= 3
    for number, block in enumerate(blocks):
        (tmp_path / f"program{number}.py").write_text(block)
    done = subprocess.run([sys.executable, "-m", "mypy", tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.long
def test_the_guides_programs_run(own_segue, tmp_path):
    program, test = re.findall(
        r"(?s)```python\n(.*?)```", (ROOT / "docs/python.md").read_text(encoding="utf-8")
    )
    script = [
        use("find_order", number=7),
        use("refund", number=7, cents=2400),
        '{"refunded": true, "note": "Ok"}',
    ]
    own_segue.prepare()
    with FakeModel(script) as model:
        program = program.replace('"anthropic/claude-sonnet-5-5"', f"segue.Model(**{model_entry(model)})")
        printed = [python(own_segue, "-c", program) for _ in range(2)]
    assert printed[0] == printed[1] and printed[0].startswith("refunded=True note='Ok' 0.0")
    (tmp_path / "test_sums.py").write_text(test)
    assert "1 passed" in python(own_segue, "-m", "pytest", "test_sums.py")
