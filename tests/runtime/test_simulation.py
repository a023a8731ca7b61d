"""Seeded runs of a team through crashes, zombies, repeated commands and a bad model.

Odd seeds have two engines, whose leases run out. With `--postgres`, the second also loses its connection.
"""

import asyncio
import json
import os
import random
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from eventstore.opening import open_writer
from orchestrator.engine import group_commit, sharing
from orchestrator.model.items import Message, Result, ToolDef
from orchestrator.model.listing import is_session
from orchestrator.model.tools import Offer, Output, Verdict
from orchestrator.runtime import active
from orchestrator.session import commands as c
from orchestrator.session import events as e
from orchestrator.session.listing import listing_row
from orchestrator.tools.toolbox import Toolbox
from tests import servers
from tests.fake_model import error, rate_limited, say, use
from tests.runtime.world import SUMMARY, World, is_summary, ticks, user

SEEDS = (
    range(int(os.environ["SEGUE_SEEDS"]))
    if "SEGUE_SEEDS" in os.environ
    else [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 12))]
)
RULE = "Never touch migrations/, whatever else is said."


class Story:
    def __init__(self, world, seed):
        self.world, self.random = world, random.Random(seed)
        self.effects, self.calls, self.steps = Counter(), 0, 0
        self.sent, self.faults = {}, Counter()
        self.commands_left = 25
        self.lapsed = None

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
        name = self.random.choice(["look"] * 8 + ["change"] * 6 + ["risky"] + ["transfer_task"] * (not child))
        if name == "transfer_task":
            return use(name, agent="helper", task=f"Part {self.calls}.")
        return use(name, n=self.calls, size=self.random.choice([100, 2000, 6000, 30_000]))

    def toolbox(story):
        class Scripted(Toolbox):
            async def open(self, added):
                names = ("look", "change", "risky")
                schema = '{"type": "object"}'
                return Offer(tuple(ToolDef(name=n, description=n, parameters_json=schema) for n in names), "")

            async def screen(self, call):
                return Verdict("ask" if call.name == "risky" else "allow")

            def repeatable(self, call):
                return call.name == "look"

            parallel = repeatable

            def writes(self, call):
                return False

            async def run(self, call, *_):
                given = json.loads(call.arguments)
                started = story.world.events(self.place.session, e.ToolStarted)
                assert call.id in {event.call for event in started}, (
                    "A tool ran before its intent was stored."
                )
                await ticks(story.random.randrange(4))
                story.effects[call.name, given["n"]] += 1
                await ticks(story.random.randrange(4))
                line = f"src/part_{given['n']}.py holds value_{given['n']} and more words\n"
                return Output(line * (given["size"] // len(line) + 1))

        return Scripted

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
    root = story.root = world.begin(
        sub_agents=["helper"], agents={"helper": {}}, top={"budget": {"max_cost": 1000}}, **limits
    )
    world.post(root, c.Pin(text=RULE))
    for _ in range(400):
        world.settle(each_tick=story.disturb)
        if story.answer_approvals() or story.resume_parked():
            continue
        if story.steps > 150:
            break
        world.post(root, c.Send(message=user("Go on.")))
    assert story.steps > 150, "The team came to a standstill."
    world.do(asyncio.wait(world.zombies))

    sessions = list(filter(is_session, world.writer.streams()))
    assert story.faults["crash"] and len(sessions) > 1
    assert sum(event.rewrite.kind == "compaction" for event in world.events(root, e.ContextRewritten)) > 1
    assert all(zombie.cancelled() or not zombie.exception() for zombie in world.zombies)
    assert not world.model.overflows
    # A tool that is not safe to repeat never is.
    assert max(times for (name, _), times in story.effects.items() if name != "look") == 1
    for session in sessions:
        state = world.state(session)
        assert state.safe and state.turn is None and not world.writer.inbox(session)
        assert set(state.family.reports) == set(state.family.children)
        assert len(world.events(session, e.ChildFinished)) == len(state.family.children)
        # Each message arrived once, in order.
        texts = [each.item.text for each in state.history if isinstance(each.item, Message)]
        sent = [
            what.message.text
            for to, what in story.sent.values()
            if to == session and isinstance(what, c.Send)
        ]
        assert [text for text in texts if text.startswith("Note ")] == sent
        # The live state, which wrote the row, is the fold of the log.
        assert world.writer.listing_row(session).body == listing_row(state).body
        if (live := world.runners.get(session)) and live.journal.epoch == world.writer.head(session).epoch:
            assert live.journal.state.view == state.view
        for lost in (event for event in world.events(session, e.ToolFinished) if event.lost):
            assert isinstance(lost.result, Result) and "Outcome unknown" in lost.result.text
    asked_by_root = [request for request in world.turns if "You are root" in request.system]
    assert all(RULE in request.text and "Do the task." in request.text for request in asked_by_root)
    # The budget never reads lower than the server's own bill.
    usages = [request.usage for request in world.model.requests if request.usage]
    billed = sum(usage.context * 1e-6 + usage.output * 5e-6 for usage in usages)
    assert world.writer.budget(f"{root}/budget").spent.cost >= billed - 1e-9
