"""Finds and reads the settings and key files that are kept out of git, such as `local_settings.py`."""

import csv
import html
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import dropwhile
from pathlib import Path

from orchestrator.config.project_git import ignored, untracked
from orchestrator.config.text_files import decode_text
from orchestrator.model.credentials import private_key_lines
from orchestrator.system.git_root import git_root

MAX_BYTES = 64_000
_MOST_ASKED = 500
_MOST_READ = 100
_MOST_REPOSITORIES = 5

_UNQUOTED = (".yaml", ".yml", ".ini", ".cfg", ".conf", ".cnf", ".properties")
_DATA = (*_UNQUOTED, ".json", ".jsonc", ".toml", ".tfvars", ".sh")
_XML = (".xml", ".config")
_CODE = (".py", ".php", ".rb", ".js", ".cjs", ".mjs", ".ts", ".exs", *_XML)
_SURELY = re.compile(r"(?i)secret|credential|local[_.-]?settings|settings[_./-]local")
_LIKELY = re.compile(r"(?i)conf|setting|local(?![ei])|keys|private")
_ONE_SECRET = re.compile(
    r"(?i)(?:\.key|(?:(?:^|/)\.?secrets?/[\w-]++|password|secret|token|api[_-]?key)(?:\.txt)?)$"
)
"""A file that may hold nothing but a secret, as Rails' `master.key` and Docker Compose's secrets do."""
_CREDENTIALS = re.compile(
    r"(?i)\.(?:pem|key|p8)$|(?:^|/)(?:id_(?:rsa|dsa|ecdsa|ed25519)|[._]netrc|\.pgpass"
    r"|(?:client_)?(?:secrets?|credentials)(?:[._-][\w.-]*)?\.(?:json|ya?ml|toml|ini|xml)"
    r"|[^/]*(?:accesskeys|credentials)[^/]*\.csv)$"
)
"""Such a file counts as soon as it is untracked, even if nobody has told git to ignore it."""
_GENERATED = re.compile(
    r"(?i)(?:^|/)(?:dist|build|out|vendor|coverage|\.next|\.nuxt|\.?\w*cache|locales?|i18n)/"
)

_STRING = (
    r"""[rbu]?(?P<quote>"{3}|'{3}|["'])"""
    r"(?P<quoted>(?:\\.|(?!(?P=quote))[^\n]|(?<=[\w+/=-])\n){0,8000}+)(?P=quote)"
)
_QUOTED = re.compile(
    r"(?:(?:define|env|get|fetch|default)\(\s*+[\"'](?P<first>\w++)[\"']\s*+,\s*+(?:default=)?"
    r"|(?<![\w.-])(?P<name>[\w.-]++)[\"']?\]?(?:: ?str)?[ \t]*+(?:=>|[:=])[ \t]*+(?:\(\s*+)?)" + _STRING
)
_ELEMENT = re.compile(r"<([\w.-]++)>\s*+([^<>]{1,8000}+)</\1>")
_IN_A_CONNECTION = re.compile(r"(?i)[;\"'] ?(password|pwd|accountkey|sharedaccesskey)=([^;\"'\s]++)")
_ATTRIBUTES = re.compile(r'(?i)\b(?:key|name)="([^"]{1,200}+)"\s++value="([^"]++)"')
_PASSWORD_IN = {
    "netrc": re.compile(r'(?<!\S)password\s++"?([^\s"]++)'),
    "pgpass": re.compile(r"(?m)^(?:(?:\\.|[^:\\\n])*+:){4}(.+)"),
}
_BARE = re.compile(r"(?m)^[ \t#;-]*+(?:export )?([\w.-]++)[ \t]*+[:=][ \t]*+([^\s\"'&*!|>{\[].*)")


@lru_cache(maxsize=20_000)
def may_be_settings(path: str) -> bool:
    """Judges by the path from the project's top."""
    path = path.lower()
    named = path.endswith(_DATA) or (path.endswith(_CODE) and (_SURELY.search(path) or _LIKELY.search(path)))
    return bool(
        (named or _ONE_SECRET.search(path) or _CREDENTIALS.search(path)) and not _GENERATED.search(path)
    )


@lru_cache(maxsize=64)
def kept_from_git(top: Path, candidates: tuple[str, ...], rules: object) -> list[Path]:
    """Returns the candidates that git ignores. Outside a repository, it goes by their names.

    `candidates` are paths from `top`. `rules` changes whenever the ignore rules or the repositories do.
    """
    sure = {it for it in candidates if _SURELY.search(it) or _CREDENTIALS.search(it)}
    ranked = sorted(candidates, key=lambda it: (it not in sure, not _LIKELY.search(it)))[:_MOST_ASKED]
    roots = {it: git_root(top / it) for it in {os.path.dirname(path) for path in ranked}}
    paths = {os.path.join(top, it): roots[os.path.dirname(it)] for it in ranked}
    found = {os.path.join(top, it) for it in ranked if not roots[os.path.dirname(it)] and it in sure}
    for root in [*dict.fromkeys(filter(None, paths.values()))][:_MOST_REPOSITORIES]:
        found.update(ignored(root, inside := [it for it in paths if paths[it] == root]))
        found.update(untracked(root, [it for it in inside if _CREDENTIALS.search(it)]))
    return [Path(it) for it in paths if it in found][:_MOST_READ]


def suffix_of(path: str) -> str:
    """Returns a suffix by which `settings_in` reads the file as it does by its whole path."""
    return ".key" if _ONE_SECRET.search(path) else Path(path).suffix or f".{Path(path).name.lstrip('.')}"


def settings_in(content: bytes, name: str) -> Iterator[tuple[str, str]]:
    """Yields each name that is given a literal text, whatever the language."""
    text = re.sub(r"\r\n?", "\n", decode_text(content, "", errors="replace"))
    if _ONE_SECRET.search(name) and len(words := text.split()) == 1:
        yield f"{Path(name).stem.strip('.')}_secret", words[0]
    # Line by line, since programs print a few lines of a key. A leading slash would pass for a path.
    yield from (("private_key", line.lstrip("/")) for line in private_key_lines(text))
    yield from _IN_A_CONNECTION.findall(text)
    for ending, pattern in _PASSWORD_IN.items():
        if name.lower().endswith(ending):
            yield from (("password", it.strip()) for it in pattern.findall(text))
    yield from _cells(text) if name.lower().endswith(".csv") else ()
    for key, value in (
        _ELEMENT.findall(text) + _ATTRIBUTES.findall(text) if name.lower().endswith(_XML) else ()
    ):
        yield from ((key, it) for it in {value.strip(), html.unescape(value.strip())})
    for it in _QUOTED.finditer(text):
        yield (key := it["name"] or it["first"]), it["quoted"]
        with suppress(ValueError):
            yield key, json.loads(f'"{it["quoted"]}"')
    for key, value in _BARE.findall(text) if name.lower().endswith((*_UNQUOTED, ".sh")) else ():
        yield key, re.split(r"\s#", value)[0].strip()


def _cells(text: str) -> Iterator[tuple[str, str]]:
    """Yields each cell of a table with its column's name. Title rows may stand above the header."""
    lines = [*dropwhile(lambda line: not re.search(r"(?i)password|secret|token", line), text.split("\n"))]
    if separator := re.search("[,;\t]", "".join(lines[:1])):
        with suppress(csv.Error):
            for row in csv.DictReader(lines, delimiter=separator[0], skipinitialspace=True):
                yield from ((key, value) for key, value in row.items() if key and value)
