"""Seeded runs of a team through crashes, zombies, repeated commands, a bad model and dying programs.

Two users send messages through two versions of a program, and the story upgrades the sessions between those.
Some tools write files, and the story rewinds them. Time is counted in turns of the event loop and nothing
runs in a thread, so a seed tells the same story however busy the machine is.

Odd seeds have two engines, whose leases run out. With `--postgres`, the second also loses its connection.
"""

import asyncio
import json
import math
import os
import random
import re
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from eventstore.opening import open_writer
from orchestrator.engine import group_commit, sharing
from orchestrator.model.items import ToolDef, ToolResult
from orchestrator.model.listing import is_session
from orchestrator.model.tools import Offer, Output, Verdict
from orchestrator.queries.changes import session_steps
from orchestrator.runtime import active, checkpoints, summaries
from orchestrator.session import commands as c
from orchestrator.session import events as e
from orchestrator.session.listing import listing_row
from orchestrator.session.rewinding import undo_of
from orchestrator.tools.toolbox import Toolbox
from tests import servers
from tests.fake_model import error, rate_limited, say, use
from tests.runtime.simulated_program import FUNCTIONS, TOOLSET, Programs, risky
from tests.runtime.world import SUMMARY, World, is_summary, ticks, user

SEEDS = (
    range(int(os.environ["SEGUE_SEEDS"]))
    if "SEGUE_SEEDS" in os.environ
    else [
        0,
        *(pytest.param(it, marks=pytest.mark.long if it < 4 else pytest.mark.slow) for it in range(1, 12)),
    ]
)
RULE = "Never touch migrations/, whatever else is said."
TOOLS = {"look": 8, "change": 3, "write": 1, "risky": 1, "lookup": 3, "charge": 3, "ledger": 1, "save": 1}
TOOLS |= {"refund": 1}
"""Each with its weight. Those in `FUNCTIONS` are Python tools."""
WRITING, REPEATABLE = ("write", "save"), ("look", "lookup")


class Story:
    def __init__(self, world, seed):
        self.world, self.random = world, random.Random(seed)
        self.effects, self.calls, self.steps = Counter(), 0, 0
        self.sent, self.faults = {}, Counter()
        self.commands_left, self.changes_left = 25, 40
        self.lapsed = None
        self.rests = []
        """The root's last event and the files, at each time that everything was at rest."""

    def reply(self, request):
        chance = self.random.random()
        if chance < 0.06:
            return self.random.choice([error(500), rate_limited(), say("Half a").cut(), say("Half").broken()])
        if is_summary(request):
            return say(" ") if chance < 0.2 else say(SUMMARY).stopped("length") if chance < 0.25 else SUMMARY
        self.steps += 1
        child = "You are helper" in request.system
        if self.steps > 150 or chance > (0.7 if child else 0.95):
            return f"Finished at step {self.steps}."
        return [self.call(child) for _ in range(self.random.choice([1, 1, 2, 3]))]

    def call(self, child):
        self.calls += 1
        [name] = self.random.choices([*TOOLS, "transfer_task"], [*TOOLS.values(), 0 if child else 1.5])
        if name == "transfer_task":
            return use(name, agent="helper", task=f"Part {self.calls}.")
        return use(name, n=self.calls, size=self.random.choice([100, 2000, 6000, 30_000]))

    def require_intent(self, session, name, arguments):
        """The call's start is on disk and, if it writes, so is a checkpoint that is still open."""
        started, checkpoint, call = False, False, None
        approved = not (name in ("lookup", "save", "charge") and risky(json.loads(arguments)["n"]))
        kinds = e.ReplyReceived, e.CheckpointTaken, e.FilesChanged, e.ToolStarted, e.ApprovalAnswered
        for event in self.world.events(session, kinds):
            match event:
                case e.ReplyReceived():
                    call = next((it.id for it in event.reply.calls if it.arguments == arguments), call)
                case e.CheckpointTaken() | e.FilesChanged():
                    checkpoint = isinstance(event, e.CheckpointTaken) and call in event.calls
                case e.ToolStarted() if event.call == call:
                    started = checkpoint or name not in WRITING
                case e.ApprovalAnswered() if event.call == call:
                    approved = event.approved
        assert started, f"{name} ran before its intent was stored."
        assert approved, f"{name} ran without its approval."

    def perform(self, name, given):
        self.effects[name, given["n"]] += 1
        if name in WRITING:
            (self.world.cwd / f"file_{given['n']}").write_text(name)
        line = f"src/part_{given['n']}.py holds value_{given['n']} and more words\n"
        return line * (given["size"] // len(line) + 1)

    def toolbox(story):
        class Scripted(Toolbox):
            async def open(self, added):
                names, schema = [name for name in TOOLS if name not in FUNCTIONS], '{"type": "object"}'
                own = (ToolDef(name=name, description=name, parameters_json=schema) for name in names)
                return Offer((*own, *(await super().open(added)).tools), "")

            async def screen(self, call):
                return Verdict("ask" if call.name in ("risky", "refund") else "allow")

            def repeatable(self, call):
                return call.name == "look" or super().repeatable(call)

            def reads_locally(self, call):
                return call.name == "look" and json.loads(call.arguments)["n"] % 2 == 1

            def parallel(self, call):
                return call.name == "look" or super().parallel(call)

            def writes(self, call):
                return super().writes(call) if call.name in FUNCTIONS else call.name == "write"

            async def run(self, call, *_):
                if not self.reads_locally(call):
                    story.require_intent(self.place.session, call.name, call.arguments)
                await ticks(story.random.randrange(4))
                text = story.perform(call.name, json.loads(call.arguments))
                await ticks(story.random.randrange(4))
                return Output(text)

        return Scripted

    async def without_a_thread(self, work, *arguments, **options):
        await ticks(self.random.randrange(4))
        done = work(*arguments, **options)
        await ticks(self.random.randrange(4))
        return done

    def tick(self):
        self.programs.tick()
        self.disturb()

    def kill_often(self):
        """A rewind is over in a few turns of the loop."""
        engine = self.random.choice(self.world.engines)
        if self.random.random() < 0.06 and (task := engine.tasks.get(self.root)) and not task.done():
            self.faults["crash in a rewind"] += 1
            engine.crash(self.root)

    @property
    def files(self):
        return {path.name for path in self.world.cwd.iterdir()}

    def rest(self):
        # A zombie that waits for the program writes nothing, and so goes on, until that program is gone.
        while not all(zombie.done() for zombie in self.world.zombies):
            self.programs.restart()
            self.world.do(ticks(20))
        self.rests.append((self.world.state(self.root).seq, self.files))

    def order(self, rewind):
        world, seq = self.world, self.world.state(self.root).seq
        world.post(self.root, c.Rewind(rewind=rewind, seen=seq))
        world.settle(each_tick=self.kill_often)
        while self.resume_parked():
            world.settle()
        assert len([it for it in world.writer.events(self.root, seq) if it.type == "rewound"]) == 1

    def rewind(self, rest):
        """Takes the files back to an earlier rest, and sometimes the conversation. It may undo that."""
        world, before, (to, then) = self.world, self.files, self.rests[rest]
        work = session_steps(world.archive, self.root)
        steps = [it for it in work.after(to, world.writer.events(self.root)[to - 1].at) if it.after.changes]
        self.faults["rewind"] += 1
        self.order(
            e.RewindStarted(
                to=to,
                conversation=self.random.random() < 0.5,
                steps=tuple(step.ref for step in steps),
                changes=tuple(step.after.changes for step in steps),
            )
        )
        # A call that was cut off may have written after its last checkpoint.
        results = (it.result for state in work.family for it in world.events(state.id, e.ToolFinished))
        finished = {
            "file_" + re.search(r"part_(\d+)", it.text)[1]
            for it in results
            if not it.error and it.name in WRITING
        }
        reported = {path for step in work.steps for path in step.after.uncovered}
        assert then <= self.files <= before and not (self.files - then) & (finished - reported)
        self.faults["file taken back"] += len(before - self.files)
        if self.random.random() < 0.4:
            self.order(undo_of(world.state(self.root), force=False))
            assert self.files == before
        self.rests.clear()
        self.rest()

    def disturb(self):
        world, chance = self.world, self.random.random()
        engine = self.random.choice(world.engines)
        running = sorted(stream for stream, task in engine.tasks.items() if not task.done())
        if chance < 0.012 and running:
            fault = self.random.choice(["crash", "crash", "abandon"])
            self.faults[fault] += 1
            getattr(engine, fault)(self.random.choice(running))
        elif chance < 0.024 and self.commands_left:
            self.commands_left -= 1
            self.command(self.random.choice([self.root, *running]))
        elif 0.5 < chance < 0.506 and self.changes_left:
            self.changes_left -= 1
            self.random.choice([self.programs.send, self.programs.rebind, self.upgrade])(self.root)
        elif chance > 0.995 and running and engine.name and not self.lapsed:
            # It does not know, and works on while the other takes over.
            self.faults["lapse"] += 1
            self.lapsed = engine
            with world.writer.transaction():
                world.writer.resign(engine.name)
        elif chance > 0.97 and self.lapsed:
            with world.writer.transaction():
                world.writer.renew(self.lapsed.name, sharing.LEASE_SECONDS)
            self.lapsed = None

    def upgrade(self, session):
        self.faults["upgrade"] += 1
        self.programs.upgrade(session, self.team)

    def lose_a_packet(self, chances):
        def fault(_):
            if kind := chances.choices([None, "request", "answer"], [200, 1, 2])[0]:
                self.faults[f"lost {kind}"] += 1
            return kind

        return fault

    def command(self, session):
        if self.sent and self.random.random() < 0.25:
            name = self.random.choice(list(self.sent))
            self.world.post(*self.sent[name], name)
            return
        note = c.Send(message=user(f"Note {len(self.sent)}."))
        choices = [note] * 4 + [c.Compact(force=True), c.Compact(use_model=False), c.Undo(), c.Interrupt()]
        command = self.random.choice(choices)
        self.sent[self.world.post(session, command)] = session, command

    def answer_approvals(self):
        waiting = [request["id"] for info in self.world.archive.waiting() for request in info.approvals]
        if waiting and self.random.random() < 0.3:
            self.upgrade(self.root)
        for session, seq in (each.split(":") for each in waiting):
            self.world.post(session, c.Approve(asked=int(seq), approved=self.random.random() < 0.7))
        return waiting

    def resume_parked(self):
        """Enough kills in a row look like a session that kills its own actor."""
        writer = self.world.writer
        return [self.world.post(name, c.Resume()) for name in writer.streams() if writer.head(name).parked]


@pytest.fixture(params=SEEDS)
def story(request, tmp_path, monkeypatch, record_property):
    two = request.param % 2
    monkeypatch.setattr(sharing, "LEASE_SECONDS", 3600)  # It is the story that ends a lease.
    monkeypatch.setattr(sharing, "GRACE_SECONDS", 0)
    monkeypatch.setattr(group_commit, "RECONNECT_SECONDS", 0)
    with ExitStack() as stack:
        world = stack.enter_context(closing(World(tmp_path, monkeypatch, name="first" if two else None)))
        story = Story(world, request.param)
        story.programs = Programs(story, monkeypatch)
        monkeypatch.setattr(asyncio, "to_thread", story.without_a_thread)
        monkeypatch.setattr(checkpoints, "start_thread", lambda watch: None)
        # Whether a summary's retry is due yet.
        monkeypatch.setattr(
            summaries, "time", SimpleNamespace(time=lambda: story.random.choice([0, math.inf]))
        )
        if two and servers.everywhere:
            line = stack.enter_context(closing(servers.Line(servers.everywhere.port)))
            faulty = world.location.url.replace(f":{servers.everywhere.port}/", f":{line.port}/")
            world.add_engine("second", open_writer(replace(world.location, url=faulty)))
            line.fault = story.lose_a_packet(random.Random(request.param))
        elif two:
            world.add_engine("second", world.writer)
        yield story
        record_property("faults", dict(story.faults))
        world.check()


def test_the_invariants_hold_through_faults(story, monkeypatch):
    world = story.world
    monkeypatch.setattr(active, "Toolbox", story.toolbox())
    world.serve(story.reply, window=12_000, thinking=True)
    world.before_reply = lambda _: ticks(story.random.randrange(8))
    limits = story.random.choice([{}, {"max_old_tool_call_tokens": 6000}, {"max_tool_result_tokens": 900}])
    keys = {
        "toolsets": [TOOLSET],
        "sub_agents": ["helper"],
        "agents": {"helper": {"toolsets": [TOOLSET]}},
        "top": {"budget": {"max_cost": 1000}},
        **limits,
    }
    root, story.team = world.begin(setup={"yolo": False}, **keys), world.team(**keys)
    story.root = root
    world.post(root, c.Pin(text=RULE))
    story.upgrade(root)

    def compactions():
        return sum(event.rewrite.kind == "compaction" for event in world.events(root, e.ContextRewritten))

    for _ in range(5000):
        world.settle(each_tick=story.tick)
        if story.answer_approvals() or story.resume_parked() or story.programs.tick() or world.posted:
            continue
        story.rest()
        if story.steps > 150 and compactions() > 1:
            break
        if len(story.rests) > 1 and story.random.random() < 0.4:
            story.rewind(story.random.randrange(len(story.rests) - 1))
        story.programs.send(root)
    assert story.steps > 150, "The team came to a standstill."
    story.rewind(0)

    sessions = list(filter(is_session, world.writer.streams()))
    assert story.faults["crash"] and story.faults["asked"] and len(sessions) > 1
    assert compactions() > 1
    assert all(zombie.cancelled() or not zombie.exception() for zombie in world.zombies)
    assert not world.model.overflows
    # A tool that is not safe to repeat never is.
    assert max(times for (name, _), times in story.effects.items() if name not in REPEATABLE) == 1
    for session in sessions:
        state = world.state(session)
        assert state.safe and state.turn is None and not world.writer.inbox(session)
        assert set(state.family.reports) == set(state.family.children)
        assert len(world.events(session, e.ChildFinished)) == len(state.family.children)
        # Each message arrived once, in order.
        texts = [event.message.text for event in world.events(session, e.MessageAdded)]
        sent = [
            what.message.text
            for to, what in story.sent.values()
            if to == session and isinstance(what, c.Send)
        ]
        assert [text for text in texts if text.startswith("Note ")] == sent
        # Results come in the order of the calls. Only sub-agents' reports come as they end.
        calls = [call for event in world.events(session, e.ReplyReceived) for call in event.reply.calls]
        results = [event.result for event in world.events(session, e.ToolFinished)]
        assert [it.call for it in results if it.name in TOOLS] == [it.id for it in calls if it.name in TOOLS]
        # The live state, which wrote the row, is the fold of the log.
        assert world.writer.listing_row(session).body == listing_row(state).body
        if (live := world.runners.get(session)) and live.journal.epoch == world.writer.head(session).epoch:
            assert live.journal.state.view == state.view
        for lost in (event for event in world.events(session, e.ToolFinished) if event.lost):
            assert isinstance(lost.result, ToolResult) and "Outcome unknown" in lost.result.text
    # A result that was sent is in the log, however late it came.
    told = {
        session: [it.result.text for it in world.events(session, e.ToolFinished)]
        + [it.message.text for it in world.events(session, e.MessageAdded) if it.late_for]
        for session in sessions
    }
    for session, name, n in story.programs.results:
        assert any(f"src/part_{n}.py" in text for text in told[session]), (session, name, n)
    added = world.events(root, e.MessageAdded)
    assert sorted(it.message.text for it in added if it.binding) == sorted(story.programs.senders)
    for session in sessions:
        story.faults["late result"] += sum(bool(it.late_for) for it in world.events(session, e.MessageAdded))
        story.faults["outdated calls"] += len(world.events(session, e.CallsOutdated))
    asked_by_root = [request for request in world.turns if "You are root" in request.system]
    assert all(RULE in request.text and "Do the task." in request.text for request in asked_by_root)
    # The budget never reads lower than the server's own bill.
    usages = [request.usage for request in world.model.requests if request.usage]
    billed = sum(usage.context * 1e-6 + usage.output * 5e-6 for usage in usages)
    assert world.writer.budget(f"{root}/budget").spent.cost >= billed - 1e-9
