"""Waits, signals, messages for later and schedules, as a user gives the commands."""

import json
import os
import plistlib
import shutil
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import pytest

from orchestrator.system import service_files
from segue import BadInput, Client
from tests.fake_model import FakeModel, use
from tests.harness import KEY, KEY_NAME, agent_file, eventually, model_entry

WAIT = [{"type": "wait"}]


def listed(segue, session):
    return next(it for it in segue.json("ls", "--all") if it["session"] == session)


def test_run_returns_from_a_long_wait_and_a_signal_counts_once(segue, tmp_path):
    with FakeModel(
        [use("wait_for", signal="ci"), use("wait_for", signal="ci", seconds=3600), "Done."]
    ) as model:
        file = agent_file(tmp_path, model, toolsets=WAIT)
        result = segue.json("run", file, "Watch.", "--label", "pr=waits-7", code=3)
        session = result["session"]
        assert "the signal ci" in result["reason"] and listed(segue, session)["until"] > time.time()
        assert "[waits for the signal ci, until 20" in segue("ls", "--label", "pr=waits-7").stdout
        for _ in range(2):
            segue("signal", "--label", "pr=waits-7", "ci", f"red {KEY}", "--id", "waits-7")
            segue("wait", session, code=3)
        segue("signal", session, "CI", "-", input="green")
        assert segue("wait", session).stdout == "Done.\n"
        assert "\nred " in model.requests[1].last_result and KEY not in model.requests[1].text
    assert segue.events(session).count("signal_received") == 2
    segue("replay", session, "--verify"), segue("rerun", session, "--agent-file", file)


@pytest.mark.long
def test_run_and_a_batch_sit_out_a_short_wait(segue, tmp_path):
    with FakeModel(
        lambda it: "Done." if "It is now" in it.last_result else use("wait_for", seconds=0.3)
    ) as model:
        file = agent_file(tmp_path, model, toolsets=WAIT)
        assert segue.json("run", file, "Nap.")["reply"] == "Done."
        (tmp_path / "tasks.jsonl").write_text('{"id": "a", "prompt": "Nap."}')
        assert segue.json("batch", file, "tasks.jsonl")["tasks"][0]["status"] == "done"


def test_a_batch_s_sleeping_tasks_give_up_their_slots(segue, tmp_path):
    with FakeModel(lambda _: use("wait_for", signal="go")) as model:
        (tmp_path / "tasks.jsonl").write_text("\n".join(json.dumps({"id": it, "prompt": it}) for it in "abc"))
        done = segue.json(
            "batch", agent_file(tmp_path, model, toolsets=WAIT), "tasks.jsonl", "--concurrency", 1, code=3
        )
        assert [it["status"] for it in done["tasks"]] == ["waiting"] * 3


def test_a_job_s_end_wakes_its_session(segue, tmp_path):
    def script(request):
        if "Started" in request.last_result:
            return use("wait_for", job=request.last_result.split()[-1].strip("."))
        return "Done." if "It is now" in request.last_result else use("run_background_job", cmd=job)

    job = "until [ -e go ]; do sleep .05; done; echo built"
    with FakeModel(script) as model:
        file = agent_file(tmp_path, model, toolsets=[*WAIT, {"type": "background_jobs"}])
        session = segue.json("run", file, "Build.", "--yolo", "--detach")["session"]
        eventually(
            lambda: listed(segue, session)["waits_for"] and not segue.connection().archive.info(session).due
        )
        (tmp_path / "go").touch()
        eventually(lambda: len(model.requests) == 3, seconds=25)  # Its alarm would come only after 30.
        assert (
            "The job ended." in model.requests[-1].last_result and "built" in model.requests[-1].last_result
        )


def test_messages_for_later_are_listed_withdrawn_and_checked(segue, tmp_path):
    with FakeModel(lambda _: "Fine.") as model:
        session = segue.json("run", agent_file(tmp_path, model), "Hello.")["session"]
        assert "Queued as" in segue("send", session, "Well?", "--after", "24h", "--unless-message").stdout
        [queued] = segue.json("queued", session)
        assert queued["unless_message"] and 86_300 < queued["at"] - time.time() <= 86_400
        assert segue("withdraw", session).stdout == "Well?\n"
        for options, said in [
            (["--at", "2001-01-01T00:00"], "in the past"),
            (["--at", "noon"], "not a time"),
            (["--after", "5"], "Give its unit"),
            (["--after", "1h", "--at", "2099-01-01"], "not both"),
            (["--after", "1h", "--cwd", tmp_path], "cannot change"),
            (["--unless-message"], "for later"),
        ]:
            assert said in segue("send", session, "Hi", *options, code=2).stderr
        segue("send", session, "Soon", "--after", "0.2s")
        eventually(lambda: model.requests[-1].last_text == "Soon")


def test_a_schedule_from_add_to_rm(own_segue, tmp_path):
    segue = own_segue
    with FakeModel(lambda _: "Done.") as model:
        add = ("schedule", "add", "nightly", agent_file(tmp_path, model), "Work.", "--cron", "0 2 * * *")
        added = segue.json(*add, "--tz", "Asia/Tokyo", "--label", "team=a")
        assert [it[10:] for it in added["next"]] == ["T02:00:00+09:00"] * 5 and added["max_cost"] == 5
        assert "already" in segue(*add, code=2).stderr
        session = segue.json("schedule", "run", "nightly")["session"]
        assert segue.json("wait", session)["labels"] == {"team": "a"}
    [firing] = eventually(
        lambda: [it for it in segue.json("schedule", "show", "nightly")["firings"] if it["outcome"] == "done"]
    )
    assert firing["session"] == session and datetime.fromisoformat(firing["at"]).timestamp() <= time.time()
    assert segue.json("schedule", "pause", "nightly")["next"] == []
    assert segue.json("schedule", "resume", "nightly")["next"] == added["next"]
    assert (
        "0 2 * * *" in segue("schedule", "ls").stdout
        and session in segue("schedule", "show", "nightly").stdout
    )
    segue("schedule", "rm", "nightly")
    assert (
        segue.json("schedule", "ls") == []
        and "no schedule" in segue("schedule", "run", "nightly", code=2).stderr
    )


def test_a_model_with_no_price_gets_a_cap_in_tokens(own_segue, tmp_path):
    with FakeModel([]) as model:
        entry = {key: it for key, it in model_entry(model).items() if key != "cost"}
        add = (
            "schedule",
            "add",
            "a",
            agent_file(tmp_path, model, top={"models": {"main": entry}}),
            "Work.",
            "--every",
            "1d",
        )
        assert "no known price" in own_segue(*add, "--max-cost", 1, code=2).stderr
        assert own_segue.json(*add)["max_tokens"] == 5_000_000


@pytest.mark.long
def test_with_no_engine_it_is_overdue_and_then_waits_for_its_key(own_segue, tmp_path):
    def outcomes():
        return [it["outcome"] for it in segue.json("schedule", "show", "often")["firings"]]

    segue = own_segue
    with FakeModel(lambda _: "Done.") as model:
        segue("schedule", "add", "often", agent_file(tmp_path, model), "Work.", "--every", "2s")
        assert "engine is not running" in segue("down").stderr
        for command in (["ls"], ["status"], ["schedule", "ls"]):
            eventually(lambda command=command: "overdue" in segue(*command).stderr)
        segue("up", env={KEY_NAME: None})
        eventually(lambda: "waiting" in outcomes() and "overdue" not in segue("ls").stderr)
        waiting = outcomes().index("waiting")
        (keys := tmp_path / "keys").write_text(f"{KEY_NAME}={KEY}"), keys.chmod(0o600)
        service = segue.start("service", "run", "--env-file", keys, env={KEY_NAME: None})
        try:
            eventually(lambda: outcomes()[waiting] == "done" and "done" in outcomes()[waiting + 1 :])
        finally:
            service.terminate(), service.communicate()
    assert service.returncode == 0 and not segue.json("status")["running"]


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.sqlite
def test_an_idle_engine_stays_up_for_a_timer_and_lets_its_actors_go(own_segue, tmp_path):
    segue = own_segue
    (
        segue.home.mkdir(mode=0o700, exist_ok=True),
        (segue.home / "settings.toml").write_text("idle_minutes = 0.01"),
    )
    with FakeModel(lambda _: "Fine.") as model:
        session = segue.json("run", agent_file(tmp_path, model), "Hello.")["session"]
        segue("send", session, "Later", "--after", "65s")
        eventually(lambda: time.sleep(1.5) or not segue.json("status")["store_pid"])
        assert segue.json("status")["running"] and not segue.json("status")["spare_actors"]
        eventually(lambda: model.requests[1:], seconds=90)
    eventually(lambda: time.sleep(1.5) or not segue.json("status")["running"])
    assert "died" not in (segue.home / "engine.log").read_text()


def test_from_python(own_segue, tmp_path):
    with FakeModel(lambda it: "Done." if "came" in it.last_result else use("wait_for", signal="go")) as model:
        own_segue.prepare()
        with Client(own_segue.home, env=own_segue.env) as client:
            result = client.run(
                file := agent_file(tmp_path, model, toolsets=WAIT), "Wait.", labels={"a": "b"}
            )
            client.send(session := result.session, "Later", after="1h")
            assert result.status == "waiting" and client.withdraw(session, client.queued(session)[0].id).at
            assert client.signal(None, "go", "{}", labels={"a": "b"}) == [session]
            assert client.wait(session).reply == "Done."
            assert client.schedule("joins", prompt="More.", session=session, every=3600).session == session
            assert client.schedule("many", file, tasks={"a": "Go."}, cron="@daily").tasks == 1
            assert client.run_schedule("many").batch and len(client.show_schedule("many").firings) == 1
            client.pause_schedule("many"), client.resume_schedule("many"), client.remove_schedule("joins")
            assert [it.name for it in client.schedules()] == ["many"]
            with pytest.raises(BadInput, match="`cwd` does not apply"):
                client.schedule("bad", prompt="More.", session=session, every=60, cwd=".")


@pytest.mark.long
def test_the_engine_that_a_client_brings_up_has_that_client_s_keys(own_segue, tmp_path):
    with FakeModel(lambda _: "Fine.") as model:
        session = own_segue.json("run", agent_file(tmp_path, model), "Hello.")["session"]
        own_segue("schedule", "add", "later", "Later", "--session", session, "--every", "1d")
        own_segue("down")
        with Client(own_segue.home, env=own_segue.env, in_process=True) as client:
            client.up()
            own_segue("schedule", "run", "later", env={KEY_NAME: None})
            eventually(lambda: model.count == 2 or client.sessions()[0].need)
            assert model.requests[-1].last_text == "Later"


@pytest.fixture
def manager(own_segue, tmp_path):
    """Stands in for the system's service manager, and notes what it is asked."""
    (bin := tmp_path / "bin").mkdir()
    for name in ("systemctl", "launchctl"):
        (bin / name).write_text(
            f'#!/bin/sh\necho "$*" >>{bin}/asked\n[ ! -e {bin}/broken ] || {{ echo No bus >&2; exit 1; }}\n'
        )
        (bin / name).chmod(0o700)
    own_segue.env["PATH"] = f"{bin}:{os.environ['PATH']}"
    return bin


@pytest.mark.sqlite
def test_the_service_s_file_names_the_keys_file_and_holds_no_key(own_segue, tmp_path, manager):
    (keys := tmp_path / "my 100% $keys").write_text(f"{KEY_NAME}=another"), keys.chmod(0o644)
    assert "chmod 600" in own_segue("service", "install", "--env-file", keys, code=2).stderr
    with FakeModel([]) as model:
        own_segue("schedule", "add", "a", agent_file(tmp_path, model), "Work.", "--every", "1d")
    keys.chmod(0o600)
    done = own_segue("service", "install", "--env-file", keys, "--json")
    file = Path(json.loads(done.stdout)["file"])
    assert file.is_relative_to(own_segue.env["HOME"]) and "another" not in file.read_text()
    assert "schedule a would wait for its keys" in done.stderr and KEY_NAME in done.stderr
    if sys.platform == "linux":
        assert (
            'my 100%% $$keys"' in file.read_text()
            and f"--user restart {file.name}" in (manager / "asked").read_text()
        )
    (manager / "broken").touch()
    assert "could not be run (No bus)" in own_segue("service", "install", code=1).stderr
    (manager / "broken").unlink(), own_segue("service", "uninstall")
    assert not file.exists() and "No service" in own_segue("service", "uninstall", code=2).stderr


ARGV, VARIABLES = [sys.executable, 'a "b" \\ %h $HOME'], {"SEGUE_HOME": "/a b/%i"}


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="Needs systemd.")
def test_systemd_accepts_the_unit(tmp_path):
    unit = service_files.systemd("", ARGV, VARIABLES, tmp_path)
    unit.file.parent.mkdir(parents=True), unit.file.write_bytes(unit.content)
    checked = subprocess.run(["systemd-analyze", "verify", unit.file], capture_output=True, text=True)
    assert checked.returncode == 0 and "segue.service" not in checked.stderr
    with pytest.raises(BadInput, match="control character"):
        service_files.systemd("", ["a\nExecStartPre=b"], {}, tmp_path)


def test_the_launchd_agent_reads_back(tmp_path):
    agent = plistlib.loads(service_files.launchd("", ARGV, VARIABLES, tmp_path, tmp_path / "log").content)
    assert (agent["ProgramArguments"], agent["EnvironmentVariables"], agent["RunAtLoad"]) == (
        ARGV,
        VARIABLES,
        True,
    )


def test_a_payload_loses_the_secrets_that_only_the_session_has_and_an_id_is_for_one_session(segue, tmp_path):
    secret = "k3Vq81xZp04mTt72"
    with FakeModel(lambda it: "Done." if "came" in it.last_result else use("wait_for", signal="ci")) as model:
        file = agent_file(tmp_path, model, toolsets=WAIT)
        for session in [
            segue.json("run", file, it, env={"MY_API_TOKEN": secret}, code=3)["session"] for it in "ab"
        ]:
            sent = [segue("signal", session, "ci", f"log {secret}", "--id", "build-1") for _ in range(2)]
            assert ["Already sent" in it.stdout + it.stderr for it in sent] == [False, True]
            segue("wait", session)
            assert secret not in segue("log", session, "--json").stdout + model.requests[-1].text


@pytest.mark.long
def test_after_a_restart_a_session_gets_no_variable_of_the_shell_that_signals(own_segue, tmp_path):
    show = use("shell", cmd="echo stage=$STAGE same=$SAME new=$NEW")
    with FakeModel([[use("wait_for", signal="ci"), show], show, "Done."]) as model:
        file = agent_file(tmp_path, model, toolsets=[*WAIT, {"type": "shell"}])
        ran = own_segue.json("run", file, "Go", "--yolo", env={"STAGE": "test", "SAME": "1"}, code=3)
        own_segue("down")
        theirs = {"STAGE": "production", "SAME": "1", "NEW": "1"}
        own_segue("signal", ran["session"], "ci", env=theirs), own_segue("wait", ran["session"], env=theirs)
    woken, planned = model.requests[1].results
    assert "values of: STAGE." in woken.text and planned.text.startswith("Not run")
    assert model.requests[2].last_result.startswith("stage= same=1 new=\n")


@pytest.mark.long
def test_a_signal_from_a_shell_without_the_key_leaves_the_session_waiting_for_that(own_segue, tmp_path):
    with FakeModel([use("wait_for", signal="ci"), "Done."]) as model:
        session = own_segue.json("run", agent_file(tmp_path, model, toolsets=WAIT), "Go", code=3)["session"]
        own_segue("down")
        own_segue("signal", session, "ci", f"key {KEY}", env={KEY_NAME: "another-key"})
        eventually(lambda: KEY_NAME in listed(own_segue, session)["reason"])
        assert own_segue("wait", session).stdout == "Done.\n" and KEY not in model.requests[1].text
    log = own_segue("log", session, "--json").stdout
    assert "signal_received" in log and KEY not in log


def test_purging_a_session_pauses_the_schedule_that_writes_to_it(segue, tmp_path):
    with FakeModel(["Hello."]) as model:
        session = segue.json("run", agent_file(tmp_path, model), "Hi")["session"]
    segue("schedule", "add", "orphan", "Ping", "--session", session, "--every", "1d")
    assert "orphan" in segue.json("purge", session, "--yes")["notes"][-1]
    assert segue.json("schedule", "show", "orphan")["status"] == "paused"
    segue("schedule", "rm", "orphan")
