"""Compares what the witnesses saw. Every list under `faults` must be empty."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, get_args

from benchmarks.deploy.evidence import KEYS, Asked, Entry, Evidence, Turn, Victim, dollars_paid, unfinished

FAULTS = (
    "wrong user",
    "wrong version",
    "wrong key",
    "twice",
    "not approved",
    "stranded",
    "wrong outcome",
    "error",
    "not exercised",
)


def audit(evidence: Evidence) -> dict[str, Any]:
    calls, asked = defaultdict[int, list[Entry]](list), defaultdict[int, list[Asked]](list)
    for entry in evidence.ledger:
        calls[entry.order].append(entry)
    for request in evidence.asked:
        asked[request.orders[-1]].append(request)
    faults: dict[str, list[str]] = {name: [] for name in FAULTS}
    for turn in evidence.turns:
        for check in (_users_and_keys, _versions, _repeats, _outcome):
            for name, case in check(evidence, turn, calls[turn.order], asked[turn.order]):
                faults[name].append(f"Order {turn.order}: {case}")
    known = {turn.chat for turn in evidence.turns}
    for chat, status in evidence.chats.items():
        if chat not in known:
            faults["stranded"].append(f"No user knows of chat {chat}.")
        elif status != "idle":
            faults["stranded"].append(f"Chat {chat} is {status}.")
    faults["error"] = evidence.errors
    exercised = _exercised(evidence, calls)
    faults["not exercised"] = [
        f"{name}: {part}" for name, parts in exercised.items() for part in parts if not parts[part]
    ]
    begun = [entry for entry in evidence.ledger if not entry.done]
    took = [turn.ended - turn.began for turn in evidence.turns if turn.ended and not turn.holds_until] or [0]
    return {
        "turns": len(evidence.turns),
        "outcomes": Counter((turn.reply or "none").rpartition(": ")[2] for turn in evidence.turns),
        "tool calls": len(begun),
        "lookups run again": len(begun) - len({entry.key for entry in begun}),
        "requests sent again": sum(turn.retries for turn in evidence.turns),
        "seconds a turn": {"median": statistics.median(took), "longest": max(took)},
        "exercised": exercised,
        "faults": faults,
    }


Found = Iterator[tuple[str, str]]


def _users_and_keys(evidence: Evidence, turn: Turn, calls: list[Entry], asked: list[Asked]) -> Found:
    for call in calls:
        if call.user != turn.user and not call.done:
            yield "wrong user", f"{call.action} ran for {call.user}, and not for {turn.user}."
    for request in asked:
        for owner in {evidence.turns[order].user for order in request.orders}:
            if request.key != KEYS[owner]:
                yield "wrong key", f"{owner}'s conversation came under {request.key!r}."


def _versions(evidence: Evidence, turn: Turn, calls: list[Entry], asked: list[Asked]) -> Found:
    """After an upgrade, version 2 may run an unchanged tool, or one whose amount the user has corrected."""
    for call in (each for each in calls if not each.done):
        shown = {it.version for it in asked if (it.action, it.amount) == (call.action, call.amount)}
        upgraded = call.version == "2" and len(evidence.stages) > 2 and call.at > evidence.stages[2]
        corrected = turn.asked_again and turn.converts
        if call.version not in shown and not (upgraded and (call.action == "find_order" or corrected)):
            yield "wrong version", f"{call.action} ran on {call.version}, and was shown on {sorted(shown)}."
        if call.action == "refund" and call.cents != 100 * dollars_paid(turn.order):
            yield "wrong version", f"{call.cents} cents were refunded for ${dollars_paid(turn.order)}."


def _repeats(evidence: Evidence, turn: Turn, calls: list[Entry], asked: list[Asked]) -> Found:
    """A lookup may run again, with the same key, once the process that had it has been killed."""
    begun = [call for call in calls if not call.done]
    if (refunds := sum(call.action == "refund" for call in begun)) > 1:
        yield "twice", f"refund ran {refunds} times."
    lookups = [call for call in begun if call.action == "find_order"]
    made = {id for request in asked for id in request.lookups}
    if turn.reply and (keys := len({call.key for call in lookups})) > len(made):
        yield "twice", f"{len(made)} lookup(s) ran under {keys} keys."
    earlier: dict[str, Entry] = {}
    for call in lookups:
        if (last := earlier.get(call.key)) and not any(
            kill.process == last.process and kill.at < call.at for kill in evidence.kills
        ):
            yield "twice", f"find_order ran again, though process {last.process} was alive."
        earlier[call.key] = call
    first_calls = {request.lookups[0] for request in asked if request.lookups}
    if len(first_calls) > 1 or any(request.orders.count(turn.order) > 1 for request in asked):
        yield "twice", "its message began two turns."


def _outcome(evidence: Evidence, turn: Turn, calls: list[Entry], asked: list[Asked]) -> Found:
    """The user must be told what the ledger says. Only a kill can make a refund's outcome unknown."""
    refunds = [call for call in calls if call.action == "refund"]
    for call in refunds:
        if not call.done and not any(at < call.at and amount == call.amount for at, amount in turn.approved):
            yield "not approved", f"a refund of {call.amount} ran, and the user had approved {turn.approved}."
    if turn.reply is None:
        yield "stranded", turn.last_seen or "its chat never came to it."
        return
    programs = [kill for kill in evidence.kills if kill.victim != "engine"]
    # A process can die when it has been given the call, and has not begun it.
    in_between = [kill for kill in programs for at, _ in turn.approved[:1] if at - 1 < kill.at < turn.ended]
    true = {
        "refunded": any(call.done for call in refunds),
        "declined": not (turn.approves or refunds),
        "unknown": any(kill.process == refunds[0].process for kill in programs) if refunds else in_between,
    }
    if not true.get(turn.reply.removeprefix(f"Order {turn.order}: ")):
        yield "wrong outcome", f"the user was told {turn.reply!r}, and the ledger has {refunds}."


def _exercised(evidence: Evidence, calls: dict[int, list[Entry]]) -> dict[str, dict[str, int]]:
    """A run in which any of these is 0 has not shown what it set out to."""
    both, only_new, upgrading = (*evidence.stages, *[float("inf")] * 3)[:3]
    crossed = Counter(
        call.version
        for turn in evidence.turns
        for call in calls[turn.order]
        if call.action == "refund" and call.done and 0 < turn.asked_at < both < call.at
        if call.version == "1" or (turn.asked_again and call.at > upgrading)
    )
    begun = [entry for entry in evidence.ledger if not entry.done]
    side_by_side = Counter(entry.version for entry in begun if both < entry.at < only_new)
    killed = {kill.process for kill in evidence.kills}
    cut = Counter(entry.action for entry in unfinished(evidence.ledger) if entry.process in killed)
    victims = Counter(kill.victim for kill in evidence.kills)
    keys = Counter(request.key for request in evidence.asked)
    return {
        "kills": {victim: victims[victim] for victim in get_args(Victim)},
        "calls cut by a kill": {
            "lookups": cut["find_order"],
            "refunds": cut["refund"],
            "model replies": sum(kill.replies_cut for kill in evidence.kills),
        },
        "approvals that crossed the deploy": {
            "ran on version 1": crossed["1"],
            "asked again and ran on version 2": crossed["2"],
        },
        "tool calls while both versions served": {f"on version {it}": side_by_side[it] for it in "12"},
        "model requests": {f"under {user.title()}'s key": keys[key] for user, key in KEYS.items()},
    }
