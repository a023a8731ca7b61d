"""A toolbox driven as the runner drives it: every call comes from a new task."""

import io
import json
import os
import time

import psutil
from PIL import Image

from orchestrator.model.items import Call
from orchestrator.model.team import AgentConfig, Permissions, Toolset
from orchestrator.model.tools import Place
from orchestrator.tools.toolbox import Toolbox


def picture(size=(1, 1), kind="PNG", mode="RGB", **options):
    buffer = io.BytesIO()
    Image.new(mode, size).save(buffer, kind, **options)
    return buffer.getvalue()


PNG = picture()


def call(name, /, **arguments):
    return Call(id="call_1", name=name, arguments=json.dumps(arguments))


class Bench:
    def __init__(
        self,
        runner,
        log,
        home,
        cwd,
        toolsets,
        *,
        rules=(),
        yolo=False,
        env=(),
        session="s1",
        root="s1",
        **agent,
    ):
        self.wait, self.log, self.session = runner.run, log, session
        env = {"PATH": os.environ["PATH"], "HOME": str(home), **dict(env)}
        self.seen = {}
        self.place = Place(session, root, cwd, env, home / "scratch", self._notes, seen=self.seen.get)
        toolsets = [Toolset(**({"type": t} if isinstance(t, str) else t)) for t in toolsets]
        self.agent = AgentConfig(name="root", choices=(), toolsets=toolsets, **agent)
        self.box = Toolbox(self.agent, self.place, [Permissions(**layer) for layer in rules], yolo)

    async def _notes(self, scope):
        return [
            note for writer, note in self.log if note.scope == scope and (scope or writer == self.session)
        ]

    def open(self, *added):
        return self.wait(self.box.open(added))

    def names(self, *added):
        return [tool.name for tool in self.open(*added).tools]

    def screen(self, name, /, **arguments):
        return self.wait(self.box.screen(call(name, **arguments)))

    def decision(self, name, /, **arguments):
        return self.screen(name, **arguments).decision

    def run(self, name, /, **arguments):
        output = self.wait(self.box.run(call(name, **arguments)))
        self.log += [(self.session, note) for note in output.notes]
        self.seen.update(output.seen)
        return output

    def text(self, name, /, **arguments):
        output = self.run(name, **arguments)
        assert not output.error, output.text
        return output.text

    def error(self, name, /, **arguments):
        output = self.run(name, **arguments)
        assert output.error, output.text
        return output.text

    def close(self):
        self.wait(self.box.close())


def eventually(check):
    deadline = time.monotonic() + 30
    while not (result := check()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return result


def pid_in(file):
    return int(text) if file.exists() and (text := file.read_text()).endswith("\n") else None


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
