"""Compares the log with what the model, the tools and the process table saw."""

import statistics
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.chaos.cluster import HEAD
from benchmarks.chaos.trial import Trial
from benchmarks.chaos.workload import KEY, SCHEDULE, needs_head
from eventstore.codec import unpack
from eventstore.errors import StoreError
from eventstore.records import StoredEvent
from orchestrator.model.listing import Info
from orchestrator.queries.verify import verify
from orchestrator.verbs.schedules.timings import stream_of

_ANSWERS = ("reply_received", "summary_received", "request_failed")
_TOLD = ("message_added", "signal_received")


def audit(trial: Trial, table: Sequence[dict[str, Any]], marks: Path) -> dict[str, Any]:
    """Every entry of `faults` is empty in a clean run."""
    firings = [unpack(it.body) for it in trial.reader.scan(stream_of(SCHEDULE), ["firing_started"])]
    sessions = filter(None, [*(task["session"] for task in table), *(it["target"] for it in firings)])
    logs = {session: trial.reader.events(session) for session in sessions}
    events = [(session, each.type, unpack(each.body)) for session, log in logs.items() for each in log]
    sent = [body for _, kind, body in events if kind == "request_sent"]
    chunks = {body["sha256"] for body in sent if body.get("job") and "/1" not in body["label"][-2:]}
    steps = {body["sha256"] for body in sent if not body.get("job")}
    logged = {body["sha256"] for body in sent}
    # A zombie's write would be a second answer to a request or a call that its successor had closed.
    answers = Counter((session, body["request"]) for session, kind, body in events if kind in _ANSWERS)
    results = Counter(
        (session, body["result"]["call"]) for session, kind, body in events if kind == "tool_finished"
    )
    ran = [line.split() for line in marks.read_text().splitlines()]
    received = trial.model.received
    nodes = {
        "sessions": Counter(node for digest, node in received if digest in steps),
        "chunks": Counter(node for digest, node in received if digest in chunks),
    }
    left_over = _stop(trial)
    faults = {
        "unfinished tasks": [task for task in table if not _done(trial, task["session"])],
        "tasks missing from the table": list(range(len(table), trial.tasks)),
        "lost or repeated commands": [
            name
            for name, session in trial.acknowledged.items()
            if sum(name.encode() in each.body for each in logs[session] if each.type in _TOLD) != 1
        ],
        "waits that ended wrongly": [call for log in logs.values() for call in _wrong_waits(log)],
        "times that fired twice": [at for at, n in Counter(it["at"] for it in firings).items() if n > 1],
        "unfinished firings": [it["target"] for it in firings if not _done(trial, it["target"])],
        "lost events": [
            place for place, digest in trial.seen.items() if trial.reader.digest(*place) != digest
        ],
        "stale writes": [place for place, count in (answers + results).items() if count > 1],
        "requests missing from the log": [digest for digest, _ in received if digest not in logged],
        "requests refused by the model": trial.model.refused,
        "commands run twice": [mark for mark, count in Counter(mark for mark, _ in ran).items() if count > 1],
        "commands run away from their files": [
            mark
            for mark, node in ran
            if HEAD in trial.nodes and needs_head(int(mark.partition(".")[0])) and node != HEAD
        ],
        "nodes without work": [
            (work, node) for work, seen in nodes.items() for node in trial.nodes if not seen[node]
        ],
        "spending over the cap": [trial.overspent] if trial.overspent > 0 else [],
        "another release not refused": []
        if trial.refusal is None or "0.0.1" in trial.refusal
        else [trial.refusal],
        "processes left over": left_over,
        "failed replays": [problem for session in logs if (problem := _unsound(trial, session))],
        "files with the key": [
            str(file)
            for file in trial.cluster.root.rglob("*")
            if file.is_file() and KEY.encode() in file.read_bytes()
        ],
    }
    return {
        "tasks": len(table),
        "kills": dict(trial.kills),
        "acknowledged commands": len(trial.acknowledged),
        "waits": sum(kind == "wait_started" for _, kind, _ in events),
        "signals": sum(kind == "signal_received" for _, kind, _ in events),
        "firings": len(firings),
        "requests": len(received),
        "requests by node": nodes,
        "shell commands": len(ran),
        "shell commands of unknown outcome": sum(
            kind == "tool_finished" and "lost" in body for _, kind, body in events
        ),
        "times the cap was reached": trial.caps_reached,
        "last cap": round(trial.cap, 4),
        "spent by the model's count": round(trial.model.spent, 4),
        "seconds to recover": {kind: _spread(taken) for kind, taken in trial.recoveries.items() if taken},
        "faults": faults,
    }


def _unsound(trial: Trial, session: str) -> str:
    try:
        verify(trial.reader, session)
    except StoreError as error:
        return f"{session}: {error}"
    return ""


def _wrong_waits(log: Sequence[StoredEvent]) -> list[str]:
    """Returns the calls whose wait did not end exactly once, or ended by a time that had not come."""
    until, ends = dict[str, float](), Counter[str]()
    for each in log:
        body = unpack(each.body)
        if each.type == "wait_started":
            until[body["call"]] = body["until"]
        elif each.type == "wait_ended":
            ends[body["call"]] += body["by"] != "time" or each.at >= until[body["call"]]
    return [call for call in until if ends[call] != 1]


def _done(trial: Trial, session: str | None) -> bool:
    listed = trial.reader.listing_row(session or "")
    return listed is not None and not listed.parked and Info.of(listed).outcome == "done"


def _stop(trial: Trial) -> list[str]:
    """Stops the engine, and returns whatever of Segue's or its tools' still runs on any node."""
    trial.stop()
    time.sleep(5)
    lines = [
        " ".join(process.as_dict(["cmdline"])["cmdline"] or ())
        for address in trial.nodes
        for process in trial.cluster.processes(address)
    ]
    ours = ("ray::Session", "ray::Store", "ray::Scout", "ray::_", "actors.engine", "sleep", "read -r")
    return [line[:100] for line in lines if any(sign in line for sign in ours)]


def _spread(seconds: Sequence[float]) -> dict[str, float]:
    ordered = sorted(seconds)
    return {
        "sessions": len(ordered),
        "median": round(statistics.median(ordered), 2),
        "95%": round(ordered[int(len(ordered) * 0.95)], 2),
        "most": round(ordered[-1], 2),
    }
