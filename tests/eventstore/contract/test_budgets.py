import pytest

from eventstore.errors import Stale
from eventstore.records import Amount, Charge
from tests.eventstore.samples import append

TEAM = {"team": Amount(cost=1.0)}


def reserve(writer, stream, cost, budgets=TEAM):
    return writer.reserve(stream, writer.activate(stream).epoch, 1, budgets, Amount(cost, 10))


def test_a_call_waits_for_a_reservation_that_may_cost_less(writer):
    assert reserve(writer, "a", 0.7) is None
    assert reserve(writer, "b", 0.7).kind == "wait"
    append(writer, "a", 1, charges=[Charge(["team"], Amount(0.1, 5), 1)])
    assert reserve(writer, "b", 0.7) is None


def test_an_unknown_outcome_costs_its_whole_reservation(writer):
    reserve(writer, "a", 0.7)
    append(writer, "a", 1, charges=[Charge(["team"], Amount(), 1)])
    assert writer.budget("team").spent.cost == 0.7
    assert reserve(writer, "b", 0.7).kind == "full"


def test_a_raised_cap_lets_work_go_on(writer):
    assert reserve(writer, "a", 1.5).kind == "full"
    append(writer, "a", 1, caps={"team": Amount(cost=2)})
    assert reserve(writer, "a", 1.5) is None


def test_a_cost_cap_refuses_an_unpriced_call(writer):
    assert reserve(writer, "a", None).kind == "unpriced"


def test_a_refusal_by_one_budget_holds_nothing_in_another(writer):
    assert reserve(writer, "a", 0.9, {**TEAM, "small": Amount(cost=0.1)}).budget == "small"
    assert reserve(writer, "b", 0.9) is None


def test_a_parked_stream_keeps_nobody_waiting(writer):
    reserve(writer, "a", 0.7)
    writer.park("a", "It crashes.")
    assert reserve(writer, "b", 0.7).kind == "full"


def test_a_zombie_cannot_reserve(writer):
    epoch = writer.activate("a").epoch
    writer.activate("a")
    with pytest.raises(Stale):
        writer.reserve("a", epoch, 1, TEAM, Amount(0.1, 1))
