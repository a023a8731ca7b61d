"""The statistics, against known values and seeded simulations."""

from random import Random

import pytest

from orchestrator.stats.bisection import Bisection
from orchestrator.stats.comparison import compare, pass_at, pass_rate


def tasks(*results):
    return {str(n): it for n, it in enumerate(results)}


def test_one_trial_for_each_task_gives_the_exact_binomial_interval():
    assert pass_rate(tasks(*[[True]] * 7, *[[False]] * 3)) == (0.7, pytest.approx((0.348, 0.933), abs=0.015))
    assert pass_rate(tasks(*[[True]] * 10))[1] == pytest.approx((0.692, 1), abs=0.015)


def test_repeats_of_a_few_tasks_prove_nothing_about_other_tasks():
    few = compare(tasks(*[[False] * 50] * 3), tasks(*[[True] * 50] * 3))
    assert (few.value, few.verdict) == (1, "inconclusive") and 3 < few.needed < 12
    assert compare(tasks([False] * 10), tasks([True] * 10), alone=True).verdict == "better"


def test_tasks_are_paired_and_several_comparisons_widen_the_interval():
    old, new = tasks(*[[False]] * 9, *[[True]] * 40), tasks(*[[True]] * 49)
    assert [compare(old, new, it).verdict for it in (1, 20)] == ["better", "inconclusive"]
    assert compare(new, old).verdict == "worse" and compare({"a": [True]}, {"b": [True]}) is None


def test_pass_at_k_and_pass_hat_k():
    assert pass_at(tasks([True, False, False, False], [True] * 4), 2) == (0.75, 0.5)


def test_as_many_tasks_as_it_asks_for_mostly_settle_it():
    chance = Random(0)

    def agent(rate, count):
        return tasks(*([chance.random() < rate] for _ in range(count)))

    needed = compare(tasks(*[[True], [False]] * 5), tasks(*[[False]] * 2, *[[True]] * 8)).needed
    assert sum(compare(agent(0.5, needed), agent(0.8, needed)).verdict == "better" for _ in range(20)) >= 14


def searched(rate, points=30, probes=(9, 20)):
    model, chance = Bisection(points, probes), Random(1)
    while model.verdict() == "undecided" and sum(model.tried) < 80:
        for arm in model.next_arms(4, range(len(model.places))):
            model.observe(arm, chance.random() < rate(arm, model.places[arm]))
    return model.verdict(final=True), model.suspects()[0].arm


@pytest.mark.parametrize(
    ("rate", "found"),
    [
        (lambda arm, at: 0.9 * (at < 17), 17),
        (lambda arm, at: 0.9 * (arm == 31), 31),
        (lambda arm, at: (0.1 + at / 25) * (at < 22), 22),
    ],
    ids=["a step", "a probe", "the last point that succeeds, though early ones seldom do"],
)
def test_a_bisection_finds(rate, found):
    assert searched(rate) == ("found", found)


def test_a_bisection_blames_nothing_where_nothing_changes():
    assert [searched(lambda *_, it=it: it)[0] for it in (0, 0.5, 1)] == ["from_start", "none", "none"]
