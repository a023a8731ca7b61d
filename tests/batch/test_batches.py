import json
import subprocess
import threading
import time

import pytest

from tests.batch.scene import SHARED, THINK, statuses, write_tasks
from tests.fake_model import FakeModel, rate_limited, say, use
from tests.harness import KEY_NAME, agent_file, eventually

SHELL = [{"type": "shell"}]


@pytest.mark.long
def test_the_same_command_does_only_what_is_unfinished(segue, tmp_path):
    (tmp_path / "work" / "sub").mkdir(parents=True)
    lines = [
        {"id": "plain", "prompt": "Say hello."},
        {"id": "checked", "prompt": "Be checked.", "cwd": "sub", "check": "cat made"},
        {"id": "slow", "prompt": "Hang.", "timeout": 0.2},
    ]

    def script(request):
        return say("Done.").after(30 if request.last_text == "Hang." else 0)

    with FakeModel(script) as model:
        command = ("batch", agent_file(tmp_path, model), write_tasks(tmp_path / "work", lines), *SHARED)
        first = segue.json(*command, code=1)
        assert statuses(first) == {"plain": "done", "checked": "failed", "slow": "failed"}
        assert "status 1" in first["tasks"][1]["reason"] and "Timed out" in first["tasks"][2]["reason"]

        lines[0]["prompt"], lines[2] = "Say goodbye.", {"id": "new", "prompt": "Be new."}
        write_tasks(tmp_path / "work", lines)
        (tmp_path / "work" / "sub" / "made").touch()
        asked = len(model.requests)
        done = segue(*command, "--retry-failed", "--json")
    second = json.loads(done.stdout)
    assert sorted(request.last_text for request in model.requests[asked:]) == ["Be checked.", "Be new."]
    assert "line 1 has changed, but task `plain` is done" in done.stderr
    assert statuses(second) == {"plain": "done", "checked": "done", "new": "done"}
    assert second["tasks"][1]["session"] != first["tasks"][1]["session"]
    assert second["tasks"][1]["cost_usd"] == 2 * first["tasks"][1]["cost_usd"] > 0
    assert not {task["session"] for task in second["tasks"]} & set(
        segue.connection().archive.workspace().tabs
    )


def test_a_task_whose_reply_was_cut_off_fails_unless_its_check_passes(segue, tmp_path):
    lines = [{"id": "plain", "prompt": "Answer."}, {"id": "checked", "prompt": "Answer.", "check": "true"}]
    with FakeModel(lambda _: say("The first half of the ans").stopped("length")) as model:
        found = segue.json("batch", agent_file(tmp_path, model), write_tasks(tmp_path, lines), code=1)
    assert statuses(found) == {"plain": "failed", "checked": "done"}


@pytest.mark.long
def test_a_task_whose_tool_was_stopped_with_the_engine_is_named(own_segue, tmp_path):
    def script(request):
        hangs = request.last_text == "Hang."
        return "Done." if request.results else use("shell", cmd="touch begun; sleep 100" if hangs else "true")

    lines = [{"id": "whole", "prompt": "Work."}, {"id": "cut", "prompt": "Hang."}]
    with FakeModel(script) as model:
        command = "batch", agent_file(tmp_path, model, toolsets=SHELL), write_tasks(tmp_path, lines)
        command += "--yolo", "--cwd", tmp_path, "--concurrency", "1"
        own_segue(*command, "--detach"), eventually((tmp_path / "begun").exists), own_segue("down")
        found = own_segue.json(*command)
    assert ["outcome is unknown" in task["reason"] for task in found["tasks"]] == [False, True]
    assert [it.partition(".")[0] for it in found["warnings"]] == ["Check the work of these tasks: cut"]


def test_a_faulty_file_starts_nothing(own_segue, tmp_path):
    with FakeModel([]) as model:
        tasks = write_tasks(tmp_path, [{"id": 1, "prompt": "x"}, {"id": 2, "prompt": "x", "cwd": "nowhere"}])
        done = own_segue("batch", agent_file(tmp_path, model), tasks, code=2)
    assert "line 2" in done.stderr and "nowhere is not a directory" in done.stderr
    assert own_segue.connection().archive.open() is None


def test_a_detached_batch_keeps_its_concurrency_and_can_be_stopped(segue, tmp_path):
    go = threading.Event()

    def script(request):
        return say("Done.").after(0 if go.is_set() or request.last_text < "Do task 4" else 60)

    with FakeModel(script) as model:
        command = (
            "batch",
            agent_file(tmp_path, model),
            write_tasks(tmp_path, 10),
            "--concurrency",
            3,
            *SHARED,
        )
        segue(*command, "--detach")
        eventually(lambda: len(model.requests) == 7)
        assert segue.json(*command, "--stop") == {"withdrawn": 3, "interrupted": 3}
        assert len(model.requests) == 7
        go.set()
        assert "tasks: 10 done." in segue(*command, "--retry-failed").stdout
    assert len(model.requests) == 13


def test_a_missing_key_stops_the_batch_and_the_next_caller_brings_it(segue, tmp_path):
    with FakeModel(lambda _: "Done.") as model:
        command = (
            "batch",
            agent_file(tmp_path, model),
            write_tasks(tmp_path, 3),
            "--concurrency",
            2,
            *SHARED,
        )
        first = segue.json(*command, env={KEY_NAME: None}, code=3)
        assert list(statuses(first).values()) == ["waiting", "waiting", "queued"]
        assert KEY_NAME in first["tasks"][0]["reason"]
        assert set(statuses(segue.json(*command)).values()) == {"done"}
    assert len(model.requests) == 3


def test_worktrees_keep_tasks_apart_and_their_patches_apply(segue, tmp_path):
    def git(*arguments):
        who = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
        subprocess.run(["git", *who, *arguments], cwd=repository, env=segue.env, check=True)

    def script(request):
        return "Done." if request.results else use("shell", cmd=f"echo made > {request.last_text}")

    (repository := tmp_path / "repository").mkdir()
    git("init", "-q"), git("commit", "-q", "--allow-empty", "-m", "Start")
    (tmp_path / "tasks.csv").write_text("id,prompt,check\none,a,test -f a -a ! -f b\n../two,b,test -f b\n")
    with FakeModel(script) as model:
        flags = ("--cwd", repository, "--worktree", "--patches", "out", "--yolo", *SHARED)
        result = segue.json("batch", agent_file(tmp_path, model, toolsets=SHELL), "tasks.csv", *flags)
    assert [path.name for path in repository.iterdir()] == [".git"]
    assert len(list((tmp_path / "out").iterdir())) == 2
    git("apply", *(tmp_path / task["patch"] for task in result["tasks"]))
    assert (repository / "a").read_text() == (repository / "b").read_text() == "made\n"


@pytest.mark.long
def test_a_request_limit_is_shared_and_waiting_for_a_turn_is_not_working_time(segue, tmp_path):
    with FakeModel(lambda _: "Done.") as model:
        flags = ("--requests-per-minute", 120, "--timeout", 3, "--concurrency", 10, "--sessions-per-actor", 5)
        segue("batch", agent_file(tmp_path, model), write_tasks(tmp_path, 10), *flags)
    # An arrival can be late but never early, so each is measured from when the first task began.
    began = min(info.started for _, info in segue.connection().archive.tree(limit=10))
    waits = sorted(request.arrived + time.time() - time.monotonic() - began for request in model.requests)
    assert len(waits) == 10 and all(wait >= n * 0.5 - 0.01 for n, wait in enumerate(waits))


@pytest.mark.long
def test_one_429_slows_every_session_on_that_endpoint(segue, tmp_path):
    archive = segue.connection().archive

    def script(request):
        if request is model.requests[0]:
            eventually(lambda: len(model.requests) == 4)
            return rate_limited(3)
        if not request.results and len(model.requests) <= 4:
            sessions = [info.session for _, info in archive.tree(limit=4)]
            eventually(lambda: any("request_failed" in segue.events(session) for session in sessions))
            return use("think", thought="Hm.")
        return "Done."

    with FakeModel(script) as model:
        file = agent_file(tmp_path, model, toolsets=THINK)
        segue("batch", file, write_tasks(tmp_path, 4), "--sessions-per-actor", 2, "--yolo")
    limited, later = model.requests[0], model.requests[4:]
    assert limited.status == 429 and len(later) == 4
    assert min(request.arrived for request in later) - limited.replied >= 3
