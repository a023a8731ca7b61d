"""Turns to call a model endpoint, shared by every session."""

from orchestrator.model.ports import Ticket


class Pacing:
    def __init__(self) -> None:
        self._next_turn: dict[str, float] = {}
        self._held_until: dict[str, float] = {}

    def delay(self, ticket: Ticket, now: float) -> float:
        """Takes the endpoint's next turn, and says how many seconds away it is.

        A ticket with no limit takes no turn, and waits only while a 429 holds the endpoint back.
        """
        turn = max(now, self._held_until.get(ticket.endpoint, now))
        if ticket.per_minute:
            turn = max(turn, self._next_turn.get(ticket.endpoint, now))
            self._next_turn[ticket.endpoint] = turn + 60 / ticket.per_minute
        return turn - now

    def slow(self, endpoint: str, until: float) -> None:
        self._held_until[endpoint] = max(until, self._held_until.get(endpoint, until))
