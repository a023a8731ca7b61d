"""A purge by filter, and expiry, of a batch that has not finished."""

import threading

import pytest

import segue
from orchestrator.engine import expiry
from orchestrator.verbs.run.batches import ReadBatch
from segue.testing import ScriptedModel, call
from tests.batch.scene import KEYLESS
from tests.harness import eventually
from tests.verbs.maintenance.traces import files_with

ALICE = {"user": "alice"}
TASKS = {it: f"Invoice secret-{it}." for it in "abc"}


@segue.tool(approval=True)
def pay() -> str:
    """Pays."""
    return "Paid."


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.setattr(expiry, "CHECK_SECONDS", 0.1)
    monkeypatch.chdir(tmp_path)
    with segue.Client(tmp_path / "home", in_process=True) as made:
        yield made


def stored_prompts(client, batch):
    events = client._transport.connection.archive.reader.events(batch)
    return [it for it in "abc" if any(f"secret-{it}".encode() in each.body for each in events)]


def statuses(client, batch):
    return {task.id: task.status for task in client._call(ReadBatch(batch=batch)).tasks}


def test_erasing_a_user_takes_the_waiting_and_the_queued_tasks_and_starts_none(client, tmp_path):
    agent = segue.Agent("a", model=KEYLESS)
    hers = client.batch(agent, TASKS, name="hers", labels=ALICE, concurrency=1).batch
    his = client.batch(agent, {"x": "Go.", "y": "Go."}, name="his", labels={"user": "bob"}, concurrency=1)
    assert len(client.purge(labels=ALICE, dry_run=True)) == 1 and len(statuses(client, hers)) == 3
    assert stored_prompts(client, hers) == [*TASKS]
    gone = client.purge(labels=ALICE)
    assert len(gone) == 1 and not gone.skipped
    assert statuses(client, hers) == {"a": "purged"} and len(client.sessions()) == 1
    assert not stored_prompts(client, hers) and not files_with(tmp_path, "secret-")
    assert statuses(client, his.batch) == {"x": "waiting", "y": "queued"}
    again = client.batch(agent, TASKS, name="hers", labels=ALICE, concurrency=1)
    assert [task.status for task in again.tasks] == ["purged", "waiting", "queued"]


def test_a_running_task_is_skipped_and_nothing_starts_after_it(client):
    release = threading.Event()
    model = ScriptedModel([lambda _: release.wait(30) and "Done."] * 3)
    agent = segue.Agent("a", model=model)
    batch = client.batch(agent, TASKS, name="hers", labels=ALICE, concurrency=1, detach=True).batch
    eventually(lambda: model.requests)
    [running] = client.purge(labels=ALICE).skipped
    release.set()
    client.wait(running)
    assert client.purge(labels=ALICE) == [running]
    assert len(model.requests) == 1 and not stored_prompts(client, batch)


def test_a_batch_goes_on_if_only_some_of_what_it_waits_for_is_purged(client):
    release = threading.Event()

    def reply(request):
        return call("pay") if "secret-a" in str(request) else release.wait(30) and "Done."

    agent = segue.Agent("a", model=ScriptedModel([reply] * 3), tools=[pay])
    batch = client.batch(agent, TASKS, name="hers", concurrency=2, detach=True).batch
    eventually(client.approvals)
    assert len(client.purge(status="waiting")) == 1
    eventually(lambda: statuses(client, batch) == {"a": "purged", "b": "running", "c": "running"})
    release.set()


def test_an_abandoned_batch_expires_with_its_queue(client, tmp_path):
    batch = client.batch(segue.Agent("a", model=KEYLESS), TASKS, name="old", concurrency=1).batch
    (tmp_path / "home/settings.toml").write_text('[[expire]]\nolder_than = "1ms"\nstatus = "waiting"\n')
    eventually(lambda: statuses(client, batch) == {"a": "purged"})
    assert not stored_prompts(client, batch) and not client.sessions()
