"""Prints progress, then one line of JSON. The exit code is 1 if the audit found a fault."""

import argparse
import json
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.deploy.audit import audit
from benchmarks.deploy.evidence import Evidence
from benchmarks.deploy.fleet import Fleet
from benchmarks.deploy.model import Model
from benchmarks.deploy.plants import PLANTS
from benchmarks.deploy.trial import Trial
from benchmarks.deploy.users import plan
from tests import servers


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.deploy", description=__doc__)
    add = parser.add_argument
    add("--turns", type=int, default=1000)
    add("--kills", type=int, default=48)
    add("--seed", type=int, default=1, help="decides the chats and the kills; timing still varies")
    add("--postgres", action="store_true", help="keep the log in PostgreSQL, behind PgBouncer")
    add("--patience", type=float, default=240, help="the quiet seconds after which a turn is stranded")
    add("--plant", choices=PLANTS, help="put a fault into the workers, which the audit must find")
    options = parser.parse_args()
    if options.turns < 40 or not 4 <= options.kills <= options.turns // 10:
        parser.error("it takes at least 40 turns, at least 4 kills, and 10 turns for each kill")
    if options.postgres and not (servers.INSTALLED and servers.PgBouncer.ROOT.exists()):
        parser.error("SEGUE_POSTGRES must name the folder that `just postgres` fills")
    root, began = Path(tempfile.mkdtemp(prefix="deploy-", dir="/tmp")), time.monotonic()
    print(f"The state, the ledger and the logs are in {root}, and stay if the run fails.", flush=True)
    chats = plan(options.turns, options.seed)
    evidence = Evidence([turn for chat in chats for turn in chat])
    with ExitStack() as stack:
        database = None
        if options.postgres:
            postgres = stack.enter_context(closing(servers.Postgres()))
            database = stack.enter_context(closing(servers.PgBouncer(postgres))).new_database()
        model = stack.enter_context(Model(evidence.asked))
        fleet = stack.enter_context(closing(Fleet(root, model.url, database, options.plant)))
        Trial(fleet, model, evidence, options.seed, options.patience).run(chats, options.kills)
        evidence.errors += model.refused
    report = audit(evidence)
    report["seconds"] = round(time.monotonic() - began)
    print(json.dumps(report))
    if not (failed := any(report["faults"].values())):
        shutil.rmtree(root)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
