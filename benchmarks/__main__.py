"""Runs Segue and its peers against one loopback model server, and judges the figures by their targets."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks import (
    checkpoints,
    compaction,
    concurrency,
    console,
    cpu,
    crowds,
    experiments,
    finding,
    library,
    page,
    postgres,
    reports,
    sleeping,
    startup,
    steps,
    streams,
)
from benchmarks.contenders import ROOT, SHORT_NAMES, Bench, pythons
from benchmarks.model import Failed, serving
from benchmarks.rows import Row
from orchestrator.model.errors import SegueError

BENCHMARKS: dict[str, Callable[[Bench], list[Row]]] = {
    "steps": steps.steps,
    "long": steps.long,
    "cpu": cpu.cpu,
    "instant": crowds.instant,
    "crowd": crowds.crowd,
    "thousands": crowds.thousands,
    "actors": crowds.actors,
    "start": startup.start,
    "idle": startup.idle,
    "sleeping": sleeping.sleeping,
    "compaction": compaction.compaction,
    "pauses": compaction.pauses,
    "library": library.library,
    "concurrency": concurrency.concurrency,
    "streams": streams.streams,
    "postgres": postgres.postgres,
    "checkpoints": checkpoints.checkpoints,
    "retention": reports.retention,
    "rules": reports.rules,
    "gauge": reports.gauge,
    "comparisons": experiments.comparisons,
    "bisections": experiments.bisections,
    "replay": reports.replay,
    "opening": reports.opening,
    "console": console.console,
    "search": reports.search,
    "finding": finding.finding,
    "import": reports.importing,
    "chaos": reports.chaos,
    "failover": reports.failover,
    "deploy": reports.deploy,
    "deploy-postgres": reports.deploy_postgres,
}
ONLY_BY_NAME = (
    *("thousands", "concurrency", "search", "finding", "import", "postgres", "sleeping", "bisections"),
    *("console", "chaos", "failover", "deploy", "deploy-postgres"),
)
"""Each takes minutes, or needs a server."""
NEED_CORPUS = ("retention", "rules", "gauge")
NEED_PEERS = ("steps", "cpu", "instant", "crowd", "start", "library")
PAGE = ROOT / "docs" / "benchmarks.md"


def _peers(text: str) -> list[str]:
    names = [name.strip() for name in text.lower().split(",")]
    if unknown := [name for name in names if name not in SHORT_NAMES]:
        raise argparse.ArgumentTypeError(
            f"there is no peer `{unknown[0]}`. Choose from {', '.join(SHORT_NAMES)}"
        )
    return [SHORT_NAMES[name] for name in names]


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add, by_default = parser.add_argument, f"by default, all but {', '.join(ONLY_BY_NAME)}"
    add("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; {by_default}")
    add("--write", action="store_true", help="put the figures and the chart into docs/benchmarks.md")
    peers = os.environ.get("SEGUE_PEERS", ROOT / ".cache" / "peers")
    add("--peers", type=Path, default=peers, metavar="DIR", help="where `just peers` installed them")
    fewer = parser.add_mutually_exclusive_group().add_argument
    fewer("--no-peers", action="store_true", help="measure Segue and the bare loop alone")
    fewer("--only-peers", type=_peers, metavar="A,B", help=f"any of {', '.join(SHORT_NAMES)}")
    add("--scale", type=float, default=1, help="a share of the full sizes, for a quick look")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark `{unknown[0]}`. Choose from {', '.join(BENCHMARKS)}")
    if not 0 < options.scale <= 1:
        parser.error("--scale takes a number above 0 and at most 1")
    if options.write and (options.no_peers or options.only_peers or options.scale != 1):
        parser.error("--write needs all the peers and the full sizes")
    options.chosen = options.only_peers or list(SHORT_NAMES.values())
    if not options.names:
        left_out = ONLY_BY_NAME if reports.corpus() else ONLY_BY_NAME + NEED_CORPUS
        options.names = [name for name in BENCHMARKS if name not in left_out]
        if not reports.corpus():
            print(f"Left out, as SEGUE_CORPUS names no transcripts: {', '.join(NEED_CORPUS)}.")
    if options.no_peers or not set(options.names) & set(NEED_PEERS):
        options.peers = None
    elif missing := [path for name in options.chosen if not (path := pythons(options.peers)[name]).exists()]:
        parser.error(f"there is no {missing[0]}. Run `just peers`, or pass --no-peers")
    return options


def _print(rows: Sequence[Row]) -> None:
    for row in rows:
        measure, ours, beside, aim, verdict = row.cells()
        print(f"  {measure}: {ours}" + (f"  [target {aim}: {verdict}]" if aim else ""))
        if beside:
            print(f"      {beside}")


def main() -> int:
    """1 if a benchmark could not be carried out. A missed target is a result, not a failure."""
    options, results = _options(), dict[str, list[Row]]()
    peers = options.peers and options.peers.absolute()
    for name in options.names:
        print(name, flush=True)
        began = time.monotonic()
        try:
            with serving() as model, tempfile.TemporaryDirectory(prefix="segue-bench-") as directory:
                bench = Bench(model, Path(directory), peers, options.scale, chosen=options.chosen)
                results[name] = BENCHMARKS[name](bench)
        except (Failed, SegueError) as error:
            print(f"  FAILED: {error}")
        else:
            _print(results[name])
            if options.write:
                page.write(PAGE, results)  # At once, so that a run that is cut short keeps what it has.
        print(f"  ({time.monotonic() - began:.0f} s)\n", flush=True)
    verdicts = [row.met for rows in results.values() for row in rows]
    print(f"Targets met: {verdicts.count(True)}. Missed: {verdicts.count(False)}.")
    if failed := [name for name in options.names if name not in results]:
        print(f"Failed: {', '.join(failed)}.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
