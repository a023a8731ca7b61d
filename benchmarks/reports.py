"""Rows from the benchmarks that also run alone, with a longer report in JSON."""

import os
from pathlib import Path

from benchmarks.contenders import Bench
from benchmarks.model import Failed
from benchmarks.rows import Row, Target


def corpus() -> Path | None:
    folder = os.environ.get("SEGUE_CORPUS")
    return Path(folder) if folder and Path(folder, "transcripts").is_dir() else None


def _corpus() -> Path:
    if found := corpus():
        return found
    raise Failed("Name a folder that holds transcripts/ in SEGUE_CORPUS.")


def retention(_: Bench) -> list[Row]:
    from benchmarks.retention import run

    report = run(_corpus())
    others = {"tail": "keeping the tail", "masking": "masking old output"}

    def share(measure: str, part: str, key: str, target: Target | None = None, charted: str = "") -> Row:
        table = report[part]
        beside = {label: 100 * table[method][key] for method, label in others.items()}
        measure = f"{measure}, {table['cuts']} cuts"
        return Row(measure, "%", 100 * table["extractive"][key], beside, target, charted)

    target, recall, decay = Target(90, at_least=True), report["recall"], report["decay"]
    after = {times: 100 * scores["names"] for times, scores in decay["compactions"].items()}
    sizes = {label: report["all"][method]["tokens"] for method, label in others.items()}
    return [
        share(
            "Later-used names still present", "all", "names", target, "Later-used names kept by a compaction"
        ),
        share("The same in held-out transcripts", "held_out", "names", target),
        share("The user's messages kept verbatim", "all", "user_messages"),
        share("Changed files named", "all", "changed_files"),
        Row("Mean size of the result, in tokens", "", report["all"]["extractive"]["tokens"], sizes),
        Row(f"Lost names that one `recall` finds, of {recall['lost']}", "", recall["found"]),
        Row(
            f"Names present after ten compactions, {decay['cuts']} cuts",
            "%",
            after[10],
            {"after one": after[1]},
        ),
    ]


def gauge(_: Bench) -> list[Row]:
    from benchmarks.gauge import run

    table = run(_corpus())["all"]
    others = {"len4": "len/4", "last_usage_plus_len4": "last usage plus len/4 of the rest"}

    def error(measure: str, key: str, limit: float) -> Row:
        beside = {label: 100 * table[method][key] for method, label in others.items()}
        return Row(measure, "%", 100 * table["gauge"][key], beside, Target(limit))

    return [
        error(f"Median error over {table['requests']:,} requests", "median", 3),
        error("Error at the 95th percentile", "p95", 10),
    ]
