"""Finds every command in a shell command line, so that permission rules can check each one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from posixpath import basename

COMMAND_LIMIT = 100_000
"""In characters. Linux refuses a single argument that is not much longer."""
_DEPTH_LIMIT = 8

_SIMPLE = re.compile(
    r"""(?: [^'"\\;&|<>()`$] | \\. | \$(?![({\['"]) | '[^']*+'
          | "(?: [^"\\`$] | \\. | \$(?![({\[]) )*+" )*+""",
    re.VERBOSE,
)
_LITERAL = re.compile(r"""\\.|'[^']*+'|"(?:[^"\\]|\\.)*+\"""")
# A variable, braces that make several words, or a glob that could match a file which is named as an option.
_EXPANDS = re.compile(r"\$|\{[^\s{,.]*+[,.]|\s(?:-[^\s*?\[]*+)?[*?\[]")
_BARE = re.compile(r"""\\.|\$?'[^']*'|\$[("]|[<>]\(|\d*(?:&>|[<>])[<>&|]*|[^\s\\'"`$<>();&|]+|.""", re.DOTALL)
_QUOTED = re.compile(r"""\\.|\$\(|[^\\"`$]+|.""", re.DOTALL)
_REDIRECTION = re.compile(r"\d*&?[<>][<>&|]*")
_ASSIGNMENT = re.compile(r"\w+\+?=")
_KEYWORDS = {"!", "{", "if", "then", "elif", "else", "while", "until", "do"}
_RUN_THEIR_ARGUMENTS = {
    *("builtin", "busybox", "command", "coproc", "doas", "env", "exec", "flock", "function", "ionice"),
    *("nice", "nohup", "setsid", "stdbuf", "sudo", "time", "timeout", "watch", "xargs"),
}
_RUN_TEXT = {"bash", "dash", "eval", "ksh", "sh", "su", "trap", "watch", "zsh"}
_FIND_ACTIONS = {"-exec", "-execdir", "-ok", "-okdir"}


class TooComplex(Exception):
    """The line is too long or too deeply nested to say what it runs."""


def is_simple(line: str) -> bool:
    """A simple command has no chain, substitution or redirection."""
    return len(line) <= COMMAND_LIMIT and "\n" not in line and _SIMPLE.fullmatch(line) is not None


def expands(line: str) -> bool:
    """Returns whether shell expansion could turn a word of this simple command into an option."""

    def masked(literal: re.Match[str]) -> str:
        return "$" if literal[0][0] == '"' and "$" in literal[0] else "-" * (literal[0] not in ("''", '""'))

    return bool(_EXPANDS.search(_LITERAL.sub(masked, line)))


def commands_in(line: str) -> set[str]:
    """Returns every command that the line may run, unquoted. When in doubt, it includes one."""
    if len(line) > COMMAND_LIMIT:
        raise TooComplex
    found = {line.strip()}
    texts, seen = {line}, set[str]()
    for _ in range(_DEPTH_LIMIT):
        seen |= texts
        inner: set[str] = set()
        # An apostrophe in a comment or a here-document would hide later lines, so read each alone too.
        for text in texts | {part for whole in texts for part in whole.split("\n")}:
            for words in _split(text):
                for program, *rest in _unwrap(words):
                    found.update(" ".join([name, *rest]) for name in (program, basename(program)))
                    if basename(program) in _RUN_TEXT:
                        inner.update(rest, [" ".join(rest)])
        if not (texts := inner - seen):
            return found
        if sum(map(len, texts)) > 2 * COMMAND_LIMIT:
            break
    raise TooComplex


@dataclass
class _Level:
    """The command being read at one depth of substitution."""

    closer: str = ""
    words: list[str] = field(default_factory=list)
    word: list[str] = field(default_factory=list)
    quoted: bool = False
    redirecting: bool = False

    def end_word(self) -> None:
        if self.word:
            if not self.redirecting:
                self.words.append("".join(self.word))
            self.word, self.redirecting = [], False

    def end_command(self) -> list[str]:
        self.end_word()
        words, self.words, self.redirecting = self.words, [], False
        return words


def _split(text: str) -> Iterator[list[str]]:
    levels, position = [_Level()], 0
    while match := (_QUOTED if levels[-1].quoted else _BARE).match(text, position):
        level, token, position = levels[-1], match[0], match.end()
        if token == level.closer and not level.quoted:
            yield levels.pop().end_command()
        elif token in ("$(", "`"):
            levels.append(_Level("`" if token == "`" else ")"))
        elif token in ('"', '$"'):
            level.quoted = not level.quoted
        elif token[0] == "\\":
            level.word += token[1:].strip("\n")
        elif level.quoted:
            level.word.append(token)
        elif token in ("(", "<(", ">("):
            levels.append(_Level(")"))
            if token == "(":
                yield level.end_command()
        elif token in (";", "&", "|", "\n", ")"):
            yield level.end_command()
        elif token.isspace():
            level.end_word()
        elif _REDIRECTION.fullmatch(token):
            level.end_word()
            level.redirecting = not token.endswith("<<<")
        else:
            level.word.append(token.removeprefix("$")[1:-1] if token.endswith("'") else token)
    for level in levels:
        yield level.end_command()


def _unwrap(words: list[str]) -> Iterator[list[str]]:
    """Yields the command itself, and those that it may start."""
    start = 0
    while start < len(words) and (words[start] in _KEYWORDS or _ASSIGNMENT.match(words[start])):
        start += 1
    if not (words := words[start:]):
        return
    yield words
    program = basename(words[0])
    if program in _RUN_THEIR_ARGUMENTS:
        # Telling a wrapper's options from its command would take a table for each wrapper.
        starts = list(range(1, len(words)))
    elif program == "find":
        starts = [index + 1 for index, word in enumerate(words[:-1]) if word in _FIND_ACTIONS]
    else:
        return
    if len(starts) * sum(map(len, words)) > 10 * COMMAND_LIMIT:
        raise TooComplex
    yield from (words[index:] for index in starts)
