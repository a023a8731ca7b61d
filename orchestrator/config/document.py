"""Parses YAML into a tree that keeps line numbers, with limits on size and nesting.

Scalars stay text until a key's reader asks for a type, so `model: 4.10` and an agent called `no` mean
what they say. The tree is built from parser events, so a file is refused as soon as it passes a limit.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import yaml

from orchestrator.config.problems import Problems, paste_damage, quoted
from orchestrator.config.text_files import read_bytes
from orchestrator.model.errors import BadInput

MAX_BYTES = 1024 * 1024
MAX_NESTING = 64

_TOO_DEEP = f"nested more than {MAX_NESTING} levels deep. Flatten it."
_STRING_TAG = "tag:yaml.org,2002:str"
# JSON writes an emoji as two surrogate escapes, which libyaml refuses. Private-use characters stand in.
_HALF = re.compile(rb"\\u([dD][89a-fA-F][0-9a-fA-F]{2})")
_DISGUISED = re.compile(r"\\U0010([dD][89a-fA-F][0-9a-fA-F]{2})")
_HALVES = {0x100000 + code: code for code in range(0xD800, 0xE000)}


@dataclass(frozen=True, slots=True)
class YamlNode:
    content: "str | list[YamlNode] | dict[str, YamlNode] | None"
    line: int
    plain: bool = False
    """True for an unquoted scalar, which may be a number or a boolean."""
    size: int = 1
    """The approximate length with every alias expanded."""
    height: int = 0


def read_document(path: Path, problems: Problems) -> YamlNode:
    data = read_bytes(path, MAX_BYTES)
    if len(data) > MAX_BYTES:
        raise BadInput(f"{path}: larger than 1 MB. Move long instructions to `instruction_file`.")
    try:
        disguised, halves = _HALF.subn(rb"\\U0010\1", data)
        events = yaml.parse(disguised, Loader=yaml.CSafeLoader)
        return _Builder(_rejoined(events, problems) if halves else events, problems).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting depth" in (error.problem or ""):  # libyaml reads ahead, and may meet its own limit first.
            problems.stop(line, _TOO_DEEP)
        context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        problems.stop(line, f"not valid YAML: {error.problem}{context}. {_remedy(data, line)}")
    except yaml.reader.ReaderError as error:
        line = disguised.count(b"\n", 0, error.position) + 1
        problems.stop(line, f"not readable as text: {error.reason}. Save the file as UTF-8.")


def _rejoined(events: Iterator[yaml.Event], problems: Problems) -> Iterator[yaml.Event]:
    for event in events:
        if isinstance(event, yaml.ScalarEvent):
            text = _DISGUISED.sub(r"\\u\1", event.value).translate(_HALVES)
            try:
                event.value = text.encode("utf-16", "surrogatepass").decode("utf-16")
            except UnicodeDecodeError:
                problems.stop(
                    _line(event), "a `\\u` escape is half of a character. Type the character itself."
                )
        yield event


def as_document(data: object, depth: int = 0) -> YamlNode:
    if depth > MAX_NESTING:
        raise BadInput(f"The agent's settings are {_TOO_DEEP}")
    match data:
        case None | str():
            return YamlNode(data, 0)
        case bool() | int() | float():
            return YamlNode(str(data), 0, plain=True)
        case PurePath():
            return YamlNode(str(data), 0)
        case Mapping():
            return YamlNode({str(key): as_document(value, depth + 1) for key, value in data.items()}, 0)
        case list() | tuple():
            return YamlNode([as_document(item, depth + 1) for item in data], 0)
    raise BadInput(
        f"An agent's settings cannot hold a {type(data).__name__}.", "Give what an agent file would."
    )


def _remedy(data: bytes, line: int) -> str:
    # The parser often notices only on the line after the mistake.
    for text in reversed(data.splitlines()[max(line - 2, 0) : line]):
        if text.lstrip(b" ").startswith(b"\t"):
            return "Indent with spaces, not tabs."
        if remedy := paste_damage(text.decode(errors="replace").replace("\0", "")):
            return remedy
    return "Check the indent, and quote text that holds `: `."


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


class _Builder:
    def __init__(self, events: Iterator[yaml.Event], problems: Problems) -> None:
        self.events = events
        self.problems = problems
        self.anchors: dict[str, YamlNode] = {}
        self.size = 0

    def document(self) -> YamlNode:
        root = YamlNode(None, 1)
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self.node(next(self.events), ())
                if root.content is None:
                    root = node
                elif node.content is not None:
                    self.problems.stop(_line(event), "a second YAML document starts here. Remove the `---`.")
        return root

    def node(self, event: yaml.Event, path: tuple[str | int, ...]) -> YamlNode:
        assert isinstance(event, yaml.NodeEvent)
        line, start = _line(event), self.size
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                self.problems.stop(
                    line, f"*{event.anchor} refers to no complete anchor above it. If it is text, quote it."
                )
            node = self.anchors[event.anchor]
            self.grow(line, node.size, len(path) + node.height)
            return node
        tag = getattr(event, "tag", None)
        if tag not in (None, _STRING_TAG):
            cause = f"the YAML tag {quoted(str(tag))} is not supported. If it is text, quote it."
            self.problems.error(line, path, cause)
        if isinstance(event, yaml.ScalarEvent):
            size = max(len(event.value), 1)
            self.grow(line, size, len(path))
            plain = not event.style and tag is None
            null = plain and event.value in ("", "~", "null", "Null", "NULL")
            node = YamlNode(None if null else event.value, line, plain, size)
        else:
            self.grow(line, 1, len(path))
            content = self.items(path) if isinstance(event, yaml.SequenceStartEvent) else self.entries(path)
            children = content.values() if isinstance(content, dict) else content
            height = 1 + max((child.height for child in children), default=0)
            node = YamlNode(content, line, size=self.size - start, height=height)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def items(self, path: tuple[str | int, ...]) -> list[YamlNode]:
        items: list[YamlNode] = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            items.append(self.node(event, (*path, len(items))))
        return items

    def entries(self, path: tuple[str | int, ...]) -> dict[str, YamlNode]:
        entries: dict[str, YamlNode] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key, line = self.node(event, (*path, "?")).content, _line(event)
            if not isinstance(key, str):
                self.problems.stop(line, "a key must be text. Quote it, or the value that starts with `{`.")
            value = self.node(next(self.events), (*path, key))
            if key in entries:
                cause = f"given twice, first on line {entries[key].line}. Keep one, or join the two."
                self.problems.error(line, (*path, key), cause)
            else:
                entries[key] = replace(value, line=line)
        if merge := entries.pop("<<", None):
            for source in merge.content if isinstance(merge.content, list) else [merge]:
                if not isinstance(source.content, dict):
                    self.problems.stop(merge.line, "`<<` merges only mappings. Give it the alias of one.")
                for key, value in source.content.items():
                    entries.setdefault(key, value)
        return entries

    def grow(self, line: int, size: int, depth: int) -> None:
        self.size += size
        if self.size > MAX_BYTES:
            self.problems.stop(line, "aliases expand the file past 1 MB. Use fewer or smaller aliases.")
        if depth > MAX_NESTING:
            self.problems.stop(line, _TOO_DEEP)
