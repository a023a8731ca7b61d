"""Time and memory of `segue import` on Claude Code transcripts of growing size. Linux only.

python -m benchmarks.importing [MEGABYTES ...]

The transcripts are generated and never compacted, so all of each stays in the context. Each gets an engine
of its own. Processor time covers the client and the engine's processes; memory is each one's peak.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("segue"))
RESULT_BYTES = 3000


def write_transcript(path: Path, megabytes: int) -> None:
    with path.open("w") as file:
        n = 0
        while file.tell() < megabytes * 10**6:
            call = {"type": "tool_use", "id": f"c{n}", "name": "Read", "input": {"file_path": f"f{n}.py"}}
            output = f"line of file {n}\n" * RESULT_BYTES
            result = {"type": "tool_result", "tool_use_id": f"c{n}", "content": output[:RESULT_BYTES]}
            for role, block in (("assistant", call), ("user", result)):
                message = {"id": f"m{n}", "role": role, "model": "m", "content": [block]}
                place = {"uuid": f"u{n}", "parentUuid": f"u{n - 1}" if n else None, "sessionId": "s"}
                file.write(json.dumps({"type": role, **place, "message": message}) + "\n")
                n += 1


def engine_usage(engine: int) -> dict[int, tuple[float, float]]:
    """Seconds and peak megabytes of the engine and each process below it."""
    found, waiting = {}, [engine]
    for pid in waiting:
        process = Path("/proc", str(pid))
        with suppress(OSError, IndexError):
            ticks = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
            peak = (process / "status").read_text().partition("VmHWM:")[2].split()[0]
            found[pid] = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), int(peak) / 1000
            waiting += [
                int(child) for task in process.glob("task/*/children") for child in task.read_text().split()
            ]
    return found


def measure(megabytes: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        home, path = Path(scratch, "state").resolve(), Path(scratch, "transcript.jsonl")
        env = {**os.environ, "SEGUE_HOME": str(home), "SEGUE_OFFLINE": "1"}
        write_transcript(path, megabytes)
        subprocess.run([COMMAND, "up"], env=env, check=True, capture_output=True)
        try:
            pid = json.loads(subprocess.check_output([COMMAND, "status", "--json"], env=env))["pid"]
            before, began = engine_usage(pid), time.monotonic()
            with subprocess.Popen(
                [COMMAND, "import", path, "--json"], env=env, stdout=subprocess.PIPE
            ) as run:
                client = os.wait4(run.pid, 0)[2]
                added = json.loads(run.communicate()[0])["added"]
            seconds, after = time.monotonic() - began, engine_usage(pid)
        finally:
            subprocess.run([COMMAND, "down"], env=env, capture_output=True)
    engine = sum(used - before.get(name, (0, 0))[0] for name, (used, _) in after.items())
    grown = sum(peak - before.get(name, (0, 0))[1] for name, (_, peak) in after.items())
    return {
        "megabytes": megabytes,
        "items": added,
        "seconds": round(seconds, 1),
        "client_cpu_seconds": round(client.ru_utime + client.ru_stime, 1),
        "engine_cpu_seconds": round(engine, 1),
        "client_peak_mb": round(client.ru_maxrss / 1000),
        "largest_engine_process_mb": round(max(peak for _, peak in after.values())),
        "engine_growth_mb": round(grown),
    }


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or (50, 200)):
        print(json.dumps(measure(size)), flush=True)
