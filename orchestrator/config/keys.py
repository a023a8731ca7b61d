"""Collects API keys and other secrets, and redacts them from text and from tools' environments."""

import html
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, quote_plus, unquote

from eventstore.errors import StoreError
from eventstore.location import Server
from orchestrator.config.encodings import encodings, without_encoded
from orchestrator.config.env_files import (
    URL_PASSWORD,
    describes_a_secret,
    is_a_login,
    is_a_placeholder,
    is_env_file,
    logins_in,
    names_a_field,
    personal_settings,
    secret_files,
    secrets_of,
    variables_in,
    with_logins,
)
from orchestrator.config.expand import LITERAL_PREFIX, label_of
from orchestrator.config.local_settings import MAX_BYTES, settings_in
from orchestrator.config.pieces import Pieces
from orchestrator.config.services import KEY_NAMES
from orchestrator.config.shell_files import variables_at_start_up
from orchestrator.config.text_files import MAX_TEXT_BYTES
from orchestrator.model.credentials import KEY_MARK, MARK, SHORTEST, secret_mark
from orchestrator.model.team import Team
from orchestrator.system.home import DATABASE_URL, database

_OTHER_NAMES = {
    "ANTHROPIC_AUTH_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CODEX_API_KEY",
    "RAY_AUTH_TOKEN",
    "SEGUE_TOKEN",
    "OTEL_EXPORTER_OTLP_HEADERS",
    "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
}
# Local servers take placeholders such as "x" or "none", which are also ordinary text.
_SHORTEST_KEY = 8
_LONG_SECRET = 12
"""A secret with fewer characters is redacted only as a whole word."""
_URL_USER = re.compile(r"://([^\s/:@]{1,256}):")


def _spellings(secret: str) -> Iterator[str]:
    """Yields the secret as it is, escaped as programs print it, and each long line of it."""
    yield from (secret, repr(secret)[1:-1], quote(secret, safe="", errors="replace"), unquote(secret))
    yield quote_plus(secret, errors="replace")
    yield from (json.dumps(secret, ensure_ascii=only)[1:-1] for only in (True, False))
    yield from (html.escape(secret, quote=False), escaped := html.escape(secret))
    yield from (escaped.replace("&#x27;", "&#39;").replace("&quot;", it) for it in ("&quot;", "&#34;"))
    yield from (line for line in re.split(r"\n|\\n", secret) if len(line) > 20 and line[0] != "-")


def _beside_its_name(name: str, value: str) -> re.Pattern[str]:
    before, spelled = rf"\b{re.escape(name)}[\"']? ?[=:] ?[\"']?", re.escape(value)
    return re.compile(rf"({before}(?={spelled}(?![\w.(\[]))|://[^\s/:@]*:(?={spelled}@)){spelled}")


class _Rules(NamedTuple):
    values: list[str]
    """The longest first."""
    patterns: list[tuple[str, re.Pattern[str], str]]
    """Each with the value that it needs, and its mark."""
    encoded: dict[str, str]
    pieces: Pieces


class Keys:
    def __init__(
        self,
        team: Team | None,
        env: Mapping[str, str],
        also: str | None = None,
        folders: Iterable[str] = (),
        written: bool = True,
    ) -> None:
        """The secrets in the files of `folders` count too. `written` is as for `refresh`."""
        names = KEY_NAMES | _OTHER_NAMES | {also} | (team.key_names() if team else set())
        values = [env.get(name or "", "").strip() for name in names]
        names |= {DATABASE_URL}
        with suppress(StoreError):
            if isinstance(server := database(Path(), env), Server):
                names |= {"PGPASSWORD"}
                values += [*server.passwords, server.url] if server.passwords else []
        keys = {value for value in values if len(value) >= _SHORTEST_KEY}
        self.env_without = {
            name: value
            for name, value in env.items()
            if name.startswith(LITERAL_PREFIX) or (name not in names and value.strip() not in keys)
        }
        self._marks = dict.fromkeys(keys, KEY_MARK)
        self._in_context: set[tuple[str, str]] = set()
        self._folders = [Path(each) for each in folders if each]
        self._plain = {part.lower() for folder in self._folders for part in folder.parts}
        personal = personal_settings(env.get("HOME")) if self._folders else []
        self._files: dict[Path, object] = dict.fromkeys(filter(os.path.isfile, personal))
        self._found: set[tuple[str, str]] = set()
        self._add(((label_of(name), it) for name, it in self.env_without.items()), in_file=False)
        self.refresh(written)
        self._add(variables_at_start_up(env) if self._folders else (), in_file=False)
        for file in (it for folder in self._folders for it in with_logins(folder, env.get("HOME"))):
            with suppress(OSError):
                if file.is_file() and file.stat().st_size < MAX_TEXT_BYTES:
                    self._add(logins_in(file.read_bytes()), in_file=False)

    @property
    def values(self) -> list[str]:
        return self._rules.values

    def refresh(self, written: bool = False, read: Iterable[str] = ()) -> None:
        """Reads the files again. A value that was removed from them stays secret.

        `written`: there may be new files. `read` are paths that a tool has just read.
        """
        found = [Path(each) for each in read if is_env_file(each)]
        for folder in self._folders:
            found += chain(*secret_files(folder, fresh=written))
        for file in {*self._files, *found}:
            with suppress(OSError):
                status = file.stat()
                stamp = status.st_ctime_ns, status.st_size
                if file.is_file() and self._files.get(file) != stamp:
                    self._files[file] = stamp
                    with file.open("rb") as opened:
                        self.learn(
                            opened.read(MAX_TEXT_BYTES if is_env_file(str(file)) else MAX_BYTES + 1),
                            str(file),
                        )

    def remember(self, earlier: "Keys") -> None:
        """Keeps secrets that have since left their file or the environment."""
        self._marks, self._in_context = earlier._marks | self._marks, earlier._in_context | self._in_context
        vars(self).pop("_rules", None)

    def learn(self, content: bytes, path: str = ".env") -> None:
        if is_env_file(path):
            self._add(variables_in(content), in_file=True)
        elif len(content) <= MAX_BYTES:
            self._add((it for it in settings_in(content, path) if is_a_login(*it)), in_file=False)

    def _add(self, variables: Iterable[tuple[str, str]], in_file: bool) -> None:
        found = [(name, value, secrets_of(name, value, in_file)) for name, value in variables]
        # A password for local use is often just the name of the project, its database or its user.
        self._plain.update(value.lower() for _, value, secrets in found if in_file and not secrets)
        self._plain.update(user.lower() for _, value, _ in found for user in _URL_USER.findall(value))
        for name, value, secrets in found:
            for secret in secrets:
                if (name, secret) in self._found or describes_a_secret(name, value):
                    continue
                self._found.add((name, secret))
                vars(self).pop("_rules", None)
                if len(secret) < SHORTEST or self._is_a_word(secret) or names_a_field(name, secret):
                    self._in_context.add((name, secret))
                    continue
                for spelling in _spellings(secret):
                    self._marks.setdefault(spelling, secret_mark(name))

    def _is_a_word(self, secret: str) -> bool:
        """Whether it is a placeholder, a name in the project, or both, as `teashop-dev` is."""

        def is_a_name(word: str) -> bool:
            named = word.lower() in self._plain or any(os.path.isdir(it / word) for it in self._folders)
            return named and word.replace("_", "").replace("-", "").isalpha()

        rest = [word for word in re.split("[-_]", secret) if not is_a_placeholder(word)]
        return not rest or is_a_name(secret) or (len(rest) == 1 and is_a_name(rest[0]))

    @cached_property
    def _rules(self) -> _Rules:
        values = sorted(self._marks, key=len, reverse=True)
        patterns = [
            (value, re.compile(rf"()(?<![^\W_]){re.escape(value)}(?![^\W_])"), self._marks[value])
            for value in values
            if not self._anywhere(value)
        ]
        patterns += [
            (it, _beside_its_name(name, it), secret_mark(name)) for name, it in sorted(self._in_context)
        ]
        # A shell that sources `NAME=two words` runs the second word, and says that it is not found.
        patterns += [
            (words[1], re.compile(rf"()(?<!\S){re.escape(words[1])}(?=: (?:command )?not found)"), mark)
            for value, mark in self._marks.items()
            if len(words := value.split()) > 1
        ]
        encoded = {form: self._marks[value] for value in values for form in encodings(value)}
        return _Rules(values, patterns, encoded, Pieces(self._marks))

    def _anywhere(self, value: str) -> bool:
        return len(value) >= _LONG_SECRET or self._marks[value] == KEY_MARK

    def scrub(self, text: str) -> str:
        values, patterns, encoded, pieces = self._rules
        for value in filter(self._anywhere, values):
            text = text.replace(value, self._marks[value])
        for value, pattern, mark in patterns:
            if value in text:
                text = pattern.sub(rf"\g<1>{mark}", text)
        return pieces.scrub(without_encoded(text, encoded))

    def found_in(self, data: bytes) -> bool:
        """Whether binary data holds a secret. It has no word boundaries, and its text may be UTF-16."""
        text = data.replace(b"\0", b"").decode(errors="surrogateescape")
        return any(value in text for value in self.values) or self.scrub(text) != text

    def scrub_error(self, text: str) -> str:
        """Also redacts passwords in URLs, which a program may have built from secrets unknown here."""
        return URL_PASSWORD.sub(lambda it: f"{it[0][: it.start(1) - it.start()]}{MARK}@", self.scrub(text))
