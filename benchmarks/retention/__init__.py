"""How much of what a real agent went on to use is still in its context after a compaction.

This measures presence, not what a model does with it. Shares are means over cuts.
"""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.retention import methods, scorer
from benchmarks.retention.cuts import Cut, choose_cuts, transcripts
from orchestrator.context.recall import PIECE, recall
from orchestrator.system.tokenizer import TOKENIZER

BUDGET = 8000
OTHER_BUDGETS = (2000, 4000, 16_000)
COMPACTIONS = (1, 2, 5, 10)

_CHARACTERS_PER_BUDGET_TOKEN = 8
"""A cut has at least twice its budget before it, at four characters a token."""

_METHODS: dict[str, methods.Method] = {
    "extractive": methods.extractive,
    "tail": methods.tail,
    "masking": methods.masking,
}


def run(corpus: Path, agent_file: Path | None = None) -> dict[str, Any]:
    files = transcripts(corpus)
    moments = list(choose_cuts(files, BUDGET * _CHARACTERS_PER_BUDGET_TOKEN))
    scores = {name: [score(cut, method, BUDGET) for cut in moments] for name, method in _METHODS.items()}
    if agent_file is not None:
        with methods.by_model(agent_file) as method:
            scores["model"] = [score(cut, method, BUDGET) for cut in moments]

    def table(chosen: Sequence[bool]) -> dict[str, Any]:
        rows = {
            name: _means(row for row, use in zip(rows, chosen, strict=True) if use)
            for name, rows in scores.items()
        }
        return {"cuts": sum(chosen), **rows}

    return {
        "budget": BUDGET,
        "tokenizer": TOKENIZER.name(),
        "all": table([True] * len(moments)),
        "tuning": table([not cut.held_out for cut in moments]),
        "held_out": table([cut.held_out for cut in moments]),
        "files": {
            file: table([cut.file == file for cut in moments])
            for file in dict.fromkeys(cut.file for cut in moments)
        },
        "recall": _recalled(moments),
        "decay": _decay(moments),
        "budgets": {
            budget: _at_budget(list(choose_cuts(files, budget * _CHARACTERS_PER_BUDGET_TOKEN)), budget)
            for budget in OTHER_BUDGETS
        },
    }


def score(cut: Cut, method: methods.Method, budget: int) -> dict[str, float]:
    text, size = method(cut.entries, budget)
    row = {"tokens": size, "names": len(scorer.present(cut.needed, text)) / len(cut.needed)}
    if cut.messages:
        row["user_messages"] = sum(message in text for message in cut.messages) / len(cut.messages)
    if cut.changed:
        row["changed_files"] = len(scorer.present(cut.changed, text)) / len(cut.changed)
    return row


def _means(rows: Iterable[dict[str, float]]) -> dict[str, float]:
    listed = list(rows)
    keys = dict.fromkeys(key for row in listed for key in row)
    return {key: round(mean(row[key] for row in listed if key in row), 3) for key in keys}


def _at_budget(moments: Sequence[Cut], budget: int) -> dict[str, Any]:
    rows = {name: _means(score(cut, method, budget) for cut in moments) for name, method in _METHODS.items()}
    return {"cuts": len(moments), **rows}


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
        return _means(
            score(cut, lambda entries, budget: methods.extractive(entries, budget, times), BUDGET)
            for cut in long
        )

    return {"cuts": len(long), "compactions": {times: after(times) for times in COMPACTIONS}}
