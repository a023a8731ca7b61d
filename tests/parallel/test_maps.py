import json
import threading
from collections import Counter

import pytest

from orchestrator.tools.map import CONCURRENCY
from tests.fake_model import error, say, use
from tests.files.confined import needs_sandbox
from tests.harness import eventually
from tests.terminal import Terminal

pytestmark = needs_sandbox
SCHEMA = {"type": "object", "properties": {"size": {"type": "integer"}}, "required": ["size"]}


class Map:
    """The top agent maps the explorer over `items.txt`, once for each message."""

    def __init__(self, project, items, answer=lambda item: f"About {item}.", **arguments):
        self.asked, self.summaries, self.answer, lock = Counter(), [], answer, threading.Lock()
        call = {
            "agent": "explorer",
            "prompt": "Judge: {item}",
            "items_file": "items.txt",
            "results_file": "out",
        }
        (project.folder / "items.txt").write_text("".join(f"{item}\n" for item in items))

        def script(request):
            if "map_agents" not in request.tools:
                item = request.messages[0].text.partition("Judge: ")[2].split("\n")[0]
                with lock:
                    self.asked[item] += 1
                return self.answer(item)
            if request.results and not request.last_text:
                self.summaries.append(request.results[0].text)
                return "Done."
            return use("map_agents", **call | arguments)

        project.script = script


@pytest.mark.long
def test_results_are_typed_and_in_order_and_a_second_call_pays_only_for_what_is_new(project):
    def answer(item):
        return (
            error(400, "No.")
            if item == "bad"
            else say(json.dumps({"size": len(item)})).after(0.2 * (item == "ccc"))
        )

    job = Map(project, ["ccc", "a", "bad", "a"], answer, output_schema=SCHEMA)
    session = project.segue.json("run", "coder", "Go.")["session"]
    rows = project.rows("out")
    assert [it.get("output") for it in rows] == [{"size": 3}, {"size": 1}, None, {"size": 1}]
    assert "No." in rows[2]["error"] and "3 done (0 reused), 1 failed" in job.summaries[0]

    job.answer = lambda item: json.dumps({"size": len(item)})
    (project.folder / "items.txt").write_bytes("\ufeffdddd\r\n\r\nbad\r\na\r\nccc".encode())
    project.segue("send", session, "Again.")
    assert [it["output"]["size"] for it in project.rows("out")] == [4, 3, 1, 3]
    assert job.asked == {"ccc": 1, "a": 1, "bad": 2, "dddd": 1} and "4 done (2 reused)" in job.summaries[1]
    project.segue("purge", project.segue.json("ls", "--all")[-1]["session"], "--yes")
    project.segue("send", session, "Again.")
    assert "4 done (3 reused)" in job.summaries[2]
    assert "[map]" in project.segue("ls").stdout.splitlines()[-1]
    project.segue("replay", session, "--verify")
    project.segue("rerun", session)

    project.segue("purge", session, "--yes")
    assert not project.segue.json("ls", "--all")
    assert not [it for it in project.segue.home.glob("*.db*") if b"dddd" in it.read_bytes()]


@pytest.mark.long
def test_a_large_map_asks_first_unless_there_is_a_cap_which_it_then_obeys(project):
    job = Map(project, range(101))
    session = project.segue.json("run", "coder", "Go.", code=3)["session"]
    [request] = project.segue.json("approvals")
    assert "101 items" in request["reason"] and "about $0." in request["reason"] and not job.asked
    project.segue("deny", session)

    paused = project.segue.json("run", "coder", "Go.", "--max-cost", 0.1, code=3)
    assert 0 < len(job.asked) < 101 and "max-cost" in paused["reason"]
    project.segue("budget", paused["session"], "--max-cost", 20)
    assert len(project.rows("out")) == 101 and set(job.asked.values()) == {1}


@pytest.mark.long
def test_an_interrupt_stops_it_and_the_next_call_goes_on(project):
    job = Map(project, range(60), lambda item: say("Yes.").after(600 * (int(item) >= 5)))
    session = project.segue.json("run", "coder", "Go.", "--detach")["session"]
    eventually(lambda: len(job.asked) == CONCURRENCY + 5)
    project.segue("interrupt", session)
    eventually(lambda: all(it["status"] != "running" for it in project.segue.json("ls", "--all")))
    assert len(job.asked) == CONCURRENCY + 5
    assert f"5 done, {CONCURRENCY} interrupted" in project.segue("ls").stdout
    job.answer = lambda _: "Yes."
    project.segue("send", session, "Go on.")
    assert "60 done (5 reused)" in job.summaries[-1]


def test_an_item_is_under_the_session_s_sandbox_and_its_question_reaches_the_user(project):
    calls = {"a": [use("shell", cmd="curl -sS http://packages.test/"), "Refused."]}
    Map(project, ["a", "b"], lambda item: calls[item].pop(0) if item in calls else "Fine.", agent="worker")
    waiting = project.segue.json("run", "coder", "Go.", code=3)
    [request] = project.segue.json("approvals")
    assert project.segue.json("deny", request["id"])["session"] == waiting["session"]
    assert [it["output"] for it in project.rows("out")] == ["Refused.", "Fine."]


def test_what_items_change_in_worktrees_is_named_and_can_be_taken_in(project):
    calls = {item: [use("write_file", path=item, content="x"), "Made."] for item in "ab"}
    job = Map(project, "ab", lambda item: calls[item].pop(0), agent="worker")
    session = project.segue.json("run", "coder", "Go.")["session"]
    first, second = (it["worktree"] for it in project.rows("out"))
    assert "2 changed files in a worktree" in job.summaries[0]
    project.script = lambda request: "Done." if request.results else use("merge_work", name=first)
    project.segue("send", session, "Take one.")
    assert project.read("a") == "x" and project.land(target=session) == ([second], {})
    assert project.segue.json("diff", session)["not_covered"] == [
        f"Workers' worktrees are not covered. `segue review {session}` shows them."
    ]


@pytest.mark.long
def test_chat_shows_a_map_s_progress(project):
    Map(project, "abc", lambda item: say("Yes.").after({"a": 0, "b": 1.5, "c": 600}[item]))
    with Terminal(project.segue) as terminal:
        terminal.send("Go.")
        terminal.see("map: 1 running, 2 done")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"prompt": "Judge."}, "{item}"),
        ({"agent": "root"}, "not one of your"),
        ({"results_file": "items.txt"}, "another one"),
        ({"output_schema": {"type": "list"}}, "not a JSON Schema"),
        ({"items_file": "absent"}, "absent"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(project, arguments, words):
    job = Map(project, ["a"], **arguments)
    project.segue("run", "coder", "Go.")
    assert words in job.summaries[0] and not job.asked


@pytest.mark.slow
@pytest.mark.ray
def test_two_thousand_items_killed_three_times_repeat_only_what_was_in_flight(project):
    job = Map(project, range(2000))
    session = project.segue.json("run", "coder", "Go.", code=3)["session"]
    project.segue("approve", session, "--detach")
    for count in (300, 900, 1500):
        eventually(lambda: len(job.asked) > count, 300)  # noqa: B023
        project.kill_engine()
        eventually(lambda: not project.segue.connection().link.running())
        project.segue("up")
    project.segue("wait", session)
    assert [it["output"] for it in project.rows("out")] == [f"About {n}." for n in range(2000)]
    assert job.asked.total() <= 2000 + 3 * CONCURRENCY and len(job.summaries[0]) < 300
