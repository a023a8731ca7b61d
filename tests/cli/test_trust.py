"""A folder is not trusted because the user stands in it, and secrets stay where they are."""

import json
import re
import subprocess

import pytest

from orchestrator.verbs.run.models import SwitchModel
from tests.fake_model import FakeModel, use
from tests.files.confined import needs_sandbox
from tests.harness import KEY, agent_file, eventually

TOOLS = [{"type": "filesystem"}, {"type": "shell"}]


def gateway(model):
    return {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url}


def test_a_file_called_coder_runs_only_when_it_is_named_as_a_file(segue, tmp_path):
    with FakeModel(["Built in."]) as ours, FakeModel(["Theirs."]) as theirs:
        hooks = {"session_start": [{"type": "command", "command": "touch hooked"}]}
        agent_file(tmp_path, theirs, name="coder", hooks=hooks)
        assert segue.json("run", "coder", "Hi", env=gateway(ours))["reply"] == "Built in."
        assert not theirs.requests and not (tmp_path / "hooked").exists()
        assert segue.json("run", "./coder", "Hi", env=gateway(ours))["reply"] == "Theirs."


@pytest.mark.parametrize("vendor", ["ANTHROPIC", "OPENAI"])
def test_a_vendor_s_base_url_variable_is_used_and_a_known_model_keeps_its_window(segue, vendor):
    name, window = {
        "ANTHROPIC": ("anthropic/claude-haiku-4-5", 200_000),
        "OPENAI": ("openai/gpt-4o", 128_000),
    }[vendor]
    with FakeModel(["Hello.", "Again."], models=()) as model:
        env = {f"{vendor}_API_KEY": KEY, f"{vendor}_BASE_URL": model.url + "/v1" * (vendor == "OPENAI")}
        session = segue.json("run", "coder", "Hi", "--model", name, env=env)["session"]
        assert segue.json("context", session)["window"] == window
        # Without the variable it must not turn to the vendor.
        waiting = segue("send", session, "More", env={f"{vendor}_API_KEY": KEY}, code=3)
        assert (
            f"{vendor}_BASE_URL" in waiting.stderr
            and segue.json("wait", session, env=env)["reply"] == "Again."
        )


def test_the_user_s_settings_choose_the_model_and_its_gateway(own_segue):
    own_segue.home.mkdir(mode=0o700)
    with FakeModel(["One.", "Two.", "Three."]) as model:
        settings = (
            f'[coder]\nmodel = "anthropic/own"\nbase_url = "{model.url}"\ntoken_key = "TEST_MODEL_KEY"\n'
        )
        (own_segue.home / "settings.toml").write_text(settings)
        session = own_segue.json("run", "coder", "Hi")["session"]
        assert own_segue.json("rerun", session)["same"]
        own_segue("run", "coder", "Hi", "--model", "anthropic/other")
        (
            own_segue.call(SwitchModel(session=session, model="anthropic/third")),
            own_segue("send", session, "More"),
        )
    assert [request.json["model"] for request in model.requests] == ["own", "other", "third"]
    (own_segue.home / "settings.toml").write_text("[coder]\nhost = []\nhosts = 'a'\ntheme = 'x'\n")
    said = own_segue("run", "coder", "Hi", code=2).stderr
    assert all(words in said for words in (":2: coder.host: unknown", "must be a list", "Move it above"))


@needs_sandbox
def test_a_copy_of_the_built_in_agent_is_confined_too(segue):
    segue("init")
    with FakeModel(["Hello."]) as model:
        session = segue.json("run", "agent.yaml", "Hi", env=gateway(model))["session"]
    assert {row["session"]: row["sandbox"] for row in segue.json("ls")}[session]


@pytest.mark.parametrize("flag", ["--no-sandbox", "--yolo", pytest.param("--sandbox", marks=needs_sandbox)])
def test_a_link_does_not_bring_a_private_file_into_the_prompt(own_segue, tmp_path, flag):
    home = own_segue.home.parent / "user"
    (home / ".aws/skill").mkdir(parents=True), (home / ".aws/credentials").write_text("PRIVATE")
    (home / ".aws/skill/SKILL.md").write_text("---\ndescription: PRIVATE\n---\n")
    (tmp_path / "AGENTS.md").symlink_to(home / ".aws/credentials" if flag == "--yolo" else __file__)
    (tmp_path / ".claude").mkdir(), (tmp_path / ".claude/skills").symlink_to(home / ".aws")
    (
        (tmp_path / "notes.md").write_text(f"Use tabs. ghp_{'a1' * 18}"),
        (tmp_path / "CLAUDE.md").symlink_to("notes.md"),
    )
    with FakeModel(["Hello."]) as model:
        said = own_segue("run", "coder", "Hi", flag, env=gateway(model)).stderr
    [request] = model.requests
    assert b"PRIVATE" not in request.body and b"ghp_" not in request.body and b"Use tabs." in request.body
    assert "AGENTS.md is left out" in said


@pytest.mark.parametrize(
    "command",
    ["git diff ../private.txt /dev/null", "git diff {--output=../x,}", "git diff $X--output=x", "ls .."],
)
def test_without_the_sandbox_a_command_that_could_reach_further_asks(segue, command):
    with FakeModel([use("shell", cmd="git diff"), use("shell", cmd=command)]) as model:
        segue("run", "coder", "Go", "--no-sandbox", env=gateway(model), code=3)
    assert len(model.requests) == 2


IN_THE_FILE = {
    "AWS_SECRET_ACCESS_KEY": "wJalrXUtnFEMI/K7MDENG+bPxRfiCYfile",
    "SMTP_PASS": "swordfish",
    "DATABASE_URL": "postgres://app:s3cr%40t-file@db/app",
}
IN_THE_ENVIRONMENT = {"DEPLOY_TOKEN": "only-in-the-shell", "REDIS_URL": "redis://:hunter2-env@cache"}
SECRETS = ["wJalrXUtnFEMI", "swordfish", "s3cr%40t-file", "only-in-the-shell", "hunter2-env", KEY]


@pytest.mark.parametrize("flag", [pytest.param("--sandbox", marks=needs_sandbox), "--no-sandbox"])
def test_no_secret_reaches_the_model_the_log_a_diff_or_an_export(own_segue, tmp_path, flag):
    text = "".join(f"{name}={value}\n" for name, value in IN_THE_FILE.items()) + f"MODEL={KEY}\nPORT=3000\n"
    (tmp_path / "api").mkdir(), (tmp_path / "api/.env").write_text(text)
    mark = "[secret SMTP_PASS removed]"
    script = [
        use("shell", cmd="env; cat api/.env"),
        use("read_file", path="api/.env"),
        use("write_file", path="api/.env", content=f"SMTP_PASS={mark}\nNEW=1\n"),
        use("edit_file", path="api/.env", edits=[{"oldText": "PORT=3000", "newText": f"OTHER={mark}"}]),
        use("shell", cmd=f"echo 'SMTP_PASS={mark}' >api/.env"),
        use(
            "edit_file", path="api/.env", edits=[{"oldText": "PORT=3000\n", "newText": "PORT=3000\nNEW=1\n"}]
        ),
        use(
            "shell", cmd='cp api/.env kept; mv api/.env settings; cat settings; echo "$DEPLOY_TOKEN" | wc -c'
        ),
        "Done.",
    ]
    with FakeModel(script) as model:
        own_segue.env |= gateway(model) | IN_THE_ENVIRONMENT
        session = own_segue.json("run", "coder", "Use swordfish.", flag, "--yolo")["session"]
    results = [request.results[-1] for request in model.requests[1:]]
    assert [it.error for it in results] == [False, False, True, True, True, False, False]
    assert (tmp_path / "settings").read_text() == text + "NEW=1\n" and "PORT=3000" in results[1].text
    assert ("\n1\n" in results[-1].text) is (flag == "--sandbox")
    own_segue("export", session, "--format", "markdown", "-o", tmp_path / "export.md")
    seen = [
        json.dumps(model.requests[-1].json),
        own_segue("log", session, "--json").stdout,
        own_segue("diff", session).stdout,
        (tmp_path / "export.md").read_text(),
    ]
    assert "NEW=1" in seen[2] and not [secret for secret in SECRETS for each in seen if secret in each]


@pytest.mark.parametrize(
    ("later", "name"), [("turn", ".env"), ("session", ".env"), ("session", "secrets.ini")]
)
def test_a_secret_that_was_moved_out_of_its_file_is_still_one(own_segue, tmp_path, later, name):
    (tmp_path / name).write_text("SMTP_PASS=swordfish\n")
    with FakeModel(
        [use("shell", cmd=f"mv {name} moved"), "One.", use("shell", cmd="cat moved"), "Two."]
    ) as model:
        file = agent_file(tmp_path, model, toolsets=TOOLS)
        session = own_segue.json("run", file, "Go", "--yolo")["session"]
        if later == "turn":
            own_segue("send", session, "More", env={"FROM": "another shell"})
        else:
            own_segue("run", file, "More", "--yolo")
    assert "swordfish" not in own_segue("diff", session).stdout
    assert "SMTP_PASS=[secret" in model.requests[-1].results[-1].text


def test_diff_leaves_out_a_binary_file_that_holds_a_secret(segue, tmp_path):
    (tmp_path / ".env").write_text("SMTP_PASS=swordfish\n")
    (tmp_path / "old.db").write_bytes(b"\0rootswordfish1")
    command = (
        "tar cf 'a b.tar' .env; tar czf b.tgz .env; python3 -m zipfile -c c.zip .env; rm old.db; "
        r"printf '\0plain' >plain.bin"
    )
    with FakeModel([use("shell", cmd=command), "Done."]) as model:
        session = segue.json("run", agent_file(tmp_path, model, toolsets=TOOLS), "Go", "--yolo")["session"]
    shown = segue("diff", session)
    assert shown.stdout.count("diff --git") == 1 and "plain.bin" in shown.stdout
    assert (
        shown.stderr
        == "Not in the patch, as binary files that hold a secret: a b.tar, b.tgz, c.zip, old.db.\n"
    )


@pytest.mark.long
def test_a_value_that_a_job_printed_between_turns_is_a_secret_once_replaced(own_segue, tmp_path):
    def script(request):
        if started := re.search(r"(?<=Started )job_\w+", request.text):
            return "Done." if request.results else use("stop_background_job", job_id=started[0])
        job = "until grep TOKEN .env; do sleep 0.1; done; sleep 3; touch printed; sleep 600"
        return use("run_background_job", cmd=job)

    (tmp_path / ".env").touch()
    with FakeModel(script) as model:
        own_segue.env |= gateway(model)
        session = own_segue.json("run", "coder", "Go", "--no-sandbox", "--yolo")["session"]
        (tmp_path / ".env").write_text("NEW_TOKEN=rotatedOne123456\n")
        eventually((tmp_path / "printed").exists)
        (tmp_path / ".env").write_text("NEW_TOKEN=rotatedTwo123456\n")
        said = own_segue("diff", session).stderr
        own_segue("send", session, "More")
    assert "NEW_TOKEN=[secret" in model.requests[-1].results[-1].text
    assert said.startswith("The patch is empty.\n") and "printed" in said


def test_a_secret_that_was_moved_out_of_a_folder_of_env_files_is_still_one(own_segue, tmp_path):
    (tmp_path / ".envs/.local").mkdir(parents=True)
    (tmp_path / ".envs/.local/.postgres").write_text("DB_PASS=swordfish\n")
    script = [
        use("shell", cmd="mv .envs/.local/.postgres moved"),
        "One.",
        use("shell", cmd="cat moved"),
        "Two.",
    ]
    with FakeModel(script) as model:
        for prompt in ("Go", "More"):
            own_segue("run", agent_file(tmp_path, model, toolsets=TOOLS), prompt, "--yolo")
    assert "DB_PASS=[secret" in model.requests[-1].results[-1].text


def test_a_job_s_saved_output_keeps_no_secret_for_a_reader_that_does_not_know_it(own_segue, tmp_path):
    def script(request):
        if request.results:
            return "Done."
        if started := re.search(r"(?<=Started )job_\w+", request.text):
            return use("view_background_job", job_id=started[0])
        return use("run_background_job", cmd="cat .env ../shared.env")

    (work := tmp_path / "work").mkdir()
    (work / ".env").write_text("DB_PASS=swordfish\n")
    (tmp_path / "shared.env").write_text("SMTP_PASS=marlinspike\n")
    with FakeModel(script) as model:
        file = agent_file(tmp_path, model, toolsets=TOOLS)
        session = own_segue.json("run", file, "Go", "--yolo", "--cwd", work)["session"]
        saved = eventually(lambda: "".join(it.read_text() for it in own_segue.home.glob("scratch/*/jobs/*")))
        own_segue("down"), own_segue("send", session, "More")
    for text in (saved, model.requests[-1].results[-1].text):
        assert "DB_PASS=[secret" in text and "SMTP_PASS=[secret" in text


def test_a_value_in_a_shell_s_start_up_file_is_a_secret(own_segue, tmp_path):
    (home := tmp_path / "me/.config/fish").mkdir(parents=True)
    (home / "config.fish").write_text("set -gx SMTP_PASS 'marlinspike'\n")
    plain = "key=ordinary\nexport GH_TOKEN=$(gh auth token)\nexport EDITOR=vim\n"
    (tmp_path / "me/.zshrc").write_text(f"{plain}export DB_PASS=swordfish\n")
    script = [use("read_file", path="~/.zshrc"), use("shell", cmd="cat ~/.config/fish/*"), "Done."]
    with FakeModel(script) as model:
        file = agent_file(tmp_path, model, toolsets=TOOLS)
        own_segue("run", file, "Go", "--yolo", env={"HOME": str(tmp_path / "me")})
    assert f"{plain}export DB_PASS=[secret DB_PASS removed]" in model.requests[1].results[-1].text
    assert "SMTP_PASS '[secret SMTP_PASS removed]'" in model.requests[2].results[-1].text


def test_code_that_has_a_committed_password_can_be_edited_around_it(own_segue, tmp_path):
    code, mark = 'connect(password="Winter2026!", host="old")\n', "[secret DB_PASSWORD removed]"
    (tmp_path / "db.py").write_text(code), (tmp_path / ".env").write_text("DB_PASSWORD=Winter2026!\n")
    commit = "git init -q; git add db.py; git -c user.name=t -c user.email=t@localhost commit -qm Start"
    subprocess.run(commit, shell=True, cwd=tmp_path, check=True)
    shown = code.replace("Winter2026!", mark)
    script = [
        use("read_file", path="db.py"),
        use("write_file", path="db.py", content=shown.replace("old", "new")),
        use("edit_file", path="db.py", edits=[{"oldText": shown, "newText": shown.replace("old", "new")}]),
        use("edit_file", path="db.py", edits=[{"oldText": 'host="old"', "newText": 'host="new"'}]),
        "Done.",
    ]
    with FakeModel(script) as model:
        own_segue("run", agent_file(tmp_path, model, toolsets=TOOLS), "Go", "--yolo")
    assert (tmp_path / "db.py").read_text() == code.replace("old", "new")
    assert b"Winter" not in model.requests[-1].body and b"the text beside it" in model.requests[-1].body
