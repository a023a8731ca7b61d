"""The tasks, and the model that answers them and keeps its own accounts."""

import hashlib
import json
import re
import socket
import threading
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from benchmarks.chaos.cluster import HEAD
from tests.fake_model import FakeModel, say, use

KEY = "dummy-key-5d1c8e"
INPUT_USD, OUTPUT_USD = 1.0, 5.0
LEAST_STEPS = 6
CALL_SECONDS = 0.4
TOOL_SECONDS = 0.3
SCHEDULE, BEAT, BEAT_SECONDS = "beat", "Say that the schedule fired.", 20
SIGNAL = "go"


class Model(FakeModel):  # type: ignore[misc]
    """Gives every task waits, reads, and commands that must not run twice, until its turn to end has come."""

    def __init__(self, marks: Path) -> None:
        super().__init__(self._reply, key=KEY, host=HEAD, keep=False)
        self.may_end = 0
        """Tasks below this number may end. Holding the others back keeps work running under every kill."""
        self.spent = 0.0
        self.received: list[tuple[str, str]] = []
        """The SHA-256 of each request's body, and the node that sent it."""
        self._marks = marks
        self._steps: Counter[int] = Counter()
        self._caller = threading.local()
        self._accounts = threading.Lock()

    def _serve(self, connection: socket.socket) -> None:
        self._caller.node = connection.getpeername()[0]
        super()._serve(connection)

    def answer(self, api: str, body: bytes, headers: dict[str, str] | None = None, path: str = "") -> Any:
        response = super().answer(api, body, headers, path)
        with self._accounts:
            self.received.append((hashlib.sha256(body).hexdigest(), self._caller.node))
            if response.status == 200 and BEAT.encode() not in body:  # A firing has a cap of its own.
                usage = response.request.usage
                self.spent += (usage.context * INPUT_USD + usage.output * OUTPUT_USD) / 1e6
        return response

    def _reply(self, request: Any) -> Any:
        if not request.tools:
            return say("The agent ran numbered commands, and each printed numbers.").after(CALL_SECONDS)
        if BEAT in request.text:
            return say("It fired.").after(CALL_SECONDS)
        named = re.search(r"Do task (\d+)\.", request.text)
        assert named, "A compaction lost the task."
        task = int(named[1])
        with self._accounts:
            self._steps[task] += 1
            step = self._steps[task]
        if step > LEAST_STEPS and task < self.may_end:
            return say(f"Task {task} is done.").after(CALL_SECONDS)
        if step == 2 and task % 10 == 5:  # It gives up its slot in the batch.
            return use("wait_for", signal=SIGNAL, seconds=3).after(CALL_SECONDS)
        if step % 8 == 3:
            aside = use("wait_for", seconds=1) if task % 2 else use("read_file", path="note.txt")
            return aside.after(CALL_SECONDS)
        mark = f"echo {task}.{step} {self._caller.node} >> {self._marks}"
        # The background process would be left over if a kill missed a command's children.
        command = f"{mark}; sleep 7777 & sleep {TOOL_SECONDS}; seq -s ' ' {step}0000 {step}0900"
        return use("shell", cmd=command).after(CALL_SECONDS)


def write_files(work: Path, head_only: Path, url: str, tasks: int) -> None:
    """The summariser's window is small, so that a compaction takes several chunks."""

    def entry(name: str, window: int) -> dict[str, object]:
        return {
            "provider": "anthropic",
            "model": name,
            "base_url": url,
            "token_key": "CHAOS_KEY",
            "max_tokens": 600,
            "provider_opts": {"context_size": window},
            "cost": {
                "input": INPUT_USD,
                "cache_read": INPUT_USD,
                "cache_write": INPUT_USD,
                "output": OUTPUT_USD,
            },
        }

    agent = {
        "model": "worker",
        "compaction_model": "summariser",
        "compaction_threshold": 0.4,
        "description": "Runs commands",
        "instruction": "Run commands.",
        "toolsets": [{"type": "shell"}, {"type": "wait"}, {"type": "filesystem", "tools": ["read_file"]}],
    }
    models = {"worker": entry("worker", 20_000), "summariser": entry("summariser", 4_000)}
    (work / "agent.yaml").write_text(yaml.safe_dump({"models": models, "agents": {"root": agent}}))
    for folder in (work, head_only):
        (folder / "note.txt").write_text("A step that only reads takes one commit.")
    lines = [
        {"id": f"task-{n}", "prompt": f"Do task {n}.", "cwd": str(head_only if needs_head(n) else work)}
        for n in range(tasks)
    ]
    (work / "tasks.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def needs_head(task: int) -> bool:
    return task % 10 == 3
