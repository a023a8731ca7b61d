"""How often `eval` calls equal agents different, and how well `bisect` finds a cause that was planted."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count, repeat
from pathlib import Path
from random import Random
from statistics import mean
from typing import Any

from benchmarks.contenders import Bench
from benchmarks.rows import Row, Target
from orchestrator.client.scripted import ScriptStep
from orchestrator.stats.bisection import Bisection
from orchestrator.stats.comparison import compare, pass_rate
from segue import Agent, Client
from segue.testing import ScriptedModel, call

STEPS, _PAUSES = 40, (12, 26)
CAUSES, NO_CAUSES = ("trim", "result", "edit", "message"), ("hopeless", "unlucky", "drifting")
_CHECK = '[ "$SEGUE_REPLY" = right ] && [ ! -e broken ]'


def comparisons(bench: Bench) -> list[Row]:
    chance, different, rates, differences = Random(0), list[bool](), list[bool](), list[bool]()
    for _ in range(bench.sized(1000)):
        tasks, repeats, others = (
            chance.choice((1, 5, 10, 30, 100)),
            chance.choice((1, 3, 10)),
            chance.randint(1, 3),
        )
        a, b, gain = chance.uniform(0.2, 3), chance.uniform(0.2, 3), chance.uniform(0, 0.6)
        levels = [chance.betavariate(a, b) for _ in range(tasks)]

        def tried(
            gain: float = 0, levels: list[float] = levels, repeats: int = repeats
        ) -> dict[str, list[bool]]:
            better = (it + gain * (1 - it) for it in levels)
            return {str(n): [chance.random() < it for _ in range(repeats)] for n, it in enumerate(better)}

        baseline, alone = tried(), tasks == 1
        found = [compare(baseline, tried(), others, alone) for _ in range(others)]
        different.append(any(it and it.verdict != "inconclusive" for it in found))
        truth, (_, (low, high)) = levels[0] if alone else a / (a + b), pass_rate(baseline, alone)
        rates.append(low <= truth <= high)
        real = compare(baseline, tried(gain), 1, alone)
        differences.append(bool(real and real.interval[0] <= gain * (1 - truth) <= real.interval[1]))

    def power(tasks: int) -> float:
        def agent(rate: float) -> dict[str, list[bool]]:
            return {str(n): [chance.random() < rate for _ in range(3)] for n in range(tasks)}

        found = (compare(agent(0.5), agent(0.75)) for _ in range(bench.sized(200)))
        return 100 * mean(bool(it and it.verdict == "better") for it in found)

    covers = Target(95, at_least=True)
    return [
        Row(
            f"Equal agents called different, of {len(different):,}",
            "%",
            100 * mean(different),
            target=Target(5),
        ),
        Row("Intervals that hold the true pass rate", "%", 100 * mean(rates), target=covers),
        Row("Intervals that hold the true difference", "%", 100 * mean(differences), target=covers),
        Row("75% found better than 50%, with 50 tasks and 3 repeats", "%", power(50), {"with 20": power(20)}),
    ]


@dataclass
class _Run:
    """A model that reads a file at each step, and whose last reply is right or wrong by chance."""

    kind: str
    seed: int
    recording: bool = True
    _asked: Counter[int] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        chance = Random(self.seed)
        self.high, self.low = chance.uniform(0.6, 0.95), chance.uniform(0, 0.1)
        self.step = chance.choice(
            [it for it in range(1, 28 if self.kind == "trim" else 37) if it not in _PAUSES]
        )
        self.misleading = chance.randrange(len(_PAUSES))

    def reply(self, request: dict[str, Any]) -> ScriptStep:
        step, text = sum(it["role"] == "assistant" for it in request["messages"]), str(request["messages"])
        self._asked[step] += 1
        luck = Random(f"{self.seed} {step} {self._asked[step]}").random()
        if step in _PAUSES:
            return "Shall I go on?"
        if step == STEPS - 1:
            return (
                "right"
                if luck < self._rate(text) and not (self.recording and self.kind != "edit")
                else "wrong"
            )
        if step == self.step and self.kind == "result":
            return call("shell", cmd="echo reading: ${READING:-good}")
        if step == self.step and self.kind == "edit" and (self.recording or luck < 0.05):
            return call("write_file", path="broken", content="!")
        sloppy = self.kind == "drifting" and (self.recording or luck < 0.2)
        thought = "Misled." if "reading: bad" in text else "Sloppy." if sloppy else "Next."
        return [thought, call("read_file", path=str(step))]

    def _rate(self, text: str) -> float:
        lost = "Misled." in text or "old way" in text or (self.kind == "trim" and "the key fact" not in text)
        if lost or self.kind == "hopeless":
            return self.low
        return (
            self.high - 0.3
            if self.kind == "unlucky"
            else self.high * (1 - text.count("Sloppy.") / (STEPS - 3))
        )

    def is_cause(self, suspect: Any, events: list[Any]) -> bool:
        if self.kind == "trim":
            return bool(suspect.kind == "trim" and any("the key fact" in it for it in suspect.what))
        if self.kind == "message":
            return bool(
                suspect.seq == [it.seq for it in events if it.type == "message_added"][1 + self.misleading]
            )
        replies = [it.seq for it in events if it.type == "reply_received"]
        return bool(suspect.kind == "step" and replies[self.step] <= suspect.seq < replies[self.step + 1])


def _bisect(bench: Bench, run: _Run) -> tuple[bool, bool, int, list[int]]:
    """Returns whether it found the cause and blamed anything, its trials, and the steps that it can probe."""
    (project := bench.directory / "run" / "project").mkdir(parents=True)
    for step in range(STEPS):
        Path(project, str(step)).write_text("the key fact " * (step == run.step) + "filler " * 12)
    toolsets: list[dict[str, Any]] = [
        {"type": "filesystem", "tools": ["read_file", "write_file"]},
        *[{"type": "shell"}] * (run.kind == "result"),
    ]
    model = ScriptedModel(repeat(run.reply))
    agent, home = (
        Agent("reader", model=model, toolsets=toolsets, max_old_tool_call_tokens=300),
        project.parent / "home",
    )
    with Client(home, env=bench.env | {"READING": "bad"}, in_process=True) as client:
        session = client.run(agent, "Work through the files.", cwd=project, yolo=True).session
        for number in range(len(_PAUSES)):
            client.send(
                session, "Do it the old way." if (run.kind, number) == ("message", run.misleading) else "Yes."
            )
    run.recording = False
    with Client(home, env=bench.env, in_process=True) as client:
        found, events = (
            client.bisect(session, check=_CHECK, progress=False),
            list(client.events(session, follow=False)),
        )
    shutil.rmtree(project.parent)
    replies = [it.seq for it in events if it.type == "reply_received"]
    probed = [it.seq for it in events if it.type in ("context_rewritten", "message_added")][1:]
    hit = any(run.is_cause(it, events) for it in found.suspects[:2])
    return hit, bool(found.suspects), len(found.trials), [sum(seq < it for seq in replies) for it in probed]


def _testing_equally(
    runs: list[tuple[_Run, list[int]]], hits: Callable[[Bisection], bool]
) -> Iterator[float]:
    """Yields the trials for each run, if that many find 90%. The results are drawn from the known rates."""
    for each in count(1):
        found = []
        for seed, (run, probes) in enumerate(runs * 4):
            chance, model = Random(seed), Bisection(STEPS, probes)
            probed = run.kind in ("trim", "message")
            cause = STEPS + chance.randrange(len(probes)) if probed else run.step + 1
            for arm, place in [*enumerate(model.places)] * each:
                saved = arm == cause if probed else place < cause
                model.observe(arm, chance.random() < (run.high if saved else run.low))
            found.append(hits(model) and cause in [it.arm for it in model.suspects()[:2]])
        if mean(found) >= 0.9:
            yield each * mean(STEPS + len(probes) for _, probes in runs)


def bisections(bench: Bench) -> list[Row]:
    planted = [_Run(CAUSES[n % len(CAUSES)], n) for n in range(bench.sized(50))]
    hits, _, trials, probes = zip(*(_bisect(bench, it) for it in planted), strict=True)
    others = [_Run(NO_CAUSES[n % len(NO_CAUSES)], 1000 + n) for n in range(bench.sized(30))]
    _, blames, wasted, _ = zip(*(_bisect(bench, it) for it in others), strict=True)
    runs, equally = list(zip(planted, probes, strict=True)), "testing every step equally"
    beside = {
        equally: next(_testing_equally(runs, lambda it: it.verdict(final=True) == "found")),
        "the same, if it may always name a suspect": next(_testing_equally(runs, lambda _: True)),
    }

    def by_kind(runs: list[_Run], values: tuple[bool, ...]) -> dict[str, float]:
        kinds = dict.fromkeys(it.kind for it in runs)
        return {
            kind: 100 * mean(it for run, it in zip(runs, values, strict=True) if run.kind == kind)
            for kind in kinds
        }

    return [
        Row(
            f"The cause is among the first two suspects, of {len(planted)} runs",
            "%",
            100 * mean(hits),
            by_kind(planted, hits),
            Target(90, at_least=True),
        ),
        Row("Trials for each of those", "", mean(trials), beside, Target(0.25, (equally,))),
        Row(
            f"A step is blamed, of {len(others)} runs with no such cause",
            "%",
            100 * mean(blames),
            by_kind(others, blames),
            Target(10),
        ),
        Row("Trials for each of these", "", mean(wasted)),
    ]
