"""What replaying a long session costs, beside decoding its events and doing nothing with them.

Each figure starts from the database and keeps what it makes, with the garbage collector paused. `msgpack`
reads the rows and unpacks each body to dictionaries. `msgpack_and_pydantic` also validates each into its
event class. `replay` also folds them into the session's state.
"""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import logs
from eventstore.codec import unpack
from eventstore.opening import open_writer
from orchestrator.model.gc_pause import gc_paused
from orchestrator.queries.archive import Archive
from orchestrator.queries.verify import verify
from orchestrator.session.fold import decode
from orchestrator.system.home import database

_SESSION, _TENTH = "a" * 12, "b" * 12
_ROUNDS = 5


def _seconds(work: Callable[[], object]) -> float:
    with gc_paused():
        began = time.process_time()
        made = work()
        took = time.process_time() - began
    del made
    return took


def run(events: int = 100_000) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        writer, prose = open_writer(database(Path(folder))), logs.Prose()
        logs.write(writer, _SESSION, events, prose)
        logs.write(writer, _TENTH, events // 10, prose)
        writer.close()
        archive = Archive(Path(folder))
        reader = archive.reader
        jobs: dict[str, Callable[[], object]] = {
            "msgpack": lambda: [unpack(stored.body) for stored in reader.events(_SESSION)],
            "msgpack_and_pydantic": lambda: list(map(decode, reader.events(_SESSION))),
            "replay": lambda: archive.state(_SESSION),
            "verify": lambda: verify(reader, _SESSION),
            "verify_a_tenth": lambda: verify(reader, _TENTH),
        }
        rounds = [{name: _seconds(job) for name, job in jobs.items()} for _ in range(_ROUNDS)]
    best = {name: min(each[name] for each in rounds) for name in jobs}
    return {
        "events": events,
        "cpu_seconds": {name: round(seconds, 3) for name, seconds in best.items()},
        "replay_over_msgpack": round(best["replay"] / best["msgpack"], 2),
        "replay_over_msgpack_and_pydantic": round(best["replay"] / best["msgpack_and_pydantic"], 2),
        "verify_over_a_tenth": round(best["verify"] / best["verify_a_tenth"], 1),
    }


if __name__ == "__main__":
    print(json.dumps(run(), indent=2))
