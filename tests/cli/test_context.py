import json
import signal
import threading

import pytest

from tests.context.session import prose
from tests.fake_model import FakeModel, error, say, use
from tests.harness import KEY_NAME, agent_file, eventually
from tests.runtime.world import SUMMARY, is_summary
from tests.transcripts.samples import ClaudeLog, save

FILES = [{"type": "filesystem"}]


def reader(tmp_path, rounds, size):
    """A script that reads a file a round, and summarises when asked."""
    for n in range(rounds):
        lines = (f"part {n} line {i} defines name_{n}_{i} here\n" for i in range(size // 40))
        (tmp_path / f"part{n}.txt").write_text("".join(lines))
    steps = iter([use("read_file", path=f"part{n}.txt") for n in range(rounds)])
    return lambda request: SUMMARY if is_summary(request) else next(steps, "Read.")


@pytest.fixture
def read(segue, tmp_path):
    with FakeModel(reader(tmp_path, 12, 4000), 20_000) as model:
        done = segue(
            "run", agent_file(tmp_path, model, window=20_000, toolsets=FILES), "Read it all.", "--json"
        )
        model.stderr, model.session = done.stderr, json.loads(done.stdout)["session"]
        yield model
    assert not model.refused


def test_the_gauge_adds_up_and_a_warning_names_the_command(segue, read):
    gauge = segue.json("context", read.session)
    assert (gauge["window"], gauge["threshold"], gauge["window_source"]) == (20_000, 0.9, "settings")
    assert (
        sum(gauge["categories"].values())
        == gauge["tokens"]
        == pytest.approx(read.requests[-1].tokens, rel=0.03)
    )
    assert f"segue compact {read.session}" in read.stderr
    assert "part 3 line 7" in segue("context", read.session, "--text").stdout


def test_a_compaction_has_a_preview_a_receipt_a_cost_and_an_undo(segue, read):
    session, events = read.session, segue.events(read.session)
    before = segue.json("cost", session)
    preview = segue.json("compact", session, "--dry-run")
    assert segue.events(session) == events and preview["tokens_after"] < preview["tokens_before"]
    segue("pin", session, "Never touch migrations/.")
    done = segue("compact", session, "--instructions", "Mind the naming scheme.", "--budget", 3000)
    assert "Extracting" in done.stderr and "Summarizing" in done.stderr and "Kept verbatim" in done.stdout
    assert "Mind the naming scheme." in read.requests[-1].text
    assert segue.json("context", session)["tokens"] <= 3000
    text = segue("context", session, "--text").stdout
    assert "Never touch migrations/." in text and "part 3 line 7" not in text
    cost = segue.json("cost", session)
    more = cost["compaction_usd"] - before["compaction_usd"]
    assert cost["own_usd"] == pytest.approx(before["own_usd"] + more) and more > 0
    undone = segue.json("compact", session, "--undo")
    assert undone["tokens_after"] > undone["tokens_before"]
    segue("unpin", session)
    text = segue("context", session, "--text").stdout
    assert "Never touch migrations/." not in text and "part 3 line 7" in text
    assert segue.json("cost", session)["own_usd"] == cost["own_usd"]
    segue("replay", session, "--verify")


def test_a_new_tab_leaves_the_source_alone_and_no_model_needs_no_key(segue, read):
    events, asked = segue.events(read.session), len(read.requests)
    done = segue.json("compact", read.session, "--new-tab", "--no-model", env={KEY_NAME: None})
    assert done["session"] != read.session and done["tokens_after"] < done["tokens_before"]
    assert segue.events(read.session) == events and len(read.requests) == asked
    assert done["session"] in segue.connection().archive.workspace().tabs
    assert segue.json("send", done["session"], "Go on.")["reply"] == "Read."


def test_a_large_history_is_summarised_in_chunks_that_run_at_once(segue, tmp_path):
    script, together = reader(tmp_path, 20, 30_000), threading.Barrier(3, timeout=90)
    met = threading.Event()

    def answer(request):
        if is_summary(request) and not met.is_set():
            together.wait()
            met.set()
        return script(request)

    with FakeModel(answer, 1_000_000) as model:
        session = segue.json("run", agent_file(tmp_path, model, window=1_000_000, toolsets=FILES), "Read.")[
            "session"
        ]
        done = segue.json("compact", session)
    assert done["chunks"] >= 3 and done["tokens_after"] < 40_000 and not model.refused


@pytest.mark.long
@pytest.mark.ray
def test_a_spawned_child_has_an_actor_of_its_own_and_is_compacted_while_busy(segue, tmp_path):
    script, reached, gate = reader(tmp_path, 8, 4000), threading.Event(), threading.Event()

    def answer(request):
        if "You are root" in request.system:
            return say("Ready.") if request.round == 0 else gate.wait(90) and say("Heard.")
        if request.round == 6:
            reached.set()
            gate.wait(90)
        return script(request)

    with FakeModel(answer) as model:
        root = segue.json("run", agent_file(tmp_path, model, agents={"helper": {"toolsets": FILES}}), "Hi")[
            "session"
        ]
        assert "helper" in segue("spawn", root, "nobody", "Read.", code=2).stderr
        child = segue.json("spawn", root, "helper", "Read.", "--detach")["session"]
        assert reached.wait(90)
        segue("send", root, "Still there?", "--detach")
        actors = eventually(
            lambda: (
                len(found := [a for a in segue.json("status")["actors"] if a["session"] in (root, child)])
                == 2
                and found
            )
        )
        assert actors[0]["pid"] != actors[1]["pid"]
        compacting = segue.start("compact", child, "--json")
        eventually(lambda: segue.connection().archive.reader.inbox(child))
        gate.set()
        assert json.loads(compacting.communicate()[0])["session"] == child
        assert segue.json("wait", child)["reply"] == "Read."
    assert {each["session"]: each["parent"] for each in segue.json("ls")}[child] == root
    assert [each["session"] for each in segue.json("context", root)["children"]] == [child]
    assert child in segue("context", root).stdout
    cost = segue.json("cost", root)
    assert cost["tree_usd"] > cost["own_usd"] and not model.refused


def test_a_standing_instruction_is_in_the_receipt_until_it_is_unpinned(segue, tmp_path):
    rule, steps = "Show me each command and wait for my go-ahead.", reader(tmp_path, 4, 4000)
    quoting = f'{SUMMARY}\n## Standing instructions\n- "{rule}"\n- "Push whenever you like."'
    with FakeModel(lambda request: quoting if is_summary(request) else steps(request)) as model:
        agent = agent_file(tmp_path, model, toolsets=FILES)
        session = segue.json("run", agent, f"Read it all. {rule}")["session"]
        segue("send", session, "Go on.")
        assert f"drops one):\n    {rule}\n  Names" in segue("compact", session).stdout
        copy = segue.json("fork", session)["session"]
        assert f"Standing instruction: {rule}" in segue("context", copy).stdout
        segue("unpin", session, "go-ahead")
        segue("send", session, "And now?")
        assert rule not in model.requests[-1].text
        assert segue.json("compact", session, "--force")["receipt"]["rules"] == []
        segue("send", session, "And now?")
        assert rule not in model.requests[-1].text
        assert segue.json("compact", copy, "--force", "--no-model")["receipt"]["rules"] == [rule]
        segue("unpin", copy, "go-ahead")
        segue("compact", copy, "--undo")
        assert rule not in segue("context", copy, "--text").stdout
        segue("compact", session, "--undo")
        segue("compact", session, "--undo")
        assert f"withdrawn this instruction: {rule}" in segue("context", session, "--text").stdout
    assert not model.refused and segue("replay", session, "--verify").returncode == 0


def test_a_briefing_leaves_out_a_branch_that_was_rewound_in_another_tool(segue, tmp_path):
    log = ClaudeLog()
    log.user("Tidy the schema.")
    fork = log.say("Ready.")
    log.user("Rename every table.")
    log.say("I renamed every table.")
    log.user("Add an index.", after=fork)
    for at in range(8):
        log.say(prose(400, f"index {at}"))
        log.user(f"Now for part {at}.")
    session = segue.json("import", save(tmp_path / "t.jsonl", log.records))["session"]
    segue("compact", session, "--no-model", "--budget", 2000)
    text = segue("context", session, "--text").stdout
    assert "Add an index." in text and "every table" not in text


@pytest.mark.long
@pytest.mark.ray
def test_ctrl_c_stops_a_compaction_and_a_repeated_command_joins_the_one_under_way(own_segue, tmp_path):
    steps, go, failures = reader(tmp_path, 6, 4000), threading.Event(), [error(529)]

    def script(request):
        if is_summary(request) and not failures:
            go.wait(120)
        return failures.pop() if is_summary(request) and failures else steps(request)

    def compact_until(words):
        process = own_segue.start("compact", session)
        assert any(words in line for line in process.stderr)
        return process

    with FakeModel(script) as model:
        session = own_segue.json("run", agent_file(tmp_path, model, toolsets=FILES), "Read.")["session"]
        first = compact_until("Retrying in")
        first.send_signal(signal.SIGINT)
        assert "Interrupted" in first.communicate()[1] and first.returncode == 130
        assert own_segue.events(session)[-1] == "compaction_failed"

        second = compact_until("Summarizing")
        own_segue("down"), second.communicate()
        third = compact_until("Summarizing")
        go.set()
        assert "Compacted" in third.communicate()[0] and (second.returncode, third.returncode) == (3, 0)
    events = own_segue.events(session)
    assert (events.count("compaction_started"), events.count("context_rewritten")) == (2, 1)
