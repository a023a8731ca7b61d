import asyncio
import io
import threading

import pytest
from pydantic import BaseModel

import segue
from orchestrator.verbs.run.batch_status import load
from segue.testing import ScriptedModel
from tests.batch.scene import KEYLESS

TASKS = {"slow": "slow", "quick": "quick"}


class Answer(BaseModel):
    word: str


def held_agent(release, **keys):
    """Its task `slow` ends only once `release` is set."""

    def reply(request):
        slow = "slow" in str(request)
        return Answer(word="late" if slow and release.wait(30) else "early")

    return segue.Agent("a", model=ScriptedModel([reply] * 2), output=Answer, **keys)


def test_results_come_typed_as_tasks_end_and_again_when_the_batch_is_repeated(client):
    release, seen = threading.Event(), []
    agent = held_agent(release)

    def note(task):
        seen.append((task.id, task.output))
        release.set()

    for _ in range(2):
        client.batch(agent, TASKS, name="eval", on_result=note)
    assert seen[:2] == [("quick", Answer(word="early")), ("slow", Answer(word="late"))] == seen[:1:-1]


def test_an_async_client_awaits_each_result_on_its_own_loop(place):
    release, seen = threading.Event(), []

    async def main():
        loop = asyncio.get_running_loop()

        async def note(task):
            seen.append((task.output.word, asyncio.get_running_loop() is loop))
            release.set()

        async with segue.AsyncClient(place.home, env=place.env, in_process=True) as client:
            await client.batch(held_agent(release), TASKS, name="eval", on_result=note)

    asyncio.run(main())
    assert seen == [("early", True), ("late", True)]


@pytest.mark.parametrize(("terminal", "progress"), [(True, True), (True, False), (False, True)])
def test_a_bar_is_drawn_only_on_a_terminal(client, monkeypatch, terminal, progress):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", screen)
    client.batch(segue.Agent("a", model=ScriptedModel(["Done."] * 2)), TASKS, name="eval", progress=progress)
    last = screen.getvalue().rpartition("\r")[2]
    assert last.startswith(f"[{'#' * 20}] 2 done") if terminal and progress else last == ""


def test_another_version_is_refused_until_what_is_done_is_kept_or_redone(client):
    one, two = (segue.Agent("a", model=ScriptedModel([it]), version=it) for it in "12")
    client.batch(one, {"a": "Go."}, name="eval")
    with pytest.raises(segue.BadInput, match=r"version.*`keep_done`") as refusal:
        client.batch(two, {"a": "Go."}, name="eval")
    assert refusal.value.code == "conflict"
    assert client.batch(two, {"a": "Go."}, name="eval", keep_done=True).tasks[0].reply == "1"
    assert client.batch(two, {"a": "Go."}, name="eval", redo=True).tasks[0].reply == "2"


def test_purged_tasks_are_counted_once_and_run_again_only_with_redo(place, client):
    agent, tasks = segue.Agent("a", model=ScriptedModel(["Done."] * 5)), {it: f"Secret {it}." for it in "abc"}
    first = client.batch(agent, tasks, name="eval")
    for task in first.tasks[:2]:
        client.purge(task.session)
    seen = []
    again = client.batch(agent, tasks, name="eval", on_result=lambda task: seen.append(task.id))
    assert seen == ["c"] and [task.status for task in again.tasks] == ["purged", "purged", "done"]
    assert [task.outcome for task in again.tasks] == ["done"] * 3
    [warning] = again.warnings
    assert "2 of this batch's tasks were purged" in warning and "--redo" in warning
    assert [task.reply for task in again.tasks] == ["", "", "Done."]
    stored = load(client._transport.connection.archive, first.batch)
    assert [job.task.prompt for job in stored.jobs.values()] == ["", "", "Secret c."]
    for _ in range(2):
        redone = client.batch(agent, tasks, name="eval", redo=True)
        assert [(task.reply, task.tries) for task in redone.tasks] == [("Done.", it) for it in (2, 2, 1)]
        assert not redone.warnings


def test_queued_tasks_never_lose_their_deps(client):
    def pay() -> None:
        """Pays."""

    agent = segue.Agent("a", model=KEYLESS, tools=[pay])
    client.batch(agent, TASKS, name="eval", deps="ledger", concurrency=1)
    with pytest.raises(segue.BadInput, match="Give `deps` again"):
        client.batch(agent, TASKS, name="eval", concurrency=1)
    again = client.batch(agent, TASKS, name="eval", deps="ledger", concurrency=1)
    assert [task.status for task in again.tasks] == ["waiting", "queued"]
