"""How much of what a real agent went on to use is still in its context after a compaction.

This measures presence, not what a model does with it. Shares are means over cuts.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import compress
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.retention import methods, scorer
from benchmarks.retention.cuts import Cut, choose_cuts, transcripts
from orchestrator.context.recall import PIECE, recall
from orchestrator.system.tokenizer import TOKENIZER

BUDGET = 8000
BUDGETS = (BUDGET, 20_000)
COMPACTIONS = (1, 10)

_CHARACTERS_PER_BUDGET_TOKEN = 8
"""A cut has at least twice its budget before it, at four characters a token."""

_METHODS: dict[str, methods.Method] = {
    "extractive": methods.extractive,
    "tail": methods.tail,
    "masking": methods.masking,
}


def run(corpus: Path, agent_file: Path | None = None) -> dict[str, Any]:
    files = transcripts(corpus)
    moments = {size: list(choose_cuts(files, size * _CHARACTERS_PER_BUDGET_TOKEN)) for size in BUDGETS}
    with ExitStack() as stack:
        compared = dict(_METHODS)
        if agent_file is not None:
            compared["model"] = stack.enter_context(methods.by_model(agent_file))
        tables = {budget: _tables(moments[budget], compared, budget) for budget in BUDGETS}
    return {
        "tokenizer": TOKENIZER.name(),
        "budgets": tables,
        "recall": _recalled(moments[BUDGET]),
        "decay": _decay(moments[BUDGET]),
    }


def _tables(moments: Sequence[Cut], compared: dict[str, methods.Method], budget: int) -> dict[str, Any]:
    scores = {name: [score(cut, method, budget) for cut in moments] for name, method in compared.items()}

    def table(chosen: Sequence[bool]) -> dict[str, Any]:
        rows = {name: list(compress(rows, chosen)) for name, rows in scores.items()}
        counts = Counter(key for row in rows["extractive"] for key in row)
        return {"cuts": dict(counts), **{name: means(listed) for name, listed in rows.items()}}

    return {
        "all": table([True] * len(moments)),
        "tuning": table([not cut.held_out for cut in moments]),
        "held_out": table([cut.held_out for cut in moments]),
        "files": {
            file: table([cut.file == file for cut in moments])
            for file in dict.fromkeys(cut.file for cut in moments)
        },
        "least_used": min((row["used"] for row in scores["extractive"]), default=0),
        "most_bare_names": max((row["bare_names"] for row in scores["extractive"]), default=0),
    }


def score(cut: Cut, method: methods.Method, budget: int) -> dict[str, float]:
    """A cut that has nothing of some kind to keep has no score for it."""
    text, size = method(cut.entries, budget)
    row = {
        "used": size / budget,
        "bare_names": TOKENIZER.count(scorer.bare_names(text)) / size,
        "names": len(scorer.present(cut.needed, text)) / len(cut.needed),
    }
    verbatim = {"quoted_lines": cut.quoted, "questions": cut.questions, "user_messages": cut.messages}
    row |= {kind: mean(part in text for part in wanted) for kind, wanted in verbatim.items() if wanted}
    if cut.changed:
        row["changed_files"] = len(scorer.named(cut.changed, text)) / len(cut.changed)
    return row


def means(rows: Iterable[dict[str, float]]) -> dict[str, float]:
    listed = list(rows)
    keys = dict.fromkeys(key for row in listed for key in row)
    return {key: round(mean(row[key] for row in listed if key in row), 3) for key in keys}


def _recalled(moments: Sequence[Cut]) -> dict[str, int]:
    """Of the needed names that left, how many one search brings back with the line that they stood in."""
    lost = found = 0
    for cut in moments:
        for name in cut.needed - scorer.present(cut.needed, methods.extractive(cut.entries, BUDGET)[0]):
            answer, _ = recall(cut.entries, json.dumps({"query": name}), str, PIECE)
            lost += 1
            found += bool(scorer.present([name], answer))
    return {"needed": sum(len(cut.needed) for cut in moments), "lost": lost, "found": found}


def _decay(moments: Sequence[Cut]) -> dict[str, Any]:
    """The same cuts, reached through more and more compactions. Only long histories have room for ten."""
    long = [cut for cut in moments if len(cut.entries) >= 100][::2]

    def after(times: int) -> dict[str, float]:
        return means(
            score(cut, lambda entries, budget: methods.extractive(entries, budget, times), BUDGET)
            for cut in long
        )

    return {"cuts": len(long), "compactions": {times: after(times) for times in COMPACTIONS}}
