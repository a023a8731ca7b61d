"""Whether a failed request is made again, and when."""

from orchestrator.model.answers import Failure
from orchestrator.session.state import State

MAX_WAIT = 120.0


def retry_in(state: State, attempt: int, failure: Failure) -> float | None:
    """Seconds before the next try, if there is one. A server's own figure is obeyed only up to a limit."""
    if failure.kind not in ("transient", "rate_limit", "lost") or attempt > state.agent.retries:
        return None
    if failure.retry_after is None:
        return min(30, 2.0**attempt / 4)
    return min(MAX_WAIT, max(0, failure.retry_after))
