"""How well the gauge foretells the size of the next request, on transcripts that record usage.

Before each reply the gauge gets the earlier items and the previous reply's usage, as it would in a session.
Its figure is compared with the input tokens that the provider then reported.
"""

import argparse
import json
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from orchestrator.context import gauge
from orchestrator.context.view import Context, TokenCount
from orchestrator.model.items import Entry, Item, Reply
from orchestrator.session.commands import Cut
from orchestrator.system.tokenizer import TOKENIZER
from orchestrator.transcripts.read import open_transcript


def run(corpus: Path) -> dict[str, Any]:
    root = corpus / "transcripts"
    files = {path.relative_to(root).as_posix(): list(_errors(path)) for path in sorted(root.rglob("*.jsonl"))}
    return {
        "tokenizer": TOKENIZER.name(),
        "all": _table([row for rows in files.values() for row in rows]),
        "files": {name: _table(rows) for name, rows in files.items() if rows},
    }


def _errors(path: Path) -> Iterator[dict[str, float]]:
    """A transcript lacks the system prompt, so the first request after each rewrite cannot be foretold."""
    view: list[Entry] = []
    reading: TokenCount | None = None
    characters = counted = 0
    for event in open_transcript(path).read():
        if isinstance(event, Cut):
            reading = None
            if event.compaction:
                view, characters = [], len(event.summary)
            continue
        if not event.live:
            continue
        if event.usage is not None and (reported := event.usage.context):
            if reading is not None:
                context = Context(view=view, history=view, reading=reading, tokenizer=TOKENIZER)
                guesses = {
                    "gauge": gauge.tokens(context),
                    "gauge_without_tokenizer": gauge.rough(context),
                    "last_usage_plus_len4": reading.usage.context + (characters - counted) / 4,
                    "last_usage": reading.usage.context,
                    "len4": characters / 4,
                }
                yield {name: abs(guess - reported) / reported for name, guess in guesses.items()}
            reading, counted = TokenCount(None, view, len(view), event.usage), characters
        view.append(Entry(f"source:{len(view)}", event.item))
        characters += _length(event.item)


def _length(item: Item) -> int:
    return len(item.text) + (
        sum(len(call.arguments) for call in item.calls) if isinstance(item, Reply) else 0
    )


def _table(rows: Sequence[dict[str, float]]) -> dict[str, Any]:
    table: dict[str, Any] = {"requests": len(rows)}
    for name in rows[0] if rows else ():
        errors = sorted(row[name] for row in rows)
        shares = {"median": 0.5, "p95": 0.95, "max": 1.0}
        table[name] = {key: round(errors[math.ceil(q * len(errors)) - 1], 4) for key, q in shares.items()}
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gauge", description="Measures the gauge.")
    parser.add_argument("corpus", type=Path, nargs="?", default=os.environ.get("SEGUE_CORPUS"))
    corpus = parser.parse_args().corpus
    if corpus is None or not (corpus / "transcripts").is_dir():
        parser.error("name a folder that holds transcripts/, here or in SEGUE_CORPUS")
    print(json.dumps(run(corpus), indent=2))
