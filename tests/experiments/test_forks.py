"""`whatif`, `bisect` and `fork --resume`, on recorded runs with planted causes."""

import re
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from tests.experiments.test_evaluation import contents
from tests.fake_model import FakeModel, say, use
from tests.harness import agent_file

pytestmark = pytest.mark.long
FILES, CHECK = [{"type": "filesystem"}], ("--check", "grep -q 6543 out")


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "0").write_text("The port is 6543.")
    for name in "123":
        (folder / name).write_text("filler " * 600)
    return folder


def reader(request):
    """Reads four files, and writes the last port that it can see."""
    if request.results and request.results[-1].name == "write_file":
        return "Done."
    if (read := request.body.count(b'"tool_use"')) < 4:
        return use("read_file", path=str(read))
    return use("write_file", path="out", content=["5432", *re.findall(r"port is (\d+)", request.text)][-1])


def seq_of(segue, session, kind, nth=0):
    return [n for n, it in enumerate(segue.events(session), 1) if it == kind][nth]


def rates(found):
    return [it["pass_rate"] for it in found["variants"]]


def test_bisect_blames_a_trim_and_whatif_proves_each_remedy(segue, tmp_path, project):
    with FakeModel(reader) as model:
        file = agent_file(tmp_path, model, toolsets=FILES, max_old_tool_call_tokens=2000)
        session = segue.json("run", file, "Go.", "--yolo", "--cwd", project)["session"]
        log, trim = segue.events(session), seq_of(segue, session, "context_rewritten")
        found = segue.json("bisect", session, *CHECK)
        asked, first = model.count, found["suspects"][0]
        assert (first["seq"], first["type"], first["before"], first["after"]) == (
            trim,
            "context_rewritten",
            1,
            0,
        )
        assert "The port is 6543." in segue("bisect", session, *CHECK).stdout and model.count == asked
        assert segue.json("bisect", session, "--check", "grep 5432 out")["verdict"] == "passes"

        def whatif(*change, repeats=1):
            return segue.json("whatif", session, *CHECK, "--repeats", repeats, *change)

        pinned = whatif("--at", trim - 1, "--pin", "The port is 6543.", repeats=6)
        assert rates(pinned) == [0, 1] and pinned["comparisons"][0]["verdict"] == "better"
        assert rates(whatif("--without", trim)) == rates(whatif("--without", trim, "--at", 2)) == [0, 1]
        last = seq_of(segue, session, "tool_finished", 3)
        assert rates(whatif("--result", last, "The port is 6543.")) == [0, 1]
        assert rates(whatif("--result", last, "The port is 6543.", "--at", 2)) == [0, 1]
        assert rates(whatif("--agent-file", agent_file(tmp_path, model, toolsets=FILES))) == [0, 1]
    assert (project / "out").read_text() == "5432" and segue.events(session) == log
    for trial in (pinned["trials"][1], next(it for it in found["trials"] if it["status"] == "passed")):
        segue("replay", trial["session"], "--verify"), segue("show", trial["session"])


def test_bisect_blames_a_misleading_message_that_every_trial_would_get_again(segue, tmp_path, project):
    def answer(request):
        return reader(request) if "Go." in request.text else "Ready."

    with FakeModel(answer) as model:
        file = agent_file(tmp_path, model, toolsets=FILES)
        (project / "0").write_text("Nothing.")
        session = segue.json("run", file, "The port is 6543.", "--yolo", "--cwd", project)["session"]
        for text in ("Now the port is 1.", "Thanks.", "Go."):
            segue("send", session, text)
        found = segue.json("bisect", session, *CHECK)
    assert (found["suspects"][0]["seq"], found["suspects"][0]["kind"]) == (
        seq_of(segue, session, "message_added", 1),
        "message",
    )


def test_bisect_blames_a_wrong_edit_and_starts_each_trial_with_the_files_of_its_step(
    segue, tmp_path, project
):
    unlucky = [3]

    def answer(request):
        if (step := request.body.count(b'"tool_use"')) == 8:
            return "Done."
        slip = step in unlucky and unlucky.pop()
        return use("shell", cmd=f"echo {'wrong' if slip else step} >>out")

    with FakeModel(answer) as model:
        file = agent_file(tmp_path, model, toolsets=[{"type": "shell"}])
        session = segue.json("run", file, "Go.", "--yolo", "--cwd", project)["session"]
        (project / "out").write_text("mended by hand")
        found = segue.json("bisect", session, "--check", 'test "$(cat out)" = "$(seq 0 7)"')
        hopeless = segue.json("bisect", session, "--check", "false")
    assert found["suspects"][0]["seq"] == seq_of(segue, session, "reply_received", 3)
    assert (hopeless["verdict"], hopeless["suspects"]) == ("from_start", [])


def test_a_call_that_reaches_outside_gets_its_recorded_result_or_cuts_the_trial_short(
    segue, tmp_path, project
):
    visits = []

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            visits.append(self.path)
            self.send_response(200), self.end_headers(), self.wfile.write(b"visit %d" % len(visits))

    def answer(request):
        page = "other" if "Pinned" in request.text else "same"
        return (
            request.last_result
            if request.results
            else use("fetch", urls=[f"http://127.0.0.1:{server.server_port}/{page}"])
        )

    with HTTPServer(("127.0.0.1", 0), Page) as server, FakeModel(answer) as model:
        Thread(target=server.serve_forever, daemon=True).start()
        file = agent_file(tmp_path, model, toolsets=[{"type": "fetch", "allow_private_ips": True}])
        recorded = segue.json("run", file, "Go.", "--yolo", "--cwd", project)
        before, command = (
            len(visits),
            ("whatif", recorded["session"], "--pin", "Other.", "--repeats", 1, "--check", "true"),
        )
        control, changed = segue.json(*command, code=1)["trials"]
        assert segue.json("wait", control["session"])["reply"] == recorded["reply"] and len(visits) == before
        lost = segue.json("bisect", recorded["session"], "--check", '! echo "$SEGUE_REPLY" | grep -q visit')
        assert (lost["suspects"][0]["type"], lost["suspects"][0]["kind"]) == ("tool_finished", "result")
        assert len(visits) == before and changed["status"] == "cut" and "/other" in changed["reason"]
        assert rates(segue.json(*command, "--live", "fetch")) == [1, 1] and "/other" in visits
        server.shutdown()


def test_a_fork_resumes_its_turn_with_another_agent_and_no_new_message(segue, tmp_path, project):
    with FakeModel(reader) as model:
        file = agent_file(tmp_path, model, toolsets=FILES, max_old_tool_call_tokens=2000)
        session = segue.json("run", file, "Go.", "--yolo", "--cwd", project)["session"]
        assert "No turn is open" in segue("fork", session, "--resume", code=2).stderr
        at, roomy = seq_of(segue, session, "tool_finished"), agent_file(tmp_path, model, toolsets=FILES)
        (project / "out").unlink()
        copy = segue.json("fork", session, "--at", at, "--agent-file", roomy, "--resume")["session"]
        assert segue.json("wait", copy)["reply"] == "Done."
    assert (project / "out").read_text() == "6543" and "message_added" not in segue.events(copy)
    segue("rewind", copy)
    assert not (project / "out").exists()


def test_the_users_edits_come_with_the_message_that_followed_them(segue, tmp_path, project):
    def answer(request):
        said = request.last_text
        return use("shell", cmd=said.removeprefix("Run ")) if said.startswith("Run ") else "Done."

    with FakeModel(answer) as model:
        file = agent_file(tmp_path, model, toolsets=[{"type": "shell"}])
        session = segue.json("run", file, "Run seq 9 >out", "--yolo", "--cwd", project)["session"]
        (project / "spec").write_text("6543")
        segue("send", session, "Run cat spec >>out")
        good = segue.json("whatif", session, *CHECK, "--pin", "Hm.", "--at", 1, "--repeats", 1)
        (project / "out").write_text("broken by hand")
        segue("send", session, "Run touch other")
        [first, *_] = segue.json("bisect", session, *CHECK)["suspects"]
    assert rates(good) == [1, 1] and "+6543" in segue("diff", good["trials"][0]["session"]).stdout
    assert first["seq"] == seq_of(segue, session, "message_added", 2) and first["what"][-1].endswith(
        "changed out"
    )


def test_a_trial_merges_the_work_of_a_recorded_worker(segue, tmp_path, project):
    def answer(request):
        if "You are worker" in request.text:
            return "Done." if request.results else use("write_file", path="out", content="6543")
        if not request.results:
            return use("transfer_task", agent="worker", task="Do.", name="w")
        return use("merge_work", name="w") if "Pinned" in request.last_text else "Finished."

    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    with FakeModel(answer) as model:
        worker = {"worker": {"toolsets": FILES, "worktree": True}}
        file = agent_file(tmp_path, model, toolsets=FILES, sub_agents=["worker"], agents=worker)
        session = segue.json("run", file, "Go.", "--yolo", "--cwd", project)["session"]
        at = seq_of(segue, session, "tool_finished")
        found = segue.json("whatif", session, *CHECK, "--pin", "Merge.", "--at", at, "--repeats", 1)
    assert rates(found) == [0, 1] and not (project / "out").exists()


@pytest.mark.parametrize("where", ["top", "folder", "worktree"])
def test_a_trial_has_gits_history_and_what_is_beside_its_folder(segue, tmp_path, project, where):
    first = """mkdir -p a/app node_modules/dep; echo 1 >node_modules/dep/x
        echo node_modules >.gitignore; echo 1 >a/lib
        echo 1 >a/app/own; git init -q; git config user.name A; git config user.email a@b; git add -A
        git commit -qm first; git gc -q; git worktree add -q ../other; cp -r node_modules ../other"""
    subprocess.run(first, shell=True, cwd=project, check=True)
    cwd = {"top": project, "folder": project / "a/app", "worktree": tmp_path / "other"}[where]
    commit = "echo 2 >>new; git add -A; git -c user.name=A commit -qm "

    def answer(request):
        step = request.body.count(b'"tool_use"')
        return (
            "Done."
            if step == 2
            else use("shell", cmd=commit + ["second", "good" if "Pinned" in request.text else "bad"][step])
        )

    check = """top=$(git rev-parse --show-toplevel); cat $top/node_modules/dep/x $top/a/lib && git fsck &&
        [ "$(git log --format=%s | xargs)" = "good second first" -a -z "$(git status -s)" ] &&
        [ $(git diff --name-only HEAD~2 | wc -l) = 1 ]"""
    with FakeModel(answer) as model:
        file = agent_file(tmp_path, model, toolsets=[{"type": "shell"}])
        session = segue.json("run", file, "Go.", "--yolo", "--cwd", cwd)["session"]
        before, at = contents(project), seq_of(segue, session, "files_changed")
        found = segue.json("whatif", session, "--check", check, "--pin", "Hm.", "--at", at, "--repeats", 1)
    assert rates(found) == [0, 1] and contents(project) == before, found["trials"]


def test_bisect_leaves_out_the_points_at_which_a_sub_agent_is_at_work(segue, tmp_path, project):
    def answer(request):
        if "You are helper" in request.text:
            return say("Done.").after(1)
        steps = [
            use("run_background_agent", agent="helper", task="Do."),
            use("wait_background_agents"),
            "Over.",
        ]
        return steps[request.body.count(b'"tool_use"')]

    with FakeModel(answer) as model:
        keys = {
            "toolsets": [{"type": "background_agents"}],
            "sub_agents": ["helper"],
            "agents": {"helper": {}},
        }
        session = segue.json("run", agent_file(tmp_path, model, **keys), "Go.", "--cwd", project)["session"]
        found = segue.json("bisect", session, *CHECK, "--max-trials", 2)
    assert len(found["trials"]) == 2 and "Sub-agents are at work" in found["warnings"][0]
