import argparse
import json
import os
from pathlib import Path

from benchmarks.retention import run
from orchestrator.model.errors import SegueError

parser = argparse.ArgumentParser(prog="python -m benchmarks.retention", description="Measures retention.")
parser.add_argument("corpus", type=Path, nargs="?", default=os.environ.get("SEGUE_CORPUS"))
parser.add_argument("--agent-file", type=Path, help="also compact with this file's model, at its price")
options = parser.parse_args()
if options.corpus is None or not (options.corpus / "transcripts").is_dir():
    parser.error("name a folder that holds transcripts/, here or in SEGUE_CORPUS")
try:
    print(json.dumps(run(options.corpus, options.agent_file), indent=2))
except SegueError as error:
    parser.exit(error.exit_code, f"{error}\n")
