"""This module adds up a session's cost and working time."""

from orchestrator.model.items import Usage
from orchestrator.session.state import OpenRequest, State


def add_work(state: State, start: float, end: float) -> None:
    """Overlapping work is counted once."""
    state.spending.worked += max(0, end - max(start, state.spending.worked_until))
    state.spending.worked_until = end


def close_request(
    state: State, number: int, usage: Usage | None, cost: float | None, at: float | None
) -> OpenRequest:
    waited_for = number in state.requests.open
    request = (state.requests.open if waited_for else state.requests.ahead).pop(number)
    state.spending.cost += cost or 0
    state.spending.unpriced |= usage is not None and cost is None
    if at is not None and waited_for:
        add_work(state, request.at, at)
    return request
