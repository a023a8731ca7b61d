"""Says when timers are set and no engine is there to fire them."""

import time

from orchestrator.model.times import written
from orchestrator.verbs.connection import Connection

_START = "`segue up` starts it. `segue service install` keeps it up, except after `segue down`."


def unattended(connection: Connection) -> str | None:
    reader = connection.archive.open()
    if not reader or (first := reader.next_alarm()) is None or connection.link.running() or reader.engines():
        return None
    if first <= time.time():
        return (
            f"A timer or a schedule is overdue since {written(first)}, as the engine is not running. {_START}"
        )
    return f"A timer or a schedule is due at {written(first)}, and the engine is not running. {_START}"
