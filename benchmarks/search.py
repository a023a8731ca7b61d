"""`segue search` over a large store, beside `segue ls` on the same store. Both are whole commands."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import logs
from eventstore.opening import open_writer
from orchestrator.system.home import database

_EACH = 1000
_ROUNDS = 7
_PLANTED = "See src/billing/invoice_v2.py: 数据库连接失败"


def _command(home: Path, *arguments: str) -> tuple[float, int]:
    """Its seconds, and the rows that it gave."""
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "orchestrator.cli", *arguments, "--json"],
        env=os.environ | {"SEGUE_HOME": str(home)},
        capture_output=True,
        check=True,
    )
    return time.perf_counter() - began, len(json.loads(done.stdout))


def run(events: int = 1_000_000) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        home, prose = Path(folder), logs.Prose()
        writer = open_writer(database(home))
        # What is planted lies in the oldest session, which a search comes to last.
        for number in range(max(1, events // _EACH)):
            logs.write(writer, f"{number:012x}", _EACH, prose, prose(8) if number else _PLANTED)
        writer.close()
        return measure(home, prose.words) | {"events": events}


def measure(home: Path, words: list[str]) -> dict[str, Any]:
    indexing, _ = _command(home, "search", "invoice")
    queries = {
        "a path that occurs once": ["billing/invoice_v2.py"],
        "two Chinese characters that occur once": ["连接"],
        "the commonest word": [words[0]],
        "a rare word": [words[-1]],
        "a word that never occurs": ["quixotic"],
        "two middling words": [f"{words[300]} {words[400]}"],
        "a common word in the oldest session": [words[0], "--session", "0" * 12],
        "six common words that never stand together": [" ".join(words[10:16])],
    }
    commands = {"ls": ["ls"]} | {name: ["search", *arguments] for name, arguments in queries.items()}
    rounds = [{name: _command(home, *each) for name, each in commands.items()} for _ in range(_ROUNDS)]
    seconds = {name: median(each[name][0] for each in rounds) for name in commands}
    return {
        "store_mb": round((home / "segue.db").stat().st_size / 1e6, 1),
        "index_mb": round((home / "search.db").stat().st_size / 1e6, 1),
        "first_search_seconds": round(indexing, 1),
        "ls_seconds": round(seconds["ls"], 3),
        "queries": {
            name: {"hits": rounds[0][name][1], "over_ls": round(seconds[name] / seconds["ls"], 2)}
            for name in queries
        },
    }


if __name__ == "__main__":
    print(json.dumps(run(), indent=2))
