"""Real transcripts, which are there only when SEGUE_CORPUS names their folder."""

import csv
import os
from pathlib import Path

CORPUS = Path(os.environ.get("SEGUE_CORPUS", "")) / "transcripts"


def expected_rows():
    if not os.environ.get("SEGUE_CORPUS"):
        return []
    return list(csv.DictReader((CORPUS / "EXPECTED.tsv").read_text().splitlines(), delimiter="\t"))


def corpus_files():
    return [row["file"] for row in expected_rows()]
