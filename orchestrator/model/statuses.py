"""These are the words for where a session stands. They are stored, and programs compare with them."""

from typing import Literal

Status = Literal["running", "waiting", "idle", "failed"]
TurnOutcome = Literal["done", "failed", "refused", "interrupted"]
"""`refused`: the session's settings cannot work as they are."""
Need = Literal["key", "budget", "directory", "credit", "program", "remote"]
"""What a paused turn lacks."""
ListedNeed = Literal[Need, "approval", "wait"]
"""`wait`: the agent has chosen to wait for a signal or a time."""
