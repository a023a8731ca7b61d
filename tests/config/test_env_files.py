import base64
import json
import os
import random
import string
import subprocess

import pytest

from orchestrator.config.env_files import mentioned, without_secrets
from orchestrator.config.keys import Keys
from orchestrator.model.credentials import redacted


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


def repository(path, files, at=1_000_000_000):
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    script = "git init -q; git add -A; git -c user.name=t -c user.email=t@localhost commit -qm Start"
    env = {**os.environ, "GIT_COMMITTER_DATE": f"@{at} +0000"}
    subprocess.run(script, shell=True, cwd=path, env=env, check=True)
    return [str(path)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config/local_settings.py", "EMAIL_HOST_PASSWORD = 'Local-Badger-6612'\n"),
        ("settings/dev.py", 'DATABASES = {"default": {"USER": "app", "PASSWORD": "Local-Badger-6612"}}'),
        ("config.py", 'SECRET_KEY: str = os.environ.get("SECRET_KEY", "Local-Badger-6612")'),
        ("secrets/secrets.toml", '[db]\r\npassword = "Local-Badger-6612" # mine\r\n'.encode("utf-16")),
        ("sa.json", json.dumps({"installed": {"id": "1", "client_secret": "Local-Badger-6612"}})),
        ("appsettings.Development.json", '\ufeff{"Mail": {"ApiKey": "Local-Badger-6612"}}'),
        ("config/database.yml", "production:\n  password: Local-Badger-6612 # mine\n"),
        ("APP.YML", "db:\r  password: Local-Badger-6612\r"),
        ("app.ini", "[db]\nurl = postgres://app:Local-Badger-6612@db/app\n"),
        ("application.properties", "spring.datasource.password=Local-Badger-6612\r\n"),
        ("config/master.key", "Local-Badger-6612"),
        ("secrets/db_password.txt", "\ufeffLocal-Badger-6612\r\n"),
        ("secrets/mail", "Local-Badger-6612\n"),
        (".github_token", "Local-Badger-6612\n"),
        ("setenv.sh", "export DEPLOY_TOKEN=Local-Badger-6612\n"),
        (".netrc", "machine api.test\r\n  login me password Local-Badger-6612\r\n"),
        (".pgpass", "# mine\n\ndb:5432:*:app:Local-Badger-6612\n"),
        ("dev_accessKeys.csv", "\ufeffAccess key ID,Secret access key\r\n\r\nAKIA1,Local-Badger-6612\r\n"),
        ("credentials.csv", "sep=;\nUser name; Password\nann; Local-Badger-6612\n"),
        ("secrets.xml", '<add name="db" connectionString="Server=x;Password=Local-Badger-6612;"/>'),
        ("Web.config", '<add key="MailPassword" value="Local-Badger-6612" />'),
        ("wp-config.php", "<?php define( 'DB_PASSWORD', 'Local-Badger-6612' );"),
    ],
)
@pytest.mark.parametrize("ignored", [True, False])
def test_a_secret_in_settings_that_git_ignores_is_known(tmp_path, name, content, ignored):
    folders = repository(tmp_path, {".gitignore": name * ignored, name: content})
    assert ("Badger" in Keys(None, {}, folders=folders).scrub("It is Local-Badger-6612.")) != ignored


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            ".m2/settings.xml",
            "<server><id>releases</id>\r\n<password>Local-Badger&amp;6612</password></server>",
        ),
        (".gradle/gradle.properties", "id=releases\nnexusPassword=Local-Badger&6612\n"),
        (".my.cnf", "[client]\nuser=releases\npassword=Local-Badger&6612\n"),
    ],
)
def test_a_password_in_a_build_tool_s_personal_settings_is_known(tmp_path, name, content):
    (file := tmp_path / "home" / name).parent.mkdir(parents=True), file.write_text(content)
    keys = Keys(None, {"HOME": str(tmp_path / "home")}, folders=[str(tmp_path / "work")])
    shown = keys.scrub(f"{content} Local-Badger&6612")
    assert "Badger" not in shown and "releases" in shown


@pytest.mark.parametrize(("name", "known"), [("secrets.json", True), ("tests/cases.json", False)])
def test_an_untracked_file_counts_only_if_its_name_leaves_no_doubt(tmp_path, name, known):
    folders = repository(tmp_path, {"tests/keep": ""})
    (tmp_path / name).write_text('{"password": "Local-Badger-6612"}')
    assert ("Badger" not in Keys(None, {}, folders=folders).scrub("Local-Badger-6612")) == known


@pytest.mark.parametrize("name", ["dev.pem", "deploy/id_rsa", "TLS.KEY"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_every_line_of_a_private_key_is_known(tmp_path, name, newline):
    choose = random.Random(4)
    lines = [base64.b64encode(choose.randbytes(48)).decode() for _ in range(25)] + ["/a/b/" + "k7Qz2Xv9" * 7]
    key = newline.join(["-----BEGIN PRIVATE KEY-----", *lines, "-----END PRIVATE KEY-----"])
    scrub = Keys(None, {}, folders=repository(tmp_path, {".gitignore": name, name: key})).scrub
    for line in lines:
        assert scrub(f"7:{line}$").replace("/", "") == "7:[secret private_key removed]$"


def test_code_that_reads_private_keys_is_not_taken_for_one():
    code = 'if p.startswith("-----BEGIN PRIVATE KEY-----"):\n    check_the_body_of(p.strip(), strict=True)\n'
    code += 'return p.endswith("-----END PRIVATE KEY-----")'
    assert redacted(code) == redacted(code, thorough=True) == code


def test_settings_that_appear_or_become_ignored_later_are_read(tmp_path):
    keys = Keys(None, {}, folders=repository(tmp_path, {".gitignore": ""}))
    (tmp_path / "app.toml").write_text('token = "Toml-Wren-3318"'), keys.refresh(written=True)
    (tmp_path / ".gitignore").write_text("app.toml"), keys.refresh(written=True)
    assert keys.scrub("Toml-Wren-3318") == "[secret token removed]"


def test_ordinary_ignored_settings_redact_nothing(tmp_path):
    code = """
AUTH_USER_MODEL = "accounts.Member"
PASSWORD_HASHER = "django.contrib.auth.hashers.Argon2PasswordHasher"
SECRET_KEY = read_secret_key()
TOKEN = os.environ["DEPLOY_TOKEN"]
API_KEY = "${VENDOR_API_KEY}"
FIELDS = ["password", "first_name"]
MENU = [{"key": "overview-page", "auth": "SessionAuthentication", "password": "Password"}]
TOKEN_URL = "https://login.test/oauth2/token"
RELEASE = "9dc0039fa9122d52599506beccd676fec139a285"
"""
    folders = repository(tmp_path, {".gitignore": "local*", "local_settings.py": code})
    assert Keys(None, {}, folders=folders).scrub(code) == code


def test_every_long_piece_of_a_random_secret_goes():
    choose = random.Random(1)
    for alphabet in (string.ascii_letters + string.digits, "0123456789abcdef"):
        for _ in range(20):
            secret = "".join(choose.choices(alphabet, k=40))
            scrub = Keys(None, {"APP_KEY": secret}).scrub
            for length in (12, 13, 30):
                at, before = choose.randrange(41 - length), "." * choose.randrange(7)
                assert scrub(f"{before}{secret[at : at + length]}'") == f"{before}[secret APP_KEY removed]'"
            assert scrub(secret[:11]) == secret[:11]


def test_the_words_around_the_random_part_of_a_secret_stay():
    env = {
        "SECRET_KEY": "django-insecure-k7#v@q2x$9m!zr4&w(8t^pl0=hc5+yb3)nd6_fj1*ue-gs",
        "SENTRY_DSN": "https://4f1c9a7be2d84c6fa0b35e91d7c2a864@o123.ingest.example.test/45",
        "A_PASSWORD": "CorrectHorseBatteryStaple",
        "A_TOKEN": "0123456789abcdef-x7k2p9q4",
    }
    scrub, code = Keys(None, env).scrub, "django-insecure- ingest.example.test CorrectHorse 0123456789abcdef"
    assert scrub(code) == code
    assert scrub("'django-insec...nd6_fj1*ue-gs'") == "'django-insec...[secret SECRET_KEY removed]'"


def test_the_address_in_the_database_s_url_is_no_piece_of_a_secret():
    url = "postgresql://app:k7Qz2Xv9Lm4Rt8Wb@127.0.0.1:40987/segue"
    scrub = Keys(None, {"SEGUE_DATABASE_URL": url}).scrub
    assert scrub("It serves 127.0.0.1:40161.") == "It serves 127.0.0.1:40161." and "k7Qz" not in scrub(url)


def test_a_word_of_a_password_that_a_shell_took_for_a_command_is_redacted(tmp_path):
    (tmp_path / ".env").write_text("SMTP_PASSWORD=abcd efgh ijkl mnop\n")
    scrub = Keys(None, {}, folders=[str(tmp_path)]).scrub
    for shell in ("sh", "bash"):
        said = subprocess.run([shell, "-c", ". ./.env"], cwd=tmp_path, capture_output=True, text=True).stderr
        assert "efgh" in said and "efgh" not in scrub(said) and "not found" in scrub(said)


def test_a_setting_that_describes_a_secret_is_none():
    env = {"API_KEY_HEADER": "Authorization", "TOKEN_FIELD": "X-Api-Key", "AUTH_HEADER": "Bearer k3y9x1"}
    assert (
        Keys(None, env).scrub(" ".join(env.values()))
        == "Authorization X-Api-Key [secret AUTH_HEADER removed]"
    )


@pytest.mark.parametrize(
    "value", ["Winter2026!", "swordfish", "password123", "teashop2026", "dev-swordfish", "k7Qz2Xv9Lm4Rt8Wb"]
)
def test_what_could_be_a_password_stays_secret_though_it_was_committed(tmp_path, value):
    files = {".gitignore": ".env", ".env": f"DB_PASSWORD={value}", "seed.py": f'login("{value}")'}
    scrub = Keys(None, {}, folders=repository(tmp_path / "teashop", files)).scrub
    assert scrub(files["seed.py"]) == 'login("[secret DB_PASSWORD removed]")'


@pytest.mark.parametrize(
    "value", ["dev", "postgres", "local-development", "teashop", "teashop_dev", "change-me", "not-a-secret"]
)
def test_a_placeholder_is_redacted_only_beside_its_name(tmp_path, value):
    files = {".env": f"DB_PASSWORD={value}"}
    scrub, code = Keys(None, {}, folders=repository(tmp_path / "teashop", files)).scrub, f'use("{value}")'
    assert scrub(code) == code and scrub(files[".env"]) == "DB_PASSWORD=[secret DB_PASSWORD removed]"
