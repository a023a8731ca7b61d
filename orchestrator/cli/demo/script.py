"""`DemoModel` scripts the demo's model replies. Like a real model, it sees only the requests."""

import json
import re
import threading
from typing import Any

Block = dict[str, Any]
FOLDER = "session"
READ_BEFORE_COMPACTION = 42_000
"""The request size, in bytes, at which the reader pauses so that the demo can queue a compaction."""

_PURPOSE = re.compile(r'^(?:\s*\d+\W+)?"""(.+?)(?:"""|$)', re.MULTILINE)


def _say(text: str) -> Block:
    return {"type": "text", "text": text}


def _use(name: str, **arguments: str) -> Block:
    return {"type": "tool_use", "name": name, "input": arguments}


def _text(content: str | list[Block]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text") or _text(block.get("content", "")) for block in content)


class DemoModel:
    def __init__(self) -> None:
        self.filling, self.compaction_queued = threading.Event(), threading.Event()
        self._unread: list[str] = []
        self._purposes: dict[str, str] = {}
        self._reading: str | None = None

    def reply(self, body: bytes) -> list[Block]:
        request = json.loads(body)
        system, last = _text(request["system"]), _text(request["messages"][-1]["content"])
        if not request.get("tools"):
            return [_say(self._summary(last))]
        if system.startswith("You are the guide"):
            return self._guide(len(request["messages"]) // 2, last)
        if len(body) > READ_BEFORE_COMPACTION:
            self.filling.set()
            self.compaction_queued.wait(60)
        return self._reader(last)

    def _guide(self, step: int, last: str) -> list[Block]:
        if step == 0:
            return [_say("I will see what is there."), _use("list_directory", path=FOLDER)]
        if step == 1:
            files = " ".join(f"{FOLDER}/{name}" for name in re.findall(r"\b[a-z]\w*\.py\b", last))
            task = f"Say what each of these is for: {files}"
            return [
                _say("That is a lot to read, so I will delegate."),
                _use("transfer_task", agent="reader", task=task),
            ]
        return [_say(f"The reader reports:\n{last}")]

    def _reader(self, last: str) -> list[Block]:
        if self._reading is None:
            self._unread = re.findall(r"\S+\.py\b", last)
        elif found := _PURPOSE.search(last):
            self._purposes[self._reading] = found[1].partition(". ")[0].rstrip(".")
        if self._unread:
            self._reading = self._unread.pop(0)
            return [_use("read_file", path=self._reading)]
        return [_say("\n".join(f"- {path}: {purpose}." for path, purpose in self._purposes.items()))]

    def _summary(self, material: str) -> str:
        done = [f"- Read {path}: {purpose}." for path, purpose in self._purposes.items() if path in material]
        sections = {
            "Goal": "Say what each module is for.",
            "Constraints": "None",
            "Decisions": "None",
            "Done": "\n".join(done) or "None",
            "Failed attempts": "None",
            "Open work": "Read the remaining files, then report.",
            "Exact identifiers": "None",
        }
        return "\n".join(f"## {heading}\n{text}" for heading, text in sections.items())
