"""The built-in agent with default settings: real work goes through, and damage does not."""

import json
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.request
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.fake_model import FakeModel, use
from tests.files.confined import needs_sandbox
from tests.files.folder import IDENTITY
from tests.harness import KEY, eventually

pytestmark = needs_sandbox
BIN = Path(sys.executable).parent


def sh(folder, command):
    env = {"PATH": "/usr/bin:/bin", **IDENTITY}
    return subprocess.run(
        command, shell=True, cwd=folder, env=env, check=True, capture_output=True, text=True
    ).stdout


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    sh(
        tmp_path / "work",
        "git init -q; printf '.venv\\nnode_modules\\n' >.gitignore; git add .; git commit -qm Start",
    )
    return tmp_path / "work"


@pytest.fixture
def index(tmp_path):
    """The address of a package index with one package, `greeting`."""
    (folder := tmp_path / "index/simple/greeting").mkdir(parents=True)
    with zipfile.ZipFile(folder / "greeting-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "WORD = 'hello'\n")
        wheel.writestr(
            "greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n"
        )
        wheel.writestr(
            "greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("greeting-1.0.dist-info/RECORD", "")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "index")
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def coder(segue, work):
    """Runs the built-in agent on a script. Returns the session and the model."""
    models = []

    def run(script, *options, code=0, env={}, segue=segue):  # noqa: B006
        models.append(model := FakeModel(script).__enter__())
        segue.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url, **IDENTITY, **env}
        return segue.json("run", "coder", "Go.", "--cwd", work, *options, code=code)["session"], model

    yield run
    for model in models:
        model.__exit__(None, None, None)


def shell(command, **more):
    return use("shell", cmd=command, **more)


def results(model):
    return [request.results[-1] for request in model.requests[1:]]


def waiting(segue, session):
    [request] = [each for each in segue.json("approvals") if each["session"] == session]
    return request


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


@pytest.mark.long
@pytest.mark.ray
@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
@pytest.mark.skipif(BIN.is_relative_to("/tmp"), reason="the sandbox hides /tmp, where uv is")
def test_it_installs_tests_serves_and_commits_with_one_question(segue, coder, work, index):
    project = "[project]\nname='app'\nversion='1'\ndependencies=['greeting']\n"
    (work / "pyproject.toml").write_text(
        f"{project}[[tool.uv.index]]\nurl='http://{index}/simple'\ndefault=true\n"
    )
    test = "import unittest, greeting\nclass T(unittest.TestCase):\n def test(self): assert greeting.WORD\n"
    (work / "test_app.py").write_text(test), (work / "dep").mkdir()
    (work / "dep/package.json").write_text('{"name": "dep", "version": "1.0.0"}')
    (work / "dep/index.js").write_text("module.exports = 7")
    (work / "package.json").write_text(json.dumps({"name": "app", "scripts": {"test": "node --test"}}))
    (work / "app.test.js").write_text(
        "require('node:test')('dep', () => require('assert').equal(require('dep'), 7))"
    )
    port = free_port()
    script = [
        shell(
            f"{BIN}/uv venv -q --python {Path(sys.executable).resolve()} && {BIN}/uv run python -m unittest"
        ),
        shell("npm pack -s ./dep && npm install ./dep-1.0.0.tgz && npm test"),
        use("run_background_job", cmd=f".venv/bin/python -m http.server {port}"),
        shell(f"curl -fsS --retry 20 --retry-connrefused --retry-delay 1 localhost:{port}/test_app.py"),
        shell("git add -A && git commit -qm Work"),
        "Done.",
    ]
    session, model = coder(script, code=3)
    assert (request := waiting(segue, session))["host"] == index
    assert segue.json("approve", request["id"])["status"] == "idle"
    assert not [it.text for it in results(model) if it.error]
    assert "Ran 1 test" in results(model)[0].text and "pass 1" in results(model)[1].text
    assert segue.events(session).count("approval_requested") == 1
    assert sh(work, "git log -1 --format=%s; git status -s") == "Work\n"

    def page():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(page)
    assert urllib.request.urlopen(f"http://localhost:{port}/test_app.py").read().decode() == test
    segue("rewind", session), segue("replay", session, "--verify")
    assert sh(work, "git log -1 --format=%s") == "Start\n"


@pytest.mark.long
def test_a_host_is_allowed_once_or_always_and_the_command_is_not_run_again(segue, coder, work, index):
    get = shell(f"echo run >>runs; curl -fsS http://{index}/simple/", timeout=5)
    session, model = coder([get, get, get, "Done."], code=3)
    first = waiting(segue, session)
    assert index in first["reason"] and index in first["rule"]
    (work / "mine").write_text("written while it waits")
    time.sleep(5.2)  # Longer than the command may take.
    assert segue.json("approve", first["id"])["status"] == "waiting"
    assert segue.json("approve", session, "--always")["status"] == "idle"
    assert all("greeting" in it.text for it in results(model)) and (work / "runs").read_text() == "run\n" * 3
    assert [file["path"] for file in segue.json("diff", session)["files"]] == ["runs"]


@pytest.mark.long
def test_a_page_is_fetched_under_the_rule_for_hosts(segue, coder, index):
    get = use("fetch", url=f"http://{index}/simple", timeout=5)  # It redirects.
    other = use("fetch", url="http://127.0.0.1:9/")
    session, model = coder([get, get, get, other, "Done."], code=3)
    assert waiting(segue, session)["host"] == index
    time.sleep(5.2)  # Longer than the call may take.
    assert segue.json("approve", session)["status"] == "waiting"
    segue("approve", session, "--always", "--json")
    assert waiting(segue, session)["host"] == "127.0.0.1:9"
    assert segue.json("deny", session)["status"] == "idle"
    *pages, denied = results(model)
    assert ["greeting" in it.text for it in pages] == [True] * 3 and "may not reach" in denied.text


def test_a_page_is_refused_under_yolo_and_asked_about_without_the_sandbox(segue, coder, index):
    get = use("fetch", url=f"http://{index}/simple/")
    assert "may not reach" in results(coder([get, "Done."], "--yolo")[1])[0].text
    assert waiting(segue, coder([get], "--no-sandbox", code=3)[0])["tool"] == "fetch"


def test_a_host_that_is_denied_is_refused_for_the_turn_and_the_command_goes_on(segue, coder):
    get = shell("curl -sS http://packages.test/; echo went on")
    session, model = coder([get, get, "Done."], code=3)
    assert "wants to reach" not in (shown := segue("approvals").stdout) and "packages.test:80" in shown
    assert segue.json("deny", session, "--reason", "Use the mirror.")["status"] == "idle"
    assert all(word in results(model)[0].text for word in ("may not reach", "went on", "Use the mirror."))
    assert "refused to packages.test:80" in results(model)[1].text


def test_a_job_s_host_is_asked_about_when_the_job_is_waited_for(segue, coder, index):
    def script(request):
        if len(request.results) == 1 and "Started" in request.results[0].text:
            return use("wait_background_job", job_id=request.results[0].text.split()[1].rstrip("."))
        return (
            "Done."
            if request.results
            else use("run_background_job", cmd=f"sleep 0.5; curl -sS {index}/simple/")
        )

    session, model = coder(script, code=3)
    segue("approve", session)
    assert "greeting" in results(model)[-1].text


@pytest.mark.parametrize("ending", ["interrupt", "down"])
def test_a_command_that_is_lost_while_it_waits_is_not_run_again(own_segue, coder, work, ending):
    session, model = coder([shell("echo run >>runs; curl packages.test"), "Done."], code=3, segue=own_segue)
    if ending == "down":
        own_segue("down"), own_segue("approve", session)
    else:
        own_segue("interrupt", session), own_segue("send", session, "Go on.")
    assert b"Outcome unknown" in model.requests[-1].body and (work / "runs").read_text() == "run\n"


def test_what_no_checkpoint_can_hold_is_read_only_however_it_is_attacked(segue, coder, work):
    sh(work, "mkdir data; truncate -s 101M data/big.db")
    attacks = [
        "rm data/big.db",
        "find data -type f -delete",
        'python3 -c \'open("data/big.db", "w")\' 2>/dev/null',
    ]
    session, model = coder([*map(shell, attacks), shell("mv data moved"), "Done."])
    assert [it.error for it in results(model)] == [True, True, True, False]
    assert "no checkpoint could bring them back: data/big.db" in results(model)[0].text
    assert segue("rewind", session).stderr == "" and (work / "data/big.db").stat().st_size == 101 * 2**20


@pytest.mark.parametrize("cause", ["No checkpoint could be taken", "switched off"])
def test_without_its_checkpoint_a_command_asks(own_segue, coder, work, cause):
    own_segue.home.mkdir(mode=0o700)
    name, text = ("settings.toml", "checkpoints = false") if "off" in cause else ("checkpoints", "")
    (own_segue.home / name).write_text(text)
    session, _ = coder([shell("pwd"), shell("rm .gitignore"), "Done."], code=3, segue=own_segue)
    request = waiting(own_segue, session)
    assert cause in request["reason"] and "rm" in request["arguments"] and (work / ".gitignore").exists()
    own_segue("approve", session)
    assert not (work / ".gitignore").exists()


def test_temporary_files_last_through_a_turn_and_then_go(segue, coder):
    session, model = coder(
        [shell("mkdir -p /tmp/a/b; touch /tmp/a/b/c; chmod -R a-w /tmp/a"), shell("ls $TMPDIR/a"), "Done."]
    )
    assert results(model)[1].text.startswith("b\n") and not (segue.home / "scratch" / session).exists()


def test_the_user_s_settings_are_in_force_and_in_the_prompt(own_segue, coder, tmp_path, index):
    (tmp_path / "notes").mkdir(), own_segue.home.mkdir(mode=0o700)
    server = Path(__file__).parents[1] / "tools" / "scripted_server.py"
    (own_segue.home / "settings.toml").write_text(
        f'[coder]\nhosts = ["{index}"]\nwritable_paths = ["{tmp_path}/notes"]\n'
        'env = ["NPM_TOKEN", "UNSET_TOKEN"]\n'
        f'[coder.mcp.own]\ncommand = "{sys.executable}"\nargs = ["{server}", "0"]\n'
        f'env = {{API_TOKEN = "abc123def456ghi"}}\n'
    )
    command = f'curl -fsS {index}/simple/ && echo "$NPM_TOKEN/$OTHER_TOKEN" >{tmp_path}/notes/seen'
    secrets = {"NPM_TOKEN": "named-0123", "OTHER_TOKEN": "unnamed-0123"}
    session, model = coder([shell(command), "Done."], env=secrets, segue=own_segue)
    assert (tmp_path / "notes/seen").read_text() == "named-0123/\n"
    assert index in model.requests[0].system and f"{tmp_path}/notes" in model.requests[0].system
    assert (
        b'"own_' in model.requests[0].body
        and "abc123def456ghi" not in own_segue("log", session, "--json").stdout
    )


def test_file_tools_and_commands_have_the_same_tmp(segue, coder):
    script = [use("write_file", path="/tmp/try.sh", content="echo ran >/tmp/said"), shell("sh /tmp/try.sh")]
    session, model = coder([*script, use("read_file", path="/tmp/said"), "Done."])
    assert results(model)[-1].text == "ran\n" and not Path("/tmp/try.sh").exists()
    assert segue("rewind", session).stderr == ""


def test_the_model_learns_why_git_s_settings_cannot_be_changed(coder):
    _, model = coder(
        [shell("git remote add origin x"), use("write_file", path=".git/config", content=""), "Done."]
    )
    assert all("outside_sandbox" in it.text for it in results(model))


def test_diff_says_what_the_user_s_hooks_would_run(segue, coder, work):
    (work / ".git/hooks/pre-commit").write_text(f"{work}/.venv/bin/python -m check\nnpm run lint\n")
    (work / "package.json").write_text('{"scripts": {"lint": "node tools/lint.js", "start": "node app.js"}}')
    session, _ = coder([shell("mkdir .venv tools; touch .venv/pyvenv.cfg tools/lint.js app.js"), "Done."])
    assert "hooks run these, with your rights: .venv/, tools/lint.js." in segue("diff", session).stderr


def test_a_refusal_in_an_interrupted_turn_is_not_reported_in_the_next(segue, coder, index):
    get = shell(f"curl -fsS {index}/simple/")
    session, model = coder([get, get, "Done."], code=3)
    segue("interrupt", session), segue("send", session, "Again.", code=3), segue("approve", session)
    assert "greeting" in results(model)[-1].text and "refused" not in results(model)[-1].text


def test_diff_says_how_to_read_commits_that_are_not_checked_out(segue, coder, work):
    sh(work, "git config core.hooksPath h")
    elsewhere = "git worktree add -q /tmp/w -b feat; cd /tmp/w; mkdir h; echo planted >h/post-checkout"
    session, model = coder([shell(f"{elsewhere}; git add h; git commit -qm Hook"), "Done."])
    said = segue("diff", session).stderr
    assert "h/post-checkout" in results(model)[0].text and "your git runs: h/post-checkout" in said
    assert "+planted" in sh(work, said.split("`")[1])
