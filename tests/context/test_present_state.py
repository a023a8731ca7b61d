"""Tests that a briefing says how things stand, and marks what is older."""

import pytest

from orchestrator.context.compaction import questions
from orchestrator.model.items import Message, Text
from orchestrator.system.tokenizer import TOKENIZER
from tests.context.session import Session, prose

COMMIT = 'git commit -m "Release"'
OLD = f"""## 1. Primary Request and Intent:
Sync the conversations.
## 2. Files and Code Sections:
```ts
{prose(2500, "rejected design")}
```
## 3. Pending Tasks:
- Simplify the retries
"""


@pytest.fixture
def session():
    session = Session(200_000)
    session.say("Release it.")
    return session


def run(session, command, output="", **more):
    session.round(output, arguments={"cmd": command}, **more)


def section(session, title, budget=3000):
    session.work(40)
    parts = session.extract(budget=budget).briefing.text.split("\n\n## ")
    return next((part for part in parts if part.startswith(title)), "")


def test_a_commit_that_failed_and_was_retried_is_done_and_so_is_the_push(session):
    run(session, COMMIT, "husky - pre-commit script failed", error=True)
    run(session, 'cd /app && git add . && git commit -q -m "Release 2"', "[main 45ffe0a] Release 2\nAll fine")
    run(session, "git push origin main", "To the remote\n   17d213a..45ffe0a  main -> main")
    run(session, "npm run publish", "npm error code 1", error=True)
    lines = section(session, "Actions").split("\n")[1:]
    assert [line.partition(" -> ")[2] for line in lines] == [
        "succeeded: [main 45ffe0a] Release 2",
        "succeeded: 17d213a..45ffe0a main -> main",
        "failed: npm error code 1",
    ]
    assert "pre-commit script failed" not in session.text


@pytest.mark.parametrize(
    ("failed", "later", "output"),
    [
        ("pytest tests/a.py", "pytest tests/b.py", "1 passed"),
        ("git push origin main", "git push origin v1", "v1 -> v1"),
        ("git push origin main", "git push --dry-run origin main", "main -> main"),
        (f"npm test && {COMMIT}", "npm test", "ok"),
        ("npm run build", "npm run build 2>&1 | tail -5", "src/a.ts(1,1): error TS2305: no member"),
        ("npm run build", "npm run build | grep warning", "nothing"),
        ("npm run build", "echo npm run build", "npm run build"),
        ("git -C api push", "git -C web push", "main -> main"),
        ("(cd api && make)", "(cd api && ls) && make", "ok"),
    ],
)
def test_only_a_real_success_of_the_same_thing_cancels_a_failure(session, failed, later, output):
    run(session, failed, "It broke.", error=True)
    run(session, later, output)
    section(session, "")
    assert any(failed in line and "-> failed" in line for line in session.text.split("\n"))


@pytest.mark.parametrize("root", ["", "/srv/"])
def test_the_same_command_in_another_directory_is_another_action(session, root):
    run(session, f"cd {root}api && git push origin main", "fatal: no remote", error=True)
    session.round("main -> main", arguments={"cmd": "git push origin main", "cwd": f"{root}web"})
    run(session, f"cd {root}docs && for f in a.md; do rm $f; done")
    failed, pushed, removed = section(session, "Actions").split("\n")[1:]
    assert "api) -> failed" in failed and "web) -> succeeded" in pushed and "rm $f" in removed


def test_a_success_that_later_failed_is_a_failure(session):
    run(session, "pytest", "3 passed")
    run(session, "pytest -q", "1 failed", error=True)
    session.round("Done.", name="Edit", arguments={"file_path": "/a.py"})
    assert "1 failed\n</tool-output>\nFiles were edited after it." in section(session, "The last failing")


@pytest.mark.parametrize(
    ("output", "more", "told"),
    [
        ("Sent.", {}, "succeeded: Sent."),
        ("Error: no such address", {}, "failed: Error: no such address"),
        ("The user denied this call.", {"error": True, "denied": True}, "not run: The user denied"),
        ("Outcome unknown: it was killed.", {"error": True}, "outcome unknown"),
    ],
)
def test_any_tool_that_acts_is_listed_with_its_outcome(session, output, more, told):
    session.round("Found.", name="search_orders", arguments={"to": "b"})
    session.round(output, name="sendEmail", arguments={"to": "a"}, **more)
    (line,) = section(session, "Actions").split("\n")[1:]
    assert f'sendEmail {{"to": "a"}} -> {told}' in line


@pytest.mark.parametrize(
    "command",
    [
        "cat deploy.sh",
        "git log release",
        "git tag --list",
        "pytest tests/test_publish.py",
        "npm run publish:dry",
    ],
)
def test_looking_at_an_action_is_not_one(session, command):
    run(session, command, "Text.")
    assert section(session, "Actions") == ""


def test_a_list_of_actions_that_is_cut_says_so(session):
    for at in range(60):
        run(session, f"git push origin v{at}", "Done.")
    _, note, *lines = section(session, "Actions").split("\n")
    assert note == f"({60 - len(lines)} more are not listed)" and "v59" in lines[-1]


def test_the_latest_steps_have_no_gap(session):
    for at in range(80):
        run(session, f"./step {at} {prose(30) * (at % 2)}")
    session.round(prose(200))
    steps = session.extract(budget=1500).briefing.text.partition("## Latest steps")[2]
    numbers = [int(line.split("./step ")[1].split()[0]) for line in steps.split("\n") if "./step" in line]
    assert len(numbers) > 2 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def test_a_file_that_was_removed_is_marked_unless_it_was_written_again(session):
    for path in ("/app/docs/a.md", "/app/b.md", "/app/c.md"):
        session.round("Done.", name="Write", arguments={"file_path": path})
    run(session, "rm -r /app/docs /app/b.md")
    session.round("Done.", name="Write", arguments={"file_path": "/app/b.md"})
    lines = section(session, "Files changed").split("\n")[1:]
    assert lines == ["- /app/b.md", "- /app/c.md", "- /app/docs/a.md (since deleted or moved)"]


def test_old_todos_and_plans_say_their_age(session):
    session.round("Approved.", name="ExitPlanMode", arguments={"plan": "Move the parts."})
    session.round("Noted.", name="TodoWrite", arguments={"todos": [{"content": "Move", "status": "pending"}]})
    for request in ("Forget that.", "Write the docs."):
        session.say(request)
    assert "(2 user messages ago)" in section(session, "Todos")
    assert "Written (2 user messages ago)" in session.text


@pytest.mark.parametrize("requests", [1, 4])
def test_an_old_summary_is_marked_and_gives_way(session, requests):
    session.work(3)
    session.add(Message(origin="summary", text=OLD))
    for at in range(requests):
        session.say(f"Now do part {at}.")
    for _ in range(3):
        older = section(session, "Older summary", 8000)
        assert "Sync the conversations." in older and "Pending Tasks" not in older
        assert ("finished or dropped since)\n- Simplify the retries" in older) == (requests == 1)
        assert "rejected design" not in older and TOKENIZER.count(older) < 300


def test_only_the_last_part_of_a_summary_says_what_is_open():
    session = Session(20_000)
    session.say("Go.")
    session.work(60)
    summary = session.summarise(lambda job: f"## Open work\n- After {job.key}").summary
    assert summary.count("## Open work") == 1 < len(session.asked)
    assert summary.endswith(f"## Open work\n- After {session.asked[-1].key}")


def test_chatter_is_dropped_and_a_short_answer_is_not(session):
    for said, answer in (
        ("/them", "Which port?"),
        ("7413", "Done."),
        ("sleep", "Done."),
        ("No emojis.", "Fine."),
    ):
        session.say(said)
        session.answer(answer)
    session.say("Go on.")
    earlier = section(session, "Earlier messages")
    assert "7413" in earlier and "No emojis." in earlier
    assert "/them" not in earlier and "sleep" not in earlier


def test_the_agents_choices_and_finished_commands_outlast_its_small_talk(session):
    session.answer("Braintree, then, because it needs the least new code.")
    session.say("Do the backup.")
    run(session, "scripts/backup.sh", "Wrote backup.tar.gz")
    for at in range(30):
        session.answer(f"The function match_{at} has {at} callers. What next?")
        session.say(f"And who calls match_{at + 1}?")
    assert "backup.sh -> Wrote backup.tar.gz" in section(session, "Commands whose", 1500)
    assert "Braintree, then" in session.text and "match_3 has" not in session.text


def test_an_answer_that_later_work_has_overtaken_is_not_the_last_word(session):
    session.answer(f"No field is needed. {prose(100)}")
    session.say("Add the field after all.")
    assert section(session, "The agent's last answer") == ""


def test_an_imported_sub_agent_keeps_its_task_which_is_not_the_users():
    session = Session()
    session.say("Survey the parser.", "notice")
    assert '<said by="notice" at="abcdef:1">Survey the parser.</said>' in section(session, "Earlier messages")


@pytest.mark.parametrize("budget", range(900, 4000, 450))
def test_a_dialogue_that_fills_the_budget_is_shown_as_the_receipt_counts_it(session, budget):
    said = [f"Leave the {'abcdefghij'[at % 10] * (3 + at // 10)} ledger alone." for at in range(200)]
    for at, text in enumerate(said):
        session.answer(f"Shall I take part {at} next?" if at % 3 == 0 else "Done.")
        session.say(text)
    session.work(5)
    rewrite = session.extract(budget=budget)
    shown = sum(text in session.text for text in ["Release it.", *said])
    assert shown == rewrite.receipt.kept["user_messages"] > budget / 100


def test_a_search_is_summed_up_by_its_match(session):
    run(session, "git pull -q && grep -A1 retention_days app.toml", "retention_days = 42\ntls = true")
    assert "-> retention_days = 42" in section(session, "Commands whose")


def test_a_value_that_an_edit_changed_is_given_as_it_is_now(session):
    session.say("I have set pool_size to 16, and max_rows is 3.\n```\nf(max_rows=4)\n```")
    edit = {"file_path": "/app.toml", "old_string": "pool_size = 16", "new_string": "pool_size = 52"}
    session.round("Done.", name="Edit", arguments=edit)
    session.round("No match.", name="Edit", arguments=edit | {"new_string": "pool_size = 7"}, error=True)
    said, line = section(session, "The last mentions").split("\n")[1:]
    assert "the user: I have set pool_size to 16" in said and line.endswith("Edit /app.toml: pool_size = 52")


def test_a_pipe_does_not_turn_a_failure_into_a_success(session):
    run(session, "./backup.sh 2>&1 | tail -5", "tar: write error: broken pipe")
    run(session, "./check.sh | tail -1", "3 rows")
    assert "backup.sh" in section(session, "Failed attempts")
    assert "3 rows (a pipe hid its exit status)" in session.text


def test_the_agents_word_of_a_failure_goes_when_the_retry_succeeds(session):
    run(session, "make deploy", "It broke.", error=True)
    session.answer("The staging rollout did not work this time.")
    session.say("Try again.")
    run(session, "make deploy", "Live.")
    session.answer("Everything has gone through to staging now.")
    told = section(session, "What the agent said")
    assert "gone through" in told and "did not work" not in told


def test_the_very_same_pipeline_makes_up_for_its_failure(session):
    run(session, "ps -ef | grep chrome", "operation not permitted: ps", error=True)
    run(session, "ps -ef | grep chrome", "501 chrome")
    assert not section(session, "Failed attempts") and "not permitted" not in session.text


def test_a_commit_is_where_an_earlier_command_left_a_shell_that_keeps_its_directory(session):
    def bash(command, output="", **more):
        session.round(output, name="Bash", arguments={"command": command}, **more)

    bash("cd /work/site && git status"), bash(COMMIT, "fatal: the hook refused", error=True)
    bash("(cd /tmp && ls); cd ../library"), bash(COMMIT, "[main 45ffe0a] Release")
    failed, done = section(session, "Actions").split("\n")[1:]
    assert "(in /work/site) -> failed" in failed and "(in /work/library) -> succeeded" in done


def test_a_file_that_was_removed_by_its_bare_name_is_marked_but_not_its_namesake(session):
    for path in ("/app/try.py", "/app/src/try.py"):
        session.round("Written.", name="Write", arguments={"file_path": path, "content": "x = 1"})
    run(session, "rm try.py")
    assert section(session, "Files changed").split("\n")[1:] == [
        "- /app/src/try.py",
        "- /app/try.py (since deleted or moved)",
    ]


def test_a_list_of_changed_files_that_is_cut_says_so(session):
    for n in range(200):
        session.round("Written.", name="Write", arguments={"file_path": f"part_{n}.py", "content": "x"})
    assert section(session, "Files changed").endswith("more are not listed)")


def test_the_agents_choices_are_kept_with_their_age_but_not_its_guesses(session):
    session.round("", blocks=[Text(text="This is a bug in the linter, which misses the listener.")])
    session.round("", blocks=[Text(text="For the queue I am going with Redis streams.")])
    session.answer("The problem is probably an older commit on the runner.")
    session.say("Postgres or MySQL, you pick."), session.answer("Postgres, then, because the team runs it.")
    session.say("Now the tests.")
    assert section(session, "What the agent said").split("\n")[1:] == [
        "- (2 user messages ago) For the queue I am going with Redis streams.",
        "- (1 user message ago) Postgres, then, because the team runs it.",
    ]


def test_a_part_s_build_is_not_listed_as_working_once_the_same_build_has_failed_elsewhere(session):
    run(session, "cd packages/agent && npm run build", "Built."), run(session, "npm run lint", "Clean.")
    run(session, "npm run build", "error TS2305", error=True)
    listed = section(session, "Commands whose")
    assert "npm run lint" in listed and "npm run build" not in listed


def test_a_short_reply_to_a_short_question_comes_with_the_question_before_that():
    asked = "Should the old renderer move too, or stay where it is?\n\nShall I go on?"
    assert questions.question(asked, "can leave it", detail=0) == asked
