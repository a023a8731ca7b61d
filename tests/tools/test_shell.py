import asyncio
import json
import subprocess
import sys

import pytest

from orchestrator.system.process import OUTPUT_LIMIT, Capture, run_program, shell_argv
from orchestrator.tools.launch import Printout
from tests.tools.bench import call, eventually, gone, pid_in

LINGER = "timeout 100 sh -c 'echo $$ >pid; exec sleep 100'"
"""`timeout` moves to a process group of its own, where a plain kill of the group would miss it."""
STARTED = "until [ -s pid ]; do sleep 0.01; done"


def test_a_command_gets_its_directory_and_variables_and_nothing_of_ours(bench, cwd, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "dummy")
    (cwd / "sub").mkdir()
    tools = bench({"type": "shell", "env": {"B": "${env.A}!"}}, env={"A": "a"})
    command = 'pwd; echo "$A $B [$MODEL_KEY]" >&2; cat; exit 3'
    assert tools.error("shell", cmd=command, cwd="sub") == f"{cwd}/sub\na a! []\n[exit status 3]"


def test_a_timeout_keeps_the_output_so_far(bench):
    text = bench({"type": "shell", "timeout": 1}).error("shell", cmd="echo begun; sleep 100")
    assert text.startswith("begun\n[killed at the time limit of 1 s")


def test_what_a_command_leaves_behind_is_stopped(bench, cwd):
    bench("shell").text("shell", cmd=f"{LINGER} & {STARTED}")
    eventually(lambda: gone(pid_in(cwd / "pid")))


def test_cancelling_a_call_kills_what_it_started(bench, cwd):
    tools = bench("shell")

    async def interrupt():
        task = asyncio.create_task(tools.box.run(call("shell", cmd=f"{LINGER}; true")))
        pid = await asyncio.to_thread(eventually, lambda: pid_in(cwd / "pid"))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return pid

    pid = tools.wait(interrupt())
    eventually(lambda: gone(pid))


def test_no_command_outlives_a_killed_session(cwd):
    code = (
        "import asyncio, os, sys; from orchestrator.system.process import run_program, shell_argv;"
        "asyncio.run(run_program(shell_argv(sys.argv[1]), cwd=sys.argv[2], env=os.environ, timeout=None))"
    )
    with subprocess.Popen([sys.executable, "-c", code, f"{LINGER}; true", cwd]) as holder:
        try:
            pid = eventually(lambda: pid_in(cwd / "pid"))
        finally:
            holder.kill()
    eventually(lambda: gone(pid))


def test_a_flood_of_output_keeps_its_head_and_tail(bench):
    text = bench("shell").text("shell", cmd="echo first; yes | head -c 30000000; echo last")
    assert text.startswith("first\n")
    assert text.endswith("last\n[exit status 0]")
    assert len(text) < OUTPUT_LIMIT + 100


@pytest.mark.parametrize("step", [1, 3, 20])
def test_a_capture_is_the_same_however_the_stream_is_split(step):
    capture, data = Capture(8), b"0123456789abcdef"
    for start in range(0, len(data), step):
        capture.add(data[start : start + step])
    assert capture.text == "0123\n[8 bytes of output left out]\ncdef"


def test_a_command_need_not_read_its_input(cwd):
    ran = asyncio.run(
        run_program(shell_argv("head -c 2"), cwd=cwd, env={}, timeout=30, stdin=b"x" * 1_000_000)
    )
    assert (ran.status, ran.text, ran.timed_out) == (0, "xx", False)


@pytest.mark.parametrize("end", ["stop", "close"])
def test_a_background_job_runs_until_it_is_ended(bench, cwd, end):
    tools = bench("shell")
    job = tools.text("run_background_job", cmd=f"echo ready; {LINGER}").split()[1].rstrip(".")
    pid = eventually(lambda: pid_in(cwd / "pid"))
    eventually(lambda: tools.text("view_background_job", job_id=job) == "ready\n[running]")
    assert tools.box.live
    assert f"{job} [running]" in tools.text("list_background_jobs")
    assert "There is no job" in bench("shell").error("view_background_job", job_id=job)
    if end == "stop":
        assert "exit status 137" in tools.text("stop_background_job", job_id=job)
    else:
        tools.close()
    assert not tools.box.live
    eventually(lambda: gone(pid))


def test_jobs_that_have_ended_are_known_to_the_next_toolbox(bench, cwd, tmp_path):
    tools = bench("shell", env={"API_TOKEN": "Zq8vLm2pXw9rT4"})
    crashed, running = (
        tools.text("run_background_job", cmd=cmd).split()[1].rstrip(".")
        for cmd in ("echo crashed with $API_TOKEN; exit 3", "sleep 100")
    )
    eventually(lambda: "exit status 3" in tools.text("list_background_jobs"))
    tools.close()
    later = bench("shell")
    assert f"{running} [exit status 137; stopped, since the session's" in later.text("list_background_jobs")
    for name in ("view_background_job", "wait_background_job", "stop_background_job"):
        assert later.text(name, job_id=crashed) == "crashed with [withheld]\n[exit status 3]"


def script(cmd, args, **more):
    return {"type": "script", "scripts": [{"name": "go", "cmd": cmd, "args_json": json.dumps(args), **more}]}


def test_a_scripts_arguments_and_settings_stay_text(bench, cwd):
    text = "$(touch ran); `touch ran` ${env.HOME} \"'"
    args = {"word": {}, "n": {"type": "integer", "default": 3}, "more": {"type": "array"}, "left": {}}
    toolset = script('echo "$word|$n|$more|$left|${env.OWN}"', args)
    printed = bench(toolset, env={"OWN": text, "left": "stray"}).text("go", word=text, more=["é"])
    assert printed == f'{text}|3|["é"]||{text}\n[exit status 0]'
    assert not any(cwd.iterdir())


def test_a_script_takes_only_the_arguments_that_it_declares(bench):
    tools = bench(script("true", {"word": {}}, required=["word"]))
    assert "`word` is missing" in tools.error("go")
    assert "`BASH_ENV` is not a parameter" in tools.error("go", word="a", BASH_ENV="x")
    assert tools.decision("go", word="a") == "ask"


def test_a_script_has_its_own_directory_variables_and_time_limit(bench, cwd):
    (cwd / "sub").mkdir()
    toolset = script("echo $PWD $A $B; sleep 100", {}, env={"B": "${env.DIR}"}, working_dir="${env.DIR}")
    tools = bench(toolset | {"env": {"A": "a", "B": "b"}, "timeout": 1}, env={"DIR": "sub"})
    assert tools.error("go").startswith(f"{cwd}/sub a sub\n[killed at the time limit of 1 s")


def test_editors_pagers_and_password_prompts_are_off_unless_the_toolset_sets_them(bench):
    waits = dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_PAGER", "GIT_ASKPASS"), "sleep 100 #")
    tools = bench({"type": "shell", "timeout": 20, "env": {"PAGER": "mine"}}, env=waits)
    commit = "git init -q . && git -c user.name=a -c user.email=a@a.invalid commit --allow-empty"
    assert tools.error("shell", cmd=commit).endswith("[exit status 1]")
    asked = tools.error("shell", cmd="printf 'protocol=https\\nhost=a.invalid\\n' | git credential fill")
    assert "prompts disabled" in asked
    assert tools.text("shell", cmd="echo $GIT_PAGER $PAGER").startswith("cat mine")


def test_output_is_heard_as_it_comes_and_outlasts_a_cancellation(bench):
    tools = bench("shell")

    async def interrupted():
        heard = asyncio.Queue()
        printout = Printout(heard.put_nowait)
        command = r"printf '\303'; sleep 0.05; printf '\251 so far'; sleep 100"
        task = asyncio.create_task(tools.box.run(call("shell", cmd=command), printout))
        first = await heard.get()
        task.cancel()
        await asyncio.wait([task])
        return first, printout.text

    assert tools.wait(interrupted()) == ("é so far", "é so far")


def test_the_jobs_toolset_takes_the_jobs_over_from_the_shell_and_can_wait(bench):
    tools = bench("shell", {"type": "background_jobs", "env": {"WHO": "jobs"}})
    assert tools.open().warnings == ()
    job = tools.text("run_background_job", cmd="until [ -e go ]; do sleep 0.02; done; echo $WHO").split()[1][
        :-1
    ]
    assert tools.text("wait_background_job", job_id=job, timeout=0.05) == "[running]"
    tools.text("shell", cmd="touch go")
    assert tools.text("wait_background_job", job_id=job) == "jobs\n[exit status 0]"
