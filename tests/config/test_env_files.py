import subprocess

import pytest

from orchestrator.config.env_files import mentioned, without_secrets
from orchestrator.config.keys import Keys


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("AWS_SECRET_ACCESS_KEY", "/wJalrXUtnFEMIK7MDENG", True),
        ("SMTP_PASS", "swordfish", True),
        ("PGPASSWORD", "pw", True),
        ("MYSQL_PWD", "swordfish", True),
        ("npm_config__authToken", "abcdef", True),
        ("DATABASE_URL", "postgres://app:pw@db/app", True),
        ("ANYTHING", f"ghp_{'a1' * 18}", True),
        ("SLACK_WEBHOOK_URL", "https://chat.test/T0123/a1b2c3d4e5f6g7", True),
        ("DATABASE_URL", "postgres://app@db/app", False),
        ("AUTH_URL", "https://login.test/", False),
        ("MAX_TOKENS", "4096", False),
        ("TOKENIZERS_PARALLELISM", "false", False),
        ("GIT_AUTHOR_NAME", "Someone", False),
        ("SSL_KEY_FILE", "server.pem", False),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/app/account.json", False),
        ("GITHUB_SHA", "9dc0039fa9122d52599506beccd676fec139a285", False),
        ("PWD", "/w", False),
        ("KEYMAP", "dvorak", False),
    ],
)
def test_what_looks_like_a_secret(name, value, secret):
    assert without_secrets({name: value}) == ({} if secret else {name: value})


@pytest.mark.parametrize(
    "content",
    [
        b"SMTP_PASS=swordfish\n",
        b"\xef\xbb\xbfSMTP_PASS=swordfish\r\nA=1\r\n",
        "SMTP_PASS=swordfish\r\n".encode("utf-16"),
        b"\n\nexport smtp_pass = 'swordfish' # the mail\n",
        b'A="never closed\nB=caf\xe9\n',
        b"# SMTP_PASS=swordfish\n",
        b"SMTP_PASS: swordfish\n",
    ],
)
def test_a_file_is_read_as_people_save_it(tmp_path, content):
    (tmp_path / ".env.local").write_bytes(
        content + b"SMTP_PASS=swordfish\n" * (b"sword" not in content[:99] and b"\0" not in content)
    )
    assert "swordfish" not in Keys(None, {}, folders=[str(tmp_path)]).scrub("It is swordfish.")


def test_ordinary_words_go_only_beside_their_name(tmp_path):
    (tmp_path / ".env").write_text(
        "DB_PASSWORD=postgres\nURL=mysql://a:pw@db\nMODE=development\nPIN_KEY=abc123\n"
    )
    (tmp_path / ".env.example").write_text("API_KEY=your-key-here\n")
    scrub = Keys(None, {}, folders=[str(tmp_path)]).scrub
    code = "import postgres; pw = 'development'; 0abc1234; your-key-here; DB_PASSWORD=postgres.get()"
    assert scrub(code) == code
    assert scrub("DB_PASSWORD=postgres mysql://a:pw@db abc123") == (
        "DB_PASSWORD=[secret DB_PASSWORD removed] mysql://a:[secret URL removed]@db [secret PIN_KEY removed]"
    )


def test_each_line_of_a_key_goes(tmp_path):
    lines = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSj", "AgEAAoIBAQC7VJTUt9Us8cKjMzEfYyjiWA4R4"]
    key = "\\n".join(["-----BEGIN PRIVATE KEY-----", *lines, "-----END PRIVATE KEY-----"])
    (tmp_path / ".env").write_text(f'SIGNING="{key}"\n')
    scrub = Keys(None, {}, folders=[str(tmp_path)]).scrub
    assert not any(line in scrub(text) for line in lines for text in (key, f"12: {line}"))


def test_a_password_that_is_also_a_name_in_the_project_does_not_blot_out_its_code(tmp_path):
    (folder := tmp_path / "teashop").mkdir()
    text = (
        "A_PASS=teashop\nDB_USER=orders\nDB_PASS=orders\nURL=amqp://broker:broker@mq\nSORT_KEY=created_at\n"
    )
    (folder / ".env").write_text(text)
    scrub, code = Keys(None, {}, folders=[str(folder)]).scrub, "from teashop.orders import broker, created_at"
    assert scrub(code) == code and scrub(text).count("removed]") == 4


def test_logins_in_settings_and_files_that_a_command_names_are_secrets_too(tmp_path):
    (folder := tmp_path / "shop" / ".git").mkdir(parents=True)
    (folder / "config").write_text('[remote "origin"]\n\turl = https://dev:remote55@git.test/a.git\n')
    (folder.parent / ".npmrc").write_text("//registry.test/:_authToken=npmrc123456\n")
    (tmp_path / "other.env").write_text("JWT_SECRET='pa\"w\\ord99'\n")
    keys = Keys(None, {}, folders=[str(folder.parent)])
    keys.refresh(read=mentioned('{"cmd": "cat ../other.env"}', str(folder.parent)))
    printed = "https://dev:remote55@git.test npmrc123456 " + repr('pa"w\\ord99')
    assert keys.scrub(printed).count("removed]") == 3


@pytest.mark.parametrize(
    "command",
    ["base64", "base64 -w0", "od -c", "od -tx1", "od -x", "od -An -tx1", "basenc --base16", "fold -w9"],
)
@pytest.mark.parametrize("shift", range(3))
def test_a_secret_is_found_in_an_encoded_file(tmp_path, command, shift):
    def printed(value):
        text = f"{'#' * (55 + shift)}\nSMTP_PASS={value}\nPORT=3000\n"
        return subprocess.run(command.split(), input=text, capture_output=True, text=True, check=True).stdout

    (tmp_path / ".env").write_text("SMTP_PASS=sword-fish-1234\n")
    scrub = Keys(None, {}, folders=[str(tmp_path)]).scrub
    assert "[secret SMTP_PASS removed]" in scrub(printed("sword-fish-1234"))
    assert scrub(other := printed("sword-fist-1234")) == other


@pytest.mark.parametrize(
    "dump",
    [
        "00000000: 534d 5450 5f50 4153 533d 7377 6f72 6466  SMTP_PASS=swordf\n"
        "00000010: 6973 680a                                ish.",
        "00000000  53 4d 54 50 5f 50 41 53  53 3d 73 77 6f 72 64 66  |SMTP_PASS=swordf|\n"
        "00000010  69 73 68 0a                                       |ish.|",
    ],
)
def test_a_hex_dump_goes_with_its_column_of_text(dump):
    scrub = Keys(None, {"SMTP_PASS": "swordfish"}).scrub
    assert scrub(f"before\n{dump}\nafter") == "before\n[secret SMTP_PASS removed]\nafter"


@pytest.mark.parametrize(
    ("line", "printed"),
    [
        ("A_PASSWORD=`backtick12345`", "backtick12345"),
        ("A_PASSWORD=`first half\nsecond half`", r"first half\nsecond half"),
        (r'export A_PASSWORD="p@ss w0rd\"q#1x"   # prod', r"p@ss w0rd\\\"q#1x"),
        (r'export A_PASSWORD="p@ss w0rd\"q#1x"   # prod', r'p@ss w0rd\\"q#1x'),
        ("A_PASSWORD=swordfish#tag", "swordfish"),
        ("# A_PASSWORD=swordfish # the old one", "swordfish"),
        ('A_PASSWORD="Tr0ub4dor&3<x>"', "Tr0ub4dor&amp;3&lt;x&gt;"),
        ('A_PASSWORD="it\'s <mine>"', "it&#39;s &lt;mine&gt;"),
    ],
)
def test_a_value_is_found_as_other_programs_read_and_print_it(tmp_path, line, printed):
    (tmp_path / ".env").write_text(f"{line}\n")
    assert Keys(None, {}, folders=[str(tmp_path)]).scrub(f"({printed})") == "([secret A_PASSWORD removed])"


def test_the_quotes_and_the_comment_around_a_value_stay(tmp_path):
    (tmp_path / ".env").write_text(line := r'export A_PASS="p@ss w0rd\"q#1x"   # prod')
    scrub = Keys(None, {}, folders=[str(tmp_path)]).scrub
    assert scrub(line) == 'export A_PASS="[secret A_PASS removed]"   # prod'


def test_git_s_extra_header_and_a_folder_of_env_files_are_read(tmp_path):
    for folder in (".git", "app/.envs/.local"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / ".git/config").write_text("[http]\n\textraheader = AUTHORIZATION: basic eC1hY2Nlc3M6aGU=\n")
    (tmp_path / "app/.envs/.local/.postgres").write_text("POSTGRES_PASSWORD=cookieCutter4433\n")
    assert Keys(None, {}, folders=[str(tmp_path / "app")]).scrub(
        "basic eC1hY2Nlc3M6aGU= cookieCutter4433"
    ) == ("basic [secret AUTHORIZATION removed] [secret POSTGRES_PASSWORD removed]")
