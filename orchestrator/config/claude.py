"""What each Claude takes, told from its name in any platform's spelling."""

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
        """It thinks only when it is given a number of tokens. Later models take a level."""
        return self.version <= 4.5

    @property
    def takes_sampling(self) -> bool:
        return self.version <= 4.6

    @property
    def hides_thinking(self) -> bool:
        """Its thinking, and what it says between tool calls, comes back blank unless that is asked for."""
        return self.version >= 4.7

    @property
    def thinks_unasked(self) -> bool:
        return self.version >= 5

    @property
    def off(self) -> str | None:
        """The type of thinking that switches it off, for a model that takes a level and allows that."""
        if (self.family, self.version) == ("sonnet", 5.5):
            return "between_tools"
        latest = {"haiku": 5.5, "sonnet": 5, "opus": 5}.get(self.family, 0)
        return "disabled" if self.version <= latest else None


def claude(name: str) -> Claude | None:
    """A Claude whose name has no version is taken for the newest."""
    if found := _NAME.search(name.lower()):
        return Claude(found[1] or "", float(f"{found[2]}.{found[3] or 0}"))
    return Claude("", math.inf) if "claude" in name.lower() else None
