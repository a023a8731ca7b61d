"""The user's Python program in the simulation. It is slow, answers twice, closes, dies and comes back."""

import json
import time
from types import SimpleNamespace

from orchestrator.runtime import python_tools
from orchestrator.session import commands as c

FUNCTIONS = {
    "lookup": {"repeatable": True},
    "charge": {},
    "ledger": {"sequential": True},
    "save": {"writes": True},
}
TOOLSET = {
    "type": "program",
    "functions": {name: {"description": name} | it for name, it in FUNCTIONS.items()},
}


class Program:
    """One copy runs at a time. Every other copy is remote, so that only its lease shows whether it lives."""

    def __init__(self, story, monkeypatch):
        self.story, self.world, self.random = story, story.world, story.random
        self.ticks, self.copy, self.back_at = 0, 0, 0
        self.seen, self.running = set(), []
        clock = SimpleNamespace(monotonic=lambda: self.ticks / 4, time=time.time)
        monkeypatch.setattr(python_tools, "time", clock)
        monkeypatch.setattr(python_tools, "POLL_SECONDS", 0)
        monkeypatch.setattr(python_tools, "present", self.present)

    @property
    def name(self):
        return f"{'remote' if self.copy % 2 else 'local'}{self.copy}"

    def present(self, scratch, name):
        return None if name.startswith("remote") else name == self.name

    def tick(self):
        """Returns whether any call is out."""
        self.ticks += 1
        calls = [(info.session, call) for info in self.world.archive.waiting() for call in info.program_calls]
        if self.running and self.random.random() < 0.012:
            self.story.faults["program died"] += 1
            self.copy, self.running = self.copy + 1, []
            self.back_at = self.ticks + self.random.choice([0, 150])
        if self.ticks >= self.back_at:
            for session, call in calls:
                self.notice(session, call)
        for work in list(self.running):
            if self.random.random() < 0.15 and next(work, None) is None:
                self.running.remove(work)
        return bool(calls or self.running)

    def notice(self, session, call):
        key, ours = (self.name, session, call["called"]), call["program"] == self.name
        if (ours and self.ticks % 20 == 0) or not (call["program"] or key in self.seen):
            self.world.post(session, c.Take(called=call["called"], program=self.name))
        if ours and key not in self.seen:
            if self.random.random() < 0.05:
                self.story.faults["declined"] += 1
                self.world.post(session, c.Return(called=call["called"], unfinished="declined"))
            else:
                self.story.require_intent(session, call["tool"], call["arguments"])
                self.running.append(self.run(session, call))
        self.seen.add(key)

    def run(self, session, call):
        text = self.story.perform(call["tool"], json.loads(call["arguments"]))
        yield True
        for _ in range(self.random.choice([1, 1, 1, 2])):
            self.world.post(session, c.Return(called=call["called"], text=text))
