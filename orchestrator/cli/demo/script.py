"""`DemoModel` scripts the demo's model replies. Like a real model, it sees only the requests."""

import re
import threading
from itertools import repeat
from typing import Any

from orchestrator.client.scripted import ScriptedModel, ScriptStep, call
from orchestrator.model.answers import ModelResponse

FOLDER = "session"
READ_BEFORE_COMPACTION = 42_000
"""The request size, in bytes, at which the reader pauses so that the demo can queue a compaction."""

_MODULES = re.compile(r"\b[a-f]\w*\.py\b")
"""These need one compaction to fit the reader's window."""
_PURPOSE = re.compile(r'^(?:\s*\d+\W+)?"""(.+?)(?:"""|$)', re.MULTILINE)


class DemoModel(ScriptedModel):
    def __init__(self) -> None:
        super().__init__(repeat(self._reply))
        self.url: str = self._keys["base_url"]
        self.bodies: list[bytes] = []
        """The exact bytes of each request, for comparison with the replay."""
        self.filling, self.compaction_queued = threading.Event(), threading.Event()
        self._unread: list[str] = []
        self._purposes: dict[str, str] = {}
        self._reading: str | None = None

    def _answer(self, body: bytes) -> ModelResponse:
        self.bodies.append(body)
        return super()._answer(body)

    def _reply(self, request: dict[str, Any]) -> ScriptStep:
        system, *texts = (message.get("content") or "" for message in request["messages"])
        if not request.get("tools"):
            return self._summary(texts[-1])
        if system.startswith("You are the guide"):
            return self._guide(len(texts) // 2, texts[-1])
        if len(self.bodies[-1]) > READ_BEFORE_COMPACTION:
            self.filling.set()
            self.compaction_queued.wait(60)
        return self._reader(texts[-1])

    def _guide(self, step: int, last: str) -> ScriptStep:
        if step == 0:
            return ["I will see what is there.", call("list_directory", path=FOLDER)]
        if step == 1:
            files = " ".join(f"{FOLDER}/{name}" for name in _MODULES.findall(last))
            delegation = call("transfer_task", agent="reader", task=f"Say what each of these is for: {files}")
            return ["That is a lot to read, so I will delegate.", delegation]
        return f"The reader reports:\n{last}"

    def _reader(self, last: str) -> ScriptStep:
        if self._reading is None:
            self._unread = re.findall(r"\S+\.py\b", last)
        elif found := _PURPOSE.search(last):
            self._purposes[self._reading] = found[1].partition(". ")[0].rstrip(".")
        if self._unread:
            self._reading = self._unread.pop(0)
            return call("read_file", path=self._reading)
        return "\n".join(f"- {path}: {purpose}." for path, purpose in self._purposes.items())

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
