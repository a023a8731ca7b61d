"""Works out from a Claude model's name which thinking and sampling settings it accepts."""

import math
import re
from dataclasses import dataclass

_NAME = re.compile(r"claude-(?:([a-z]+)-)?(\d)(?:[-.](\d)(?!\d))?")


@dataclass(frozen=True)
class Claude:
    family: str
    version: float

    @property
    def takes_budget(self) -> bool:
        """Whether thinking takes a token budget. Later models take an effort level."""
        return self.version <= 4.5

    @property
    def takes_sampling(self) -> bool:
        return self.version <= 4.6

    @property
    def hides_thinking(self) -> bool:
        """Whether thinking, and text between tool calls, come back blank unless requested."""
        return self.version >= 4.7

    @property
    def thinks_by_default(self) -> bool:
        return self.version >= 5

    @property
    def off(self) -> str | None:
        """The thinking type that turns thinking off, if the model takes a level and allows that."""
        if (self.family, self.version) == ("sonnet", 5.5):
            return "between_tools"
        latest = {"haiku": 5.5, "sonnet": 5, "opus": 5}.get(self.family, 0)
        return "disabled" if self.version <= latest else None


def claude(name: str) -> Claude | None:
    """Accepts any platform's spelling. A name with no version counts as the newest model."""
    if found := _NAME.search(name.lower()):
        return Claude(found[1] or "", float(f"{found[2]}.{found[3] or 0}"))
    return Claude("", math.inf) if "claude" in name.lower() else None
