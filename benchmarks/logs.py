"""Long logs that verify, made without a model: rounds of one tool call, with a compaction now and then."""

import hashlib
import itertools
import json
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from eventstore.records import Commit, StoredEvent
from eventstore.writer import Writer
from orchestrator.context.view import Rewrite
from orchestrator.model.items import Call, Message, Reply, Text, ToolResult, Usage
from orchestrator.queries.listing import rebuild_row
from orchestrator.session import events as e
from orchestrator.session.draft import Draft, Facts
from orchestrator.session.listing import listing_row
from orchestrator.session.state import State
from orchestrator.system.tokenizer import TOKENIZER

ROUNDS_TO_COMPACTION = 200
_VOCABULARY = 20_000


class Prose:
    """Made-up words, as unevenly common as a language's."""

    def __init__(self) -> None:
        self._random = random.Random(0)
        syllables = [start + end for start in "bcdfghklmnprstvw" for end in "aeiou"]
        self.words = [
            "".join(self._random.choices(syllables, k=2 + rank.bit_length() // 6))
            for rank in range(_VOCABULARY)
        ]
        """The commonest first."""
        self._weights = list(itertools.accumulate(1 / rank for rank in range(1, _VOCABULARY + 1)))

    def __call__(self, count: int) -> str:
        return " ".join(self._random.choices(self.words, cum_weights=self._weights, k=count))


def _events(state: State, prose: Prose, prompt: str) -> Iterator[e.Event]:
    yield e.SessionStarted(setup=e.Setup(title=prose(4), cwd="/project"))
    yield e.MessageAdded(message=Message(origin="user", text=prompt), starts_turn=True)
    hashed, length, said = hashlib.sha256(), 0, prompt
    for number in itertools.count(1):
        hashed.update(added := json.dumps({"role": "user", "content": said}).encode())
        base = number - 1 if length else None
        yield e.RequestSent(
            number=number,
            model="scripted",
            sha256=hashed.hexdigest(),
            parts=(added,),
            base=base,
            prefix=length,
        )
        length += len(added)
        call = Call(
            id=f"call_{number}", name="read_file", arguments=json.dumps({"path": f"src/{prose(1)}.py"})
        )
        reply, usage = (
            Reply(blocks=(Text(text=prose(12)), call)),
            Usage(input=90, output=40, cache_read=length),
        )
        yield e.ReplyReceived(request=number, reply=reply, stop="tools", usage=usage, cost=0.001)
        yield e.ToolStarted(call=call.id)
        result = ToolResult(call=call.id, name=call.name, text=prose(60))
        yield e.ToolFinished(result=result)
        said = " ".join([reply.text, call.arguments, result.text])
        if number % ROUNDS_TO_COMPACTION == 0:
            drop, said = tuple(entry.ref for entry in state.view[1:]), prose(300)
            briefing = Message(origin="summary", text=said)
            yield e.ContextRewritten(
                rewrite=Rewrite(kind="compaction", reason="", drop=drop, briefing=briefing)
            )
            hashed, length = hashlib.sha256(), 0


def write(
    writer: Writer,
    session: str,
    count: int,
    prose: Prose,
    prompt: str = "Read every file.",
    release: bool = False,
) -> None:
    """With `release`, no engine takes the session up."""
    with writer.transaction():
        state = State(session)
        draft = Draft(state, Facts(0.0, TOKENIZER, lambda stream, _: State(stream)))
        for event in itertools.islice(_events(state, prose, prompt), count):
            draft.record(event)
        commit = replace(draft.commit, epoch=writer.activate(session).epoch, release=release)
        commit.listing_row = listing_row(state)
        writer.commit(commit)


def write_streams(writer: Writer, streams: Mapping[str, Sequence[tuple[str, int, bytes]]]) -> None:
    """Stores each stream's encoded events, with its row of the listing."""
    with writer.transaction():
        for stream, encoded in streams.items():
            stored = [
                StoredEvent(n, name, version, 0, body) for n, (name, version, body) in enumerate(encoded, 1)
            ]
            writer.commit(Commit(stream, writer.activate(stream).epoch, 0, events=stored, release=True))
            if row := rebuild_row(writer, stream):
                writer.put_row(stream, row)
