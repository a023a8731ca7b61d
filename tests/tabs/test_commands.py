import threading

from orchestrator.agent_file.load import load_team
from orchestrator.verbs.run import sessions
from orchestrator.verbs.workspace import tabs
from tests.fake_model import FakeModel, use
from tests.harness import agent_file, eventually


def tab(segue, session):
    return next((each for each in segue.call(tabs.ListTabs()) if each.session == session), None)


def test_tabs_are_arranged_closed_and_reopened_across_a_restart(own_segue, tmp_path):
    segue, connection = own_segue, own_segue.connection()
    assert segue.json("tab", "ls") == []
    assert "no closed tab" in segue("tab", "reopen", code=2).stderr
    with FakeModel() as model:
        team = load_team(agent_file(tmp_path, model), env=connection.env)
    ids = {name: segue.call(sessions.Start(team=team, prompt=None, title=name)).session for name in "wxyz"}

    def order():
        return "".join(each.title for each in segue.call(tabs.ListTabs()))

    segue("tab", "move", "z", "first")
    segue("tab", "move", "w", "last")
    segue("tab", "star", "x")
    segue("tab", "unread", "y")
    listed = [(each["title"], each["starred"], each["unread"]) for each in segue.json("tab", "ls")]
    assert listed == [("z", False, False), ("x", True, False), ("y", False, True), ("w", False, False)]
    assert segue("tab", "id", "x").stdout == ids["x"] + "\n"
    assert "left" in segue("tab", "close", "z", "--left", code=2).stderr
    segue("tab", "close", "x", "--unread-only", code=2)
    assert segue.json("tab", "close", "z", "--right", "--unread-only")["closed"] == [ids["y"]]
    segue("tab", "close", "x", "--others")
    assert "only tab" in segue("tab", "close", "x", code=2).stderr
    assert order() == "x" and len(segue.json("ls")) == 4
    segue("down")
    assert [segue.json("tab", "reopen")["title"] for _ in range(3)] == ["w", "z", "y"]
    assert order() == "zxyw"


def test_output_is_unread_until_it_is_printed_or_marked(segue, tmp_path):
    with FakeModel(["One.", "Two.", "Three."]) as model:
        segue("run", agent_file(tmp_path, model), "Count.", "--title", "counting tab")
        session = segue.connection().archive.resolve("counting tab")
        assert not tab(segue, session).unread
        segue.json("send", session, "Again.")
        assert tab(segue, session).unread
        assert not segue.json("tab", "read", session)["unread"]
        segue.call(sessions.Send(session=session, text="And again."))
    assert tab(segue, session).unread
    segue("show", session)
    assert not tab(segue, session).unread


def test_a_busy_session_is_renamed_at_once(segue, tmp_path):
    go = threading.Event()
    with FakeModel([lambda request: go.wait(60) and "Done."]) as model:
        session = segue.json("run", agent_file(tmp_path, model), "Slow work", "--detach")["session"]
        eventually(lambda: model.requests)
        segue("tab", "rename", session, " ", code=2)
        segue("tab", "rename", session, "日本語  rename")
        assert segue("tab", "id", "日本語 rename").stdout.strip() == session
        [listed] = [each for each in segue.json("ls") if each["session"] == session]
        assert (listed["title"], listed["status"]) == ("日本語 rename", "running")
        go.set()
        eventually(lambda: segue.connection().archive.info(session).title == "日本語 rename")


def test_a_sub_agent_has_no_tab_until_it_is_opened(segue, tmp_path):
    script = [use("transfer_task", agent="helper", task="Look."), "Looked.", "Done."]
    with FakeModel(script) as model:
        file = agent_file(tmp_path, model, sub_agents=["helper"], agents={"helper": {}})
        parent = segue.json("run", file, "Go")["session"]
    [(_, child)] = segue.connection().archive.tree(parent)
    assert tab(segue, child.session) is None
    assert "segue tab open" in segue("tab", "star", child.session, code=2).stderr
    assert segue.json("tab", "open", child.session)["agent"] == "helper"
