"""Provides a minimal in-memory session for testing the context functions."""

import json
from dataclasses import replace

from orchestrator.context import gauge
from orchestrator.context.compaction import summarise
from orchestrator.context.compaction.assemble import extractive
from orchestrator.context.view import Context, TokenCount, rewritten
from orchestrator.model.items import (
    Call,
    Entry,
    Message,
    ModelFacts,
    Prompt,
    Reply,
    Text,
    ToolResult,
    Usage,
)
from orchestrator.model.team import ModelConfig
from orchestrator.system.tokenizer import TOKENIZER


def prompt(system="Be brief.", max_tokens=200, model="small", **more):
    facts = ModelFacts(
        model=ModelConfig(api="anthropic", provider="test", model=model), max_tokens=max_tokens
    )
    return Prompt(facts=facts, system=system, **more)


def prose(tokens, topic="work"):
    return " ".join(f"The {topic} goes on with step {step}." for step in range(tokens // 9 + 1))


def everything(entries):
    return "\n".join(
        text
        for entry in entries
        for text in [entry.item.text, *(call.arguments for call in getattr(entry.item, "calls", ()))]
    )


def assert_paired(view):
    waiting = []
    for entry in view:
        if isinstance(entry.item, ToolResult):
            waiting.remove(entry.item.call)
            continue
        assert not waiting
        if isinstance(entry.item, Reply):
            waiting = [call.id for call in entry.item.calls]
            assert all(isinstance(json.loads(call.arguments), dict) for call in entry.item.calls)
    assert not waiting
    assert isinstance(view[0].item, Message)


class Session:
    def __init__(self, window=20_000, **settings):
        settings.setdefault("prompt", prompt())
        self.context = Context(view=[], history=[], window=window, tokenizer=TOKENIZER, **settings)
        self.seq = 0
        self.asked = []

    @property
    def view(self):
        return self.context.view

    @property
    def text(self):
        return everything(self.view)

    def set(self, **changes):
        self.context = replace(self.context, **changes)

    def ref(self):
        self.seq += 1
        return f"abcdef123456:{self.seq}"

    def add(self, item):
        entry = Entry(self.ref(), item)
        self.view.append(entry)
        self.context.history.append(entry)
        return entry

    def say(self, text, origin="user", **more):
        if origin != "pin":
            self.set(mid_turn=True)
        return self.add(Message(origin=origin, text=text, **more))

    def answer(self, text):
        self.set(mid_turn=False)
        return self.add(Reply(blocks=(Text(text=text),)))

    def round(self, *outputs, name="shell", arguments=None, blocks=(), **more):
        """One reply with a call for each output, and the results."""
        calls = [
            Call(id=f"c{self.seq}_{at}", name=name, arguments=json.dumps(arguments or {"cmd": "make"}))
            for at in range(len(outputs))
        ]
        self.add(Reply(blocks=(*blocks, *calls)))
        return [
            self.add(ToolResult(call=call.id, name=name, text=output, **more))
            for call, output in zip(calls, outputs, strict=True)
        ]

    def work(self, rounds, tokens=300):
        for _ in range(rounds):
            self.round(prose(tokens, f"round {self.seq}"))

    def report(self, ratio=1.0, **usage):
        """The provider counts the request, with a tokenizer that needs `ratio` times as many tokens."""
        counted = round(ratio * gauge.tokens(replace(self.context, reading=None)))
        usage = Usage(**(usage or {"input": counted}))
        self.set(reading=TokenCount(self.context.prompt, self.view, len(self.view), usage))
        return usage.context

    def apply(self, rewrite):
        ref = self.ref()
        self.set(view=rewritten(self.view, rewrite, ref))
        if rewrite.briefing is not None:
            self.context.history.append(Entry(ref, rewrite.briefing))
        return rewrite

    def summarise(self, summariser=lambda job: "Things happened.", **options):
        plan = summarise.plan(self.context, reason="test", **options)
        summaries, self.asked = {}, []
        while owed := summarise.jobs(plan, self.context, summaries):
            self.asked += owed
            summaries |= {job.key: summariser(job) for job in owed}
        return self.apply(summarise.finish(plan, self.context, summaries))

    def extract(self, **options):
        return self.apply(extractive(self.context, reason="test", **options))
