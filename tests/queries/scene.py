"""Real logs, made without Ray, and the command run in this process with the engine down."""

import io
import itertools
import json
import sys

from eventstore.codec import digest, pack, unpack
from orchestrator.cli import main
from orchestrator.session import commands as c
from orchestrator.session import events as e
from tests.fake_model import use
from tests.runtime.world import SUMMARY, World, is_summary

FILES = [{"type": "filesystem"}]


class Scene(World):
    def __init__(self, directory, monkeypatch, capture):
        super().__init__(directory, monkeypatch)
        self.monkeypatch, self.capture = monkeypatch, capture
        monkeypatch.setenv("SEGUE_HOME", str(self.home))
        for name, value in self.variables.items():
            monkeypatch.setenv(name, value)

    def cli(self, *arguments, code=0):
        """Standard output, or standard error if the command is to fail."""
        self.monkeypatch.setattr(sys, "argv", ["segue", *map(str, arguments)])
        self.monkeypatch.setattr(sys, "stdin", io.StringIO())
        try:
            main()
        except SystemExit as ending:
            self.printed = self.capture.readouterr()
            assert (ending.code or 0) == code, self.printed
        return (self.printed.err if code else self.printed.out).decode()

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json"))

    def reading(self, *files, summary=SUMMARY, thinking=False, **keys):
        """A session that reads files with these contents, one a round."""
        for n, text in enumerate(files):
            (self.cwd / f"f{n}.txt").write_text(text)
        reads = (use("read_file", path=f"f{n}.txt") for n in range(len(files)))
        steps = itertools.chain(reads, itertools.repeat("Done."))
        self.serve(lambda request: summary if is_summary(request) else next(steps), thinking=thinking)
        return self.run(toolsets=FILES, **keys)

    def fork(self, source, at=None):
        copy, state = f"{next(self.ids):04x}".ljust(12, "f"), self.archive.state(source, at)
        self.post(copy, c.Start(setup=state.setup))
        assert "error" not in self.apply(copy, c.Adopt(move="fork", source=source, at=state.seq))
        return copy

    def seqs(self, session, kind):
        return [stored.seq for stored in self.writer.events(session) if stored.type == kind]

    def sql(self, statement, *parameters):
        return self.writer.db.run(statement, *parameters)

    def forge(self, session, seq, change):
        """Changes an event and gives it a fitting digest, as a bug in a writer would.

        `change` is another event, or a function that edits the fields of this one.
        """
        [stored] = self.writer.events(session, seq - 1, seq)
        if callable(change):
            change(fields := unpack(stored.body))
            forged = stored._replace(body=pack(fields))
        else:
            kind, _, body = e.EVENTS.encode(change)
            forged = stored._replace(type=kind, body=body)
        self.sql(
            "UPDATE events SET type = ?1, body = ?2, digest = ?3 WHERE stream = ?4 AND seq = ?5",
            *(forged.type, forged.body, digest(session, forged), session, seq),
        )


def filler(name, lines=120):
    return "".join(f"{name} says nothing much on line {n}\n" for n in range(lines))
