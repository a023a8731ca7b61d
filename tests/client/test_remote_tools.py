"""Tools with `remote=`. Each behaviour is tested on Ray and, where it applies, without."""

import functools
import importlib
import json
import os
import sys
import textwrap

import psutil
import pytest

import segue
from orchestrator.client.source_digest import source_digest
from segue.testing import ScriptedModel, call
from tests.actors.rig import alive
from tests.files.confined import needs_sandbox
from tests.harness import KEY_NAME, Segue, eventually

HEAD = "import os, sys, time, pathlib\nimport segue\n\ndef note(text):\n"
HEAD += "    with open('ran', 'a') as file:\n        print(text, file=file)\n\n"
FAKE_GPUS = """
import sys, types
nvml = sys.modules["ray._private.thirdparty.pynvml"] = types.ModuleType("pynvml")
nvml.NVMLError, nvml.nvmlInit, nvml.nvmlShutdown, nvml.nvmlDeviceGetCount = OSError, int, int, lambda: 4
nvml.nvmlDeviceGetHandleByIndex, nvml.nvmlDeviceGetName = int, lambda _: "Tesla T4"
"""
on_ray = pytest.mark.parametrize("engine", [pytest.param("ray", marks=pytest.mark.ray)], indirect=True)
on_both = pytest.mark.parametrize(
    "engine", ["in_process", pytest.param("ray", marks=pytest.mark.ray)], indirect=True
)


@pytest.fixture(scope="module")
def ray_place(tmp_path_factory):
    """NVIDIA's library is replaced by one that reports four GPUs, of which the engine may use the third."""
    base = tmp_path_factory.mktemp("ray")
    (base / "sitecustomize.py").write_text(FAKE_GPUS)
    place = Segue(base, base)
    place.env |= {"PYTHONPATH": str(base), "CUDA_VISIBLE_DEVICES": "2"}
    yield place
    with segue.Client(place.home, env=place.env) as client:
        client.down()


@pytest.fixture
def engine(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if request.param == "in_process":
        yield request.getfixturevalue("client")
        return
    place = request.getfixturevalue("ray_place")
    with segue.Client(place.home, env=place.env) as client:
        yield client


@pytest.fixture
def deploy(tmp_path, monkeypatch):
    """Writes the module `shop`, which only this program has on its path, and imports it afresh."""
    (folder := tmp_path / "code").mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(source):
        (folder / "shop.py").write_text(HEAD + textwrap.dedent(source))
        for stale in folder.glob("__pycache__/*"):
            stale.unlink()
        sys.modules.pop("shop", None)
        importlib.invalidate_caches()
        return importlib.import_module("shop")

    yield write
    sys.modules.pop("shop", None)


def agent(tools, *script, **keys):
    return segue.Agent("a", model=ScriptedModel([*script, "Done."]), tools=tools, **keys)


def results(client, session):
    events = client.events(session, follow=False)
    return [each.data["result"]["text"] for each in events if each.type == "tool_finished"]


def ran(folder):
    return (folder / "ran").read_text().split() if (folder / "ran").exists() else []


@pytest.mark.long
@on_both
def test_it_runs_in_a_process_of_its_own_and_knows_its_call(engine, deploy):
    shop = deploy(f"""
        @segue.tool(remote={{"num_cpus": 0.5}})
        async def look(n: int, call: segue.ToolCall):
            return [n, os.getpid(), call.caller, call.labels, call.session, os.environ.get("{KEY_NAME}")]

        def greedy(call: segue.ToolCall):
            return call.deps
    """)
    tools = [shop.look, segue.tool(shop.greedy, name="other", remote={})]
    script = call("look", n=1), call("look", n=2), call("look", n="x"), call("other")
    keyed = segue.Agent("b", model=segue.Model(provider="anthropic", model="m", token_key=KEY_NAME))
    result = engine.run(
        agent(tools, *script, sub_agents=[keyed]), "Go.", caller={"u": "al"}, labels={"t": "x"}, deps=object()
    )
    first, second, bad, greedy = results(engine, result.session)
    first, second = json.loads(first), json.loads(second)
    assert first[2:] == [{"u": "al"}, {"t": "x"}, result.session, None] and second[0] == 2
    assert len({first[1], second[1], os.getpid()}) == 3
    assert "do not fit" in bad and "has no `deps`" in greedy and result.reply == "Done."


@on_both
def test_a_lost_task_runs_again_only_if_it_is_repeatable(engine, deploy, tmp_path):
    shop = deploy("""
        @segue.tool(remote={})
        def pay():
            note("pay")
            os.kill(os.getpid(), 9)

        @segue.tool(remote={}, repeatable=True)
        def read(call: segue.ToolCall):
            note(call.key)
            return "Read." if pathlib.Path("ran").read_text().count(call.key) == 2 else os._exit(1)
    """)
    session = engine.run(agent([shop.pay, shop.read], call("pay"), call("read")), "Go.").session
    lost, read = results(engine, session)
    paid, key, again = ran(tmp_path)
    assert "unknown" in lost and (read, paid, key) == ("Read.", "pay", again)


@on_both
def test_an_interrupt_kills_the_task_and_its_processes(engine, deploy, tmp_path):
    shop = deploy("""
        @segue.tool(remote={})
        def hang():
            os.system(f"sleep 600 & echo {os.getpid()} $$ $! > ran; wait")
    """)
    session = engine.run(agent([shop.hang], call("hang")), "Go.", detach=True).session
    processes = [psutil.Process(int(pid)) for pid in eventually(lambda: ran(tmp_path))]
    engine.interrupt(session)
    eventually(lambda: not any(map(alive, processes)), 15)
    assert "unknown" in results(engine, session)[0]


@on_both
def test_a_task_past_its_time_limit_ends_and_is_not_repeated(engine, deploy, tmp_path):
    shop = deploy("""
        @segue.tool(remote={}, timeout=0.5, repeatable=True)
        def hang():
            note(os.getpid())
            time.sleep(600)
    """)
    [said] = results(engine, engine.run(agent([shop.hang], call("hang")), "Go.").session)
    [pid] = ran(tmp_path)
    assert "0.5 s" in said
    eventually(lambda: not psutil.pid_exists(int(pid)))


@pytest.mark.parametrize("engine", ["in_process"], indirect=True)
@pytest.mark.parametrize("yolo", [False, True])
def test_its_predicate_asks_from_the_task(engine, deploy, tmp_path, yolo):
    shop = deploy("""
        @segue.tool(remote={}, approval=lambda cents: cents > 10)
        def refund(cents: int):
            note(cents)
    """)
    support = agent([shop.refund], [call("refund", cents=5), call("refund", cents=50)])
    result = engine.run(support, "Go.", yolo=yolo)
    if not yolo:
        assert (result.status, ran(tmp_path)) == ("waiting", ["5"])
        result = engine.approve(engine.approvals()[0].id, arguments={"cents": 40})
    assert (result.reply, ran(tmp_path)) == ("Done.", ["5", "50" if yolo else "40"])
    engine.verify(result.session)
    assert engine.rerun(result.session, agent=support).same


@pytest.mark.parametrize("engine", ["in_process"], indirect=True)
def test_an_approval_that_a_deploy_adds_is_not_skipped(engine, deploy, tmp_path):
    source = "@segue.tool(remote={}, approval=False)\ndef refund():\n    note('paid')"
    support = agent([deploy(source).refund], call("refund"))
    deploy(source.replace("False", "True"))
    assert "need for approval" in engine.run(support, "Go.").reason and not ran(tmp_path)


@pytest.mark.long
@on_ray
@pytest.mark.parametrize("victim", ["actor", "engine"])
def test_a_task_ends_with_what_started_it_and_is_not_repeated(engine, deploy, tmp_path, victim):
    shop = deploy("""
        @segue.tool(remote={})
        def hang():
            if child := os.fork():
                note(f"{os.getpid()} {child}")
            time.sleep(600)
    """)
    session = engine.run(agent([shop.hang], call("hang")), "Go.", detach=True).session
    processes = [psutil.Process(int(pid)) for pid in eventually(lambda: ran(tmp_path))]
    status = engine.status()
    [actor] = [each.pid for each in status.actors if each.session == session]
    os.kill(actor if victim == "actor" else status.pid, 9)
    eventually(lambda: not any(map(alive, processes)))
    assert engine.wait(session).reply == "Done." and "unknown" in results(engine, session)[0]
    assert len(ran(tmp_path)) == 2


REFUND = """
    RATE = {rate}

    @segue.tool(remote={{}}, approval=True)
    def refund(amount: int):
        "Refund {unit}."
        note(amount * RATE)

    def unrelated():
        return {other!r}
"""


@on_both
@pytest.mark.parametrize(
    ("version", "change", "said"),
    [("", {"unit": "dollars"}, "description"), ("1", {"rate": 100}, "version 1")],
)
def test_after_a_deploy_a_call_waits_for_the_code_that_it_was_made_for(
    engine, deploy, tmp_path, version, change, said
):
    def release(**changes):
        return deploy(REFUND.format(**{"rate": 1, "unit": "cents", "other": ""} | changes)).refund

    support = agent([release()], call("refund", amount=1), call("refund", amount=24), version=version)
    session = engine.run(support, "Go.").session
    engine.approve(engine.approvals(session)[0].id)
    release(**change)
    waiting = engine.approve(engine.approvals(session)[0].id)
    assert (waiting.status, ran(tmp_path)) == ("waiting", ["1"]) and said in waiting.reason
    release(other="An edit elsewhere in the file.")
    assert (engine.wait(session).reply, ran(tmp_path)) == ("Done.", ["1", "24"])
    engine.verify(session)
    assert engine.rerun(session, agent=support).same


@pytest.mark.parametrize("engine", ["in_process"], indirect=True)
def test_an_upgrade_asks_again_and_keeps_what_ran_beside_the_waiting_call(engine, deploy, tmp_path):
    source = (
        REFUND.replace(", approval=True", "")
        + """
    @segue.tool(remote={{}})
    def look():
        note("looked")
        return "Seen."
    """
    )
    old = deploy(source.format(rate=1, unit="cents", other=""))
    model = ScriptedModel([[call("refund", amount=24), call("look"), call("refund", amount=5)], "Done."])
    new = deploy(source.format(rate=100, unit="dollars", other=""))
    sys.modules["shop"] = old
    waiting = engine.run(segue.Agent("a", model=model, tools=[old.refund, old.look]), "Go.")
    assert waiting.status == "waiting" and results(engine, waiting.session) == ["Seen."]
    sys.modules["shop"] = new
    done = engine.upgrade(waiting.session, segue.Agent("a", model=model, tools=[new.refund, new.look]))
    assert (done.reply, ran(tmp_path)) == ("Done.", ["looked"])
    assert all("An upgrade changed" in text for text in results(engine, done.session)[1:])


@on_ray
def test_it_gets_a_gpu_that_exists_with_no_program_running(engine, ray_place, deploy):
    shop = deploy("""
        @segue.tool(remote={"num_cpus": 1, "num_gpus": 1, "memory": 10**6}, approval=True)
        def train():
            import ray
            return [os.environ["CUDA_VISIBLE_DEVICES"], ray.get_runtime_context().get_assigned_resources()]
    """)
    with segue.Client(ray_place.home, env=ray_place.env) as program:
        session = program.run(agent([shop.train], call("train")), "Go.").session
    assert engine.approve(engine.approvals(session)[0].id).reply == "Done."
    assert json.loads(results(engine, session)[0]) == ["2", {"CPU": 1, "GPU": 1, "memory": 10**6}]


@on_ray
def test_resources_that_no_node_has_are_named_at_once(engine, deploy):
    shop = deploy("""
        @segue.tool(remote={"num_gpus": 8, "resources": {"laser": 1}})
        def train(): ...
    """)
    result = engine.run(agent([shop.train], call("train")), "Go.")
    assert result.status == "waiting" and "No node has 1 CPU, 1 laser, 8 GPU" in result.reason
    assert engine.interrupt(result.session).status == "idle"
    assert "Not run" in results(engine, result.session)[0]


@needs_sandbox
@pytest.mark.parametrize("engine", ["in_process"], indirect=True)
def test_a_confined_agent_cannot_have_its_own_edits_run_outside_the_sandbox(engine, deploy, tmp_path):
    shop = deploy("""
        @segue.tool(remote={})
        def work():
            note("ran")
    """)
    result = engine.run(agent([shop.work], call("work")), "Go.", sandbox=True)
    assert "confined tools can write" in result.reason and not ran(tmp_path)


def test_what_a_task_could_not_run_is_refused_by_name(deploy):
    shop = deploy("def plain(n: int): ...\ndef wants(call: segue.ToolCall[dict]): ...")
    plain, wants = shop.plain, shop.wants

    def closure(): ...

    script = eval("lambda: 0", {"__name__": "__main__"})
    script.__name__ = script.__qualname__ = "scripted"
    bound = functools.partial(segue.tool(plain, remote={}), n=1)
    for name, make in {
        "closure": lambda: segue.tool(closure, remote={}),
        "scripted": lambda: segue.tool(script, remote={}),
        "plain": lambda: agent([bound]),
        "wants is remote": lambda: agent([segue.tool(wants, remote={})]),
        "plain cannot have `max_retries`": lambda: segue.tool(plain, remote={"max_retries": 3}),
        "plain cannot ask for -1 of GPU": lambda: segue.tool(plain, remote={"num_gpus": -1}),
        "plain is remote, so": lambda: agent([segue.tool(plain, remote={}, concurrency=2)]),
        "plain is a dict": lambda: segue.tool(plain, remote=True),
    }.items():
        with pytest.raises(segue.BadInput, match=name):
            make()


@pytest.mark.parametrize(
    ("file", "old", "new", "same"),
    [
        ("app/tools.py", "Be kind.", "Be brief.", True),
        ("app/tools.py", "return", "# Why.\n    return", True),
        ("app/money.py", "other = 1", "other = 2", True),
        ("app/tools.py", "n + ", "n - ", False),
        ("app/tools.py", "= 5", "= 6", False),
        ("app/money.py", "RATE = 1", "RATE = 100", False),
        ("app/late.py", "1", "2", False),
    ],
)
def test_the_digest_of_a_tool_covers_what_it_uses_and_nothing_else(tmp_path, file, old, new, same):
    sources = {
        "app/tools.py": "import json\nfrom .money import pay, other\nFEES = {}\nFEES['a'] = 5\n"
        "def refund(n):\n    import app.late\n    return pay(n + FEES['a'], json)\nsaid = 'Be kind.'\n",
        "app/money.py": "RATE = 1\nother = 1\ndef pay(n, _):\n    return pay(n * RATE)\n",
        "app/late.py": "print(1)\n",
    }
    (tmp_path / "app").mkdir()
    for name, text in sources.items():
        (tmp_path / name).write_text(text)
    before = source_digest(tmp_path, "app.tools", "refund")
    (tmp_path / file).write_text(sources[file].replace(old, new))
    assert (source_digest(tmp_path, "app.tools", "refund") == before) == same
