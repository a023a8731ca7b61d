"""Parses a shell command to find the files that it prints or changes.

It recognises redirections and common commands such as `cat` and `sed`, not what other programs do.
"""

import posixpath
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field, replace

_TOUCHES_FILES = (
    r">|\b(?:tee|sed|perl|cat|head|tail|nl|grep|rg|rm|mv|cp|git|python3?|node|ruby|(?:ba|z)?sh|uv|tsx)\b|\./"
    r"|patch|fmt|format|black|isort|--fix|--write"
)
_FILE = r"[\w./~@+ ()\[\]-]*\w\.[A-Za-z]\w{0,9}|(?:[\w./~@+-]*/)?(?:\.[a-z]\w+|[A-Z][a-z]+file)"
_HERE_DOCUMENT = r"(?s)<<-?\s*(['\"]?)(\w+)\1([^\n]*)\n(.*?)\n\2(?:\n|$)"
_QUOTED = r""""(?:[^"\\]|\\.)*"?|'[^']*'?"""
_DISCARDS = r"git (?:reset (?:-q )?--hard.*|stash(?: (?:push|save|-).*)?|(?:checkout|restore)(?: -[-qf])* \.)"
_UPDATES = (
    r"git (?:(?:pull|merge|rebase|revert|apply|am|cherry-pick|stash (?:pop|apply))(?: .*)?"
    r"|(?:switch|checkout)(?: -q)? [^-. ][^. ]*)"
    r"|(?!.*--(?:check|diff))(?:(?:patch|black|isort|gofmt|(?:\S+ ){1,3}(?:fmt|format))(?: .*)?"
    r"|.* --(?:fix|write)\b.*)"
)
_INLINE_SCRIPT = r"\b(?:python3?|node|ruby) (?:- )?(?:-[ce]|<<)"
_SCRIPT_FILE = r"(?:(?:\S*/)?(?:python[\d.]*|node|ruby|perl|(?:ba|z)?sh|uv run(?: python)?|npx tsx) |(?=\./))"
_WRITES = r"""\bwrite|\bdump\(|\bunlink|\brename|, *\\?["'][wa]b?\\?["']"""
_QUOTED_NAME = r"""["']([\w./~@+-]{1,300})(?=\\?["'])"""
_KEYWORDS = ("if", "then", "else", "elif", "fi", "while", "do", "done", "{", "}", "!")
_SILENT = ("cd", "mkdir", "export", "set", "true", "touch")
_LONGEST_SCRIPT = 2000


@dataclass(frozen=True, slots=True)
class PrintedRange:
    """The part of a file that one pipeline prints."""

    path: str
    """Empty for a search of several files."""
    start: int | None = 1
    count: int | None = None
    numbered: bool = False
    search: bool = False


@dataclass(frozen=True, slots=True)
class Command:
    """One program with its arguments."""

    words: list[str]
    first: bool
    """Whether it starts a pipeline."""
    then: str
    """The operator after it, such as `&&`."""
    directory: str
    """Where it runs. Empty for the agent's own folder."""


@dataclass(slots=True)
class ShellEffects:
    directory: str = ""
    commands: list[Command] = field(default_factory=list)
    outputs: list[PrintedRange | None] = field(default_factory=list)
    """What each pipeline prints, in order. None stands for output that is not a file's text."""
    read: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    """Files that were removed, moved, copied over or restored, or that a script which writes has named."""
    removed: list[str] = field(default_factory=list)
    """Files and folders that were removed or moved away."""
    confined: dict[str, tuple[str, ...] | None] = field(default_factory=dict)
    """For a changed file, texts of which each changed line held one. Appending changes no line."""
    discards: bool = False
    """Whether git may have undone any edit, as a hard reset does."""
    updates: bool = False
    """Whether any file may have changed a little, as after a pull or a formatter."""
    runs: list[str] = field(default_factory=list)
    """The script files that it runs."""
    written: dict[str, str] = field(default_factory=dict)
    """The whole text of files that came from a here-document."""

    def locate(self, path: str) -> str:
        return joined(self.directory, path)


def joined(directory: str, path: str) -> str:
    return posixpath.normpath(posixpath.join("" if path.startswith("~") else directory, path))


def parse(command: str, directory: str = "") -> ShellEffects:
    script = ShellEffects(directory, _commands(command, directory) if command else [])
    documents = [found[4] for found in re.finditer(_HERE_DOCUMENT, command)]
    for place, pipeline in _pipelines(script.commands) if re.search(_TOUCHES_FILES, command) else ():
        script.directory = place
        words = pipeline[0][1:] if pipeline[0][:2] in (["git", "rm"], ["git", "mv"]) else pipeline[0]
        if re.search(_INLINE_SCRIPT, " ".join(words[:6])) and re.search(_WRITES, command):
            script.replaced += map(script.locate, _files(["", *re.findall(_QUOTED_NAME, command)]))
        if found := re.match(_SCRIPT_FILE + r"([\w./][\w./-]*\.\w+)(?= |$)", " ".join(words[:5])):
            script.runs.append(script.locate(found[1]))
        document = documents.pop(0) if "<<" in words and documents else None
        changed = [script.locate(path) for stage in pipeline for path in _changed(stage)]
        script.changed += changed
        for path in changed:
            before, now = script.confined.get(path, ()), _confined(pipeline[-1])
            script.confined[path] = None if before is None or now is None else (*before, *now)
        script.discards |= bool(re.fullmatch(_DISCARDS, " ".join(words[:6])))
        script.updates |= bool(re.fullmatch(_UPDATES, " ".join(words[:12])))
        if words[0] in ("rm", "mv"):
            gone = [word for word in words[1 : -1 if words[0] == "mv" else None] if not word.startswith("-")]
            script.removed += map(script.locate, () if "--cached" in words else gone)
        if words[0] in ("rm", "mv", "cp") or words[:2] in (["git", "checkout"], ["git", "restore"]):
            script.replaced += map(script.locate, _files(words)[-1 if words[0] == "cp" else 0 :])
        elif document is not None and changed and words[0] == "cat" and ">" in words:
            script.written[changed[0]] = document
        elif not changed and words[0] not in _SILENT:
            shown = _printed_range(pipeline)
            if shown and shown.path:
                shown = replace(shown, path=script.locate(shown.path))
            script.outputs.append(shown)
            if words[0] in ("cat", "head", "tail", "nl", "sed"):
                script.read += map(script.locate, _files(words))
    return script


def writes_files(source: str) -> bool:
    """Whether the text of a script, in any language, seems to change files."""
    return bool(re.search(rf"{_WRITES}|\b(?:sed|perl) -\w?i|(?m:^\s*(?:mv|cp) )", source))


def directory_after(command: str, directory: str) -> str:
    """Returns where the command leaves a shell that keeps its directory."""
    return _commands(f"{command}\n:", directory)[-1].directory if "cd " in command else directory


def _commands(script: str, directory: str) -> list[Command]:
    bare = re.sub(_HERE_DOCUMENT, r"<< END \3\n", script)
    bare = re.sub(r"\d?>&\d|\d?> ?/dev/null|\\\n|(?m:^\s*#.*)", " ", bare)
    bare = re.sub(r"(&&|\|)\s*\n", r"\1 ", bare).replace("\n", " ; ")
    # Without its quotations, what is left of a script still shows which programs it runs.
    tokens = re.findall(r"&&|\|\|?|;|[^\s;&|]+", re.sub(_QUOTED, "…", bare[: 10 * _LONGEST_SCRIPT]))
    if len(bare) <= _LONGEST_SCRIPT and re.search(r"""["'\\&()<>]""", bare):
        lexer = shlex.shlex(bare, posix=True, punctuation_chars=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        with suppress(ValueError):
            tokens = [it for token in lexer for it in _separated(token)]
    found: list[Command] = []
    words: list[str] = []
    outer: list[str] = []
    for token in [*tokens, ";"]:
        if token in (";", "&&", "||", "|", "&", "(", ")"):
            found += [Command(words, not found or found[-1].then != "|", token, directory)] if words else []
            directory = joined(directory, words[1]) if len(words) == 2 and words[0] == "cd" else directory
            outer += [directory] * (token == "(")
            directory, words = outer.pop() if token == ")" and outer else directory, []
        elif token and (words or token not in _KEYWORDS):
            words.append(token)
    return found


def _separated(token: str) -> list[str]:
    """The lexer takes closing brackets and the operator after them for one token."""
    return re.findall(r"\)|[;&|]+", token) if re.fullmatch(r"\)+[;&|]*", token) else [token]


def _pipelines(commands: list[Command]) -> list[tuple[str, list[list[str]]]]:
    """Returns each pipeline's directory, and the words of its stages."""
    pipelines: list[tuple[str, list[list[str]]]] = []
    for command in commands:
        pipelines += [(command.directory, [])] if command.first else []
        pipelines[-1][1].append(command.words)
    return pipelines


def _files(words: list[str]) -> list[str]:
    return [word for word in words[1:] if re.fullmatch(_FILE, word) and not word.startswith("-")]


def _changed(words: list[str]) -> list[str]:
    in_place = words[0] in ("sed", "perl") and any(re.match(r"-\w?i", word) for word in words)
    if in_place or words[0] == "tee":
        return _files(words)
    return _files(["", *(words[at + 1] for at, word in enumerate(words[:-1]) if word in (">", ">>"))])


def _confined(words: list[str]) -> tuple[str, ...] | None:
    """Understands `>>`, and a `sed` with one substitution whose pattern has a plain stretch of text."""
    if ">>" in words and ">" not in words:
        return ()
    scripts = [word for word in words[1:] if word and not word.startswith("-") and word not in _files(words)]
    whole = r"(?s)s([/|#])((?:(?!\1)[^\\]|\\.)*)\1(?:(?!\1)[^\\]|\\.)*\1g?"
    found = re.fullmatch(whole, scripts[0]) if words[0] == "sed" and len(scripts) == 1 else None
    if not found or ">" in words or re.search(r"\||\)\\?[*?{]", found[2]):
        return None
    plain = re.findall(r"\w{4,}", re.sub(r"\\.|\[[^]]*\]+|.(?=\\?[*?{])", " ", found[2]))
    return (max(plain, key=len),) if plain else None


def _printed_range(pipeline: list[list[str]]) -> PrintedRange | None:
    first = pipeline[0]
    files = _files(first)
    alone = len(files) == 1 and files[0] == first[-1]
    shown = PrintedRange(files[0]) if alone else PrintedRange("", None)
    if not files and first[0] not in ("grep", "rg"):
        return None
    for program, *arguments in pipeline:
        options = " ".join(arguments)
        flags = "".join(word for word in arguments if re.fullmatch(r"-[A-Za-z]+\d*", word))
        number = re.search(r"(?:^| )-(?:n ?)?(\+?)(\d{1,7})\b", options)
        lines = int(number[2]) if number else 10
        span = re.search(r"(?:^| )(\d{1,7})(?:,(\d{1,7}|\$))?p(?: |$)", options)
        match program:
            case "cat" | "nl":
                shown = replace(shown, numbered=shown.numbered or program == "nl" or "n" in flags)
            case "grep" | "rg" if not set(flags) & set("lLcoq"):
                shown = replace(shown, start=None, numbered=shown.numbered or "n" in flags, search=True)
            case "head" if "c" not in flags:
                shown = replace(shown, count=min(lines, shown.count or lines))
            case "tail" if number and number[1]:
                shown = _from_line(shown, lines, None)
            case "tail" if "c" not in flags:
                # The first line's number is unknown, because the file's length is.
                shown = replace(shown, start=None, count=lines)
            case "sed" if span:
                last = None if span[2] == "$" else int(span[2] or span[1])
                shown = _from_line(shown, int(span[1]), last and last - int(span[1]) + 1)
            case "sed" if "n" in flags:
                shown = replace(shown, start=None, search=True)
            case _:
                return None
    return shown


def _from_line(shown: PrintedRange, line: int, count: int | None) -> PrintedRange:
    return replace(shown, start=shown.start and shown.start + line - 1, count=count)
