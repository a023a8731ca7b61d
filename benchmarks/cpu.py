"""The CPU that a step takes, in every process but the model server's."""

from collections.abc import Sequence

from benchmarks.contenders import FLOOR, LOOPS, Bench, Ran
from benchmarks.crowds import ROUNDS
from benchmarks.meters import Cpu, Meter
from benchmarks.model import Failed, Job, write_source
from benchmarks.rows import Row, Target

_EVERY = 0.05


def _per_step(bench: Bench, jobs: Sequence[Job], ran: Ran) -> float:
    """Milliseconds for each request, between the first and last readings that fall within the work."""
    requests = sorted(made.arrived for job in jobs for made in bench.model.exchanges(job))
    readings = [sample for sample in ran.samples if requests[0] <= sample.at <= requests[-1]]
    if len(readings) < 2:
        raise Failed("The work was over too soon to read its CPU. Use a larger --scale.")
    first, last = readings[0], readings[-1]
    return 1000 * (last.value - first.value) / sum(first.at < at <= last.at for at in requests)


def _row(bench: Bench, measure: str, sessions: int, rounds: int) -> Row:
    jobs, beside = [bench.model.job(rounds) for _ in range(sessions)], {}
    with bench.segue() as segue:
        segue.warm()
        meter = Meter(Cpu(), _EVERY)
        if sessions == 1:
            ran = segue("run", bench.agent_file(), jobs[0].prompt, meter=meter)
        else:
            ran = segue.batch(jobs, meter=meter)
    ours = _per_step(bench, jobs, ran)
    for name in bench.rivals(*LOOPS, FLOOR):
        jobs = [bench.model.job(rounds) for _ in range(sessions)]
        beside[name] = _per_step(bench, jobs, bench.peer(name, jobs, meter=Meter(Cpu(), _EVERY))[0])
    return Row(f"CPU a step, all processes: {measure}", "ms", ours, beside, Target(4))


def cpu(bench: Bench) -> list[Row]:
    rounds, sessions = bench.sized(200, 150), bench.sized(200, 20)
    write_source(bench.directory, rounds)
    return [
        _row(bench, f"one session of {rounds} rounds", 1, rounds),
        _row(bench, f"{sessions} sessions of eleven calls", sessions, ROUNDS),
    ]
