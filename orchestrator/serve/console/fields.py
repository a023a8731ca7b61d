"""`Fields` reads the values of a query or a form, and says which one is wrong."""

import math
from dataclasses import dataclass
from typing import Any

from starlette.datastructures import ImmutableMultiDict, UploadFile

from orchestrator.model.errors import BadInput
from orchestrator.model.labels import parsed
from orchestrator.model.text import one_line
from orchestrator.verbs.run.attachments import Attachment


@dataclass(frozen=True)
class Fields:
    given: ImmutableMultiDict[str, Any]

    def all(self, name: str) -> list[str]:
        """A browser sends each line break as CRLF."""
        return [it.replace("\r\n", "\n") for it in self.given.getlist(name) if isinstance(it, str)]

    def text(self, name: str) -> str:
        return "".join(self.all(name)[-1:]).strip()

    def flag(self, name: str) -> bool:
        return bool(self.text(name))

    def count(self, name: str) -> int | None:
        if not (text := self.text(name)):
            return None
        if not (text.isdecimal() and len(text) < 16):
            raise BadInput(f"`{name}` is a whole number, and not `{one_line(text, 40)}`.")
        return int(text)

    def amount(self, name: str) -> float | None:
        try:
            amount = float(text.removeprefix("$")) if (text := self.text(name)) else None
        except ValueError:
            amount = math.nan
        if amount is not None and not 0 < amount < math.inf:
            raise BadInput(f"`{one_line(text, 40)}` is not an amount above 0.", "Write one such as 2.50.")
        return amount

    def labels(self, name: str) -> dict[str, str]:
        return parsed(it.strip() for it in self.text(name).split(",") if it.strip())

    async def files(self, name: str) -> tuple[Attachment, ...]:
        chosen = [it for it in self.given.getlist(name) if isinstance(it, UploadFile) and it.filename]
        return tuple([Attachment(name=it.filename or "", data=await it.read()) for it in chosen])
