"""Drives a real engine with letters, as the client does, and looks at its processes."""

import os
import secrets
import subprocess
import time
from contextlib import closing, suppress

import psutil
import pytest

from eventstore.codec import unpack
from eventstore.opening import open_reader
from orchestrator.agent_file.load import load_team
from orchestrator.model.items import Message
from orchestrator.model.listing import Info
from orchestrator.session.commands import COMMANDS, Send, Start
from orchestrator.session.events import Setup
from orchestrator.system.home import database
from orchestrator.transport.link import Link

KEY = "dummy-key-7f3a9c1e5b"

AGENTS = """
models:
  fake:
    provider: anthropic
    model: fake
    base_url: {url}
    token_key: FAKE_KEY
    max_tokens: 500
    provider_opts: {{context_size: {window}}}
    cost: {{input: 1.0, output: 5.0}}
agents:
  root:
    model: fake
    description: Works
    instruction: Be brief.
    toolsets: [{{type: shell}}]
    sub_agents: [helper]
  helper: {{model: fake, description: Helps, instruction: Help.}}
"""


_TRY_NAMESPACES = (
    "unshare --map-root-user --mount --net --pid --fork --mount-proc ip link add name b type bridge"
)
needs_namespaces = pytest.mark.skipif(
    subprocess.run(_TRY_NAMESPACES, shell=True, capture_output=True).returncode != 0,
    reason="needs Linux namespaces, `unshare` and `ip`",
)


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Still waiting at line {condition.__code__.co_firstlineno}"
        time.sleep(0.02)
    return found


def alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Rig:
    def __init__(self, root, settings=""):
        self.home, self.work = root / "state", root / "work"
        self.home.mkdir(mode=0o700, parents=True)
        self.work.mkdir()
        (self.home / "settings.toml").touch(mode=0o600)
        (self.home / "settings.toml").write_text(settings)
        self.link = Link(self.home)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(root), "SEGUE_OFFLINE": "1", "FAKE_KEY": KEY}

    def opening(self, model, prompt, **setup):
        file = self.work / "agent.yaml"
        file.write_text(AGENTS.format(url=model.url, window=model.window))
        team = load_team(file, env=self.env)
        command = Start(
            setup=Setup(title=prompt[:20], cwd=str(self.work), team=team, agent="root", yolo=True, **setup),
            message=Message(origin="user", text=prompt),
        )
        return self.envelope(secrets.token_hex(6), command)

    def envelope(self, session, command):
        return COMMANDS.envelope(secrets.token_hex(8), session, command)

    def start(self, model, prompt="Go.", env=None, **setup):
        envelope = self.opening(model, prompt, **setup)
        self.link.send([envelope], env=env or self.env)
        return envelope.stream

    def tell(self, session, text):
        self.command(session, Send(message=Message(origin="user", text=text)))

    def command(self, session, command):
        self.link.send([self.envelope(session, command)], env=self.env)

    def read(self, query):
        reader = open_reader(database(self.home))
        with closing(reader.db.connection):
            return query(reader)

    def head(self, session):
        return self.read(lambda reader: reader.head(session))

    def listing_row(self, session):
        listed = self.read(lambda reader: reader.listing_row(session))
        return vars(Info.of(listed)) if listed else {}

    def events(self, session, type=None):
        stored = self.read(lambda reader: reader.events(session))
        return stored if type is None else [unpack(each.body) for each in stored if each.type == type]

    def finish(self, session):
        until(lambda: not self.head(session).due and self.listing_row(session).get("status") != "running")
        return self.listing_row(session)

    def actor(self, session):
        found = until(lambda: [each for each in self.link.status().actors if each.session == session])
        return psutil.Process(found[0].pid)

    def processes(self):
        engine = psutil.Process(self.link.status().pid)
        return [engine, *engine.children(recursive=True)]
