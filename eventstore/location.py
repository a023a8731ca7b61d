"""A `Location` says where an event store is: in a SQLite file, or on a PostgreSQL server."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from eventstore.errors import StoreError

SCHEMES = ("postgresql://", "postgres://")
# Anything looser would let libpq take a part of the password for a host, and quote that in its errors.
_URL = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:@/?]*)(?::(?P<password>[^@/]*))?@)?(?P<place>[^@?]*)(?P<query>\?[^@]*)?"
)


@dataclass(frozen=True)
class Server:
    """A PostgreSQL URL. Neither `str` nor `repr` shows its password."""

    url: str = field(repr=False)
    folder: Path
    """The local folder for the search index."""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The caller's `PGPASSWORD`, `PGSSLMODE` and so on, which the engine's processes do not inherit."""

    def __post_init__(self) -> None:
        if not _URL.fullmatch(self.url):
            raise malformed_url()

    def __str__(self) -> str:
        parts = _URL.fullmatch(self.url)
        assert parts
        return f"postgresql://{parts['user'] + '@' if parts['user'] else ''}{parts['place']}"

    @property
    def passwords(self) -> set[str]:
        """Returns every password, both percent-encoded and decoded."""
        parts = _URL.fullmatch(self.url)
        assert parts
        written = [parts["password"], *re.findall(r"password=([^&]*)", parts["query"] or "")]
        written.append(self.variables.get("PGPASSWORD"))
        return {form for each in written if each for form in (each, unquote(each))}


Location = Path | Server


def malformed_url() -> StoreError:
    return StoreError(
        "The database's URL cannot be read. It is not shown, because it may hold a password.",
        "Write postgresql://USER:PASSWORD@HOST:PORT/NAME, with any @, /, & or % in a value percent-encoded.",
    )
