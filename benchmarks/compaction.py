"""How long a large compaction takes, against the one summary call that it cannot do without."""

import json
from itertools import pairwise

from benchmarks.contenders import Bench, Segue
from benchmarks.model import SUMMARY_SECONDS, Failed, write_files
from benchmarks.rows import Row, Target

_FILE_BYTES = 8000
_ROUND_TOKENS = 2070
"""A file with its call and their JSON, as the server counts them."""
_ONE_CALL = "one call"


def compaction(bench: Bench) -> list[Row]:
    write_files(bench.directory, 1_000_000 // _ROUND_TOKENS + 1, _FILE_BYTES)
    with bench.segue() as segue:
        return [
            *_compact(segue, 190_000, 200_000, Target(1.5, (_ONE_CALL,)), None, fresh=True)[:1],
            *_compact(segue, 190_000, 200_000, Target(1.5, (_ONE_CALL,)), Target(40_000)),
            *_compact(segue, 1_000_000, 1_050_000, Target(1.2, (_ONE_CALL,)), None),
        ]


def _compact(
    segue: Segue, tokens: int, window: int, time: Target, size: Target | None, *, fresh: bool = False
) -> list[Row]:
    """`fresh`: on an engine that has just started, and has seen neither this session nor any compaction."""
    bench = segue.bench
    job = bench.model.job(tokens // _ROUND_TOKENS + 1)
    session = segue.json("run", bench.agent_file(window, session_compaction=False), job.prompt)["session"]
    bench.model.exchanges(job)
    if fresh:
        segue("down")
    segue.warm()
    ran = segue("compact", session, "--json")
    done, calls = json.loads(ran.output), bench.model.summaries()
    if done["tokens_before"] < tokens or len(calls) != done["chunks"]:
        raise Failed(f"This was not one pass over {tokens:,} tokens: {len(calls)} calls, for {done}.")
    return [
        Row(
            f"`segue compact` of {done['tokens_before']:,} tokens in {done['chunks']} chunks"
            + ", a fresh engine's first" * fresh,
            "s",
            ran.seconds,
            {_ONE_CALL: SUMMARY_SECONDS},
            time,
        ),
        Row("Tokens left by that", "", done["tokens_after"], target=size),
    ]


def pauses(bench: Bench) -> list[Row]:
    """A step takes a tenth of a summary call, and the context crosses its trigger more than once."""
    rounds, longest = 110, {}
    write_files(bench.directory, rounds, _FILE_BYTES)
    with bench.segue() as segue:
        segue.warm()
        for ahead in (True, False):
            job, file = (
                bench.model.job(rounds, SUMMARY_SECONDS / 10),
                bench.agent_file(100_000, background_compaction=ahead),
            )
            if segue.json("show", segue.json("run", file, job.prompt)["session"])["compactions"] < 2:
                raise Failed("The session was not compacted twice.")
            made = bench.model.exchanges(job, compacted=True)
            longest[ahead] = max(second.arrived - first.replied for first, second in pairwise(made))
    beside = {_ONE_CALL: SUMMARY_SECONDS, "with `background_compaction: false`": longest[False]}
    return [Row("The longest pause between two steps", "s", longest[True], beside, Target(0.2, (_ONE_CALL,)))]
