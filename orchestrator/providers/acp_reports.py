"""Converts the updates that an external agent sends over ACP (text, tool calls, usage) to typed reports."""

import asyncio
import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from orchestrator.model.items import Call, Usage

Json = Mapping[str, Any]
PermissionChoice = Literal["allow", "reject", "cancel"]

_NAMES = {
    "read": "read_file",
    "edit": "edit_file",
    "delete": "delete_file",
    "move": "move_file",
    "search": "search_files_content",
    "fetch": "fetch",
}
# A permission rule for one way of reading or changing a file applies to the others too.
_WRITERS = ("write_file", "edit_file")
_RELATED_TOOLS = {
    "execute": ("shell",),
    "search": ("read_file",),
    "edit": _WRITERS,
    "delete": (*_WRITERS, "remove_directory"),
    "move": _WRITERS,
}


@dataclass(frozen=True)
class TextChunk:
    text: str
    message: str | None = None


@dataclass(frozen=True)
class AgentWarning:
    text: str


@dataclass(frozen=True)
class PlanUpdate:
    steps: list[dict[str, str]]


@dataclass(frozen=True)
class ToolUpdate:
    """A tool call's fields that are new or changed."""

    fields: Json


@dataclass(frozen=True)
class PermissionRequest:
    fields: Json
    answer: asyncio.Future[PermissionChoice]


@dataclass(frozen=True)
class UsageUpdate:
    used: int
    size: int
    spent: float | None
    """The cost in USD of the whole ACP session."""


@dataclass(frozen=True)
class PromptEnded:
    stop: str
    """The protocol's stop reason, `error` for a failure that the agent reported, or `died`."""
    usage: Usage | None = None
    problem: str = ""


AgentReport = (
    TextChunk | AgentWarning | PlanUpdate | ToolUpdate | PermissionRequest | UsageUpdate | PromptEnded
)


def report(update: Json) -> AgentReport | None:
    match update["sessionUpdate"]:
        case "agent_message_chunk":
            return TextChunk(_words(update["content"]), update.get("messageId"))
        case "tool_call" | "tool_call_update":
            return ToolUpdate(update)
        case "plan":
            return PlanUpdate(
                [{"step": each["content"], "status": each["status"]} for each in update["entries"]]
            )
        case "usage_update":
            cost = update.get("cost", {})
            spent = cost["amount"] if cost.get("currency") == "USD" and cost["amount"] >= 0 else None
            return UsageUpdate(update["used"], update["size"], spent)
        case "notice":
            return AgentWarning(" ".join(filter(None, (update["title"], update.get("description")))))
    return None


def marks_failure(update: Json) -> bool:
    """Codex reports a failed turn, even an overflow, as `end_turn`. Only this field shows the failure."""
    match update:
        case {"_meta": {"codex": {"threadStatus": {"type": "systemError"}}}}:
            return True
    return False


def _words(block: Json) -> str:
    return str(block.get("text", f"[{block.get('uri') or block['type']}]"))


@dataclass
class ToolUse:
    """One tool call of the agent, accumulated from its updates."""

    fields: dict[str, Any] = field(default_factory=dict)
    printed: list[str] = field(default_factory=list)
    exit_code: object = None

    def add(self, fields: Json) -> None:
        self.fields |= fields
        meta = fields.get("_meta", {})
        match meta.get("terminal_output_delta") or meta.get("terminal_output"):
            case {"data": str(data)}:
                self.printed.append(data)
        match meta.get("terminal_exit") or fields.get("rawOutput"):
            case {"exit_code": code}:
                self.exit_code = code

    @property
    def status(self) -> str:
        return str(self.fields.get("status", "pending"))

    @property
    def kind(self) -> str:
        return str(self.fields.get("kind", "other"))

    @property
    def given(self) -> dict[str, Any]:
        raw = self.fields.get("rawInput", {})
        return dict(raw) if isinstance(raw, dict) else {"input": raw}

    @property
    def paths(self) -> list[str]:
        named = (self.given.get(key) for key in ("file_path", "path"))
        located = (each["path"] for each in (*self.fields.get("locations", ()), *self._content("diff")))
        return list(dict.fromkeys(path for path in (*named, *located) if isinstance(path, str)))

    @property
    def name(self) -> str:
        """The name of the equivalent built-in tool, so that one permission rule covers every agent."""
        if self.kind == "execute" and "command" in self.given:
            return "shell"
        diffs = self._content("diff")
        if self.kind == "edit" and diffs and not any("oldText" in diff for diff in diffs):
            return "write_file"
        return _NAMES.get(self.kind) or str(self.fields.get("name", self.kind))

    @property
    def aliases(self) -> list[str]:
        own = [self.fields["name"]] if "name" in self.fields else []
        match [part for name in own for part in name.split("__", 2)], self.given:
            case (["mcp", server, tool], _) | ([], {"server": str(server), "tool": str(tool)}):
                return [*own, f"mcp:{server}:{tool}"]
        return own

    @property
    def related(self) -> list[str]:
        served = [name.rpartition(":")[2] for name in self.aliases if name.startswith("mcp:")]
        return [*_RELATED_TOOLS.get(self.kind, ()), *served]

    @property
    def arguments(self) -> dict[str, Any]:
        arguments, paths = self.given, self.paths
        if self.name == "shell":
            command = arguments.pop("command")
            return arguments | {
                "cmd": shlex.join(map(str, command)) if isinstance(command, list) else command
            }
        if paths:
            arguments.pop("file_path", None)
            arguments = {"path": paths[0]} | arguments | ({"paths": paths} if len(paths) > 1 else {})
        if "rawInput" not in self.fields and (diffs := self._content("diff")):
            arguments["edits"] = [
                {key: diff.get(key, "") for key in ("oldText", "newText")} for diff in diffs
            ]
        return arguments or {"title": self.fields.get("title", "")}

    @property
    def call(self) -> Call:
        arguments = json.dumps(self.arguments, ensure_ascii=False)
        return Call(id=self.fields["toolCallId"], name=self.name, arguments=arguments)

    @property
    def output(self) -> str:
        raw = self.fields.get("rawOutput", "")
        shown = "\n".join(_words(each["content"]) for each in self._content("content"))
        if isinstance(raw, str):
            text = raw or "".join(self.printed) or shown
        else:
            text = "".join(self.printed) or shown or json.dumps(raw, ensure_ascii=False)
        return f"{text}\nExit code {self.exit_code}".strip() if self.exit_code else text or f"({self.status})"

    def _content(self, kind: str) -> list[Json]:
        return [each for each in self.fields.get("content", ()) if each["type"] == kind]
