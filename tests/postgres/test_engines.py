"""Whole engines on a shared database. The store's own contract is in tests/eventstore/contract."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from eventstore.location import Server
from eventstore.opening import copy_store, open_writer
from eventstore.postgres.schema import MIGRATIONS
from tests import servers
from tests.fake_model import FakeModel, say, use
from tests.harness import KEY_NAME, agent_file, eventually

FORMATS = Path(__file__).parents[1] / "formats"
SHELL = [{"type": "shell"}]


@pytest.mark.parametrize("harm", [signal.SIGKILL, signal.SIGSTOP])
def test_another_engine_takes_over_with_nobody_running_a_command(node, postgres_server, tmp_path, harm):
    url = postgres_server.new_database()
    first, second = node(url), node(url)
    with FakeModel([use("shell", cmd="echo ran >> ran"), say("Stale.").after(3), "Done."]) as model:
        second("up")
        first("up")
        pid, file = first.json("status")["pid"], agent_file(tmp_path, model, toolsets=SHELL)
        session = first.json("run", file, "Go", "--yolo", "-d")["session"]
        eventually(lambda: model.count == 2)
        os.kill(pid, harm)
        try:
            eventually(lambda: model.count == 3 and second.json("show", session)["status"] == "idle")
        finally:
            if harm == signal.SIGSTOP:
                os.kill(pid, signal.SIGCONT)
        assert first.json("wait", session)["reply"] == "Done."
    assert (tmp_path / "ran").read_text() == "ran\n" and "Stale." not in second("show", session).stdout
    second("replay", session, "--verify")


def test_a_session_whose_key_is_missing_on_the_other_engine_waits_and_says_so(
    node, postgres_server, tmp_path
):
    url = postgres_server.new_database()
    first, second = node(url), node(url)
    with FakeModel([say("Lost.").after(600), "Done."]) as model:
        second("up", env={KEY_NAME: None})
        session = first.json("run", agent_file(tmp_path, model), "Go", "-d")["session"]
        eventually(lambda: model.count)
        os.kill(first.json("status")["pid"], signal.SIGKILL)
        eventually(lambda: KEY_NAME in second.json("show", session)["reason"])
        assert second.json("wait", session)["reply"] == "Done."


def test_work_waits_while_the_primary_is_lost_and_goes_on_with_its_standby(node, tmp_path):
    script = [
        use("shell", cmd="echo ran >> ran; until [ -e go ]; do sleep 0.1; done; env; touch ended"),
        "Done.",
    ]
    with (
        closing(servers.Postgres()) as primary,
        closing(servers.Postgres(primary)) as standby,
        FakeModel(script) as model,
    ):
        segue = node(servers.url(primary.port, standby.port))
        segue("up")
        segue.prepare = lambda: None
        running = segue.start("run", agent_file(tmp_path, model, toolsets=SHELL), "Go", "--yolo", "--json")
        eventually((tmp_path / "ran").exists)
        primary.kill()
        (tmp_path / "go").touch()
        eventually((tmp_path / "ended").exists)
        with pytest.raises(subprocess.TimeoutExpired):
            running.wait(2)
        assert model.count == 1
        standby.promote()
        printed, errors = running.communicate(timeout=90)
        assert json.loads(printed)["reply"] == "Done." and (tmp_path / "ran").read_text() == "ran\n"
        segue("replay", json.loads(printed)["session"], "--verify")
        said = [errors, segue("status").stdout, segue("doctor", code=None).stdout, model.requests[1].text]
        segue("down")
    stored = b"".join(file.read_bytes() for file in segue.home.rglob("*") if file.is_file())
    assert servers.PASSWORD not in "".join(said) and servers.PASSWORD.encode() not in stored


def test_a_store_goes_to_postgres_and_back_though_the_copy_is_cut_off(node, postgres_server, tmp_path):
    def cut_off(table, count):
        if table == "events":
            raise KeyboardInterrupt

    source, url, frozen = node(None), postgres_server.new_database(), (FORMATS / "1/segue.db").read_bytes()
    source.home.mkdir(mode=0o700)
    (source.home / "segue.db").write_bytes(frozen)
    before = source("ls", "--json").stdout
    with pytest.raises(KeyboardInterrupt):
        copy_store(source.home / "segue.db", Server(url, source.home), cut_off)
    copied = source.json("migrate", "--to", url)
    assert copied["events"] > 100 and servers.PASSWORD not in copied["target"] and not copied["damage"]
    assert (source.home / "segue.db").read_bytes() == frozen
    there, back = node(url), node(None)
    back.home.mkdir(mode=0o700)
    assert there.json("migrate", "--to", back.home)["events"] == copied["events"]
    for segue in (there, back):
        assert segue("ls", "--json").stdout == before
        assert (
            segue("replay", "prices", "--request", 2).stdout
            == source("replay", "prices", "--request", 2).stdout
        )


def test_engines_that_start_at_once_make_the_schema_once(postgres_server, tmp_path):
    location = Server(url := postgres_server.new_database(), tmp_path)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: open_writer(location).close(), range(4)))
    numbers = postgres_server.sql("SELECT number FROM segue.migrations ORDER BY 1", url.rpartition("/")[2])
    assert numbers == [(number + 1,) for number in range(len(MIGRATIONS))]


@pytest.mark.parametrize("schema", range(1, len(MIGRATIONS) + 1))
def test_each_schemas_frozen_dump_opens_whole(node, postgres_server, schema):
    """It holds the frozen store of format 2."""
    url, dump = postgres_server.new_database(), FORMATS / f"postgres-{schema}.sql"
    load = [servers.program("psql"), "-qv", "ON_ERROR_STOP=1", "-f", dump, url]
    subprocess.run(load, check=True, capture_output=True)
    segue = node(url)
    open_writer(Server(url, segue.cwd)).close()
    for session, then in json.loads((FORMATS / "2/expected.json").read_bytes())["sessions"].items():
        assert segue.json("replay", session, "--verify")["requests"] == len(then["requests"])
        assert segue.json("show", session)["title"] == then["title"]
