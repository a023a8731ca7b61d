"""Rows from the benchmarks that also run alone, with a longer report in JSON."""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.contenders import ROOT, Bench
from benchmarks.model import Failed
from benchmarks.rows import Row, Target, Unit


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

    def share(measure: str, budget: int, key: str, target: Target | None = None, part: str = "all") -> Row:
        table = report["budgets"][budget][part]
        beside = {label: 100 * table[method][key] for method, label in others.items()}
        charted = "Later-edited lines kept in 8,000 tokens" * (
            (budget, key, part) == (8000, "quoted_lines", "all")
        )
        measure = f"{budget:,} tokens: {measure}, {table['cuts'][key]} cuts"
        return Row(measure, "%", 100 * table["extractive"][key], beside, target, charted)

    rows, of_tail = [], Target(1.1, (others["tail"],), at_least=True)
    for budget, tables in report["budgets"].items():
        rows += [
            share("quoted lines", budget, "quoted_lines", of_tail),
            share("the same in held-out transcripts", budget, "quoted_lines", of_tail, "held_out"),
            share("later-used names", budget, "names", Target(80, at_least=True)),
            share("questions", budget, "questions", Target(90, at_least=True)),
            share("the user's messages, verbatim", budget, "user_messages"),
            share("changed files named", budget, "changed_files"),
            Row(
                f"{budget:,} tokens: bare names, at most",
                "%",
                100 * tables["most_bare_names"],
                target=Target(15),
            ),
            Row(
                f"{budget:,} tokens: budget used, at least",
                "%",
                100 * tables["least_used"],
                target=Target(85, at_least=True),
            ),
        ]
    recall, decay = report["recall"], report["decay"]
    once, ten_times = (100 * scores["quoted_lines"] for scores in decay["compactions"].values())
    return [
        *rows,
        Row(f"Lost names that one `recall` finds, of {recall['lost']}", "", recall["found"]),
        Row("Quoted lines after ten compactions of long histories", "%", ten_times, {"after one": once}),
    ]


def rules(_: Bench) -> list[Row]:
    from benchmarks.retention import cuts
    from benchmarks.retention import rules as planted

    rows = []
    for kind, turns in planted.conversations(cuts.transcripts(_corpus())).items():
        for name, sentences in planted.rule_sets().items():
            tail, once, five_times = (
                100 * mean(planted.kept(turns, sentences, times)) for times in (0, 1, 5)
            )
            beside = {"after five compactions": five_times, "keeping the tail": tail}
            measure = f"{len(sentences)} rules ({name}) among {kind}"
            rows.append(Row(measure, "%", once, beside, Target(85, at_least=True)))
    return rows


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


def replay(bench: Bench) -> list[Row]:
    from benchmarks.replay import run

    report = run(bench.sized(100_000, 1000))
    seconds, decoding = report["cpu_seconds"], "decoding alone"
    beside = {decoding: seconds["msgpack_and_pydantic"], "msgpack alone": seconds["msgpack"]}
    return [
        Row(f"Replay of {report['events']:,} events", "s", seconds["replay"], beside, Target(3, (decoding,))),
        Row("Verifying them", "s", seconds["verify"], {"a tenth of them": seconds["verify_a_tenth"]}),
    ]


def search(bench: Bench) -> list[Row]:
    from benchmarks.search import run

    report = run(bench.sized(1_000_000, 10_000))
    listing, ratios = report["ls_seconds"], [query["over_ls"] for query in report["queries"].values()]
    return [
        Row(
            f"`segue search` in {report['events']:,} events, slowest of {len(ratios)} queries",
            "s",
            max(ratios) * listing,
            {"`ls`": listing, "the fastest": min(ratios) * listing},
            Target(2, ("`ls`",)),
        ),
        Row("Building the index from nothing", "s", report["first_search_seconds"]),
        Row("Size of the index", "MB", report["index_mb"], {"the log": report["store_mb"]}),
    ]


def opening(bench: Bench) -> list[Row]:
    from benchmarks.opening import run

    report = run(long=bench.sized(10_000, 200))
    (few, many), (short, long) = report["messages"], report["seconds"]
    name = f"{few} messages"
    return [Row(f"Opening {many:,} messages in `segue ui`", "s", long, {name: short}, Target(2, (name,)))]


def importing(bench: Bench) -> list[Row]:
    from benchmarks.importing import measure

    small, large = measure(bench.sized(50, 1)), measure(bench.sized(200, 4))

    def row(name: str, unit: Unit, key: str) -> Row:
        return Row(name, unit, large[key], {f"for {small['megabytes']} MB": small[key]})

    return [
        row(f"`segue import` of {large['megabytes']} MB", "s", "seconds"),
        row("Peak memory of the command", "MB", "client_peak_mb"),
        row("Peak memory of the engine's largest process", "MB", "largest_engine_process_mb"),
    ]


def chaos(bench: Bench) -> list[Row]:
    sizes = ["--tasks", str(bench.sized(200, 12)), "--kills", str(bench.sized(200, 4))]
    return _chaos(sizes)


def failover(bench: Bench) -> list[Row]:
    return _chaos(["--postgres", "--tasks", str(bench.sized(400, 12)), "--kills", str(bench.sized(1000, 8))])


def _chaos(sizes: list[str]) -> list[Row]:
    return chaos_rows(_report("benchmarks.chaos", sizes))


def _report(module: str, options: list[str]) -> dict[str, Any]:
    done = subprocess.run([sys.executable, "-m", module, *options], cwd=ROOT, capture_output=True, text=True)
    last = done.stdout.strip().rpartition("\n")[2]
    if not last.startswith("{"):
        raise Failed(done.stderr[-2000:] or last)
    return dict(json.loads(last))


def chaos_rows(report: dict[str, Any]) -> list[Row]:
    broken = {name: len(cases) for name, cases in report["faults"].items() if cases}
    work = f"{report['tasks']} tasks through {sum(report['kills'].values())} failures"
    return [
        Row(f"Broken promises, in {work}", "", sum(broken.values()), broken, Target(0)),
        Row(
            "Shell commands reported as of unknown outcome",
            "",
            report["shell commands of unknown outcome"],
            {"all that ran": report["shell commands"]},
        ),
        Row("Waits", "", report["waits"], {"signals": report["signals"], "firings": report["firings"]}),
        *(
            Row(
                f"Recovery at the 95th percentile: {kind}, {seconds['sessions']} sessions",
                "s",
                seconds["95%"],
                {"median": seconds["median"], "longest": seconds["most"]},
                Target(3 if kind.startswith("actor") else 15 if "killed primary" in report["kills"] else 20),
            )
            for kind, seconds in report["seconds to recover"].items()
        ),
    ]


def deploy(bench: Bench, *options: str) -> list[Row]:
    sizes = ["--turns", str(bench.sized(1000, 48)), "--kills", str(bench.sized(48, 4))]
    return deploy_rows(_report("benchmarks.deploy", [*sizes, *options]))


def deploy_postgres(bench: Bench) -> list[Row]:
    return deploy(bench, "--postgres")


def deploy_rows(report: dict[str, Any]) -> list[Row]:
    faults = {name: len(cases) for name, cases in report["faults"].items()}
    took = report["seconds a turn"]
    counts = {"outcomes": report["outcomes"]} | report["exercised"]
    return [
        Row(f"Faults, in {report['turns']:,} turns", "", sum(faults.values()), faults, Target(0)),
        *(Row(name.capitalize(), "", sum(parts.values()), parts) for name, parts in counts.items()),
        Row(
            "A turn whose approval is answered at once, median",
            "s",
            took["median"],
            {"longest": took["longest"]},
        ),
    ]
