"""Finds and reads a project's `.env` files, and decides which variables hold secrets."""

import io
import os
import re
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from orchestrator.config.local_settings import kept_from_git, may_be_settings
from orchestrator.config.pieces import is_random
from orchestrator.config.text_files import MAX_TEXT_BYTES, decode_text
from orchestrator.model.credentials import SHORTEST, found
from orchestrator.system.git_root import git_root

_FOLDERS = 500
"""The most folders to search, nearest first."""
_ARGUMENTS_READ = 10_000
_PATH = re.compile(r"[\w./~-]+")
_RECENT_SECONDS = 2
_NOT_ENTERED = {".git", "node_modules", "__pycache__", "site-packages", ".venv", "venv", ".tox", "target"}
_FILE = re.compile(r"(?i)\.env(?:rc|[._-].*)?|.*\.env|\.dev\.vars|\.flaskenv")
_IN_ENVS = re.compile(r"(?:^|/)\.envs/(?:[^/]+/)?\.[^/]+$")
_TEMPLATE = re.compile(r"(?i)example|sample|template|\.dist\b|\.(?:py|[cm]?[jt]s|md)$")

_SECRET_WORD = re.compile(
    r"(?:API|ACCESS|SECRET|PRIVATE|AUTH|MASTER|LICENSE)?KEYS?|\w*(?:TOKEN|SECRETS?|PASSWORD|PASSWD)"
    r"|PASS|PASSPHRASE|PWD?|PAT|CREDENTIALS?|CREDS|AUTH|AUTHORIZATION|COOKIE|SALT|DSN|WEBHOOK"
)
_ABOUT_A_SECRET = {
    *("FILE", "PATH", "DIR", "SOCK", "NAME", "USER", "USERNAME", "HOST", "DOMAIN", "PORT", "TYPE", "MODE"),
    *("TTL", "TIMEOUT", "LIMIT", "LENGTH", "SIZE", "EXPIRY", "ALGORITHM", "PROVIDER", "METHOD", "PREFIX"),
    *("ENABLED", "REQUIRED", "ENDPOINT", "ISSUER", "AUDIENCE", "REGION", "EMAIL", "CMD", "COMMAND"),
}
_DESCRIBING = {
    *("HEADER", "FIELD", "PARAM", "PARAMETER", "COLUMN", "CLAIM", "ATTRIBUTE", "SCHEME", "SCOPE", "FORMAT"),
    *("CLASS", "MODEL", "BACKEND", "HASHER", "DRIVER", "ENGINE", "STRATEGY", "STORAGE", "STORE", "LOCATION"),
    *("SAMESITE", "POLICY", "SOURCE", "ENCODING", "TABLE", "URL", "URI", "ROUTE", "VAR", "LABEL"),
}
_PLACEHOLDER_WORDS = {
    *("postgres", "postgresql", "password", "passwd", "secret", "changeme", "example", "default", "testing"),
    *("development", "production", "localhost", "database", "mongodb", "mariadb", "rabbitmq", "docker"),
    *("minioadmin", "elastic", "django", "required", "optional", "disabled", "enabled", "123456", "string"),
    *("dev", "local", "test", "demo", "dummy", "fake", "sample", "placeholder", "insecure", "unsafe", "none"),
    *("change", "replace", "me", "this", "your", "here", "not", "a", "for", "in", "only", "needed", "empty"),
    *("key", "token", "pass", "api", "app", "db", "jwt", "session", "mysql", "redis"),
}
_IDENTIFIER = re.compile(r"(?:(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}+)\d{0,3}+|[A-Za-z]?[-_./:]){1,30}+")
_SURE_NAME = re.compile(r"(?:PASS(?:WORD|WD|PHRASE)?|PWD|SECRET|TOKEN|(?:API|ACCESS|SECRET|PRIVATE)KEY)$")
_TEMPLATED = re.compile(r"\$[{(]|\{\{|%\(|<%|^[<{\[].*[>}\]]$")
_NO_SECRET = re.compile(r"(?i)true|false|yes|no|on|off|none|null|\d{0,5}|\$\{?\w+\}?")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{12,}")
# Also a line that is commented out. As a lookahead, a quote that is never closed hides no later line.
_ASSIGNMENT = re.compile(
    r"(?m)^(?=[ \t#]*+(?:export[ \t]+)?(?P<name>[\w.-]++)(?:[ \t]*=|: )[ \t]*+"
    r"(?:(?P<quote>[\"'`])(?P<quoted>(?s:\\.|(?!(?P=quote)).)*+)(?P=quote)[ \t]*(?:#.*)?$|(?P<bare>.*)))"
)
_HEADER = re.compile(r"([\w-]+): *(?:\w+ +)?(\S+)")
URL_PASSWORD = re.compile(r"://[^\s/:@\"']{0,256}+:(?![$<{*%\[])([^\s/\"']{1,256})@")


def secrets_of(name: str, value: str, in_file: bool = False) -> list[str]:
    """Returns the value, or the parts of it, that look secret. In a file, any random text counts."""
    value, words = value.strip(), _words(name)
    if (
        not words
        or _NO_SECRET.fullmatch(value)
        or name in ("PWD", "OLDPWD")
        or name.startswith("GIT_CONFIG_KEY")
    ):
        return []
    if parts := [*URL_PASSWORD.findall(value), *(value[a:b] for a, b in found(value))]:
        return [*parts, value] if "\n" in value else parts
    path = value.startswith(("/", "~/", "./")) and (
        value.count("/") > 2 or os.path.exists(value) or "." in value
    )
    if path or "PUBLIC" in words or "PUBLISHABLE" in words:
        return []
    named = words[-1] not in _ABOUT_A_SECRET and any(map(_SECRET_WORD.fullmatch, words))
    random = any(1 < sum(map(str.isdigit, run)) < len(run) for run in _LONG_RUN.findall(value))
    return [value] if (named and ("://" not in value or random)) or (in_file and random) else []


def _words(name: str) -> list[str]:
    return re.findall(r"[A-Z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper())


def describes_a_secret(name: str, value: str) -> bool:
    """Recognises a setting that only says how a secret is used, such as `API_KEY_HEADER=Authorization`."""
    return (
        bool(_DESCRIBING.intersection(_words(name)[-1:]) and _IDENTIFIER.fullmatch(value))
        and "://" not in value
    )


def is_a_login(name: str, value: str) -> bool:
    """A stricter test for configuration files, in which many harmless settings are called `key` or `auth`."""
    words = _words(name)
    if "://" in value or "PRIVATE KEY" in value:
        return True
    if not words or _TEMPLATED.search(value) or value.strip(" :.*").upper() in (*words, name.upper()):
        return False
    if _SURE_NAME.search("".join(words)):
        # Code calls many things `token`.
        return "PASS" in words[-1] or not (
            " " in value or (words[-1] == "TOKEN" and _IDENTIFIER.fullmatch(value))
        )
    return is_random(value) and words != ["KEY"]


def names_a_field(name: str, value: str) -> bool:
    """Recognises harmless settings such as `SORT_KEY=created_at`."""
    weak = re.search(r"(?i)KEYS?$|AUTH|COOKIE", name) and not re.search(r"(?i)API|SECRET|PASS|TOKEN", name)
    return bool(weak and re.fullmatch(r"[a-z]{2,12}(?:[_-][a-z]{2,12})?", value))


def is_a_placeholder(value: str) -> bool:
    """Recognises a stand-in for a password, such as `postgres` or `local-development`."""
    return _PLACEHOLDER_WORDS.issuperset(re.split("[-_]", value.lower()))


def without_secrets(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not secrets_of(name, value)}


@lru_cache(maxsize=20_000)
def is_env_file(path: str) -> bool:
    name = path.rpartition("/")[2]
    return bool(_FILE.fullmatch(name) or _IN_ENVS.search(path)) and not _TEMPLATE.search(name)


def mentioned(arguments: str, directory: str) -> list[str]:
    """Returns the paths in a call's arguments that may be `.env` files."""
    words = _PATH.findall(arguments[:_ARGUMENTS_READ]) if "env" in arguments else []
    return [os.path.join(directory, os.path.expanduser(word)) for word in words if "env" in word]


def with_logins(directory: Path, home: str | None) -> list[Path]:
    """Lists config files that may hold a login, which commands such as `git remote -v` print."""
    names = (".git/config", ".npmrc", ".pypirc", "pip.conf", "uv.toml")
    own = [folder / name for folder in {directory, _top(directory)} for name in names]
    personal = (".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".gitconfig") if home else ()
    return [*own, *(Path(home or "", name) for name in personal)]


def personal_settings(home: str | None) -> list[Path]:
    """Lists settings that may hold a password. The sandbox cannot hide those that builds need."""
    names = (".m2/settings.xml", ".gradle/gradle.properties", ".yarnrc.yml", ".my.cnf")
    return [Path(home, name) for name in names] if home else []


class SecretFiles(NamedTuple):
    env: list[Path]
    settings: list[Path]
    """Configuration files that git ignores."""


def secret_files(directory: Path, fresh: bool) -> SecretFiles:
    """Lists such files in and below the directory, and above it up to the repository's root.

    Unless `fresh`, the list may be two seconds old, so that quick tools do not each pay for a search.
    """
    if fresh:
        _search.cache_clear()
    return _search(directory, int(time.monotonic() / _RECENT_SECONDS))


def _top(directory: Path) -> Path:
    return git_root(directory.parent) or directory


@lru_cache(maxsize=64)
def _search(directory: Path, period: int) -> SecretFiles:
    top, files, candidates, rules = _top(directory), [], [], list[object]()
    start = len(os.path.join(top, ""))
    above = [each for each in directory.parents if each.is_relative_to(top)]
    waiting, room = deque([*above, directory]), _FOLDERS
    while waiting and (room := room - 1):
        with suppress(OSError), os.scandir(folder := waiting.popleft()) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    if is_env_file(entry.path):
                        files.append(Path(entry.path))
                    elif may_be_settings(entry.path[start:]):
                        candidates.append(entry.path[start:])
                    elif entry.name == ".gitignore":
                        rules.append(entry.stat(follow_symlinks=False).st_ctime_ns)
                elif entry.name == ".git":
                    rules.append(entry.path)
                elif folder not in above and entry.name not in _NOT_ENTERED and len(waiting) < room:
                    waiting.append(Path(entry.path))
    with suppress(OSError):
        rules.append((top / ".git/info/exclude").stat().st_ctime_ns)
    return SecretFiles(files, kept_from_git(top, tuple(candidates), tuple(rules)))


def variables_in(content: bytes) -> Iterator[tuple[str, str]]:
    """Yields each value as python-dotenv reads it, and as it is spelled, which is what other readers keep."""
    from dotenv.parser import parse_stream

    text = io.StringIO(decode_text(content[:MAX_TEXT_BYTES], "", errors="replace"), newline=None).read()
    yield from ((it.key, it.value) for it in parse_stream(io.StringIO(text)) if it.key and it.value)
    for line in _ASSIGNMENT.finditer(text):
        bare = re.split(r"\s#", line["bare"] or "")[0].strip().strip("\"'")
        yield line["name"], line["quoted"] or bare
        if len(start := bare.partition("#")[0]) >= SHORTEST:  # Node's dotenv ends a value at any `#`.
            yield line["name"], start


def logins_in(content: bytes) -> Iterator[tuple[str, str]]:
    """Yields the settings that may be logins, from one of the files that `with_logins` lists."""
    for name, value in variables_in(content):
        if name.lower() == "extraheader" and (header := _HEADER.fullmatch(value)):
            yield header[1], header[2]
        elif "@" in value or "_auth" in name.lower():
            yield name, value
