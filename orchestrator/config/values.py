"""Reads typed values from a YAML tree. A bad value is reported and treated as absent, so reading goes on."""

import json
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.config.document import MAX_BYTES, YamlNode
from orchestrator.config.expand import ENV_PLACEHOLDER, MARKDOWN_CODE, PLACEHOLDER
from orchestrator.config.problems import KeyPath, Problems, quoted, suggest
from orchestrator.model.durations import SPAN, duration_seconds

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INTEGER = re.compile(r"[-+]?[0-9](_?[0-9]){0,17}")
_NUMBER = re.compile(r"[-+]?([0-9](_?[0-9])*(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TEMPLATE = re.compile(r"\$\{[^}\n]{0,60}\}?")
# Advice to remove one of these would leave an agent with more access than its author meant.
_INSTEAD = {
    **dict.fromkeys(("allow_list", "deny_list"), "Put it on a `filesystem` toolset."),
    **dict.fromkeys(("allowed_domains", "blocked_domains"), "Put it on a `fetch` toolset."),
    **dict.fromkeys(("readonly", "read_only"), "Put `readonly: true` on an agent or a toolset."),
    "context_size": "Put it under `provider_opts` of the model.",
    "sandbox": "Put `runtime: {sandbox: true}` at the top of the file.",
    "api_key": "Put the key in a variable, and name the variable in `token_key`.",
}
_TOOL_CALL = re.compile(r"\$\{\s*(?:shell|fetch|read_file|list_directory)\(\{[^}\n]{0,60}\}?")


@dataclass(frozen=True, slots=True)
class Value:
    node: YamlNode
    path: KeyPath
    problems: Problems

    @property
    def given(self) -> bool:
        return self.node.content is not None

    @property
    def is_list(self) -> bool:
        return isinstance(self.node.content, list)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node.content, dict)

    @property
    def _scalar(self) -> str:
        """Its text, which is empty for a list, a mapping or an absent value."""
        return self.node.content if isinstance(self.node.content, str) else ""

    def error(self, message: str) -> None:
        self.problems.error(self.node.line, self.path, message)

    def warn(self, message: str) -> None:
        self.problems.warn(self.node.line, self.path, message)

    def expected(self, what: str) -> None:
        content = self.node.content
        found = quoted(content) if isinstance(content, str) else "a list" if self.is_list else "a mapping"
        self.error(f"cannot be {found}. Give {what}.")

    def unknown(self, kind: str, name: str, known: Iterable[str], otherwise: str = "") -> None:
        self.error(f"unknown {kind} {quoted(name)}. {suggest(name, known, otherwise)}")

    def lacking(self, feature: str, remedy: str = "Remove it.") -> None:
        """Refuses a Docker Agent feature that Segue lacks, unless the file turns it off."""
        if self.node.content and _FLAGS.get(self._scalar.lower()) is not False:
            self.error(f"{feature}, a Docker Agent feature that Segue lacks, is not supported. {remedy}")

    def copies(self, size: int) -> None:
        """Counts a reference's size, because references can expand a file just as aliases can."""
        self.problems.copied += size
        if self.problems.copied > MAX_BYTES:
            cause = "references expand the file past 1 MB."
            self.problems.stop(self.node.line, f"{cause} Use fewer references or smaller definitions.")

    def text(self) -> str:
        if self.is_list or self.is_mapping:
            self.expected("text, in quotes if it holds `: ` or starts with a bracket")
        return self._scalar

    def name(self) -> str:
        return self.text().strip()

    def required(self, what: str) -> str:
        if not (self.is_list or self.is_mapping or self._scalar.strip()):
            self.error(f"missing. Give {what}.")
        return self.name()

    def one_of(self, known: Collection[str], kind: str) -> str | None:
        word = self.name().lower()
        if word and word not in known:
            self.unknown(kind, word, known)
        return word if word in known else None

    def template(self, evaluated: re.Pattern[str] = PLACEHOLDER, *, quotes_code: bool = False) -> str:
        """Returns text in which every `${...}` must be a supported placeholder or quoted code."""
        text = self.text()
        rest = evaluated.sub("", text)
        outside_code = MARKDOWN_CODE.sub("", rest) if quotes_code else rest
        for form in _TEMPLATE.findall(outside_code) + _TOOL_CALL.findall(rest):
            self.lacking(f"the JavaScript template {quoted(form)}", "Use `${env.NAME}` or plain text.")
        return text

    def prose(self) -> str:
        """Returns text that may quote code, so only what is clearly a placeholder is checked."""
        text = self.text()
        for form in _TEMPLATE.findall(MARKDOWN_CODE.sub("", ENV_PLACEHOLDER.sub("", text))):
            if re.match(r"\$\{\s*env\b", form) or _TOOL_CALL.match(form):
                self.lacking(f"the JavaScript template {quoted(form)}", "Use `${env.NAME}` or plain text.")
        return text

    def flag(self, default: bool = False) -> bool:
        if self._scalar.lower() in _FLAGS:
            return _FLAGS[self._scalar.lower()]
        if self.given:
            self.expected("true or false")
        return default

    def integer(self, least: int) -> int | None:
        if _INTEGER.fullmatch(self._scalar) and int(self._scalar) >= least:
            return int(self._scalar)
        if self.given:
            self.expected(f"a whole number, {least} or more, in plain digits")
        return None

    def number(self, least: float, most: float = math.inf, *, above: bool = False) -> float | None:
        if _NUMBER.fullmatch(self._scalar):
            number = float(self._scalar)
            if math.isfinite(number) and least <= number <= most and not (above and number == least):
                return number
        if self.given:
            upper = f" and at most {most:g}" if most < math.inf else ""
            self.expected(f"a number {'above' if above else 'of at least'} {least:g}{upper}")
        return None

    def duration(self) -> float | None:
        """Parses a Go-style duration into seconds. A bare number is refused, as its unit is unclear."""
        if (seconds := duration_seconds(self._scalar)) is not None:
            return seconds
        if self.given:
            self.expected("a duration with its unit, such as 90s, 10m or 1h30m")
        return None

    def timeout(self) -> float | None:
        """Accepts plain seconds, as Docker Agent does, or a duration with a unit."""
        if SPAN.match(self._scalar) and (seconds := self.duration()):
            return seconds
        return self.number(0, above=True)

    def items(self) -> list["Value"]:
        content = self.node.content
        if isinstance(content, list):
            return [Value(node, (*self.path, index), self.problems) for index, node in enumerate(content)]
        if self.given:
            self.expected("a list, such as `[a, b]`")
        return []

    def names(self) -> tuple[str, ...]:
        return tuple(item.required("a name, or remove the item") for item in self.items())

    def entries(self) -> dict[str, "Value"]:
        content = self.node.content
        if isinstance(content, dict):
            return {key: Value(node, (*self.path, key), self.problems) for key, node in content.items()}
        if self.given:
            self.expected("`key: value` pairs")
        return {}

    @contextmanager
    def section(self) -> Iterator["Section"]:
        """Reads a mapping. Any key that the block does not ask for is an error."""
        section = Section(self)
        yield section
        for key, value in section.entries.items():
            # Keys that start with x- are the usual place for anchors.
            if key not in section.asked and not (key.startswith("x-") and not self.path):
                remedy = _INSTEAD.get(key) or suggest(key, section.asked, "Remove it, or check its indent.")
                value.error(f"unknown key. {remedy}")

    def mapping(self) -> dict[str, object]:
        return {key: value.data() for key, value in self.entries().items()}

    def data(self) -> object:
        """Returns the value as JSON data, typed as in YAML 1.2."""
        content = self.node.content
        if self.is_mapping:
            return self.mapping()
        if self.is_list:
            return [item.data() for item in self.items()]
        if ENV_PLACEHOLDER.search(self._scalar):
            self.error("placeholders are not filled in here. Write the value out.")
        if isinstance(content, str) and self.node.plain:
            if content.lower() in ("true", "false"):
                return content.lower() == "true"
            if _INTEGER.fullmatch(content):
                return int(content)
            if _NUMBER.fullmatch(content) and math.isfinite(float(content)):
                return float(content)
        return content


class Section:
    def __init__(self, value: Value) -> None:
        self.value = value
        self.entries = value.entries()
        self.asked: dict[str, None] = {}

    def __getitem__(self, key: str) -> Value:
        self.asked[key] = None
        if key in self.entries:
            return self.entries[key]
        return Value(YamlNode(None, self.value.node.line), (*self.value.path, key), self.value.problems)

    def limit(self, key: str) -> Value:
        """Reads a key that restricts something. A blank value is an error, as it would restrict nothing."""
        value = self[key]
        if key in self.entries and not value.given:
            value.error("is blank, so it would limit nothing. Give it a value, or remove it.")
        return value

    def rest(self, among: Collection[str] | None = None) -> dict[str, Value]:
        """Returns the keys that nothing has asked for, and marks them as read."""
        left = [key for key in self.entries if key not in self.asked]
        return {key: self[key] for key in left if among is None or key in among}


Fields = dict[str, object]


@dataclass(frozen=True)
class Source:
    """The agent file that defines a toolset, with its shared MCP servers."""

    file: Path
    servers: Mapping[str, Fields]


def read_variables(value: Value) -> dict[str, str]:
    """Reads environment variables or HTTP headers."""
    return {name: entry.template() for name, entry in value.entries().items()}


def json_text(data: Mapping[str, object]) -> str:
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"))


def read_url(value: Value) -> str | None:
    url = value.template().strip()
    if not url:
        return None
    literal = PLACEHOLDER.sub("", url)
    if re.match(r"\w+://[^/@]*[^/@:][^/@]*@", literal[:2000]):
        value.error("holds a login, which would be stored in the log. Write it as `${env.NAME}`.")
    elif not PLACEHOLDER.match(url) and not re.fullmatch(
        r"(?i)https?://[^\s/]\S*", PLACEHOLDER.sub("x", url)
    ):
        value.expected("a URL that starts with http:// or https://")
    return url


def read_required(keys: Section, arguments: Collection[str]) -> tuple[str, ...]:
    for item in keys["required"].items():
        if item.name() not in arguments:
            item.error(f"{quoted(item.name())} is not in `args`. {suggest(item.name(), arguments)}")
    return keys["required"].names()


def without_none(fields: Mapping[str, object]) -> Fields:
    return {key: value for key, value in fields.items() if value is not None}
