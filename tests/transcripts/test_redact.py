import json
from dataclasses import replace

import pytest

from orchestrator.model.items import Call, Message, Reply, Text, Thinking, ToolResult
from orchestrator.transcripts.contract import Marker
from orchestrator.transcripts.redact import MARK, redact, redact_conversation
from tests.transcripts.samples import conversation

# Put together here, so that scanners do not take this file for a leak.
BODY = "aB3d" * 9
KEY = "sk-ant-api03-" + BODY
BEGIN, END = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        *(("use @ now", prefix + BODY) for prefix in ("sk-proj-", "ghp_", "github_pat_", "xoxb-", "hf_")),
        ("密钥是@。", KEY),
        ('"line\\n@"', KEY),
        ("\x1b[31m@\x1b[0m", KEY),
        ("\x1b[31mAPI_KEY\x1b[m\x1b[K=@", BODY),
        ("id @", "AKIA" + "A1" * 8),
        ("jwt @", f"eyJ{BODY}.eyJ{BODY}.{BODY}"),
        ("export OPENAI_API_KEY=@\r\n", BODY),
        ("AWS_SECRET_ACCESS_KEY = @", f"{BODY}/x+y"),
        ("DB_PASSWORD=@", "correcthorse"),
        ("DB_PASSWORD=@", "P4ss(w;rd&more"),
        ("db:\n  password: @\n", "correcthorse"),
        ("password = '@'", "correct horse"),
        ('{"apiKey": "@"}', BODY),
        ('{\\"client_secret\\": \\"@\\"}', BODY),
        ("curl -H 'Authorization: Basic @'", "dXNlcjpwYXNz"),
        ("/hook?token=@&page=2", BODY),
        ("login --password @ --verbose", "hunter22"),
        (f"{BEGIN}@{END}", f"\n{BODY}\n{BODY}==\n"),
        (f"{BEGIN}@ [cut]", f"\n{BODY}\n{BODY}"),
        (f"{BEGIN}@\n[cut]", f"\n     2\t{BODY}\n     3\t{BODY}"),
    ],
)
def test_a_credential_is_removed_and_its_surroundings_stay(template, secret):
    clean = template.replace("@", MARK)
    assert redact(template.replace("@", secret)) == (clean, 1)
    assert redact(clean) == (clean, 0)


def test_the_password_in_an_address_is_removed():
    assert redact("postgres://app:p@ss@db.example/app") == (f"postgres://app:{MARK}@db.example/app", 1)


@pytest.mark.parametrize(
    "words",
    [
        "max_tokens: 10240000",
        "token = self.tokens[0]",
        "api_key=os.environ['KEY']",
        "connect(password=password, token=config.oauth2_token)",
        "password: string;",
        "API_KEY=${API_KEY}",
        "API_KEY=sk-ant-...",
        "API_KEY=your-key-here",
        "token_key: ANTHROPIC_API_KEY",
        "task-management-and-scheduling-2024",
        "hf_hub_download_with_progress_and_retries",
        "commit 3ea751c087f32b16e039a2233dd6eefecef325d5",
        "http://localhost:8080/@scope/package",
    ],
)
def test_ordinary_code_is_left_alone(words):
    assert redact(words) == (words, 0)


def test_known_secrets_go_in_any_spelling_and_overlaps_count_once():
    assert redact('a "b"/c, a \\"b\\"/c, a%20%22b%22%2Fc', ['a "b"/c']) == (", ".join([MARK] * 3), 3)
    assert redact(f"TOKEN={KEY}", [KEY, BODY, "", "x"]) == (f"TOKEN={MARK}", 1)


@pytest.mark.parametrize("unit", ["sk-", "eyJ", "token=", 'token="', "://a:", BEGIN, " ", "Bearer ", "a"])
def test_a_key_is_found_after_a_long_run_of_near_misses(unit):
    clean, _ = redact(unit * (200_000 // len(unit)) + f"\n{KEY}")
    assert BODY not in clean


def test_every_part_of_a_conversation_is_redacted_and_arguments_stay_json():
    arguments = json.dumps({"cmd": f"echo\n{KEY}", "env": {"password": 'it"s mine'}, "n": 1})
    thinking = Thinking(model="m", block_json=json.dumps({"thinking": KEY}), readable=KEY)
    whole = conversation(
        Message(origin="user", text="plainsecret"),
        Reply(blocks=(Call(id="c", name="sh", arguments=arguments), thinking, Text(text=KEY))),
        ToolResult(call="c", name="sh", text=KEY),
        Marker("compaction", KEY),
    )
    clean, count = redact_conversation(replace(whole, title=KEY), ["plainsecret"])
    assert count == 8
    assert BODY not in repr(clean) and "plainsecret" not in repr(clean)
    expected = {"cmd": f"echo\n{MARK}", "env": {"password": MARK}, "n": 1}
    assert json.loads(clean.lines[1].content.calls[0].arguments) == expected
