"""`Pacing` spaces out requests to each model endpoint, for rate limits that all sessions share."""

from orchestrator.model.ports import Ticket


class Pacing:
    def __init__(self) -> None:
        self._next_turn: dict[str, float] = {}
        self._held_until: dict[str, float] = {}

    def delay(self, ticket: Ticket, now: float) -> float:
        """Reserves the endpoint's next slot, and returns how many seconds away it is.

        A ticket with no limit reserves nothing, and waits only while a 429 holds the endpoint back.
        """
        turn = max(now, self._held_until.get(ticket.endpoint, now))
        if ticket.per_minute:
            turn = max(turn, self._next_turn.get(ticket.endpoint, now))
            self._next_turn[ticket.endpoint] = turn + 60 / ticket.per_minute
        return turn - now

    def slow(self, endpoint: str, until: float) -> None:
        self._held_until[endpoint] = max(until, self._held_until.get(endpoint, until))
