import asyncio
import itertools
import re
import subprocess

import pytest

from orchestrator.context.gauge import measure
from orchestrator.queries import traces
from orchestrator.queries.costs import costs
from orchestrator.session import commands as c
from orchestrator.session import events as e
from orchestrator.session.fold import decode
from tests.fake_model import use
from tests.harness import model_entry
from tests.runtime.world import SUMMARY, is_summary

FILES = [{"type": "filesystem"}]
DELEGATE = use("transfer_task", agent="helper", task="Look into it.", expected_output="A verdict.")


def cast(**scripts):
    """Each agent's replies, by its name."""
    steps = {name: iter(script) for name, script in scripts.items()}

    def script(request):
        if is_summary(request):
            return SUMMARY
        step = next(steps[re.match(r"You are (\w+)", request.system)[1]])
        return step(request) if callable(step) else step

    return script


def by(world, agent):
    return [request for request in world.turns if request.system.startswith(f"You are {agent}")]


def hold(world, agent):
    gate = asyncio.Event()
    world.before_reply = lambda request: gate.wait() if request in by(world, agent) else asyncio.sleep(0)
    return gate


def test_a_childs_reading_costs_its_parent_only_the_report(world):
    (world.cwd / "big.txt").write_text("many different words here\n" * 2000)
    helper = [use("read_file", path="big.txt")] * 8 + ["A verdict. " * 70]
    world.serve(cast(root=[DELEGATE, "Done."], helper=helper))
    root = world.run(sub_agents=["helper"], agents={"helper": {"toolsets": FILES}})
    first, second = by(world, "root")
    assert by(world, "helper")[-1].tokens > 80_000 and second.tokens - first.tokens < 300
    assert "A verdict." in by(world, "helper")[0].last_text
    assert measure(world.state(root).context()).tokens == pytest.approx(second.tokens, abs=30)
    found = costs(world.archive, root)
    [child] = found.children
    assert found.tree_usd == pytest.approx(found.own_usd + child.own_usd) and child.own_usd > found.own_usd


def test_a_forced_handoff_passes_each_answer_on_in_one_turn(world):
    world.serve(cast(root=[use("think", thought="Hm."), "Facts."], editor=["Draft."], last=["Final."]))
    agents = {"editor": {"force_handoff": "last"}, "last": {}}
    root = world.run(force_handoff="editor", toolsets=[{"type": "think"}], agents=agents)
    assert "Facts." in by(world, "editor")[0].text and len(world.events(root, e.TurnEnded)) == 1
    assert (world.state(root).conversation.reply, world.state(root).ended.outcome) == ("Final.", "done")


def test_sub_agents_that_name_each_other_stop_at_the_depth_limit(world):
    def script(request):
        other = "helper" if request.system.startswith("You are root") else "root"
        return request.results[0].text if request.results else use("transfer_task", agent=other, task="Go.")

    world.serve(script)
    root = world.run(sub_agents=["helper"], agents={"helper": {"sub_agents": ["root"]}})
    assert "at most 10 deep" in world.state(root).conversation.reply and len(world.turns) == 22


def test_a_small_child_has_its_own_window(world):
    world.serve(cast(root=[DELEGATE, "Done."], helper=["Fine."]))
    models = {"main": model_entry(world.model, 1_000_000), "small": model_entry(world.model, 32_000)}
    world.run(sub_agents=["helper"], agents={"helper": {"model": "small"}}, top={"models": models})
    assert [info.window for _, info in world.archive.tree()] == [1_000_000, 32_000]


def test_tracing_several_children_reads_their_parent_once(world, monkeypatch):
    world.serve(cast(root=[[DELEGATE] * 3, "Done."], helper=["One.", "Two.", "Three."]))
    root = world.run(sub_agents=["helper"], agents={"helper": {}})
    read, parents = [], {}
    monkeypatch.setattr(traces, "decode", lambda stored: read.append(stored) or decode(stored))
    children = [info for _, info in world.archive.tree(root)]
    turns = [traces.Tracing(world.archive, it.session, None, parents).advance()[-1] for it in children]
    assert len(read) == world.state(root).seq + sum(it.seq for it in children)
    assert len({turn.parent for turn in turns} - {""}) == 3


def test_several_tasks_in_one_reply_run_at_once_and_the_parent_holds_no_actor(world):
    world.serve(cast(root=[[DELEGATE] * 3, "Done."], helper=["One.", "Two.", "Three."]))
    gate = hold(world, "helper")
    root = world.begin(sub_agents=["helper"], agents={"helper": {}})
    world.settle(until=lambda: len(by(world, "helper")) == 3 and root not in world.tasks)
    assert world.archive.info(root).status == "running"
    gate.set()
    world.settle()
    assert sorted(result.text for result in by(world, "root")[1].results) == ["One.", "Three.", "Two."]


def test_a_report_arrives_once_though_the_parent_is_compacted_and_restarted(world):
    start = use("run_background_agent", agent="helper", task="Count the stars.")
    world.serve(cast(root=["Chatter. " * 2000, start, "Started.", "Thanks."], helper=["Exactly 9,096."]))
    root = world.run(sub_agents=["helper"], toolsets=[{"type": "background_agents"}], agents={"helper": {}})
    gate = hold(world, "helper")
    world.post(root, c.Send(message=world.state(root).view[0].item))
    world.settle(until=lambda: len(world.events(root, e.TurnEnded)) == 2)
    world.post(root, c.Compact(use_model=False))
    world.settle(until=lambda: world.events(root, e.ContextRewritten) and root not in world.tasks)
    assert "Count the stars." in world.events(root, e.ContextRewritten)[0].rewrite.briefing.text
    del world.runners[root]
    gate.set()
    world.settle()
    world.send(root, "Any news?")
    assert by(world, "root")[-1].text.count("Exactly 9,096.") == 1


def test_background_agents_can_be_listed_viewed_stopped_and_awaited(world):
    def ids(request):
        return re.findall(r"task_id (\w+)", request.text)

    start = use("run_background_agent", agent="helper", task="Dig.")
    root_script = [
        [start, start],
        lambda request: [
            use("list_background_agents"),
            use("view_background_agent", task_id=ids(request)[0]),
        ],
        lambda request: [
            use("stop_background_agent", task_id=ids(request)[0]),
            use("wait_background_agents"),
        ],
        "Done.",
    ]
    world.serve(cast(root=root_script, helper=["Found gold."] * 2))
    gate = hold(world, "helper")
    root = world.begin(sub_agents=["helper"], toolsets=[{"type": "background_agents"}], agents={"helper": {}})
    world.settle(until=lambda: world.events(root, e.ChildFinished))
    gate.set()
    world.settle()
    listed, viewed = by(world, "root")[2].results
    assert listed.text.count("running") == 2 and "is running" in viewed.text
    waited = by(world, "root")[3].results[1].text
    assert "interrupted" in waited and waited.count("Found gold.") == 1


def test_interrupting_a_parent_interrupts_the_child_that_it_waits_for(world):
    world.serve(cast(root=[DELEGATE, "Fine."], helper=["Never heard."]))
    hold(world, "helper")
    root = world.begin(sub_agents=["helper"], agents={"helper": {}})
    world.settle(until=lambda: by(world, "helper"))
    world.apply(root, c.Interrupt())
    assert [info.outcome for _, info in world.archive.tree()] == ["interrupted", "interrupted"]
    world.send(root, "Go on.")
    assert world.state(root).conversation.reply == "Fine."


def test_a_busy_child_is_compacted_at_its_next_safe_point(world):
    (world.cwd / "a.txt").write_text("some words to read\n" * 900)
    world.serve(cast(root=[DELEGATE, "Done."], helper=[use("read_file", path="a.txt")] * 6 + ["Read."]))
    root = world.begin(sub_agents=["helper"], agents={"helper": {"toolsets": FILES}})
    world.settle(until=lambda: len(by(world, "helper")) == 5)
    [child] = world.state(root).family.children
    world.apply(child, c.Compact())
    kinds = [type(event) for event in world.events(child)]
    assert kinds[kinds.index(e.CompactionStarted) - 1] is e.ToolFinished
    assert e.ContextRewritten in kinds and world.state(root).conversation.reply == "Done."


def test_a_handoff_changes_the_prompt_and_tools_and_keeps_the_conversation(world):
    world.serve(
        cast(root=[use("handoff", agent="expert") + use("handoff", agent="expert")], expert=["Mine now."]),
        thinking=True,
    )
    root = world.run("My printer is on fire.", handoffs=["expert"], agents={"expert": {"toolsets": FILES}})
    [request] = by(world, "expert")
    assert "printer" in request.text and "read_file" in request.tools and "handoff" not in request.tools
    assert world.archive.info(root).agent == "expert"


def test_a_child_never_has_more_than_its_parent(world):
    world.serve(cast(root=[DELEGATE, "Done."], helper=[use("shell", cmd="touch x"), "Could not."]))
    helper = {"toolsets": [{"type": "shell"}]}
    world.run(sub_agents=["helper"], agents={"helper": helper}, permissions={"deny": ["shell"]})
    assert by(world, "helper")[1].results[0].error and not (world.cwd / "x").exists()


def test_an_agent_that_is_no_sub_agent_is_refused(world):
    world.serve(cast(root=[use("transfer_task", agent="other", task="Go."), "Oh."]))
    root = world.run(sub_agents=["helper"], agents={"helper": {}, "other": {}})
    assert by(world, "root")[1].results[0].error and not world.state(root).family.children


def test_depth_is_limited(world):
    world.serve(lambda _: "Here.")
    session = world.run()
    for depth in range(10):
        child = f"{depth:012}"
        assert "error" not in world.apply(session, c.Spawn(child=child, agent="root", task="Deeper."))
        session = child
    assert "10 deep" in world.apply(session, c.Spawn(child="f" * 12, agent="root", task="Deeper."))["error"]


def test_a_child_in_a_worktree_returns_its_diff(world):
    (world.cwd / "a.txt").write_text("old\n")
    git = "git init -q && git add . && git -c user.name=t -c user.email=t@example.invalid commit -qm start"
    subprocess.run(git, shell=True, check=True, cwd=world.cwd, env=world.env)
    root = [DELEGATE, "Done.", use("merge_work", name="helper"), "Merged."]
    world.serve(cast(root=root, helper=[use("write_file", path="a.txt", content="new\n"), "Edited."]))
    helper = {"toolsets": FILES, "worktree": True}
    session = world.run(sub_agents=["helper"], toolsets=FILES, agents={"helper": helper})
    report = by(world, "root")[1].results[0].text
    assert "-old\n+new" in report and (world.cwd / "a.txt").read_text() == "old\n"
    world.send(session, "Take it in.")
    assert (world.cwd / "a.txt").read_text() == "new\n"


def test_shared_todos_reach_a_child_and_a_briefing(world):
    todos = [{"type": "todo", "shared": True}]
    root_script = ["Chatter. " * 2000, use("create_todo", description="Paint the fence"), DELEGATE, "Done."]
    world.serve(
        cast(
            root=root_script, helper=[use("list_todos"), use("create_todo", description="Buy paint"), "Seen."]
        )
    )
    root = world.run(sub_agents=["helper"], toolsets=todos, agents={"helper": {"toolsets": todos}})
    world.send(root, "Plan it.")
    assert "Paint the fence" in by(world, "helper")[1].results[0].text
    world.apply(root, c.Compact(use_model=False))
    assert "Buy paint" in world.events(root, e.ContextRewritten)[0].rewrite.briefing.text


def test_a_question_waits_for_the_users_answer(world):
    world.serve([use("user_prompt", message="Which colour?"), "Blue it is."])
    root = world.run(toolsets=[{"type": "user_prompt"}])
    [question] = world.archive.info(root).approvals
    asked = int(question["id"].partition(":")[2])
    assert world.apply(root, c.Approve(asked=asked, approved=True))["remedy"]["action"] == "answer"
    world.apply(root, c.Approve(asked=asked, approved=True, text="Blue"))
    assert world.turns[1].results[0].text == "Blue"


def test_each_call_is_counted_once_through_delegation_compaction_restart_and_fork(world):
    world.serve(cast(root=[DELEGATE, "Long words. " * 2000, "Restarted.", "Forked."], helper=["Fine."]))
    root = world.run(sub_agents=["helper"], agents={"helper": {}})
    totals = [costs(world.archive, root)]
    world.apply(root, c.Compact())
    totals.append(costs(world.archive, root))
    world.runners.clear()
    world.send(root, "Again.")
    totals.append(costs(world.archive, root))
    source, fork = world.state(root), "f" * 12
    world.post(fork, c.Start(setup=source.setup))
    world.apply(fork, c.Adopt(move="fork", source=root, at=source.seq))
    assert costs(world.archive, fork).tree_usd == 0
    world.send(fork, "Branch off.")

    for before, after in itertools.pairwise(totals):
        assert before.own_usd < after.own_usd and after.calls[:-1] == before.calls
        assert after.tree_usd - after.own_usd == pytest.approx(before.tree_usd - before.own_usd)
    assert costs(world.archive, root) == totals[-1] and totals[-1].tree_usd > totals[-1].own_usd
    each = [costs(world.archive, info.session) for _, info in world.archive.tree()]
    assert sum(len(found.calls) for found in each) == len(world.model.requests)
    billed = sum(request.usage.context + 5 * request.usage.output for request in world.model.requests) / 1e6
    assert sum(found.own_usd for found in each) == pytest.approx(billed)
