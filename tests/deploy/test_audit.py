"""Each check of the deploy's audit fails on its own kind of fault."""

from dataclasses import replace

import pytest

from benchmarks.deploy.audit import FAULTS, audit
from benchmarks.deploy.evidence import KEYS, Asked, Entry, Evidence, Kill, Turn

OLD, NEW, KILLED, ALSO_KILLED = 101, 102, 103, 104


def call(order, action, version, process, at, amount=None, done=True, key=None):
    user, cents = ("alice", "bob", "alice")[order], amount and amount * (1 if version == "1" else 100)
    entry = Entry(user, version, key or f"{action}-{order}", action, process, order, False, at, amount, cents)
    return [entry, replace(entry, done=True, at=at + 0.3)][: 1 + done]


def requests(order, user, version, amount):
    asked = Asked(KEYS[user], (order,), version, (f"toolu_{order}",))
    return [
        replace(asked, lookups=(), action="find_order"),
        replace(asked, action="refund", amount=amount),
        asked,
    ]


@pytest.fixture
def seen():
    """Both versions serve from 10 to 20, and upgrading begins at 22.

    Order 0 is approved during the deploy and order 1 after it. Kills cut both of order 2's calls.
    """
    early = {"began": 1, "ended": 30, "asked_at": 2}
    turns = [
        Turn(0, "alice", chat="a", reply="Order 0: refunded", approved=[(11, 1700)], **early),
        Turn(1, "bob", chat="b", reply="Order 1: refunded", approved=[(23, 18)], **early),
        Turn(2, "alice", chat="c", reply="Order 2: unknown", approved=[(15, 19)], began=12, ended=18),
    ]
    turns[1].asked_again = turns[1].converts = True
    ledger = [
        *call(0, "find_order", "1", OLD, 1),
        *call(1, "find_order", "1", OLD, 1),
        *call(0, "refund", "1", OLD, 12, 1700),
        *call(2, "find_order", "2", KILLED, 13, done=False),
        *call(2, "find_order", "2", ALSO_KILLED, 14),
        *call(2, "refund", "2", ALSO_KILLED, 16, 19, done=False),
        *call(1, "refund", "2", NEW, 24, 18),
    ]
    asked = [*requests(0, "alice", "1", 1700), *requests(1, "bob", "1", 1800), *requests(2, "alice", "2", 19)]
    kills = [Kill("engine", 1, 3, 1), Kill("server", 2, 4, 0)]
    kills += [Kill("worker", KILLED, 13.1, 0), Kill("worker", ALSO_KILLED, 16.1, 0)]
    return Evidence(turns, ledger, asked, kills, [10, 20, 22], dict.fromkeys("abc", "idle"))


def change(items, at, **fields):
    items[at] = replace(items[at], **fields)


PLANTED = {
    "wrong user": [lambda it: change(it.ledger, 0, user="bob")],
    "wrong version": [
        lambda it: change(it.ledger, 0, version="2"),
        lambda it: change(it.ledger, 4, version="2"),
        lambda it: change(it.ledger, 4, cents=170_000),
        lambda it: change(it.turns, 1, converts=False),
    ],
    "wrong key": [
        lambda it: change(it.asked, 2, key=KEYS["bob"]),
        lambda it: change(it.asked, 2, orders=(1, 0)),
    ],
    "twice": [
        lambda it: it.ledger.extend(call(0, "refund", "1", OLD, 13, 1700)),
        lambda it: it.ledger.extend(call(0, "find_order", "1", OLD, 2)),
        lambda it: it.ledger.extend(call(0, "find_order", "1", OLD, 2, key="another")),
        lambda it: change(it.asked, 2, lookups=("toolu_of_a_second_turn",)),
        lambda it: change(it.asked, 2, orders=(0, 0)),
    ],
    "not approved": [
        lambda it: change(it.turns, 0, approved=[(12.5, 1700)]),
        lambda it: change(it.turns, 1, approved=[(21, 1800)]),
    ],
    "stranded": [
        lambda it: change(it.turns, 0, reply=None),
        lambda it: it.chats.update(a="waiting"),
        lambda it: it.chats.update(d="idle"),
    ],
    "wrong outcome": [
        lambda it: change(it.turns, 0, reply="Order 0: unknown"),
        lambda it: change(it.turns, 0, reply="Order 0: declined"),
        lambda it: change(it.turns, 0, reply="Order 1: refunded"),
        lambda it: change(it.turns, 2, reply="Order 2: refunded"),
    ],
    "error": [lambda it: it.errors.append("500")],
    "not exercised": [
        lambda it: it.kills.pop(0),
        lambda it: it.kills.pop(1),
        lambda it: change(it.turns, 0, asked_at=10.5),
        lambda it: change(it.turns, 1, asked_at=10.5),
        lambda it: it.ledger.append(replace(it.ledger[6], done=True)),
    ],
}


def found(evidence):
    return [name for name, cases in audit(evidence)["faults"].items() if cases]


def test_a_correct_run_passes(seen):
    assert found(seen) == []


def test_every_kind_of_fault_is_planted():
    assert PLANTED.keys() == set(FAULTS)


@pytest.mark.parametrize(("fault", "plant"), [(fault, each) for fault in PLANTED for each in PLANTED[fault]])
def test_a_planted_fault_is_found_under_its_name(seen, fault, plant):
    plant(seen)
    assert found(seen) in ([fault], [fault, "not exercised"])
