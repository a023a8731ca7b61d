"""Prints progress, then one line of JSON. The exit code is 1 if any promise was broken."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.chaos.audit import audit
from benchmarks.chaos.cluster import Cluster, isolated
from benchmarks.chaos.failover import Failover
from benchmarks.chaos.trial import Trial
from benchmarks.chaos.workload import Model, write_files


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--tasks", type=int, default=200)
    parser.add_argument(
        "--kills", type=int, default=200, help="besides two lost nodes and a restart of the head"
    )
    parser.add_argument("--seed", type=int, default=1, help="decides what is killed; timing still varies")
    parser.add_argument("--postgres", action="store_true", help="two engines, a primary and its standby")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.tasks < 12 or options.kills < 4:
        parser.error("it takes at least 12 tasks and 4 kills to reach every node")
    if options.inside:
        return run(options.inside, options.tasks, options.kills, options.seed, options.postgres)
    root = tempfile.mkdtemp(prefix="chaos-", dir="/tmp")  # Ray's socket paths must be short.
    code = subprocess.call(
        isolated([sys.executable, "-m", "benchmarks.chaos", *sys.argv[1:], "--inside", root])
    )
    if code:
        print(f"The state and logs are in {root}.", file=sys.stderr)
    else:
        shutil.rmtree(root)
    return code


def run(root: Path, tasks: int, kills: int, seed: int, postgres: bool) -> int:
    work, head_only, marks = root / "work", root / "head-only", root / "marks"
    work.mkdir()
    head_only.mkdir()
    cluster = Cluster(root, head_only)
    with Model(marks) as model:
        write_files(work, work if postgres else head_only, model.url, tasks)
        with closing((Failover if postgres else Trial)(cluster, model, work, tasks, seed)) as trial:
            report = audit(trial, trial.run(kills), marks)
    print(json.dumps(report))
    return int(any(report["faults"].values()))


if __name__ == "__main__":
    sys.exit(main())
